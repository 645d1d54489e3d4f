"""A training run, from a user's settings to a checkpoint."""

import dataclasses
import logging
import math
import time
from collections import Counter
from os import PathLike
from pathlib import Path
from typing import Any

from accelerate import Accelerator
from tqdm import tqdm

from ..data.scenes import Scenes
from ..data.skips import Skips
from ..data.sources import Data, as_sources, load_scenes
from ..model.errors import InputError
from ..model.modalities import in_table_order
from ..model.modeling_omnivorous import load_model
from .checkpoint import checkpoint_folder, save_checkpoint
from .learner import Learner
from .loop import run_loop
from .recipe import Recipe, load_recipe
from .schedule import Schedule
from .trainable import trainable

DEFAULT_MODEL = "facebook/dinov2-base"
CPU_BATCH, GPU_BATCH = 8, 64
PASSES, FEWEST_STEPS, MOST_STEPS = 2, 150, 5_000
SECONDS_THAT_REPAY_COMPILING = 600

logger = logging.getLogger(__name__)


def train(
    data: Data,
    output: str | PathLike,
    model: str | PathLike = DEFAULT_MODEL,
    recipe: str | PathLike | Recipe = "fast",
    *,
    overwrite: bool = False,
    **changes: Any,
) -> dict[str, Any]:
    """Train on `data` (None for generated scenes), write the checkpoint to `output` and return the run's record.

    `changes` are settings of the recipe, such as `max_seconds=60`.
    """
    if changes.get("max_seconds"):  # a budget replaces the recipe's own length
        changes.setdefault("max_steps", None)
    settings = load_recipe(recipe, **changes)
    folder = checkpoint_folder(Path(output).expanduser(), overwrite)
    accelerator = Accelerator()
    if accelerator.num_processes > 1:
        raise InputError("training runs in one process. Launch it with `accelerate launch --num_processes 1`.")

    # The data is checked first, so that a wrong path costs no download. Its time still counts.
    began = time.monotonic()
    sources = [load_scenes(source) for source in as_sources(data)]
    finding_seconds = time.monotonic() - began
    _describe(sources)
    student = load_model(str(model)).to(accelerator.device)
    began = time.monotonic() - finding_seconds

    blocks = student.config.num_hidden_layers
    student.prepare_training(min(blocks - 1, round(settings.frozen_share * blocks)))
    teacher = student.load_teacher()
    counts = [scenes.count for scenes in sources]
    skips = Skips(None if None in counts else sum(filter(None, counts)))
    batch_size = settings.batch_size or (CPU_BATCH if accelerator.device.type == "cpu" else GPU_BATCH)
    with trainable(student, settings):
        learner = Learner(student, teacher, settings, accelerator)
        steps = settings.max_steps or (None if settings.max_seconds else _default_steps(skips.total, batch_size))
        schedule = Schedule(settings, steps, time.monotonic(), settings.max_seconds and began + settings.max_seconds)
        seconds = settings.max_seconds or _estimate_seconds(learner, sources, schedule, batch_size)
        length = f"{steps} steps" if steps else "Steps"
        logger.info(
            "%s of %d scenes on %s, for about %s", length, batch_size, learner.device, tqdm.format_interval(seconds)
        )
        if learner.device.type == "cuda" and seconds > SECONDS_THAT_REPAY_COMPILING:
            learner.compile()
        tally = run_loop(learner, sources, schedule, batch_size, skips)

    record: dict[str, Any] = dataclasses.asdict(tally) | {
        "seconds": time.monotonic() - began,
        "skipped": len(skips.problems),
        "modalities": in_table_order(name for scenes in sources for name in scenes.modalities),
        "recipe": dataclasses.asdict(dataclasses.replace(settings, batch_size=batch_size)),
    }
    save_checkpoint(folder, student, record)
    logger.info(
        "Saved %s after %d steps in %.0f s: %.2f scenes/s, %d unusable scenes skipped",
        *(folder.path, tally.steps, record["seconds"], tally.scenes / record["seconds"], record["skipped"]),
    )
    return record


def _describe(sources: list[Scenes]) -> None:
    for scenes in sources:
        if scenes.count == 1 and len(sources) == 1:
            raise InputError(f"{scenes.name} has one scene, and training needs others to tell it from. Add scenes.")
        logger.info("%s: %s scenes of %s", scenes.name, scenes.count or "streamed", ", ".join(scenes.modalities))
        if lone := scenes.unpaired:
            logger.warning("Left out %d frame(s) with no partner, such as %s", len(lone), lone[0].path)


def _default_steps(scenes: int | None, batch_size: int) -> int:
    """A stream's size is unknown, so it gets the longest run."""
    return MOST_STEPS if scenes is None else min(MOST_STEPS, max(FEWEST_STEPS, math.ceil(PASSES * scenes / batch_size)))


def _estimate_seconds(learner: Learner, sources: list[Scenes], schedule: Schedule, batch_size: int) -> float:
    views = max(len(source.modalities) for source in sources)
    views = min(views, learner.recipe.max_views or views)
    steps_at = Counter(schedule.stage(step).size for step in range(schedule.steps or 0))
    return batch_size * sum(steps * learner.seconds_per_scene(size, views) for size, steps in steps_at.items())
