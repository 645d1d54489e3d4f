"""Heads on a DINOv2 as transformers models, and fitting them. The first two files travel with a saved head."""
