"""What travels with a checkpoint.

transformers copies these files beside the weights, so they import one another as flat siblings and need
nothing beyond transformers, torch, torchvision and Pillow.
"""
