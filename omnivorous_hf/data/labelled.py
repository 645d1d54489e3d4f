"""Frames with their labels: another view of the scene, a file from a folder, or a class."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from ..model.errors import InputError
from ..model.files import describe
from .scenes import Row, Scenes, StoredView, read_together, spread_evenly

MAX_CLASSES, IGNORED = 4096, (255,)

type Views = dict[str, Tensor]


@dataclass(frozen=True)
class Labels:
    """Where labels are, and how to take them. Without `location`, they are the data's own maps or folder names.

    `ignore` is by default 255 or, for a stored head, what it was fitted with. `names` is a table of the ids' names.
    """

    location: str | Path | None = None
    column: str | None = None
    ignore: Sequence[int] | None = None
    classes: int | None = None
    resize: bool = False
    names: str | Path | None = None

    @property
    def ignored(self) -> list[int]:
        return list(IGNORED if self.ignore is None else self.ignore)

    @property
    def is_table(self) -> bool:
        return self.location is not None and Path(self.location).expanduser().is_file()


@dataclass
class LabelledScenes:
    scenes: Scenes
    modality: str | None  # of the labels; None for classes
    labels: Labels
    numbers: list[int]  # of the scenes that have a label
    given: Mapping[int, str]  # by scene: a class, or a file in place of the scene's own map

    def thinned(self, limit: int | None) -> LabelledScenes:
        """At most this many frames, spread evenly."""
        places = spread_evenly(len(self.numbers), limit or len(self.numbers))
        return dataclasses.replace(self, numbers=[self.numbers[place] for place in places])

    def classes(self) -> list[str]:
        return sorted({self.given[number].casefold(): self.given[number] for number in self.numbers}.values())

    def read(self, number: int, modalities: Sequence[str], classes: list[str]) -> tuple[Views, Tensor | None]:
        """Those of these views that the scene has and, if there is one, the label: NaN where it is unknown."""
        row, rig = self.scenes.fetch(number), self.scenes.rig
        if self.modality is None:
            known = {name.casefold(): index for index, name in enumerate(classes)}
            index = known.get(self.given[number].casefold(), len(known))
            return _read_views(self.scenes, row, modalities), torch.tensor([float(index)])
        if not (present := [name for name in modalities if row.get(name) is not None]):
            return {}, None
        image = self.given.get(number) or row[self.modality]
        stored = StoredView(image, self.modality, self.scenes.encodings.get(self.modality))
        *views, label = read_together([*(self.scenes.stored_view(row, name) for name in present), stored], rig)
        if label.shape[1:] not in [view.shape[1:] for view in views] and not self.labels.resize:
            raise InputError(
                f"{describe(image)}: is {label.shape[2]} x {label.shape[1]} and its {present[0]} is "
                f"{views[0].shape[2]} x {views[0].shape[1]}. Mend it, or pass --resize-labels if both show the same."
            )
        label = self._check_ids(label, describe(image)) if self.modality == "seg" else label
        return dict(zip(present, views, strict=True)), label

    def _check_ids(self, ids: Tensor, name: str) -> Tensor:
        ids = ids.masked_fill(torch.isin(ids, torch.tensor(self.labels.ignored, dtype=ids.dtype)), torch.nan)
        limit = self.labels.classes or MAX_CLASSES
        if len(wrong := ids[(ids < 0) | (ids >= limit) | (ids.frac() > 0)]):
            raise InputError(
                f"{name}: the id {wrong[0]:.10g} is out of range, 0 to {limit - 1}. "
                "Save class numbers, not colours or instances, or leave the id out with --ignore."
            )
        return ids


@dataclass
class UnlabelledScenes:
    scenes: Scenes
    numbers: Sequence[int | Row]  # as `Scenes.fetch` takes them

    def read(self, number: int | Row, modalities: Sequence[str], classes: list[str]) -> tuple[Views, None]:
        return _read_views(self.scenes, self.scenes.fetch(number), modalities), None


def _read_views(scenes: Scenes, row: Row, modalities: Sequence[str]) -> Views:
    stored = {name: scenes.stored_view(row, name) for name in modalities if row.get(name) is not None}
    return dict(zip(stored, read_together(list(stored.values()), scenes.rig), strict=True)) if stored else {}
