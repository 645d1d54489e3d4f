"""A frozen backbone's features, computed once for however many heads."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from xxhash import xxh128_digest

from ..data.labelled import LabelledScenes, UnlabelledScenes
from ..model.errors import InputError
from ..model.image_processing_omnivorous import OmnivorousImageProcessor
from ..model.modalities import get_modality
from ..model.modeling_omnivorous import OmnivorousDinov2Model
from ..model.precision import to_low_precision
from ..model.resizing import resize_smooth
from ..utils.devices import in_batches
from ..utils.disk_tensors import DiskTensorList
from ..utils.prefetching import prefetch
from .modeling_head import Head


class Sample(NamedTuple):
    pictures: Tensor  # (1 or 2, views, 3, height, width): a scene, and perhaps its mirror image
    modalities: tuple[str, ...]
    label: Tensor | None


def stack_views(pictures: Sequence[Tensor]) -> Tensor:
    """At the size of the first: sensors whose shapes differ a little may round to different numbers of patches."""
    return torch.stack([resize_smooth(view, (pictures[0].shape[1], pictures[0].shape[2])) for view in pictures])


def read_samples(
    examples: LabelledScenes | UnlabelledScenes,
    modalities: Sequence[str],
    processor: OmnivorousImageProcessor,
    classes: list[str],
    device: torch.device,
    mirrored: bool = False,
    problems: list[str] | None = None,
) -> Iterator[Sample]:
    """Of the scenes that have any of these modalities. Without `problems` to note it, a bad one is an error."""

    def read(number: Any) -> Sample | None:
        views, label = examples.read(number, modalities, classes)
        if not views:
            return None
        scenes = [views, {name: get_modality(name).flip(view) for name, view in views.items()}] if mirrored else [views]
        drawn = [stack_views([processor.picture(view, name) for name, view in scene.items()]) for scene in scenes]
        return Sample(torch.stack(drawn), tuple(views), label)

    for sample in prefetch(read, examples.numbers, device):
        if isinstance(sample, Sample):
            yield sample
        elif sample and problems is None:
            raise InputError(sample)
        elif sample and problems is not None:
            problems.append(sample)


class FeatureExtractor:
    def __init__(self, backbone: OmnivorousDinov2Model, precision: str) -> None:
        self.backbone, self.fast, self.processor = backbone, copy.deepcopy(backbone), backbone.processor
        to_low_precision(self.fast.encoder, self.fast.tokens, precision)
        self.stored, self.places = DiskTensorList(), dict[tuple[object, ...], int]()

    @torch.no_grad()
    def cache(self, head: Head, samples: Iterable[Sample], adapted: bool = False) -> Iterator[tuple[Sample, list[int]]]:
        """Each sample with the places of its views' features. If `adapted`, all but the first are for an adapter."""
        views = (
            (sample, pictures.contiguous(), adapted and place > 0)
            for sample in samples
            for place, pictures in enumerate(sample.pictures.unbind(1))
        )
        places = []
        for batch in in_batches(views, lambda view: view[1], self.backbone.device):
            keys = [(head.reads(view, role), xxh128_digest(view.numpy().data)) for _, view, role in batch]
            for role in (False, True):
                pairs = zip(keys, batch, strict=True)
                self._store(head, {k: view[1] for k, view in pairs if view[2] == role and k not in self.places}, role)
            for (sample, *_), key in zip(batch, keys, strict=True):
                places.append(self.places[key])
                if len(places) == len(sample.modalities):
                    yield sample, places
                    places = []

    def _store(self, head: Head, new: dict[Any, Tensor], adapted: bool) -> None:
        if new:
            pixels = self.processor.standardize(torch.cat(list(new.values())).to(self.backbone.device))
            for key, features in zip(
                new, head.features(self.fast, pixels, adapted).half().chunk(len(new)), strict=True
            ):
                self.places[key] = len(self.stored)
                self.stored.append(features)

    def features(self, places: Iterable[int]) -> Tensor:
        return torch.cat([self.stored[place] for place in places]).to(self.backbone.device).float()
