"""Which row of a pose file belongs to which frame: by name, by time, or by order."""

import logging
import re
from collections.abc import Iterator, Sequence
from os import PathLike
from pathlib import Path

import numpy as np

from ..data.sources.frames import find_frames
from ..data.sources.names import Vocabulary, words
from ..data.sources.paths import frame_words, shared_depth
from ..data.sources.recordings import origin_of
from ..data.sources.timestamps import LONGEST_GAP, NANOSECONDS, SHARE_OF_PERIOD, time_in
from ..model.errors import InputError
from .pose_files import PoseFile, read_poses

ALWAYS_NEAR = 0.02  # seconds, as in TUM's associate.py

logger = logging.getLogger(__name__)

type Key = tuple[str, ...]
type Rows = dict[Path, int]


def poses_of(frames: Sequence[Path], modality: str, file: str | PathLike) -> dict[Path, np.ndarray]:
    """A (3, 4) matrix for each frame that has one. Rows of other frames are ignored."""
    path = Path(file).expanduser()
    table = read_poses(path)
    rows = _by_time(frames, table)
    if len(rows) < len(frames) and len(named := _by_name(frames, table, path)) > len(rows):
        rows, count = _one_each(named, path), len(frames)
        if len(rows) < count and any(table.names == [str(n + first) for n in range(count)] for first in (0, 1)):
            raise InputError(
                f"{path} counts its {count} rows, and the {count} frames are numbered otherwise. "
                "Give the frames' own names or, to take the rows in order, leave that column out."
            )
    elif table.names is None and (table.times is None or not any(_time_of(frame) is not None for frame in frames)):
        rows = _one_each(_by_order(frames, modality, table, path), path)
    poses = {frame: table.poses[row] for frame, row in rows.items() if np.isfinite(table.poses[row]).all()}
    lacking = [origin_of(frame) or frame for frame in frames if frame not in poses]
    if not poses:
        first = table.names[0] if table.names else "" if table.times is None else f"{table.times[0]:.3f} s"
        example = f", and its first row is for {first}" if first else ""
        raise InputError(f"{path} has no pose for a frame such as {lacking[0]}{example}. Name or time them alike.")
    if lacking:
        logger.warning(
            "%s has no pose for %d of the %d frames, such as %s.", path, len(lacking), len(frames), lacking[0]
        )
    return poses


def _time_of(frame: Path) -> float | None:
    found = (origin.time,) if (origin := origin_of(frame)) else time_in(str(frame))
    return found[0] / NANOSECONDS if found else None


def _by_time(frames: Sequence[Path], table: PoseFile) -> Rows:
    """The nearest row, if it is near."""
    if table.times is None:
        return {}
    times, places = np.unique(table.times, return_index=True)
    period = np.median(np.diff(times)) if len(times) > 1 else 0
    limit = np.clip(float(SHARE_OF_PERIOD) * period, ALWAYS_NEAR, LONGEST_GAP / NANOSECONDS)
    taken = np.array([_time_of(frame) for frame in frames], float)
    nearest = np.searchsorted((times[1:] + times[:-1]) / 2, taken)
    return {frames[n]: places[nearest[n]] for n in np.flatnonzero(np.abs(times[nearest] - taken) <= limit).tolist()}


def _by_name(frames: Sequence[Path], table: PoseFile, path: Path) -> Rows:
    """A name is the end of a frame's path, whatever its modality, padding and suffix; or else the frame's number."""
    paths = [re.split(r"[\\/]", name) for name in table.names or ()]
    vocabulary, named, start = Vocabulary(), dict[Key, list[int]](), shared_depth([parts[:-1] for parts in paths])
    for row, parts in enumerate(paths):  # the folder that they share may have moved
        named.setdefault(frame_words(parts[start:], vocabulary), []).append(row)
    longest, rows = max(map(len, paths), default=0) - start + 1, {}

    def tails(frame: Path) -> Iterator[Key]:
        return (frame_words(frame.absolute().parts[-length:], vocabulary) for length in range(longest, 0, -1))

    for keys in (tails, lambda frame: [_numbers_in(frame)[-1:]]) if paths else ():
        for frame in frames:
            if found := next((named[key] for key in keys(frame) if key and key in named), None):
                if len(found) > 1 and np.ptp(table.poses[found], axis=0).max() > 1e-6:
                    raise InputError(f"{path} has several poses for {frame}. Keep one, or add each name's folder.")
                rows[frame] = found[0]
        if rows:
            break
    return rows


def _numbers_in(frame: Path) -> Key:
    return tuple(word for word in words(frame.stem) if word.isdigit())


def _by_order(frames: Sequence[Path], modality: str, table: PoseFile, path: Path) -> Rows:
    """A row for each frame of the whole folder or recording; or for each one given; or for each number, as in KITTI."""
    origin, count = origin_of(frames[0]), len(table.poses)
    whole = f"{origin.recording}{'#' * bool(origin.topic)}{origin.topic}" if origin else frames[0].parent
    for candidates in (frames, find_frames(whole, modality)[0] if count != len(frames) else ()):
        if len(candidates) == count and {*frames} <= {*candidates}:
            ordered = sorted(candidates, key=lambda frame: (words(str(frame.parent)), words(frame.stem)))
            places = {frame: place for place, frame in enumerate(ordered)}
            return {frame: places[frame] for frame in frames}
    rows = {frame: int(numbers[-1]) for frame in frames if (numbers := _numbers_in(frame))}
    if table.times is None and not origin and len(rows) == len(frames) and max(rows.values()) < count:
        return rows
    raise InputError(
        f"{path} has {count} poses for {len(frames)} frames, and no names or times that the frames have too. "
        "Give one row for each frame, or start each row with its frame's name."
    )


def _one_each(rows: Rows, path: Path) -> Rows:
    owners: dict[int, Path] = {}
    for frame, row in rows.items():
        if (other := owners.setdefault(row, frame)) != frame:
            raise InputError(
                f"one row of {path} fits both {other} and {frame}. Embed each sequence with its own --poses, "
                "or start each name with its folder."
            )
    return rows
