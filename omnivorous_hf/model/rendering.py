"""How each modality is drawn for the model: from its values alone, the same whatever their unit or numbering."""

import numpy as np
import torch
from torch import Tensor

from .filters import blur, equalize, fill_holes, quantile

NOISE_SIGMA, SURROUND_SIGMA = 1 / 280, 1 / 8
RELIEF = 0.17  # how much nearer than its surround, in log depth, a surface is to look fully raised
FAR = 0.1  # of the foreground's disparity; differences beyond it, such as those to the sky, count for little
MASK_TINT = 0.3
DETAIL_SIGMA, CONTRAST_SIGMA = 1 / 16, 1 / 12
THERMAL_NOISE = 0.045  # of the frame's range; fainter detail is not raised


def render_unchanged(values: Tensor) -> Tensor:
    return values


def render_depth(depth: Tensor) -> Tensor:
    return render_disparity(1 / depth)


def render_disparity(disparity: Tensor) -> Tensor:
    """Grey. Near is bright, and so is whatever stands out from its surround, at any distance."""
    nearness = fill_holes(torch.log((disparity / quantile(disparity, 0.9) + FAR) / (1 + FAR)))
    # Rounding keeps float error on a flat wall from being ranked into a pattern.
    rank = blur(equalize(nearness.round(decimals=4)), NOISE_SIGMA)
    relief = blur(nearness, NOISE_SIGMA) - blur(nearness, SURROUND_SIGMA)
    return 0.35 + 0.3 * rank + 0.35 * torch.tanh(relief / RELIEF)


def render_mask(ids: Tensor) -> Tensor:
    """A region's colour comes from its shape and never from its id: large is bright, and its place tints it."""
    plane = ids[0].nan_to_num(-torch.inf).numpy()
    region = np.unique(plane).searchsorted(plane)
    area = np.bincount(region.ravel())
    row, column = (np.bincount(region.ravel(), axis.ravel()) / area for axis in np.indices(plane.shape, float))
    tint = torch.stack([equalize(torch.from_numpy(measure)) for measure in (row, area, column)])
    colours = tint[1] + MASK_TINT * (tint - tint.mean(0))
    return torch.from_numpy(colours.numpy().take(region, axis=1))


def render_normals(normals: Tensor) -> Tensor:
    return fill_holes(normals) / 2 + 0.5


def render_thermal(values: Tensor) -> Tensor:
    """Grey, with warm bright. Faint detail is raised, as it is what a photo shows too."""
    low, high = quantile(values, 0.005), quantile(values, 0.995)  # past a few hot or dead pixels
    warmth = fill_holes(((values - (low + high) / 2) / (high - low)).clamp(-0.5, 0.5))
    detail = warmth - blur(warmth, DETAIL_SIGMA)
    contrast = blur(detail.square(), CONTRAST_SIGMA).sqrt() + THERMAL_NOISE
    return 0.55 + 0.5 * warmth + 0.25 * torch.tanh(0.7 * detail / contrast)
