"""Streams whose files are named by the time of capture."""

import os
import re
from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from fractions import Fraction
from itertools import pairwise
from statistics import median_low

NANOSECONDS = 10**9
LONGEST_GAP = NANOSECONDS // 10
SHARE_OF_PERIOD = Fraction(3, 5)  # 20 ms at 30 Hz, as in TUM's associate.py

_CALENDAR = re.compile(r"(?<!\d)(20\d\d)-?(\d\d)-?(\d\d)[T_ -]?(\d\d)[-:_.]?(\d\d)[-:_.]?(\d\d)(?:[._-]?(\d+))?")
_CLOCK = re.compile(r"(?<!\d)(?:([1-9]\d{9})[_-]((?:\d{3})+)(?!\d)|(\d+)\.(\d+)|0*([1-9]\d{9,}))")


def time_in(path: str) -> tuple[int, str] | None:
    """The time in a file's name, in nanoseconds, and the rest of the name."""
    stem = os.path.splitext(os.path.basename(path))[0]
    if found := _CALENDAR.search(stem):
        with suppress(ValueError):
            moment = datetime.strptime("".join(found.groups()[:6]), "%Y%m%d%H%M%S").replace(tzinfo=UTC)
            seconds = int(moment.timestamp()) + Fraction(f"0.{found[7] or 0}")
            return int(seconds * NANOSECONDS), stem.replace(found[0], " ")
    if not (found := _CLOCK.search(stem)):
        return None
    whole, fraction = (found[1] or found[3] or found[5]).lstrip("0"), found[2] or found[4] or "0"
    # Unix time has 10 digits of seconds. Other long numbers count nanoseconds since a start.
    unit = {13: 10**6, 16: 10**3}.get(len(whole), NANOSECONDS if len(whole) <= 10 else 1)
    return int(Fraction(f"0{whole}.{fraction}") * unit), stem.replace(found[0], " ")


def nearest_pairs(first: Sequence[int], second: Sequence[int], limit: int | None = None) -> list[tuple[int, int]]:
    """Places in two sorted lists of times that were taken together. The closest pair first; each is used once."""
    if limit is None:
        periods = [median_low(b - a for a, b in pairwise(times)) for times in (first, second) if len(times) > 1]
        limit = min([LONGEST_GAP, *(int(SHARE_OF_PERIOD * period) for period in periods)])
    candidates = []
    for one, time in enumerate(first):
        after = bisect_left(second, time)
        candidates += [(abs(second[other] - time), one, other) for other in range(len(second))[max(0, after - 1) :][:2]]
    pairs: dict[int, int] = {}
    taken = set()
    for gap, one, other in sorted(candidates):
        if gap <= limit and one not in pairs and other not in taken:
            pairs[one] = other
            taken.add(other)
    return list(pairs.items())
