"""How each modality is drawn for the model: from its values alone, the same whatever their unit or numbering.

Each function takes a batch (batch, channels, height, width) on any device.
"""

import torch
from torch import Tensor

from .filters import blur, dense_ranks, equalize, fill_holes, quantiles, sum_by_rank

NOISE_SIGMA, SURROUND_SIGMA = 1 / 280, 1 / 8
RELIEF = 0.17  # how much nearer than its surround, in log depth, a surface is to look fully raised
FAR = 0.1  # of the foreground's disparity; differences beyond it, such as those to the sky, count for little
MASK_TINT = 0.3
FIXED_POINT = 2**26  # centroids are integers, so that equal ones tie on every device
DETAIL_SIGMA, CONTRAST_SIGMA = 1 / 16, 1 / 12
THERMAL_NOISE = 0.045  # of the frame's range; fainter detail is not raised


def render_unchanged(values: Tensor) -> Tensor:
    return values


def render_depth(depth: Tensor) -> Tensor:
    return render_disparity(1 / depth)


def render_disparity(disparity: Tensor) -> Tensor:
    """Grey. Near is bright, and so is whatever stands out from its surround, at any distance."""
    [foreground] = quantiles(disparity, 0.9)
    nearness = fill_holes(torch.log((disparity / foreground + FAR) / (1 + FAR)))
    # Rounding keeps float error on a flat wall from being ranked into a pattern.
    rank = blur(equalize(nearness.round(decimals=4).flatten(1)).view(nearness.shape), NOISE_SIGMA)
    relief = blur(nearness, NOISE_SIGMA) - blur(nearness, SURROUND_SIGMA)
    return 0.35 + 0.3 * rank + 0.35 * torch.tanh(relief / RELIEF)


def render_mask(ids: Tensor) -> Tensor:
    """A region's colour comes from its shape and never from its id: large is bright, and its place tints it."""
    batch, _, height, width = ids.shape
    regions = dense_ranks(ids[:, 0].nan_to_num(-torch.inf).flatten(1))
    pixels = torch.arange(height * width, device=ids.device)
    area = sum_by_rank(regions, pixels.new_ones(()))
    row, column = (_mean(sum_by_rank(regions, at), area.clamp(min=1)) for at in (pixels // width, pixels % width))
    tint = torch.stack([equalize(measure, area > 0) for measure in (row, area, column)], dim=1)
    colours = tint[:, 1:2] + MASK_TINT * (tint - tint.mean(1, keepdim=True))
    return colours.gather(2, regions[:, None].expand(-1, 3, -1)).view(batch, 3, height, width)


def _mean(total: Tensor, count: Tensor) -> Tensor:
    # OpenVINO's integers have 32 bits.
    return total / count if torch.compiler.is_compiling() else total * FIXED_POINT // count


def render_normals(normals: Tensor) -> Tensor:
    return fill_holes(normals) / 2 + 0.5


def render_thermal(values: Tensor) -> Tensor:
    """Grey, with warm bright. Faint detail is raised, as it is what a photo shows too."""
    low, high = quantiles(values, 0.005, 0.995)  # past a few hot or dead pixels
    return raise_detail(fill_holes(((values - (low + high) / 2) / (high - low)).clamp(-0.5, 0.5)))


def raise_detail(level: Tensor) -> Tensor:
    """From [-0.5, 0.5] to a picture."""
    detail = level - blur(level, DETAIL_SIGMA)
    contrast = blur(detail.square(), CONTRAST_SIGMA).sqrt() + THERMAL_NOISE
    return 0.55 + 0.5 * level + 0.25 * torch.tanh(0.7 * detail / contrast)
