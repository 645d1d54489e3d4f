"""Lenses, and the rig that lays the views of several cameras on one."""
