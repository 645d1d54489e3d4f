"""The table of tasks."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from ..model.errors import InputError
from . import losses, metrics, modeling_head


@dataclass(frozen=True)
class Task:
    name: str
    label_modality: str | None  # None where a label is one class for the whole picture
    heads: tuple[str, ...]
    model_class: type
    loss: Callable[[Tensor, Tensor], Tensor]
    imitation: Callable[[Tensor, Tensor], Tensor]  # the loss against another view's outputs
    counts: Callable[[Tensor, Tensor, int], np.ndarray]
    summarize: Callable[[np.ndarray], dict[str, float]]
    pipeline: str | None


_DENSE = ("linear", "dpt")
TASKS = {
    task.name: task
    for task in (
        Task(
            "depth",
            "depth",
            _DENSE,
            modeling_head.OmnivorousForDepthEstimation,
            losses.depth_loss,
            losses.depth_loss,
            metrics.depth_counts,
            metrics.depth_metrics,
            "depth-estimation",
        ),
        Task(
            "segmentation",
            "seg",
            _DENSE,
            modeling_head.OmnivorousForSemanticSegmentation,
            losses.class_loss,
            losses.class_imitation,
            metrics.class_counts,
            metrics.segmentation_metrics,
            "image-segmentation",
        ),
        Task(
            "normals",
            "normals",
            _DENSE,
            modeling_head.OmnivorousForNormalEstimation,
            losses.normals_loss,
            losses.normals_imitation,
            metrics.normals_counts,
            metrics.normals_metrics,
            None,
        ),
        Task(
            "classification",
            None,
            ("linear", "knn"),
            modeling_head.OmnivorousForImageClassification,
            losses.class_loss,
            losses.class_imitation,
            metrics.class_counts,
            metrics.classification_metrics,
            "image-classification",
        ),
    )
}


def get_task(name: str, head: str = "linear") -> Task:
    if name not in TASKS:
        raise InputError(f"unknown task {name!r}. Choose from {', '.join(TASKS)}.")
    if head not in TASKS[name].heads:
        raise InputError(f"{name} has no {head} head. Choose from {', '.join(TASKS[name].heads)}.")
    return TASKS[name]
