"""Files that name a modality and a frame, to scenes."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from ...model.errors import InputError
from ...model.modalities import in_table_order
from ..scenes import SEQUENCE, LeftOut, Scenes
from .names import OTHER, Vocabulary
from .paths import Frame
from .splits import preferred_split, split_name, tenth_in_blocks
from .timestamps import nearest_pairs, time_in

type Views = dict[str, str]  # a path per modality
type Place = tuple[str, str, str | None]  # sequence, key and split


class Clash(InputError):
    """Two files for one view of a frame."""


def pair(name: str, frames: Sequence[Frame], purpose: str, wanted: Collection[str]) -> Scenes:
    """The scenes for `purpose`, with the `wanted` modalities or all. A frame with no partner is left out."""
    named, left_out = best_versions([frame for frame in frames if frame.modality not in (None, OTHER)])
    grouped: dict[Place, Views] = {}
    for frame in named:
        other = grouped.setdefault((*frame[:2], frame.split), {}).setdefault(str(frame.modality), frame.path)
        is_wanted = not wanted or frame.modality in wanted
        if other != frame.path and is_wanted and os.path.realpath(other) != os.path.realpath(frame.path):
            raise Clash(f"{other} and {frame.path} are both the {frame.modality} of one frame.")
    spare: dict[str, str] = {}
    if len(set(map(frozenset, grouped.values()))) > 1:
        _join_across_splits(grouped)
        spare = _join_by_time(grouped) | _object_masks(grouped)
        _join_only_files(grouped)

    present = {frame.split for frame in frames if frame.split} | {p[2] for p, v in grouped.items() if len(v) > 1}
    split = preferred_split(present, purpose, name)
    places = sorted(place for place in grouped if place[2] == split)
    # All modalities count here, so that the same scenes are held back whichever are wanted.
    paired = np.array([len(grouped[place]) > 1 for place in places], bool)
    held = np.zeros(len(places), bool)
    held[paired] = tenth_in_blocks(int(paired.sum()))
    listed = [
        (p[0], {m: path for m, path in grouped[p].items() if m in wanted} if wanted else grouped[p]) for p in places
    ]
    scenes = from_paths(name, listed, None if any(present) else held)
    scenes.split = split_name(split, present, purpose)
    scenes.left_out = [LeftOut(x.path, spare[x.path]) if x.path in spare else x for x in scenes.left_out] + left_out
    if split:
        outside = (views for place, views in grouped.items() if place[2] is None)
        scenes.left_out += [LeftOut(path, "belongs to no split") for views in outside for path in views.values()]
    return scenes


def from_paths(name: str, listed: list[tuple[str, Views]], held: np.ndarray | None) -> Scenes:
    """Scenes from each one's sequence and its paths by modality."""
    scenes = from_views(name, [(sequence, views) for sequence, views in listed if len(views) > 1])
    lone = (path for _, views in listed if len(views) == 1 for path in views.values())
    scenes.left_out = [LeftOut(path, "has no partner", True) for path in lone]
    scenes.held = None if held is None else held[np.array([len(views) > 1 for _, views in listed], bool)]
    return scenes


def from_views(name: str, listed: list[tuple[str, Views]], is_video: bool = False) -> Scenes:
    """The same, however few views a scene has."""
    import pyarrow as pa
    from datasets import Dataset

    modalities = in_table_order(modality for _, views in listed for modality in views)
    columns = {modality: [views.get(modality) for _, views in listed] for modality in modalities}
    if is_video or len({sequence for sequence, _ in listed}) > 1:
        columns[SEQUENCE] = [sequence for sequence, _ in listed]
    # A given fingerprint spares `datasets` from hashing every path.
    try:
        rows = Dataset(pa.table(columns), fingerprint="paths")
    except UnicodeEncodeError:  # Arrow's strings are UTF-8, and a file's name need not be
        rows = Dataset(pa.table(_recoded(columns, "encode")), fingerprint="paths")
        rows.set_transform(lambda batch: _recoded(batch, "decode"))
    return Scenes(name, rows, modalities)


def _recoded(columns: dict[str, Any], method: str) -> dict[str, list]:
    return {
        name: [cell if cell is None else getattr(cell, method)("utf-8", "surrogatepass") for cell in cells]
        for name, cells in columns.items()
    }


def best_versions(frames: list[Frame]) -> tuple[list[Frame], list[LeftOut]]:
    """Where a sequence has a view twice, as `label-filt` and `instance-filt`, all of the lesser one is left out."""
    ranks = Counter(modality for modality, _ in {(frame.modality, frame.rank) for frame in frames})
    versions = defaultdict(set)
    for frame in frames:
        if ranks[frame.modality] > 1:
            versions[frame.sequence, frame.modality, frame.split, frame.key].add(frame.rank)
    lesser = {(*place[:3], rank) for place, found in versions.items() for rank in found if rank < max(found)}
    if not lesser:
        return frames, []
    is_lesser = [(frame.sequence, frame.modality, frame.split, frame.rank) in lesser for frame in frames]
    left_out = [
        LeftOut(frame.path, f"is a second version of the {frame.modality}")
        for frame, left in zip(frames, is_lesser, strict=True)
        if left
    ]
    return [frame for frame, left in zip(frames, is_lesser, strict=True) if not left], left_out


def _join(grouped: dict[Place, Views], place: Place, other: Place) -> bool:
    if joins := place in grouped and other in grouped and grouped[place].keys().isdisjoint(grouped[other]):
        grouped[place] |= grouped.pop(other)
    return joins


def _join_across_splits(grouped: dict[Place, Views]) -> None:
    """`images/1.jpg` is in the split of `masks/val/1.png`."""
    splits = [split for split in ("test", "validation", "train") if any(place[2] == split for place in grouped)]
    for place in [place for place in grouped if place[2] is None] if splits else ():
        if len(others := [(*place[:2], split) for split in splits if (*place[:2], split) in grouped]) == 1:
            _join(grouped, others[0], place)


def _join_by_time(grouped: dict[Place, Views]) -> dict[str, str]:
    """Pair streams by nearest timestamp. Returns the frames that a faster stream has to spare, with the reason."""
    read = Vocabulary().read
    recordings: dict[tuple, dict[str, list[tuple[int, Place]]]] = defaultdict(lambda: defaultdict(list))
    for place, views in grouped.items():
        if time := time_in(next(iter(views.values()))):
            for modality in views:
                recordings[place[0], place[2], read(time[1]).rest][modality].append((time[0], place))
    spare: dict[str, str] = {}
    for streams in recordings.values():
        joined = 0
        for lead, follower in combinations(in_table_order(streams), 2):
            first, second = sorted(streams[lead]), sorted(streams[follower])
            pairs = nearest_pairs([time for time, _ in first], [time for time, _ in second])
            # A few chance matches are no sign of one clock.
            if 2 * len(pairs) >= min(len(first), len(second)):
                joined += sum(_join(grouped, first[one][1], second[other][1]) for one, other in pairs)
        places = (place for stream in streams.values() for _, place in stream) if joined else ()
        spare |= dict.fromkeys(_paths(grouped, places), "has no partner near enough in time")
    return spare


def _object_masks(grouped: dict[Place, Views]) -> dict[str, str]:
    """BOP has `mask/000001_000002.png` for the third object of a frame."""
    places = (
        (sequence, key, split)
        for (sequence, key, split), views in grouped.items()
        if views.keys() == {"seg"} and len(grouped.get((sequence, key.rpartition(" ")[0], split), ())) > 1
    )
    return dict.fromkeys(_paths(grouped, places), "is the mask of one object")


def _join_only_files(grouped: dict[Place, Views]) -> None:
    """With a folder per scene, as in SUN RGB-D, the files' names need not agree."""
    sequences = defaultdict(list)
    for place in grouped:
        sequences[place[0], place[2]].append(place)
    views = [[modality for place in places for modality in grouped[place]] for places in sequences.values()]
    if len(sequences) > 1 and all(len(found) == len(set(found)) for found in views):
        for first, *others in sequences.values():
            for other in others:
                _join(grouped, first, other)


def _paths(grouped: dict[Place, Views], places: Iterable[Place]) -> list[str]:
    return [path for place in places for path in grouped.get(place, {}).values()]
