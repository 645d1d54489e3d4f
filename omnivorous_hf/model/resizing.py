"""Cropping and resizing (..., height, width) tensors on any device, in the way that each kind of value allows."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from .filters import can_read

Size = tuple[int, int]
LOWEST = -1e30  # below any reading; runtimes round the lowest float32


def _interpolate(values: Tensor, size: Sequence[int], **settings: Any) -> Tensor:
    planes = values.reshape(1, -1, *values.shape[-2:])
    return F.interpolate(planes, tuple(size), **settings).view(*values.shape[:-2], *size)


def resize_smooth(values: Tensor, size: Size) -> Tensor:
    return values if values.shape[-2:] == size else _interpolate(values, size, mode="bilinear", antialias=True)


def resize_bicubic(values: Tensor, size: Size) -> Tensor:
    return _interpolate(values, size, mode="bicubic", antialias=True).clamp(*values.aminmax())


def resize_nearest(values: Tensor, size: Size) -> Tensor:
    return _interpolate(values, size, mode="nearest-exact")


def resize_disparity(values: Tensor, size: Size) -> Tensor:
    """Nearest, but a hole takes the closest surface in its cell, so that sparse lidar keeps its points."""
    picked = resize_nearest(values, size)
    if can_read(picked) and not picked.isnan().any():
        return picked
    closest = F.adaptive_max_pool2d(values.nan_to_num(LOWEST), size)
    return torch.where(picked.isnan() & (closest > LOWEST), closest, picked)


def resize_depth(values: Tensor, size: Size) -> Tensor:
    return -resize_disparity(-values, size)


def upsample(values: Tensor, size: Sequence[int]) -> Tensor:
    """A head's coarse maps, with or without a batch axis."""
    batch = values.float().reshape(-1, *values.shape[-3:])  # keeps a channels-last layout, which is faster
    return F.interpolate(batch, tuple(size), mode="bilinear").view(*values.shape[:-2], *size)


@torch.no_grad()
def upsampled_argmax(logits: Tensor, size: Sequence[int]) -> Tensor:
    """The class with the highest enlarged score, without enlarging them all, which is slow for a large photo."""
    (height, width), rows = size, logits.shape[1]
    wide = upsample(logits, (rows, width)).permute(1, 2, 0).contiguous()
    places = ((torch.arange(height, device=logits.device) + 0.5) * rows / height - 0.5).clamp(0, rows - 1)
    winners, row_above = wide.argmax(2), places.long()
    ids = winners[row_above]
    # Between two coarse rows the scores are linear, so a class that wins at both ends wins all the way.
    for row in range(rows - 1):
        band, contested = (row_above == row).nonzero(), (winners[row] != winners[row + 1]).nonzero()[:, 0]
        ends = wide[row : row + 2, contested]
        rivals = (ends.amax(0) >= ends.amin(0).amax(1, keepdim=True)).any(0).nonzero()[:, 0]
        if len(rivals):
            above, below = ends[..., rivals]
            ids[band, contested] = rivals[torch.lerp(above, below, places[band, None] - row).argmax(2)]
    return ids


def crop_to_aspect(values: Tensor, aspect: float = 1.0, position: float = 0.5) -> Tensor:
    """The largest window whose width is `aspect` times its height, from 0 at one end of the frame to 1 at the other."""
    height, width = values.shape[-2:]
    rows, columns = (width, height) if aspect == 1 else (max(1, round(width / aspect)), max(1, round(height * aspect)))
    rows, columns = min(height, rows), min(width, columns)  # an export can trace this much, but no `round`
    top, left = math.floor((height - rows) * position), math.floor((width - columns) * position)
    return values.narrow(-2, top, rows).narrow(-1, left, columns)
