"""Picture operations that the renderings share. Tensors are (channels, height, width)."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

SMOOTHING_ROUNDS = 6


def blur(values: Tensor, sigma: float) -> Tensor:
    """A Gaussian blur whose `sigma` is a share of the shorter side, so that it looks alike at any size."""
    height, width = values.shape[1:]
    pixels = sigma * min(height, width)
    return _gaussian(height, pixels) @ values @ _gaussian(width, pixels).T


@lru_cache(maxsize=16)
def _gaussian(length: int, sigma: float) -> Tensor:
    place = torch.arange(length)
    # The floor keeps the far weights from becoming denormal numbers, which are slow.
    return (-0.5 * ((place[:, None] - place) / sigma) ** 2).clamp(min=-20).softmax(1)


def fill_holes(values: Tensor) -> Tensor:
    """Replace NaN with a smooth continuation of the values around it; with 0 if there are none."""
    missing = values.isnan()
    if not missing.any() or missing.all() or max(values.shape[1:]) == 1:
        return values.nan_to_num(0)
    known = F.avg_pool2d((~missing).float(), 2, ceil_mode=True)
    coarse = fill_holes(F.avg_pool2d(values.nan_to_num(0), 2, ceil_mode=True) / known)
    filled = F.interpolate(coarse[None], values.shape[1:], mode="bilinear")[0]
    for _ in range(SMOOTHING_ROUNDS):
        padded = F.pad(torch.where(missing, filled, values), (1, 1, 1, 1), mode="replicate")
        rows = padded[:, :-2] + padded[:, 1:-1] + padded[:, 2:]
        filled = (rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]) / 9
    return torch.where(missing, filled, values)


def equalize(values: Tensor) -> Tensor:
    """Each value's rank in (0, 1). Equal values share one."""
    # NumPy sorts several times faster than torch does on a CPU.
    _, index, counts = np.unique(values.numpy(), return_inverse=True, return_counts=True)
    return torch.from_numpy(((counts.cumsum() - counts / 2) / values.numel())[index]).view(values.shape).float()


def quantile(values: Tensor, share: float) -> float:
    """The value below which this share of the known ones lie; NaN if none is known."""
    known = values.numpy()[~np.isnan(values.numpy())]
    return float(np.quantile(known, share, method="nearest")) if known.size else np.nan
