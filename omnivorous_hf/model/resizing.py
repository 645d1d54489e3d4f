"""Resizing (channels, height, width) tensors in the way that each kind of value allows."""

import torch
from torch import Tensor
from torch.nn import functional as F

Size = tuple[int, int]


def resize_smooth(values: Tensor, size: Size) -> Tensor:
    if values.shape[1:] == size:
        return values
    return F.interpolate(values[None], size, mode="bilinear", antialias=True)[0]


def resize_nearest(values: Tensor, size: Size) -> Tensor:
    return F.interpolate(values[None], size, mode="nearest-exact")[0]


def resize_disparity(values: Tensor, size: Size) -> Tensor:
    """Nearest, but a hole takes the closest surface in its cell, so that sparse lidar keeps its points."""
    picked = resize_nearest(values, size)
    if not picked.isnan().any():
        return picked
    closest = F.adaptive_max_pool2d(values.nan_to_num(-torch.inf), size)
    return torch.where(picked.isnan() & closest.isfinite(), closest, picked)


def resize_depth(values: Tensor, size: Size) -> Tensor:
    return -resize_disparity(-values, size)


def centre_crop(values: Tensor, aspect: float = 1.0) -> Tensor:
    """The largest centred window whose width is `aspect` times its height."""
    height, width = values.shape[1:]
    rows, columns = min(height, max(1, round(width / aspect))), min(width, max(1, round(height * aspect)))
    top, left = (height - rows) // 2, (width - columns) // 2
    return values[:, top : top + rows, left : left + columns]
