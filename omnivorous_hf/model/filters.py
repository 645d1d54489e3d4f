"""Picture operations that the renderings share. Tensors are (channels, height, width)."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F


def blur(values: Tensor, sigma: float) -> Tensor:
    """A Gaussian blur whose `sigma` is a share of the shorter side, so that it looks alike at any size."""
    pixels = sigma * min(values.shape[1:])

    def weights(length: int) -> Tensor:
        place = torch.arange(length, device=values.device)
        # The floor keeps the far weights from becoming denormal numbers, which are slow.
        return (-0.5 * ((place[:, None] - place) / pixels) ** 2).clamp(min=-20).softmax(1)

    return weights(values.shape[1]) @ values @ weights(values.shape[2]).T


def fill_holes(values: Tensor) -> Tensor:
    """Replace NaN with a smooth continuation of the values around it; with 0 if there are none."""
    missing = values.isnan()
    if not missing.any() or missing.all() or max(values.shape[1:]) == 1:
        return values.nan_to_num(0)
    known = F.avg_pool2d((~missing).float(), 2, ceil_mode=True)
    coarse = fill_holes(F.avg_pool2d(values.nan_to_num(0), 2, ceil_mode=True) / known)
    return torch.where(missing, F.interpolate(coarse[None], values.shape[1:], mode="bilinear")[0], values)


def equalize(values: Tensor) -> Tensor:
    """Each value's rank in (0, 1). Equal values share one."""
    # NumPy sorts several times faster than torch does on a CPU.
    _, index, counts = np.unique(values.numpy(), return_inverse=True, return_counts=True)
    return torch.from_numpy(((counts.cumsum() - counts / 2) / values.numel())[index]).view(values.shape).float()


def quantile(values: Tensor, share: float) -> float:
    """The value below which this share of the known ones lie; NaN if none is known."""
    known = values.numpy()[~np.isnan(values.numpy())]
    return float(np.quantile(known, share, method="nearest")) if known.size else np.nan
