"""A source's paired scenes, and reading one scene's views."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

from datasets import Dataset, IterableDataset
from torch import Tensor

from ..model.errors import InputError
from ..model.files import describe, turn_upright
from ..model.modalities import PHOTO, in_table_order
from ..model.reading import channels_first, read_oriented

SEQUENCE = "sequence"
ASPECT_TOLERANCE = 1.05
VIDEO_REACH = 30

Row = Mapping[str, Any]


class LeftOut(NamedTuple):
    path: str
    reason: str
    suspect: bool = False  # more likely a mistake than a stray file


@dataclass
class Scenes:
    """One row per scene, in the order of recording: a column per modality, and perhaps `sequence`."""

    name: str
    rows: Dataset | IterableDataset
    modalities: list[str]
    split: str | None = None
    encodings: dict[str, str] = field(default_factory=dict)
    weight: float = 1.0
    left_out: list[LeftOut] = field(default_factory=list)

    @property
    def count(self) -> int | None:
        """None for a stream."""
        return len(self.rows) if isinstance(self.rows, Dataset) else None

    @property
    def reach(self) -> int:
        """Rows of one sequence that are at most this far apart look too alike to be negatives."""
        has_sequences = SEQUENCE in (self.rows.column_names or ())
        if self.count is None:
            return VIDEO_REACH if has_sequences else 0
        # A flat folder may be a video or unrelated stills, so it gives up few of its negatives.
        return min(VIDEO_REACH, self.count // (4 if has_sequences else 100))

    def read(self, row: Row, modalities: list[str] | None = None) -> dict[str, Tensor]:
        """The row's views at their stored sizes, as (channels, height, width), photo first."""
        names = self.present(row) if modalities is None else modalities
        read = {name: read_oriented(row[name], name, self.encodings.get(name)) for name in names}
        lead, orientation = read[names[0]]
        views = {}
        for name, (values, own_orientation) in read.items():
            if names[0] == PHOTO and own_orientation == 1 and orientation != 1:
                values = _follow_photo(values, name, lead.shape, orientation, describe(row[name]))
            if not _same_aspect(values.shape, lead.shape):
                raise InputError(
                    f"{describe(row[name])}: is {values.shape[1]} x {values.shape[0]} and its {names[0]} is "
                    f"{lead.shape[1]} x {lead.shape[0]}. Register the views to one camera."
                )
            views[name] = channels_first(values)
        return views

    def spread(self, limit: int) -> Iterator[int | Row]:
        """Up to `limit` scenes for `fetch`: spread evenly, or the first of a stream."""
        if self.count is None:
            return islice(self.rows, limit)
        taken = min(limit, self.count)
        return (index * self.count // taken for index in range(taken))

    def fetch(self, scene: int | Row) -> Row:
        """A scene is its index or, from a stream, the row itself."""
        return self.rows[scene] if isinstance(scene, int) else scene

    def present(self, row: Row) -> list[str]:
        return in_table_order(name for name in self.modalities if row[name] is not None)


def _same_aspect(shape: tuple[int, ...], other: tuple[int, ...]) -> bool:
    return 1 / ASPECT_TOLERANCE <= shape[0] * other[1] / (shape[1] * other[0]) <= ASPECT_TOLERANCE


def _follow_photo(values: Any, modality: str, upright: tuple[int, ...], orientation: int, name: str) -> Any:
    """Give a map the EXIF turn of its photo, if its shape shows that it is still as the sensor wrote it."""
    turned = turn_upright(values, orientation)
    if not _same_aspect(turned.shape, upright):
        return values
    if _same_aspect(values.shape, upright) or modality == "normals":
        raise InputError(
            f"{name}: its photo has an EXIF rotation, and how that applies to this map is ambiguous. "
            "Save both upright, without the tag."
        )
    return turned
