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

import torch
from tqdm import tqdm

from ..checkpoints.adapters import Adapter
from ..checkpoints.saving import ADAPTER, checkpoint_folder, save_encoder
from ..data.fingerprints import load_trained, save_trained
from ..data.scenes import Scenes
from ..data.sensors import describe_sensors
from ..data.skips import SkippedScenes
from ..data.sources import Data, Location, Source
from ..model.errors import InputError
from ..model.modalities import in_table_order
from ..model.modeling_omnivorous import OmnivorousDinov2Model, Teacher, load_model
from ..model.provenance import add_modalities, load_sensors
from ..utils.atomic import locked
from ..utils.devices import Device
from ..utils.distributed import DistributedContext
from ..utils.outputs import OutputFolder
from ..utils.signals import deferred_signals
from .batches import count_views
from .data_loader import load_batches, load_sources, load_validation, log_sources
from .forward import StudentTeacher
from .monitoring import Diverged, MetricLogger, Validation, check_trackers
from .recipe import WARM_DEFAULTS, Recipe, chosen_settings, load_recipe
from .schedule import Progress, Schedule, activation_bytes, choose_batch, choose_steps, estimate_seconds
from .state import StateFile, digests, open_run, require_same, stored_recipe
from .trainable import Trainable, split_model
from .trainer import Trainer, TrainingLoop

DEFAULT_MODEL = "facebook/dinov2-base"
LAST_GOOD = "last-good"
LOCK_SECONDS = 1
SECONDS_THAT_REPAY_PROCESSES, SECONDS_THAT_REPAY_COMPILING = 60, 600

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
    recipe = load_recipe(recipe, **changes)
    check_trackers(trackers)
    world = DistributedContext.join(device)
    with ExitStack() as stack:
        refusal = f"another run is training into {path}. Wait for it to end, or choose another --output."
        world.on_main(lambda: stack.enter_context(locked(path / ".training.lock", LOCK_SECONDS, refusal)))
        folder, stored, finished, ready = world.on_main(lambda: open_run(path, overwrite, resume))
        recipe = stored_recipe(stored, path) if stored else recipe
        batch = choose_batch(recipe, world.device, world.size)
        recipe = dataclasses.replace(recipe, batch_size=batch)
        model, teacher = str(model or stored.get("model", DEFAULT_MODEL)), teacher or stored.get("teacher")
        teacher = str(teacher) if teacher else None

        # The data is checked first, so that a wrong path costs no download. Its time still counts.
        began = time.monotonic()
        load_sensors(model)
        sources = load_sources(data, hold_out=not stored or "frames_digest" in stored)  # older runs held none back
        held_out = None if validation is None else load_validation(validation, sources)
        finding_seconds = time.monotonic() - began
        student = load_model(model)
        if not stored:
            ready = None if recipe.cold_start or student.provenance else Adapter.shipped_for(student)
            warm = {key: value for key, value in WARM_DEFAULTS.items() if ready and key not in chosen}
            recipe = dataclasses.replace(recipe, **warm)
        # A LoRA adapter has no place for the change to a bias or a norm.
        factors = ready.apply(student, matrices_only=bool(recipe.lora_rank)) if ready else {}
        frozen = _prepare(student, teacher, recipe, world.device)
        describe_sensors(sources, student.provenance)
        if ready:
            add_modalities(student.provenance, ready.record["modalities"])
        trained = load_trained(student)
        began = time.monotonic() - finding_seconds

        inputs = world.on_main(lambda: digests(sources, model, teacher, trained))
        if stored and "frames_digest" not in stored:
            del inputs["frames_digest"]
        require_same(stored, (chosen if stored else {}) | inputs, path)
        if folder is None:
            logger.info("%s is finished already", path)
            return finished or {}
        _refuse_own_teacher(path, frozen)
        if ready and world.is_main:
            logger.info("Starting from the ready model; --cold-start starts from the stock weights")
        trainable = Trainable(student, recipe)
        trainer = Trainer(
            StudentTeacher(student, frozen, recipe), world, activation_bytes(world.device, activation_gigabytes)
        )
        counts = [scenes.count for scenes in sources]
        progress, skips = Progress(), SkippedScenes(None if None in counts else sum(filter(None, counts)))
        steps = stored.get("steps") or choose_steps(recipe, skips.total, batch)
        settings = dataclasses.asdict(recipe) | inputs | {"steps": steps}
        models = {"model": _lasting_name(model), "teacher": teacher and _lasting_name(teacher)}
        states = StateFile(path, settings | models, save_seconds, ready)

        def restore() -> Progress:
            state = world.on_main(states.load)
            trainer.restore(state.tensors)
            trained.update(state.trained)
            skips.read, skips.problems = state.progress.scenes, state.problems
            return state.progress

        def save(folder: OutputFolder, progress: Progress) -> Record:
            metrics = checks.latest if checks and folder.path == path else {}
            record = _record(recipe, sources, progress, skips) | {"validation": metrics, "inputs": inputs}
            record["ready"] = ready and {key: ready.record[key] for key in ("steps", "scenes", "seconds")}
            with folder.writing() as staging:
                trainable.merge(staging / ADAPTER, factors)
                student.provenance["trained_frames"] = len(trained)
                save_encoder(staging, student, record)
                save_trained(staging, trained)
            return record

        progress = restore() if stored else progress
        checks = Validation(held_out, trainer.network, validate_every, trained) if held_out and world.is_main else None
        progress.seconds += world.exchange(time.monotonic() - began)[0]
        progress.setup_seconds = progress.setup_seconds or progress.seconds
        try:
            with closing(MetricLogger(path, trackers, world, settings, progress.steps)) as metric_logger:
                loop = TrainingLoop(
                    trainer, Schedule(recipe, steps, progress), skips, states, metric_logger, checks, trained
                )
                _run_loop(loop, sources, batch)
        except Diverged as error:
            if world.exchange(states.saved_steps)[0] is None:
                raise InputError(f"{error} No state had been saved yet. Lower the recipe's lr.") from None
            good = restore()
            world.on_main(lambda: save(checkpoint_folder(path / LAST_GOOD, overwrite=True), good))
            raise InputError(
                f"{error} The model of step {good.steps} is in {path / LAST_GOOD}. Train on from it with a lower lr."
            ) from None
        record = world.on_main(lambda: save(folder, progress))
        if world.is_main:
            states.path.unlink()
            logger.info(
                "Saved %s after %d steps in %.0f s: %.2f scenes/s, %d unusable scenes skipped",
                *(path, progress.steps, progress.seconds, progress.scenes / progress.seconds, record["skipped"]),
            )
    return record


def _lasting_name(model: str) -> str:
    return os.path.abspath(model) if os.path.isdir(model) else model


def _refuse_own_teacher(path: Path, teacher: Teacher) -> None:
    if os.path.isdir(name := teacher.origin["teacher"]) and path.is_dir() and path.samefile(name):
        raise InputError(f"{path} holds the teacher, which the trained model still needs. Choose another --output.")


def _record(recipe: Recipe, sources: list[Scenes], progress: Progress, skips: SkippedScenes) -> Record:
    return dataclasses.asdict(progress) | {
        "skipped": len(skips.problems),
        "modalities": in_table_order(name for scenes in sources for name in scenes.modalities),
        "data": [{"name": scenes.title, "scenes": scenes.count} for scenes in sources],
        "recipe": dataclasses.asdict(recipe),
    }


def _prepare(student: OmnivorousDinov2Model, teacher: str | None, recipe: Recipe, device: torch.device) -> Teacher:
    split_model(student.to(device), recipe)
    frozen = student.load_teacher(teacher)
    if teacher:
        student.provenance.pop("teacher_withheld", None)
        student.provenance.update({key: frozen.origin[key] for key in ("teacher", "teacher_revision")})
    return frozen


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
    with (
        deferred_signals() as signals,
        closing(load_batches(trainer, sources, schedule, batch, seconds > SECONDS_THAT_REPAY_PROCESSES)) as batches,
    ):
        loop.run(batches, signals)
