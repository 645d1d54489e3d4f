"""The paper's probes: the same head fitted on the photos of student and of teacher, then given each modality."""

import dataclasses
import logging
from typing import Any

from ..data.labelled import LabelledScenes, Labels
from ..data.labelling import load_labelled
from ..data.sources import Source
from ..heads.extraction import FeatureExtractor
from ..heads.fitting import FittedHead, fit_head
from ..heads.scoring import count_results
from ..heads.tasks import Task
from ..model.errors import InputError
from ..model.modalities import PHOTO
from .intervals import compare

NEIGHBOURS = (5, 10, 20, 50, 100)
BLOCK, HELD_OUT_BLOCKS = 4, 3  # with no test split of its own, every third block of frames is held out

logger = logging.getLogger(__name__)

Row = dict[str, Any]


def split_examples(source: Source, task: Task, labels: Labels, limit: int) -> tuple[LabelledScenes, LabelledScenes]:
    """Frames to fit on and frames to score on, with no frame in both."""
    test = load_labelled(source, "test", PHOTO, task.label_modality, labels)
    try:
        train = load_labelled(source, "train", PHOTO, task.label_modality, labels)
    except InputError as error:
        if task.label_modality:
            raise
        logger.warning("Holding out a part of the test split, as the train split cannot be used: %s", error)
        train = test
    if train.scenes.split == test.scenes.split:
        block = max(1, min(BLOCK, len(test.numbers) // HELD_OUT_BLOCKS))
        held = {n for place, n in enumerate(test.numbers) if place // block % HELD_OUT_BLOCKS == 1}
        if not held:
            raise InputError(f"{test.scenes.name} has one labelled frame. Add more.")
        train = dataclasses.replace(test, numbers=[number for number in test.numbers if number not in held])
        test = dataclasses.replace(test, numbers=sorted(held))
    return train.thinned(limit), test.thinned(limit)


def probe_rows(
    extractors: list[FeatureExtractor],
    task: Task,
    kind: str,
    train: LabelledScenes,
    test: LabelledScenes,
    transfer: bool,
) -> list[Row]:
    """A row per head, input modality and metric. `extractors` are the student's and the teacher's."""
    rows = []
    for name, heads in _heads(extractors, task, kind, train):
        for modality in test.scenes.modalities if transfer else [PHOTO]:
            counts = [count_results(head, ours, test, modality) for head, ours in zip(heads, extractors, strict=True)]
            for metric, metrics in compare(counts[0], counts[1], task.summarize).items():
                about = {"task": task.name, "head": name, "input": modality, "metric": metric, "frames": len(counts[0])}
                rows.append(about | metrics)
    return rows


def _heads(
    extractors: list[FeatureExtractor], task: Task, kind: str, train: LabelledScenes
) -> list[tuple[str, list[FittedHead]]]:
    def fit(kind: str, **settings: Any) -> list[FittedHead]:
        return [fit_head(extractor, task, kind, train, PHOTO, **settings) for extractor in extractors]

    if task.label_modality:
        return [(kind, fit(kind))]
    votes = [(f"knn-{k}", fit("knn", neighbours=k)) for k in NEIGHBOURS if k == NEIGHBOURS[0] or k < len(train.numbers)]
    return [("linear", fit("linear")), ("linear-cls", fit("linear", cls_only=True)), *votes]
