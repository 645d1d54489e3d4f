"""Scoring a head on labelled frames: each gives the task's counts for each frame, at the size of its label.

Depth is averaged with the mirror image's.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from tqdm.auto import tqdm

from ..data.labelled import LabelledScenes
from ..model.image_processing_omnivorous import OmnivorousImageProcessor
from ..utils.devices import in_batches
from .extraction import FeatureExtractor, Sample, read_samples
from .fitting import FittedHead
from .predicting import Predictor
from .tasks import TASKS, Task
from .values import values_at


@torch.no_grad()
def count_results(
    fitted: FittedHead, extractor: FeatureExtractor, examples: LabelledScenes, modality: str
) -> np.ndarray:
    """For one of many heads that share the extractor's features. It has no adapters."""
    samples = _samples(fitted.task, examples, [modality], fitted.processor, fitted.classes, extractor.backbone.device)
    return np.stack(
        [
            _counts(fitted.task, fitted.head(extractor.features(places)).cpu(), sample, fitted.config.num_labels)
            for sample, places in extractor.cache(fitted.head, samples)
        ]
    )


def count_predictions(predictor: Predictor, examples: LabelledScenes, modalities: Sequence[str]) -> np.ndarray:
    """For a whole head, which is given those of `modalities` that each scene has."""
    task, model, counts = TASKS[predictor.task], predictor.model, []
    samples = _samples(task, examples, modalities, predictor.processor, predictor.classes, model.device)
    for present, run in groupby(samples, lambda sample: sample.modalities):
        for batch in in_batches(run, lambda sample: sample.pictures.flatten(0, 1), model.device):
            outputs = predictor.outputs(torch.cat([sample.pictures for sample in batch]), present)
            for sample, own in zip(batch, outputs.chunk(len(batch)), strict=True):
                counts.append(_counts(task, own, sample, model.config.num_labels))
    return np.stack(counts)


def _samples(
    task: Task,
    examples: LabelledScenes,
    modalities: Sequence[str],
    processor: OmnivorousImageProcessor,
    classes: list[str],
    device: torch.device,
) -> Iterator[Sample]:
    samples = read_samples(examples, modalities, processor, classes, device, mirrored=task.name == "depth")
    return iter(tqdm(samples, "Scoring", len(examples.numbers), leave=False))


def _counts(task: Task, outputs: Tensor, sample: Sample, classes: int) -> np.ndarray:
    assert sample.label is not None
    coarse = (outputs[0] + outputs[1].flip(-1)) / 2 if len(outputs) > 1 else outputs[0]
    coarse = F.normalize(coarse, dim=0) if task.name == "normals" else coarse  # as the saved model does
    return task.counts(values_at(task.name, coarse, sample.label.shape[1:]), sample.label, classes)
