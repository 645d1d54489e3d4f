"""Scoring a stored head on any modality, or on several together."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike

import numpy as np
import torch

from ..data.fingerprints import load_trained, unseen_examples
from ..data.labelled import LabelledScenes, Labels
from ..data.labelling import load_labelled
from ..data.sources import Source
from ..data.views import split_modalities
from ..heads.metrics import class_ious
from ..heads.predicting import Predictor
from ..heads.scoring import count_predictions
from ..heads.tasks import TASKS
from ..model.errors import InputError
from ..model.modalities import PHOTO
from .intervals import compare
from .metrics import Metrics

logger = logging.getLogger(__name__)


def head_metrics(
    head: str | PathLike,
    source: Source,
    split: str,
    modality: str | Sequence[str] | None,
    labels: Labels,
    max_scenes: int,
    precision: str,
    device: torch.device,
) -> Metrics:
    """The task's figures come first. By default it is given the modalities that it was fitted on."""
    predictor = Predictor(head, precision, device)
    task, entry = TASKS[predictor.task], predictor.model.provenance
    fitted_on = entry.get("inputs") or entry.get("modalities", [PHOTO])[:1]
    inputs = split_modalities(modality or fitted_on)
    ignore = entry.get("ignore") if labels.ignore is None else labels.ignore
    # Labels have the resolution of the sensor that they were drawn on, which another need not share.
    labels = replace(labels, ignore=ignore, resize=labels.resize or fitted_on[0] not in inputs)

    def load(source: Source) -> LabelledScenes:
        return load_labelled(source, split, inputs, task.label_modality, labels).thinned(max_scenes)

    found, trained = load(source), load_trained(predictor.model)
    if found.scenes.held_back and entry.get(
        "trained_frames"
    ):  # of a source that is wholly new to the head, all can be scored
        whole = load(replace(source, hold_out=False))
        unseen, is_all_seen = unseen_examples(whole, trained)
        found = whole if unseen.numbers == whole.numbers and not is_all_seen else found
    examples, trained_on = unseen_examples(found, trained)
    if trained_on:
        logger.warning("The head or its backbone was trained on these scenes, so the metrics say little of new ones.")
    if task.label_modality is None and not {*map(str.casefold, predictor.classes)} & {
        *map(str.casefold, examples.classes())
    }:
        raise InputError(f"the head knows none of the classes, such as {examples.classes()[0]}. Check --labels.")
    counts = count_predictions(predictor, examples, inputs)
    if not counts.any():
        raise InputError(f"{examples.scenes.name}: every label is empty or ignored. Check the labels.")
    figures = compare(counts, counts, task.summarize)
    return {name: figure["student"] for name, figure in figures.items()} | {
        "intervals": {name: figure["student_interval"] for name, figure in figures.items()},
        "classes": _by_class(counts.sum(0), predictor.classes) if task.name == "segmentation" else [],
        "task": task.name,
        "modalities": inputs,
        "ignore": labels.ignored,
        "scenes": len(counts),
        "model": str(head),
        "teacher_name": None,
        "data": examples.scenes.name,
        "data_title": examples.scenes.title + (", seen in training" if trained_on else ""),
        "split": examples.scenes.split,
        "held_back": examples.scenes.held_back,
        "trained_on": trained_on,
        "left_out_as_trained": len(found.numbers) - len(examples.numbers),
    }


def _by_class(counts: np.ndarray, names: list[str]) -> list[Metrics]:
    """The last column stands for all ids that the head does not have."""
    names = [*(names or map(str, range(counts.shape[1] - 1))), "unknown to the head"]
    return [{"id": number, "name": names[number], "iou": iou} for number, iou in class_ious(counts).items()]
