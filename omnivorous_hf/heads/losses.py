"""What a head is fitted to. Predictions and labels are (pictures, channels, height, width); NaN marks no label."""

import torch
from torch import Tensor
from torch.nn import functional as F

SCALE_FORGIVEN = 0.85
GRADIENT_WEIGHT = 0.5


def depth_loss(depth: Tensor, label: Tensor) -> Tensor:
    """The scale-invariant loss (Eigen et al., 2014), plus the error of the steps between neighbours."""
    known = label.isfinite()
    error = (depth.log() - label.nan_to_num(1).log()) * known
    loss = (_mean(error.square(), known) - SCALE_FORGIVEN * _mean(error, known).square() + 1e-8).sqrt()
    for axis in (2, 3):
        both = known.narrow(axis, 1, known.shape[axis] - 1) & known.narrow(axis, 0, known.shape[axis] - 1)
        loss = loss + GRADIENT_WEIGHT * _mean(error.diff(dim=axis).abs(), both)
    return loss


def class_loss(logits: Tensor, label: Tensor) -> Tensor:
    """Cross-entropy, for masks and for whole pictures."""
    ids = label[:, 0].nan_to_num(-1).long()
    return _mean(F.cross_entropy(logits, ids, ignore_index=-1, reduction="none"), ids >= 0)


def normals_loss(normals: Tensor, label: Tensor) -> Tensor:
    """The mean angle."""
    cosine = (F.normalize(normals, dim=1) * label.nan_to_num(0)).sum(1)
    return _mean(cosine.clamp(-0.9999, 0.9999).acos(), label.isfinite().all(1))


def class_imitation(logits: Tensor, answers: Tensor) -> Tensor:
    """Distillation: cross-entropy to the probabilities that other logits give."""
    return F.cross_entropy(logits, answers.softmax(1))


def normals_imitation(normals: Tensor, answers: Tensor) -> Tensor:
    return normals_loss(normals, F.normalize(answers, dim=1))


def _mean(values: Tensor, known: Tensor) -> Tensor:
    return torch.where(known, values, 0).sum() / known.sum().clamp(min=1)
