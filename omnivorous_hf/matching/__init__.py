"""Corresponding points between views, and the transforms of a rig."""
