"""A few unusable frames are skipped, named and counted. Many stop the run."""

import logging
from dataclasses import dataclass, field

from ..model.errors import InputError

TOLERATED_SHARE = 0.01
# A short run sees little of a large data set, so the share among the frames read counts too.
EARLY_COUNT, EARLY_SHARE = 10, 0.05

logger = logging.getLogger(__name__)


@dataclass
class Skips:
    total: int | None  # scenes in the data; None for a stream
    read: int = 0
    problems: dict[object, str] = field(default_factory=dict)

    def record(self, read: int, problems: dict[object, str]) -> None:
        """Count `read` scenes, of which these could not be used."""
        self.read += read
        new = [problem for scene, problem in problems.items() if scene not in self.problems]
        self.problems |= problems
        count = len(self.problems)
        too_many = self.total is not None and count > TOLERATED_SHARE * self.total
        if new and (too_many or (count >= EARLY_COUNT and count > EARLY_SHARE * self.read)):
            scale = f" That makes {count} unusable scenes; `omnivorous inspect --all` lists them." if count > 1 else ""
            raise InputError(new[-1] + scale)
        for problem in new:
            logger.warning("Skipped %s", problem)
