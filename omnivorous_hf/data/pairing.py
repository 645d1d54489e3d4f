"""Files that name a modality and a frame, to scenes."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

import pyarrow as pa
from datasets import Dataset

from ..model.errors import InputError
from ..model.modalities import in_table_order
from .scenes import SEQUENCE, LeftOut, Scenes


class Frame(NamedTuple):
    sequence: str
    key: str
    modality: str
    path: str


def pair(name: str, frames: Iterable[Frame], wanted: Collection[str]) -> Scenes:
    """Group the frames of the `wanted` modalities, or of all. A frame with no partner is left out."""
    grouped: dict[tuple[str, str], dict[str, str]] = {}
    for sequence, key, modality, path in frames:
        if wanted and modality not in wanted:
            continue
        other = grouped.setdefault((sequence, key), {}).setdefault(modality, path)
        if other != path:
            raise InputError(
                f"{other} and {path} are both the {modality} of one frame. "
                "Remove one, or choose with a glob per modality: --data 'rgb=a/*.jpg,depth=b/*.png'."
            )
    return from_paths(name, [(sequence, grouped[sequence, key]) for sequence, key in sorted(grouped)])


def from_paths(name: str, listed: list[tuple[str, dict[str, str]]]) -> Scenes:
    """Scenes from each one's sequence and its paths by modality."""
    lone = [LeftOut(path, "has no partner", True) for _, views in listed if len(views) == 1 for path in views.values()]
    scenes = from_views(name, [(sequence, views) for sequence, views in listed if len(views) > 1])
    scenes.left_out = lone
    return scenes


def from_views(name: str, listed: list[tuple[str, dict[str, str]]]) -> Scenes:
    """The same, however few views a scene has."""
    modalities = in_table_order(modality for _, views in listed for modality in views)
    columns = {modality: [views.get(modality) for _, views in listed] for modality in modalities}
    if len({sequence for sequence, _ in listed}) > 1:
        columns[SEQUENCE] = [sequence for sequence, _ in listed]
    # A given fingerprint spares `datasets` from hashing every path.
    return Scenes(name, Dataset(pa.table(columns), fingerprint="paths"), modalities)
