"""Which frames of a recording's streams were taken together."""

from collections.abc import Sequence

import numpy as np

from ..timestamps import NANOSECONDS, SHARE_OF_PERIOD, nearest_pairs
from .streams import Frames, Stream

LONGEST_GAP = NANOSECONDS // 2
OTHER_CLOCK = NANOSECONDS  # between the end of one stream and the start of another


def synchronise(streams: Sequence[Stream], keeps_lone: bool) -> tuple[Frames, list[str]]:
    """Scenes are numbered in order of time. If it `keeps_lone`, the first stream's frames need no partner.

    The first stream takes its partners, then the second from what is left, and so on. Also gives warnings.
    """
    lead = streams[0]
    apart = [stream for stream in streams[1:] if not _share_a_clock(lead, stream)]
    clocks = {stream: np.asarray(stream.arrivals if apart else stream.times) for stream in streams}
    # A frame that was recorded twice counts once.
    order = {stream: np.unique(stream.times, return_index=True)[1] for stream in streams}
    order = {s: numbers[clocks[s][numbers].argsort(kind="stable")] for s, numbers in order.items()}
    scenes = {stream: np.full(len(stream.stamps), -1) for stream in streams}
    starts: list[np.ndarray] = []  # the time of each scene, by the stream that leads it
    for place, first in enumerate(streams):
        free, count = order[first][scenes[first][order[first]] < 0], sum(map(len, starts))
        for second in streams[place + 1 :]:
            others = order[second][scenes[second][order[second]] < 0]
            limit = tolerance(clocks[first][order[first]], clocks[second][order[second]])
            pairs = nearest_pairs(clocks[first][free].tolist(), clocks[second][others].tolist(), limit)
            ours, theirs = np.array(pairs, int).reshape(-1, 2).T
            scenes[first][free[ours]] = scenes[second][others[theirs]] = count + ours
        if keeps_lone and first is lead:
            scenes[first][free] = np.arange(len(free))
        starts.append(clocks[first][free])
    ranks = np.append(np.concatenate(starts).argsort(kind="stable").argsort(), -1)
    warnings = [
        f"{stream.name} and {lead.name} are not stamped by one clock, so they are paired by when they were recorded."
        for stream in apart[:1]
    ]
    return {stream: ranks[numbers] for stream, numbers in scenes.items()}, warnings


def tolerance(first: np.ndarray, second: np.ndarray) -> int:
    """A share of the faster stream's period. A single frame has no neighbour to be mistaken for, so it gets all."""
    periods = [period for times in (first, second) if len(times) > 1 and (period := int(np.median(np.diff(times))))]
    share = SHARE_OF_PERIOD if len(periods) == 2 else 1
    return min([LONGEST_GAP, *(int(share * period) for period in periods)])


def _share_a_clock(one: Stream, other: Stream) -> bool:
    if one.is_stamped != other.is_stamped:
        return False
    starts, ends = zip(*((min(s.times), max(s.times)) for s in (one, other)), strict=True)
    return max(starts) - min(ends) < OTHER_CLOCK
