"""How far a run has come, by steps or by the clock, and what follows from that."""

import math
import time
from dataclasses import dataclass

from .recipe import Recipe, Stage


@dataclass(frozen=True)
class Schedule:
    """The run ends at whichever of its limits comes first."""

    recipe: Recipe
    steps: int | None
    start: float  # on the monotonic clock
    deadline: float | None

    def progress(self, step: int) -> float:
        """From 0 before the first step to 1 at the end."""
        by_steps = step / self.steps if self.steps else 0.0
        if self.deadline is None or step == 0:
            return by_steps
        return min(1.0, max(by_steps, (time.monotonic() - self.start) / max(self.deadline - self.start, 1e-9)))

    def ends_at(self, step: int, step_seconds: float) -> bool:
        """True after the last step, or when one more would overrun the time."""
        return step == self.steps or (self.deadline is not None and time.monotonic() + step_seconds > self.deadline)

    def stage(self, step: int) -> Stage:
        progress, stages = self.progress(step), self.recipe.stages
        return next((s for s in stages if progress < s.until_share and step < (s.until_step or math.inf)), stages[-1])

    def rate(self, step: int) -> float:
        """The share of the full learning rate."""
        warm = min(1.0, (step + 1) / max(1, self.recipe.warmup_steps))
        return warm * (1 - self.progress(step) if self.recipe.linear_decay else 1.0)
