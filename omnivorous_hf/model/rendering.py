"""How each modality is drawn for the model: from its values alone, the same whatever their unit or numbering."""

import torch
from torch import Tensor

from .filters import blur, equalize, fill_holes


def render_unchanged(values: Tensor) -> Tensor:
    return values


def render_depth(depth: Tensor) -> Tensor:
    return render_disparity(1 / depth)


def render_disparity(disparity: Tensor) -> Tensor:
    nearness = fill_holes(disparity.log())
    return 0.25 + 0.5 * equalize(nearness) + 0.25 * torch.tanh((nearness - blur(nearness, 1 / 14)) / 0.08)


def render_mask(ids: Tensor) -> Tensor:
    _, region, area = ids.nan_to_num(-torch.inf).unique(return_inverse=True, return_counts=True)
    return equalize(area)[region]


def render_normals(normals: Tensor) -> Tensor:
    return fill_holes(normals) / 2 + 0.5


def render_thermal(values: Tensor) -> Tensor:
    return equalize(fill_holes(values))
