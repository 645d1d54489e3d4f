"""A training run, from a user's settings to a checkpoint."""

import dataclasses
import logging
import os
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from os import PathLike
from pathlib import Path
from typing import Any

from tqdm import tqdm

from ..checkpoints.saving import ADAPTER, checkpoint_folder, save_encoder
from ..data.fingerprints import load_trained, save_trained
from ..data.scenes import Scenes
from ..data.sensors import describe_sensors
from ..data.skips import SkippedScenes
from ..data.sources import Data, Location, Source
from ..matching.alignment_check import require_registered
from ..matching.refiner.network import Refiner
from ..matching.refiner.tuning import MIN_SECONDS, tune_refiner
from ..model.errors import InputError
from ..model.modalities import in_table_order
from ..model.provenance import load_sensors
from ..utils.atomic import locked
from ..utils.devices import Device
from ..utils.distributed import DistributedContext
from ..utils.outputs import OutputFolder
from ..utils.signals import deferred_signals
from .batches import count_views
from .data_loader import load_batches, load_sources, load_validation, log_sources
from .forward import StudentTeacher
from .monitoring import Diverged, MetricLogger, Validation, check_trackers
from .recipe import Recipe, chosen_settings, load_recipe
from .schedule import Progress, Schedule, activation_bytes, choose_batch, choose_steps, estimate_seconds
from .start import Start, load_start
from .state import StateFile, digests, open_run, require_same, stored_recipe
from .trainable import Trainable
from .trainer import Trainer, TrainingLoop

DEFAULT_MODEL = "facebook/dinov2-base"
LAST_GOOD = "last-good"
LOCK_SECONDS = 1
REFINER_STEPS_PER_STEP = 5  # that take as long as one of the encoder's
MAX_REFINER_SECONDS, MAX_REFINER_STEPS = 240, 2000  # other processes wait for it, and must not time out
SECONDS_THAT_REPAY_PROCESSES, SECONDS_THAT_REPAY_COMPILING = 30, 600
THREADS_READ_PER_SECOND = 150  # scenes, roughly; a GPU computes far more

logger = logging.getLogger(__name__)

Record = dict[str, Any]


def train(
    data: Data,
    output: str | PathLike,
    model: str | PathLike | None = None,
    recipe: str | PathLike | Recipe = "fast",
    *,
    teacher: str | PathLike | None = None,
    overwrite: bool = False,
    resume: bool = False,
    save_seconds: float | None = None,
    validation: Source | Location = None,
    validate_every: int | None = None,
    trackers: Sequence[str] = (),
    activation_gigabytes: float | None = None,
    device: Device = None,
    **changes: Any,
) -> Record:
    """Train on `data` (None for generated scenes), write the checkpoint to `output` and return the run's record.

    `changes` are settings of the recipe, such as `max_seconds=60`. docs/training.md explains the rest.
    """
    if changes.get("max_seconds"):  # a budget replaces the recipe's own length
        changes.setdefault("max_steps", None)
    chosen, path = chosen_settings(recipe, **changes), Path(output).expanduser()
    check_trackers(trackers)
    world = DistributedContext.join(device)
    with ExitStack() as stack:
        refusal = f"another run is training into {path}. Wait for it to end, or choose another --output."
        world.on_main(lambda: stack.enter_context(locked(path / ".training.lock", LOCK_SECONDS, refusal)))
        run = world.on_main(lambda: open_run(path, overwrite, resume))
        stored = run.stored
        recipe = stored_recipe(stored, path) if stored else load_recipe(**chosen)
        recipe = dataclasses.replace(recipe, batch_size=(batch := choose_batch(recipe, world.device, world.size)))
        model, teacher = str(model or stored.get("model", DEFAULT_MODEL)), teacher or stored.get("teacher")
        teacher = str(teacher) if teacher else None

        # The data is checked first, so that a wrong path costs no download. Its time still counts.
        began = time.monotonic()
        load_sensors(model)
        sources = load_sources(data, hold_out=not run.is_from_before_hold_out)
        held_out = None if validation is None else load_validation(validation, sources)
        finding_seconds = time.monotonic() - began
        start = load_start(model, teacher, recipe, chosen, run, world.device)
        student, recipe = start.student, start.recipe
        describe_sensors(sources, student.provenance)
        began = time.monotonic() - finding_seconds

        inputs, frames = world.on_main(lambda: digests(sources, model, teacher))
        if run.is_from_before_hold_out:
            del inputs["frames_digest"]  # so that its next state says so too
        require_same(stored, (chosen if stored else {}) | inputs, path)
        if (folder := run.folder) is None:
            logger.info("%s is finished already", path)
            return run.finished or {}
        start.refuse_to_replace_teacher(path)
        if not stored:
            world.on_main(lambda: require_registered(data, sources, student, model))
        if start.ready and world.is_main:
            logger.info("Starting from the ready model; --cold-start starts from the stock weights")

        counts = [scenes.count for scenes in sources]
        skips = SkippedScenes(None if None in counts else sum(filter(None, counts)))
        steps = stored.get("steps") or choose_steps(recipe, skips.total, batch)
        settings = dataclasses.asdict(recipe) | inputs | {"steps": steps}
        models = {"model": _lasting_name(model), "teacher": teacher and _lasting_name(teacher)}
        states = StateFile(path, settings | models, save_seconds, start.ready)
        outcome = _Outcome(start, Trainable(student, recipe), sources, inputs, skips, load_trained(student) | frames)
        network = StudentTeacher(student, start.teacher, recipe)
        trainer = Trainer(network, world, activation_bytes(world.device, activation_gigabytes))

        progress = outcome.restore(trainer, states) if stored else Progress()
        checks = Validation(held_out, network, validate_every, outcome.trained) if held_out and world.is_main else None
        progress.seconds += world.exchange(time.monotonic() - began)[0]
        progress.setup_seconds = progress.setup_seconds or progress.seconds
        try:
            with closing(MetricLogger(path, trackers, world, settings, progress.steps)) as metric_logger:
                schedule = Schedule(_without_refiner_time(recipe), steps, progress)
                loop = TrainingLoop(trainer, schedule, skips, states, metric_logger, checks, outcome.trained)
                _run_loop(loop, sources, batch)
        except Diverged as error:
            raise InputError(f"{error} {outcome.save_last_good(trainer, states)}") from None
        return world.on_main(lambda: outcome.finish(folder, progress, checks.latest if checks else {}, states))


@dataclasses.dataclass
class _Outcome:
    """What a run has learnt and seen so far, and writing that out as a checkpoint."""

    start: Start
    trainable: Trainable
    sources: list[Scenes]
    inputs: dict[str, Any]
    skips: SkippedScenes
    trained: set[int]

    def restore(self, trainer: Trainer, states: StateFile) -> Progress:
        state = trainer.world.on_main(states.load)
        trainer.restore(state.tensors)
        self.trained.update(state.trained)
        self.skips.read, self.skips.problems = state.progress.scenes, state.problems
        return state.progress

    def save_last_good(self, trainer: Trainer, states: StateFile) -> str:
        """Gives the advice for the user."""
        if trainer.world.exchange(states.saved_steps)[0] is None:
            return "No state had been saved yet. Lower the recipe's lr."
        progress, path = self.restore(trainer, states), states.path.parent / LAST_GOOD
        trainer.world.on_main(lambda: self.save(checkpoint_folder(path, overwrite=True), progress, {}))
        return f"The model of step {progress.steps} is in {path}. Train on from it with a lower lr."

    def finish(self, folder: OutputFolder, progress: Progress, validation: Record, states: StateFile) -> Record:
        began, recipe = time.monotonic(), self.start.recipe
        refiner = tune_refiner(
            self.start.student, self.sources, seed=recipe.seed, **_refiner_budget(recipe, progress.steps)
        )
        speed = progress.scenes / progress.seconds
        progress.seconds += time.monotonic() - began
        record = self.save(folder, progress, validation, refiner)
        states.path.unlink()
        logger.info(
            "Saved %s after %d steps in %.0f s: %.2f scenes/s, %d unusable scenes skipped",
            *(folder.path, progress.steps, progress.seconds, speed, record["skipped"]),
        )
        return record

    def save(
        self, folder: OutputFolder, progress: Progress, validation: Record, refiner: Refiner | None = None
    ) -> Record:
        student = self.start.student
        record = dataclasses.asdict(progress) | {
            "skipped": len(self.skips.problems),
            "modalities": in_table_order(name for scenes in self.sources for name in scenes.modalities),
            "data": [{"name": scenes.title, "scenes": scenes.count} for scenes in self.sources],
            "recipe": dataclasses.asdict(self.start.recipe),
            "validation": validation,
            "inputs": self.inputs,
            "ready": self.start.ready_record(),
        }
        with folder.writing() as staging:
            self.trainable.merge(staging / ADAPTER, self.start.factors)
            student.provenance["trained_frames"] = len(self.trained)
            save_encoder(staging, student, record, refiner)
            save_trained(staging, self.trained)
        return record


def _refiner_budget(recipe: Recipe, steps: int = 0) -> dict[str, Any]:
    """In seconds for a run by the clock, and else in steps, so that the run repeats."""
    if recipe.max_seconds:
        return {"seconds": min(MAX_REFINER_SECONDS, recipe.refiner_share * recipe.max_seconds)}
    return {"steps": min(MAX_REFINER_STEPS, round(recipe.refiner_share * steps * REFINER_STEPS_PER_STEP))}


def _without_refiner_time(recipe: Recipe) -> Recipe:
    seconds = _refiner_budget(recipe).get("seconds", 0)
    if not recipe.max_seconds or seconds < MIN_SECONDS:
        return recipe
    return dataclasses.replace(recipe, max_seconds=recipe.max_seconds - seconds)


def _lasting_name(model: str) -> str:
    return os.path.abspath(model) if os.path.isdir(model) else model


def _run_loop(loop: TrainingLoop, sources: list[Scenes], batch: int) -> None:
    trainer, schedule, world = loop.trainer, loop.schedule, loop.trainer.world
    if schedule.is_over():
        return
    seconds = estimate_seconds(trainer.network, schedule, batch // world.size, count_views(sources, trainer.recipe))
    if world.is_main:
        log_sources(sources)
        length = f"{schedule.steps} steps" if schedule.steps else "Steps"
        where = trainer.device if world.size == 1 else f"{world.size} processes"
        start = f", from step {schedule.progress.steps}" if schedule.progress.steps else ""
        logger.info("%s of %d scenes on %s%s, for about %s", length, batch, where, start, tqdm.format_interval(seconds))
    seconds = world.exchange(seconds)[0]
    if trainer.device.type == "cuda" and seconds > SECONDS_THAT_REPAY_COMPILING:
        trainer.network.compile()
    scenes = 0 if schedule.recipe.max_seconds else ((schedule.steps or 0) - schedule.progress.steps) * batch
    is_long = max(seconds, scenes / world.size / THREADS_READ_PER_SECOND) > SECONDS_THAT_REPAY_PROCESSES
    with deferred_signals() as signals, closing(load_batches(trainer, sources, schedule, batch, is_long)) as batches:
        loop.run(batches, signals)
