"""Embedding files, and finding them again from another modality."""
