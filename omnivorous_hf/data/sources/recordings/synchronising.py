"""Which frames of a recording's streams were taken together."""

from collections.abc import Sequence

import numpy as np

from ..timestamps import NANOSECONDS, SHARE_OF_PERIOD, nearest_pairs
from .streams import Frames, Stream

LONGEST_GAP = NANOSECONDS // 2
SHARE_FOR_ONE_FRAME = 0.75
OTHER_CLOCK = NANOSECONDS  # more than a delay would explain


def synchronise(streams: Sequence[Stream], keeps_lone: bool) -> tuple[Frames, list[str]]:
    """Scenes are numbered in order of time. If it `keeps_lone`, the first stream's frames need no partner.

    The first stream takes its partners, then the second from what is left, and so on. Also gives warnings.
    """
    # A frame that was recorded twice counts once.
    unique = {stream: np.unique(stream.times, return_index=True)[1] for stream in streams}
    scenes = {stream: np.full(len(stream.stamps), -1) for stream in streams}
    has_one_clock = all(_share_a_clock(streams[0], stream) for stream in streams[1:])
    starts: list[np.ndarray] = []  # the time of each scene, by the stream that leads it
    warnings = []
    for place, first in enumerate(streams):
        free, count = unique[first][scenes[first][unique[first]] < 0], sum(map(len, starts))
        for second in streams[place + 1 :]:
            others, by_stamps = unique[second][scenes[second][unique[second]] < 0], _share_a_clock(first, second)
            one, other = (np.asarray(stream.times if by_stamps else stream.arrivals) for stream in (first, second))
            ours, theirs = _pairs(one[free], other[others], tolerance(one[unique[first]], other[unique[second]]))
            scenes[first][free[ours]] = scenes[second][others[theirs]] = count + ours
            both = f"{first.name} and {second.name}"
            if len(ours) and not by_stamps:
                warnings.append(f"{both} are not stamped by one clock, so they are paired by when they were recorded.")
            elif len(ours) and first.topic and (lag := abs(_lag(first) - _lag(second))) > OTHER_CLOCK:
                warnings.append(f"{both} reach the recorder {lag / NANOSECONDS:.1f} s apart. Check their clocks.")
        if keeps_lone and not place:
            scenes[first][free] = np.arange(len(free))
        starts.append(np.asarray(first.times if has_one_clock or keeps_lone else first.arrivals)[free])
    ranks = np.append(np.concatenate(starts).argsort(kind="stable").argsort(), -1)
    return {stream: ranks[numbers] for stream, numbers in scenes.items()}, warnings


def _pairs(first: np.ndarray, second: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """Places in two lists of times, which may be in any order."""
    one, other = first.argsort(kind="stable"), second.argsort(kind="stable")
    pairs = np.array(nearest_pairs(first[one].tolist(), second[other].tolist(), limit), int).reshape(-1, 2)
    return one[pairs[:, 0]], other[pairs[:, 1]]


def _lag(stream: Stream) -> float:
    return float(np.median(np.subtract(stream.arrivals, stream.times)))


def tolerance(first: np.ndarray, second: np.ndarray) -> int:
    """A share of the faster stream's period. A single frame has no neighbour to be mistaken for, so it gets more."""
    periods = [
        period for times in (first, second) if len(times) > 1 and (period := int(np.median(np.diff(np.sort(times)))))
    ]
    share = SHARE_OF_PERIOD if len(periods) == 2 else SHARE_FOR_ONE_FRAME
    return min([LONGEST_GAP, *(int(share * period) for period in periods)])


def _share_a_clock(one: Stream, other: Stream) -> bool:
    if one.is_stamped != other.is_stamped:
        return False
    starts, ends = zip(*((min(s.times), max(s.times)) for s in (one, other)), strict=True)
    return max(starts) - min(ends) < OTHER_CLOCK
