"""The loop that every recipe runs through."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, islice

from tqdm.auto import tqdm

from ..data.scenes import Scenes
from ..data.skips import Skips
from ..devices import prefetch
from ..model.errors import InputError
from .batches import BatchMaker, Plan
from .learner import Learner
from .sampling import draw_scenes
from .schedule import Schedule

BAR = "{desc} {percentage:3.0f}% {bar} {elapsed}, {remaining} left{postfix}"
SECONDS_BETWEEN_UPDATES = 1.0  # reading the losses makes the host wait for a GPU


@dataclass
class Tally:
    steps: int = 0
    scenes: int = 0
    waiting_seconds: float = 0.0


def run_loop(learner: Learner, sources: list[Scenes], schedule: Schedule, batch_size: int, skips: Skips) -> Tally:
    def plans() -> Iterator[Plan]:
        draws = draw_scenes(sources, learner.recipe.seed)
        for step in islice(count(), schedule.steps):
            yield Plan(step, schedule.stage(step).size, list(islice(draws, batch_size)))

    tally, losses = Tally(), None
    shown = asked = time.monotonic()
    with tqdm(desc="Training", total=1.0, bar_format=BAR, smoothing=0) as bar:
        for loaded in prefetch(BatchMaker(sources, learner.recipe), plans(), learner.device):
            began = time.monotonic()
            tally.waiting_seconds += began - asked
            skips.record(loaded.read, loaded.problems)
            if loaded.batch:
                losses = learner.step(loaded.batch, schedule.rate(tally.steps))
                tally.scenes += loaded.batch.counts[0]
            tally.steps += 1
            asked = time.monotonic()
            done = schedule.ends_at(tally.steps, asked - began)
            if losses is not None and (done or asked - shown > SECONDS_BETWEEN_UPDATES):
                _show(bar, tally.steps, 1.0 if done else schedule.progress(tally.steps), *losses.tolist())
                shown = asked = time.monotonic()
            if done:
                break
    return tally


def _show(bar: tqdm, step: int, progress: float, alignment: float, anchor: float) -> None:
    if not math.isfinite(alignment + anchor):
        raise InputError(f"the loss is not a number at step {step}, so nothing was saved. Lower the recipe's lr.")
    bar.n = progress
    bar.set_postfix_str(f"step {step}, alignment loss {alignment:.3f}, anchor loss {anchor:.3f}")
