"""Fitting a head to labelled frames."""

import copy
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from tqdm.auto import tqdm

from ..data.labelled import MAX_CLASSES, LabelledScenes
from ..model.errors import InputError
from ..model.image_processing_omnivorous import OmnivorousImageProcessor
from ..model.modeling_omnivorous import OmnivorousDinov2Model
from ..model.provenance import DRAWN_ALIKE
from ..model.resizing import resize_nearest, upsample
from ..model.sizes import PATCH_SIZE, checked_size
from ..utils.disk_tensors import DiskTensorList
from .configuration_head import OmnivorousHeadConfig
from .extraction import FeatureExtractor, Sample, read_samples
from .modeling_head import Head, make_head
from .tasks import Task

SMALLEST_SIZE, LARGEST_SIZE = 224, 518
LABELS_PER_PATCH = {"linear": 3, "dpt": 8}  # along each side, in the loss
EPOCHS, MIN_STEPS = {"linear": 10, "dpt": 5}, 200
RATES, FINETUNE_RATES = {"linear": 2e-3, "dpt": 1e-3}, (1e-4, 1e-5)  # the latter for head and adapter
WEIGHT_DECAY, MAX_EPOCHS = 0.05, 10_000
NEVER = -100  # as a logit
FRAMES_PER_STEP, VECTORS_PER_STEP = 4, 64


@dataclass
class FittedHead:
    task: Task
    config: OmnivorousHeadConfig
    head: Head
    processor: OmnivorousImageProcessor
    class_sizes: Tensor  # of a segmentation head: how many labelled pixels each id had

    @property
    def classes(self) -> list[str]:
        return list(self.config.id2label.values())


def fit_head(
    extractor: FeatureExtractor,
    task: Task,
    kind: str,
    examples: LabelledScenes,
    modality: str,
    *,
    adapted: Sequence[str] = (),
    fused: int = 1,
    name_classes: Callable[[int], Mapping[int, str]] = lambda highest: {},
    size: int | None = None,
    epochs: int | None = None,
    neighbours: int = 20,
    cls_only: bool = False,
    seed: int = 0,
) -> FittedHead:
    """On `modality` alone. It gets an adapter, still to be fitted, for each of `adapted`.

    `name_classes` takes the highest id in the masks, and gives the ids' names.
    """
    if not 0 < (epochs or 1) <= MAX_EPOCHS:
        raise InputError(f"cannot fit for {epochs} epochs. Choose from 1 to {MAX_EPOCHS:,}.")
    backbone = extractor.backbone
    classes = [] if task.label_modality else examples.classes()
    if not task.label_modality and len(classes) < 2:
        raise InputError(f"{examples.scenes.name}: all frames are of one class. Pass --labels, or a folder per class.")
    processor = _processor(backbone, task, examples, modality, size)
    # A copy, because a parent configuration resets its parts' choice of attention.
    settings: dict[str, Any] = {"backbone_config": copy.deepcopy(backbone.config), "task": task.name, "head": kind}
    if adapted and (fused > 1 or (task.name, kind) != ("classification", "linear")):
        ids = {name: number for number, name in enumerate([modality, *adapted])}
        processor.modality_ids = {DRAWN_ALIKE[name]: ids[name] for name in ids if name in DRAWN_ALIKE} | ids
        settings |= {"modality_ids": processor.modality_ids, "fused": fused}
    samples = read_samples(examples, [modality], processor, classes, backbone.device)
    places, labels, low, high = [], DiskTensorList(), math.inf, -math.inf
    class_sizes, reader = (
        torch.zeros(examples.labels.classes or MAX_CLASSES),
        make_head(OmnivorousHeadConfig(**settings)),
    )
    for sample, [place] in extractor.cache(reader, tqdm(samples, "Features", len(examples.numbers), leave=False)):
        assert sample.label is not None
        places.append(place)
        labels.append(for_loss(sample, kind))
        if len(known := sample.label[sample.label.isfinite()]):
            low, high = min(low, known.min().item()), max(high, known.max().item())
        if task.name == "segmentation":
            class_sizes += known.long().bincount(minlength=len(class_sizes))
    if low > high:
        raise InputError(f"{examples.scenes.name}: every label is empty or ignored. Check the labels.")

    if task.name == "depth":
        settings["depth_range"] = (0.99 * low, 1.01 * high)
    elif task.name != "normals":
        named = {} if classes else name_classes(int(high))
        count = examples.labels.classes or max([int(high), *named.keys() - set(examples.labels.ignored)]) + 1
        names = classes or [named.get(number, str(number)) for number in range(count)]
        settings |= {"id2label": dict(enumerate(names)), "label2id": {name: i for i, name in enumerate(names)}}
    if kind == "knn":
        settings |= {"examples": len(places), "neighbours": neighbours}
    config = OmnivorousHeadConfig(**settings)
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        fitted = FittedHead(task, config, make_head(config).to(backbone.device), processor, class_sizes)
    if kind == "knn":
        fitted.head.examples = F.normalize(extractor.features(places)[:, 0].flatten(1), dim=1)
        fitted.head.classes = torch.cat([labels[row] for row in range(len(labels))]).long().to(backbone.device)
        return fitted

    def features(rows: list[int]) -> Tensor:
        whole = extractor.features(places[row] for row in rows)
        return torch.cat([whole[:, :1], torch.zeros_like(whole[:, 1:])], 1) if cls_only else whole

    if isinstance(fitted.head.layers, torch.nn.Linear):  # weights that no feature reaches must stay without effect
        torch.nn.init.zeros_(fitted.head.layers.weight)
    _fit_layers(
        fitted, [{"params": fitted.head.layers.parameters(), "lr": RATES[kind]}], features, labels, epochs, seed
    )
    if task.name == "segmentation":
        _rule_out(fitted.head.layers, [n for n in examples.labels.ignored if 0 <= n < config.num_labels])
    return fitted


@torch.no_grad()
def _rule_out(layers: torch.nn.Module, ids: list[int]) -> None:
    """So that an id which means unlabelled is never the answer."""
    *_, weight, bias = layers.parameters()
    weight[ids], bias[ids] = 0, NEVER


def finetune(
    fitted: FittedHead, backbone: OmnivorousDinov2Model, examples: LabelledScenes, modality: str, epochs: int, seed: int
) -> None:
    """Train a fitted head on, together with the backbone's adapter."""
    pictures, labels = DiskTensorList(), DiskTensorList()
    for sample in read_samples(examples, [modality], fitted.processor, fitted.classes, backbone.device):
        pictures.append(sample.pictures[0].half())
        labels.append(for_loss(sample, fitted.config.head))

    def features(rows: list[int]) -> Tensor:
        batch = torch.cat([pictures[row] for row in rows]).to(backbone.device).float()
        return fitted.head.features(backbone, fitted.processor.standardize(batch))

    backbone.requires_grad_(False)
    parts = fitted.head.layers, backbone.adapter.requires_grad_(True)
    groups = [{"params": part.parameters(), "lr": rate} for part, rate in zip(parts, FINETUNE_RATES, strict=True)]
    _fit_layers(fitted, groups, features, labels, epochs, seed, FRAMES_PER_STEP)


def _processor(
    backbone: OmnivorousDinov2Model, task: Task, examples: LabelledScenes, modality: str, size: int | None
) -> OmnivorousImageProcessor:
    """Dense tasks keep the whole frame, at about its own size."""
    processor = backbone.processor
    if task.label_modality:
        scenes = (examples.read(number, [modality], [])[0] for number in examples.numbers)
        size = size or int(np.clip(min(next(filter(None, scenes))[modality].shape[1:]), SMALLEST_SIZE, LARGEST_SIZE))
        processor.do_center_crop = False
    processor.size = checked_size(size or SMALLEST_SIZE)
    return processor


def for_loss(sample: Sample, kind: str) -> Tensor:
    """Its label, at the resolution of the loss. Empty if it has none."""
    if sample.label is None or sample.label.ndim == 1:
        return torch.empty(0) if sample.label is None else sample.label
    height, width = (side // PATCH_SIZE * LABELS_PER_PATCH[kind] for side in sample.pictures.shape[-2:])
    return resize_nearest(sample.label, (height, width))


def label_loss(task: Task, outputs: Tensor, labels: DiskTensorList, rows: list[int]) -> Tensor:
    label = torch.stack([labels[row] for row in rows]).to(outputs.device)
    return task.loss(upsample(outputs, label.shape[2:]) if task.label_modality else outputs, label)


def _fit_layers(
    fitted: FittedHead,
    groups: list[dict[str, Any]],
    features: Callable[[list[int]], Tensor],
    labels: DiskTensorList,
    epochs: int | None,
    seed: int,
    batch: int | None = None,
) -> None:
    def loss(rows: list[int]) -> Tensor:
        return label_loss(fitted.task, fitted.head(features(rows)), labels, rows)

    shapes = [shape for _, shape, _ in labels.entries]
    optimize(groups, loss, batches(fitted.task, shapes, epochs, EPOCHS[fitted.config.head], seed, batch))


def batches(
    task: Task, shapes: Sequence[Hashable], epochs: int | None, usual_epochs: int, seed: int, size: int | None = None
) -> list[list[int]]:
    """The rows of each step, all of one shape."""
    random, size = np.random.default_rng(seed), size or (FRAMES_PER_STEP if task.label_modality else VECTORS_PER_STEP)
    by_shape: dict[Hashable, list[int]] = {}
    for row, shape in enumerate(shapes):
        by_shape.setdefault(shape, []).append(row)
    per_epoch, steps = sum(math.ceil(len(rows) / size) for rows in by_shape.values()), []
    for _ in range(epochs or max(usual_epochs, math.ceil(MIN_STEPS / per_epoch))):
        parts = [
            part
            for rows in by_shape.values()
            for part in np.array_split(random.permutation(rows), math.ceil(len(rows) / size))
        ]
        steps += [parts[index].tolist() for index in random.permutation(len(parts))]
    return steps


def optimize(groups: list[dict[str, Any]], loss: Callable[[list[int]], Tensor], steps: list[list[int]]) -> None:
    optimizer = torch.optim.AdamW(groups, weight_decay=WEIGHT_DECAY, fused=True)
    weights, warmup = [weight for group in optimizer.param_groups for weight in group["params"]], 1 + len(steps) // 20
    rates = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min((step + 1) / warmup, 1 - step / len(steps)))
    for rows in tqdm(steps, "Fitting", leave=False):
        loss(rows).backward(inputs=weights)
        optimizer.step()
        optimizer.zero_grad()
        rates.step()
    if not all(weight.isfinite().all() for weight in weights):
        raise InputError("the head's weights are not numbers. Check the labels for values of an impossible size.")
