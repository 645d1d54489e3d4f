"""Metrics, from the sum of counts for each frame."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F


def depth_counts(depth: Tensor, label: Tensor, classes: int = 0) -> np.ndarray:
    known = label.isfinite()
    guess, truth = depth[known].double(), label[known].double()
    close = torch.maximum(guess / truth, truth / guess) < 1.25
    errors = [close.double().mean(), (guess - truth).square().mean().sqrt(), ((guess - truth).abs() / truth).mean()]
    return np.array([*map(float, errors), 1]) if len(truth) else np.zeros(4)


def depth_metrics(counts: np.ndarray) -> dict[str, float]:
    """Means over the frames. RMSE is in the unit of the labels."""
    return dict(zip(("delta1", "rmse", "abs_rel"), counts[:3] / counts[3], strict=True))


def class_counts(ids: Tensor, label: Tensor, classes: int) -> np.ndarray:
    """Per class: right guesses, all guesses, and labels. A last class stands for ids that the head has not seen."""
    known = label.isfinite()
    guess, truth = ids[known], label[known].long().clamp(max=classes)
    return np.stack([part.bincount(minlength=classes + 1).numpy() for part in (truth[guess == truth], guess, truth)])


def class_ious(counts: np.ndarray) -> dict[int, float]:
    """In percent, from one confusion matrix, for the classes that the labels hold."""
    [present] = counts[2].nonzero()
    right, guessed, labelled = counts[:, present]
    return dict(zip(present.tolist(), (100 * right / (guessed + labelled - right)).tolist(), strict=True))


def segmentation_metrics(counts: np.ndarray) -> dict[str, float]:
    return {"miou": np.mean([*class_ious(counts).values()] or np.nan)} | classification_metrics(counts)


def classification_metrics(counts: np.ndarray) -> dict[str, float]:
    return {"accuracy": 100 * counts[0].sum() / counts[2].sum()}


def normals_counts(normals: Tensor, label: Tensor, classes: int = 0) -> np.ndarray:
    degrees = F.cosine_similarity(normals, label, dim=0)[label.isfinite().all(0)].clamp(-1, 1).double().acos().rad2deg()
    return np.array([degrees.sum(), (degrees < 11.25).sum(), (degrees < 30).sum(), len(degrees)])


def normals_metrics(counts: np.ndarray) -> dict[str, float]:
    mean, near, within = counts[:3] / counts[3]
    return {"mean_angle": mean, "within_11": 100 * near, "within_30": 100 * within}
