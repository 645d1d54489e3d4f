"""A source's paired scenes, and reading one scene's views."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain, islice
from os import PathLike
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from torch import Tensor

from ..model.errors import InputError, first_line
from ..model.files import ImageLike, describe, turn_upright
from ..model.modalities import PHOTO, get_modality, in_table_order
from ..model.reading import channels_first, read_oriented
from ..model.resizing import resize_smooth
from .cameras.calibration import same_aspect
from .cameras.rig import Rig, load_rig
from .cameras.warping import size_of
from .transforms.derived import derive

if TYPE_CHECKING:  # `datasets` is slow to import, and `search` and `predict` need none of it
    from datasets import Dataset, IterableDataset

ARCHIVES = ("zip://", "tar://", "gzip://")
SEQUENCE = "sequence"
VIDEO_REACH = 30
DERIVED_BESIDE_REAL = 0.3  # the share of draws in which a derived view stands in for a real one

Row = Mapping[str, Any]

logger = logging.getLogger(__name__)


class ShapesDiffer(InputError):
    """Views that cannot be registered as they are."""


class StoredView(NamedTuple):
    image: ImageLike
    modality: str
    encoding: str | None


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
    remedy: str = ""  # for a folder in which nothing pairs
    held: np.ndarray | None = None  # which rows to hold back, where the source has no split of its own
    held_back: bool = False  # `split` is ours: "test" is a tenth of the source, and "train" the rest
    total: int | None = None  # the scenes of both
    keeps: Callable[[int, int, Row], bool] | None = None  # of a stream's rows, by shard and place
    derived: Sequence[str] = ()  # the modalities that are made up from the photo
    rig: Rig | None = None
    registered: bool = False  # by the user's word, so training does not check it
    generated: bool = False  # drawn when read, so there are no frames to take digests of

    @property
    def count(self) -> int | None:
        """None for a stream."""
        return len(self.rows) if isinstance(self.rows, Sized) else None

    @property
    def identity(self) -> str:
        """The name, the same by any path to it."""
        return os.path.realpath(self.name) if os.path.exists(self.name) else self.name

    @property
    def title(self) -> str:
        """The name without any path, for files that may be published."""
        if os.path.exists(self.name):
            return os.path.basename(os.path.abspath(self.name))
        return "files chosen by a pattern" if "=" in self.name else self.name

    @property
    def unpaired(self) -> list[LeftOut]:
        return [left for left in self.left_out if left.suspect]

    @property
    def reach(self) -> int:
        """Rows of one sequence that are at most this far apart look too alike to be negatives."""
        has_sequences = SEQUENCE in (self.rows.column_names or ())
        if self.count is None:
            return VIDEO_REACH if has_sequences else 0
        # A flat folder may be a video or unrelated stills, so it gives up few of its negatives.
        return min(VIDEO_REACH, self.count // (4 if has_sequences else 100))

    def read(
        self, row: Row, modalities: list[str] | None = None, random: np.random.Generator | None = None
    ) -> dict[str, Tensor]:
        """The row's views at their stored sizes or under the rig, as (channels, height, width), photo first."""
        names = self.present(row) if modalities is None else modalities
        if len(names) < 2:
            raise InputError(f"{self.name}: a row has no second view. Add one, or pass --skip-unpaired.")
        stored = [name for name in names if row.get(name) is not None]
        read = read_together([self.stored_view(row, name) for name in stored], self.rig)
        views = dict(zip(stored, read, strict=True))
        for name in (name for name in names if name in self.derived and PHOTO in views):
            if name not in views or (random and random.random() < DERIVED_BESIDE_REAL):
                views[name] = derive(name, views[PHOTO], random or np.random.default_rng(0))
        return {name: views[name] for name in names}

    def stored_view(self, row: Row, modality: str) -> StoredView:
        return StoredView(row[modality], modality, self.encodings.get(modality))

    def mount(self, rig: str | PathLike | Rig | None, registered: bool = False) -> None:
        """Read through this rig from now on, without the scenes that it could not register."""
        self.registered |= registered
        if rig is None:
            return
        self.rig = mounted = load_rig(rig)
        stored = [name for name in self.modalities if name not in self.derived]
        if len(stored) > 1 and mounted.homographies.keys().isdisjoint(stored) and not mounted.lenses:
            raise InputError(
                f"{self.name} has {', '.join(stored)}, and the rig is for {', '.join(mounted.homographies)}. "
                "Give this data's rig, or none."
            )
        if all(frame.homography for name in stored for frame in mounted.frames.get(name, {}).values()):
            return
        if self.count is None:
            keeps = self.keeps or (lambda *_: True)
            self.keeps = lambda *at: keeps(*at) and not mounted.leaves_out(self.fetch(at[-1]))
            return
        kept = [number for number in range(self.count) if not mounted.leaves_out(self.fetch(number))]
        if len(kept) < self.count:
            logger.warning("Left out %d scene(s) that could not be registered", self.count - len(kept))
            self.rows = self.rows.select(kept, keep_in_memory=True, new_fingerprint="registered")
            self.held = None if self.held is None else self.held[kept]

    def spread(self, limit: int | None = None) -> Iterator[int | Row]:
        """Up to `limit` scenes for `fetch`: spread evenly, or the first of a stream."""
        if self.count is None:
            return islice(chain.from_iterable(map(self.stream, range(self.rows.num_shards))), limit)
        return spread_evenly(self.count, self.count if limit is None else limit)

    def fetch(self, scene: int | Row) -> Row:
        """A scene is its index or, from a stream, the row itself."""
        row = self.rows[scene] if isinstance(scene, int) else scene
        return {name: with_bytes(cell) if name in self.modalities else cell for name, cell in row.items()}

    def stream(self, shard: int) -> Iterator[Row]:
        """The rows of one shard of a stream."""
        with loading(self.name):
            rows = enumerate(self.rows.shard(self.rows.num_shards, shard))
            yield from (row for place, row in rows if self.keeps is None or self.keeps(shard, place, row))

    def presence(self) -> np.ndarray:
        """(scenes, modalities): which views each row has. Not for a stream."""
        stored = [name for name in self.modalities if name in self.rows.column_names]
        if not any(self.rows.data.column(name).null_count for name in stored):
            return np.ones((len(self.rows), len(self.modalities)), bool)
        tables = self.rows.with_format("arrow").iter(batch_size=1024)
        valid = np.hstack([[table[name].is_valid().to_numpy() for name in stored] for table in tables])
        has = dict(zip(stored, valid, strict=True))
        return np.stack(
            [has.get(name, False) | has[PHOTO] if name in self.derived else has[name] for name in self.modalities], 1
        )

    def present(self, row: Row) -> list[str]:
        stored = [name for name in self.modalities if row.get(name) is not None]
        return in_table_order([*stored, *(self.derived if PHOTO in stored else ())])


def spread_evenly(count: int, limit: int) -> Iterator[int]:
    taken = min(limit, count)
    return (index * count // taken for index in range(taken))


def read_together(stored: list[StoredView], rig: Rig | None = None) -> list[Tensor]:
    """Views of one scene as (channels, height, width): laid on one another by the rig, or checked against the first."""
    views = read_upright(stored)
    if rig:
        placements, box = rig.arrange([(*view[:2], size_of(x)) for view, x in zip(stored, views, strict=True)])
        return [
            channels_first(placement.warp(values, box, is_smooth(view.modality)))
            for view, values, placement in zip(stored, views, placements, strict=True)
        ]
    for view, values in zip(stored, views, strict=True):
        if not same_aspect(values.shape, lead := views[0].shape):
            raise ShapesDiffer(
                f"{describe(view.image)}: is {values.shape[1]} x {values.shape[0]} and its {stored[0].modality} is "
                f"{lead[1]} x {lead[0]}. Register the views to one camera with `omnivorous register`, and pass --rig."
            )
    return [channels_first(values) for values in views]


def read_upright(stored: list[StoredView]) -> list[np.ndarray]:
    """Views of one scene as `read_map` gives them, turned as the first is."""
    return follow_photo(stored, [read_oriented(*view) for view in stored])


def follow_photo(stored: list[StoredView], read: list[tuple[np.ndarray, int]]) -> list[np.ndarray]:
    """`read` has each view's values, and the EXIF orientation that was applied to them."""
    (lead, orientation), first = read[0], stored[0].modality
    return [
        _turn_as_photo(values, modality, lead.shape, orientation, describe(image))
        if first == PHOTO and own_orientation == 1 and orientation != 1
        else values
        for (values, own_orientation), (image, modality, _) in zip(read, stored, strict=True)
    ]


def is_smooth(modality: str) -> bool:
    """Whether neighbouring values may be blended."""
    return get_modality(modality).resize is resize_smooth


def with_bytes(cell: Any) -> Any:
    """A stream holds only the address of a file on the Hub or in an archive. Other hosts are never asked."""
    path = (cell["bytes"] is None and cell["path"]) if isinstance(cell, dict) else cell
    if not isinstance(path, str) or "://" not in path:
        return cell
    from datasets import config
    from datasets.utils.file_utils import xopen

    *archives, origin = path.split("::")
    is_allowed = "://" not in origin or origin.startswith(("hf://", f"{config.HF_ENDPOINT}/"))
    if not (is_allowed and all(archive.startswith(ARCHIVES) for archive in archives)):
        raise InputError(f"{path}: is neither on this machine nor on the Hub. Download it first.")
    with loading(path), xopen(path, "rb") as file:
        return {"bytes": file.read(), "path": path}


@contextmanager
def loading(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except Exception as error:  # Arrow, tarfile and the Hub client each raise their own
        raise InputError(f"cannot load the data set {name}: {first_line(error.__cause__ or error)}") from error


def _turn_as_photo(values: Any, modality: str, upright: tuple[int, ...], orientation: int, name: str) -> Any:
    """Give a map the EXIF turn of its photo, if its shape shows that it is still as the sensor wrote it."""
    turned = turn_upright(values, orientation)
    if not same_aspect(turned.shape, upright):
        return values
    if same_aspect(values.shape, upright) or modality == "normals":
        raise InputError(
            f"{name}: its photo has an EXIF rotation, and how that applies to this map is ambiguous. "
            "Save both upright, without the tag."
        )
    return turned
