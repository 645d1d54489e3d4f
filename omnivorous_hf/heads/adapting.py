"""Fitting a head's other modalities: to the labels, and to its own answers for the modality that it was fitted on."""

import copy
import logging
from collections.abc import Sequence
from itertools import product
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from tqdm.auto import tqdm

from ..data.labelled import LabelledScenes, UnlabelledScenes
from ..model.errors import InputError
from ..model.precision import has_bfloat16
from ..utils.disk_tensors import DiskTensorList
from .extraction import FeatureExtractor, read_samples
from .fitting import RATES, FittedHead, batches, for_loss, label_loss, optimize

MAX_SCENES = 2000  # an adapter's features take four times the disk of a linear head's
EPOCHS, RATE = 6, 3e-3
# A view that tells less falls back on the common classes. Logit adjustment (Menon et al., 2021) undoes part of that.
PRIOR_SHARE = 0.35

logger = logging.getLogger(__name__)

type Examples = Sequence[LabelledScenes | UnlabelledScenes]


def fit_adapters(
    fitted: FittedHead, extractor: FeatureExtractor, examples: Examples, views: list[str], epochs: int | None, seed: int
) -> None:
    """`views` are in the order of their ids. A linear classifier has no adapters, and learns them all itself."""
    head = fitted.head
    if not head.adapters and len(views) > 1:
        scenes = _CachedScenes(fitted, extractor, examples, [[views[0], name] for name in views])
        _fit(fitted, None, scenes, epochs, seed)
    for adapter, name in zip(head.adapters, views[1:], strict=False):
        _fit(fitted, adapter, _CachedScenes(fitted, extractor, examples, [[views[0], name]]), epochs, seed)
    if head.joint is not None:
        scenes = _CachedScenes(fitted, extractor, examples[:1], [views[: fitted.config.fused]])
        if not scenes.places:
            raise InputError(f"{examples[0].scenes.name}: no labelled scene has all the sensors. Check --modality.")
        _fit(fitted, head.joint, scenes, epochs, seed)


class _CachedScenes:
    """A row for each of `groups` that a scene has all the views of: where their features are, and the label."""

    def __init__(
        self, fitted: FittedHead, extractor: FeatureExtractor, examples: Examples, groups: list[list[str]]
    ) -> None:
        self.extractor, self.places, self.labels = extractor, list[list[int]](), DiskTensorList()
        for group, part in product(groups, examples):
            if set(group) <= set(part.scenes.modalities):
                self._add(fitted, part, list(dict.fromkeys(group)))

    def _add(self, fitted: FittedHead, part: LabelledScenes | UnlabelledScenes, names: list[str]) -> None:
        """A fault in a view that merely lay beside the labels must not cost the head."""
        device, problems, before = self.extractor.backbone.device, list[str](), len(self.places)
        read = read_samples(part, names, fitted.processor, fitted.classes, device, problems=problems)
        shown = tqdm(read, "Features", len(part.numbers), leave=False)
        for sample, places in self.extractor.cache(fitted.head, (s for s in shown if s.modalities == (*names,)), True):
            self.places.append(places)
            self.labels.append(for_loss(sample, fitted.config.head))
        is_asked_for = (
            isinstance(part, UnlabelledScenes) or fitted.config.modality_ids.get(names[-1], 1) < fitted.config.fused
        )
        if problems and is_asked_for and len(self.places) == before:
            raise InputError(problems[0])
        if problems:
            logger.warning("The head learns %s without %d scene(s), such as %s", names[-1], len(problems), problems[0])

    def shape(self, row: int) -> tuple[Any, ...]:
        return self.extractor.stored.entries[self.places[row][0]][1], self.labels.entries[row][1]

    def features(self, rows: list[int], view: int) -> Tensor:
        return self.extractor.features(self.places[row][view] for row in rows)


def _fit(fitted: FittedHead, adapter: Any, scenes: _CachedScenes, epochs: int | None, seed: int) -> None:
    if not scenes.places:
        return
    head, task, device = fitted.head, fitted.task, scenes.extractor.backbone.device
    is_joint = adapter is not None and adapter is head.joint
    teacher = head if adapter is not None else copy.deepcopy(head)

    def loss(rows: list[int]) -> Tensor:
        views = [scenes.features(rows, view) for view in (range(fitted.config.fused) if is_joint else [-1])]
        with torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device)):
            features = views[0] if adapter is None else adapter(views)
        if fitted.config.head == "knn":  # votes have no gradient, so the features themselves are drawn together
            return -F.cosine_similarity(features, scenes.features(rows, 0), dim=-1).mean()
        outputs, losses = head(features), []
        if scenes.labels.entries[rows[0]][1].numel():
            losses.append(label_loss(task, outputs, scenes.labels, rows))
        if not is_joint:  # which should know better than one view
            with torch.no_grad():
                answers = teacher(scenes.features(rows, 0))
            losses.append(task.imitation(outputs, answers))
        return torch.stack(losses).mean()

    part, rate = (head.layers, RATES["linear"]) if adapter is None else (adapter, RATE)
    steps = batches(task, list(map(scenes.shape, range(len(scenes.places)))), epochs, EPOCHS, seed)
    optimize([{"params": part.parameters(), "lr": rate}], loss, steps)
    if task.name == "segmentation":
        sizes = fitted.class_sizes[: fitted.config.num_labels]
        # An id that no label has gets no help.
        adapter.offsets.copy_(-PRIOR_SHARE * torch.where(sizes > 0, (sizes / sizes.max()).clamp(min=1e-3).log(), 0))
