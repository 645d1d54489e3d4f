"""Resizing (channels, height, width) tensors in the way that each kind of value allows."""

from collections.abc import Sequence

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


def enlarge(values: Tensor, size: Sequence[int]) -> Tensor:
    """A head's coarse maps, with or without a batch axis."""
    batch = values.float().reshape(-1, *values.shape[-3:])
    return F.interpolate(batch, tuple(size), mode="bilinear").view(*values.shape[:-2], *size)


@torch.no_grad()
def likeliest(logits: Tensor, size: Sequence[int]) -> Tensor:
    """The class with the highest enlarged score, one class at a time, since all would fill memory for a large photo."""
    best = logits.new_full(tuple(size), -torch.inf, dtype=torch.float32)
    ids = torch.zeros_like(best, dtype=torch.long)
    # A class can win between coarse points only where its best nearby score reaches another's worst.
    highest, lowest = (sign * F.max_pool2d(sign * logits.float(), 3, 1, 1) for sign in (1, -1))
    for index in (highest >= lowest.amax(0)).flatten(1).any(1).nonzero().flatten().tolist():
        scores = enlarge(logits[index, None], size)[0]
        ids.masked_fill_(scores > best, index)
        torch.maximum(best, scores, out=best)
    return ids


def centre_crop(values: Tensor, aspect: float = 1.0) -> Tensor:
    """The largest centred window whose width is `aspect` times its height."""
    height, width = values.shape[1:]
    rows, columns = min(height, max(1, round(width / aspect))), min(width, max(1, round(height * aspect)))
    top, left = (height - rows) // 2, (width - columns) // 2
    return values[:, top : top + rows, left : left + columns]
