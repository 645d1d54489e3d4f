"""The state of an unfinished run, in one file that is replaced whole, and the settings that the run resumes with."""

import dataclasses
import json
import os
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from torch import Tensor
from xxhash import xxh128_hexdigest

from ..checkpoints.adapters import Adapter
from ..checkpoints.saving import RECORD, checkpoint_folder
from ..data.fingerprints import as_tensor, fingerprint
from ..data.scenes import Scenes
from ..model.errors import InputError
from ..utils.atomic import load_tensors, save_tensors
from ..utils.digests import weights_digest
from ..utils.outputs import OutputFolder
from .monitoring import check_log
from .recipe import Recipe, load_recipe
from .schedule import Progress

STATE, READY = "training-state.safetensors", "ready."
HOLDS, STATE_VERSION = "a training state", 1
MIN_SECONDS_BETWEEN, MAX_TIME_SAVING = 30, 0.01

type Settings = dict[str, Any]


@dataclass
class State:
    tensors: dict[str, Tensor]
    progress: Progress
    problems: dict[str, str]
    trained: set[int]


def stored_start(folder: Path) -> tuple[Settings, Adapter | None]:
    """A state carries the ready model's adapter that its run began with, as a later release may ship another."""
    tensors, notes = load_tensors(folder / STATE, HOLDS, STATE_VERSION)
    ready = {name.removeprefix(READY): tensor for name, tensor in tensors.items() if name.startswith(READY)}
    return notes["settings"], Adapter(ready, notes["ready"]) if ready else None


class StateFile:
    def __init__(self, folder: Path, settings: Settings, seconds_between: float | None, ready: Adapter | None) -> None:
        self.ready = ready
        self.path, self.settings, self.seconds_between = folder / STATE, settings, seconds_between
        self.due = time.monotonic() + (seconds_between or MIN_SECONDS_BETWEEN)
        self.saved_steps: int | None = None  # of this run, not of one that it replaces

    def save(self, state: State) -> None:
        began = time.monotonic()
        notes = {"settings": self.settings, "progress": dataclasses.asdict(state.progress), "problems": state.problems}
        tensors = state.tensors | {"trained": as_tensor(state.trained)}
        if self.ready:
            notes["ready"] = self.ready.record
            tensors |= {READY + name: tensor for name, tensor in self.ready.tensors.items()}
        save_tensors(self.path, HOLDS, STATE_VERSION, tensors, notes)
        self.saved_steps, now = state.progress.steps, time.monotonic()
        self.due = now + (self.seconds_between or max(MIN_SECONDS_BETWEEN, (now - began) / MAX_TIME_SAVING))

    def load(self) -> State:
        tensors, notes = load_tensors(self.path, HOLDS, STATE_VERSION)
        self.saved_steps, trained = notes["progress"]["steps"], tensors.pop("trained", as_tensor(set()))
        return State(tensors, Progress(**notes["progress"]), notes["problems"], set(trained.tolist()))


# For each setting that is newer than state format 1, the value that trains as runs did before it existed.
BEFORE_ADDED: Settings = {"cold_start": True, "group_by_source": False, "gap_shrinkage": 0.0, "refiner_share": 0.0}


class OpenedRun(NamedTuple):
    folder: OutputFolder | None  # None if the run is finished
    stored: Settings  # of the run to go on with; empty for a new one
    finished: dict[str, Any] | None = None  # its record
    ready: Adapter | None = None  # what it began with

    @property
    def is_from_before_hold_out(self) -> bool:
        """Such a run trained on all of a source with no split."""
        return bool(self.stored) and "frames_digest" not in self.stored


def open_run(path: Path, overwrite: bool, resume: bool) -> OpenedRun:
    stored, ready = stored_start(path) if os.path.lexists(path / STATE) else ({}, None)
    if stored and not (resume or overwrite):
        raise InputError(f"{path} holds an unfinished run. Pass --resume to go on, or --overwrite to start again.")
    if resume and not stored and (path / "config.json").exists():
        with suppress(OSError, ValueError, TypeError, KeyError, RecursionError):
            record = json.loads((path / RECORD).read_bytes())
            return OpenedRun(None, record["recipe"] | record["inputs"], record)
    check_log(path)
    return OpenedRun(checkpoint_folder(path, overwrite or bool(stored)), stored if resume else {}, ready=ready)


def stored_recipe(stored: Settings, path: Path) -> Recipe:
    """Today's defaults play no part."""
    settings, names = BEFORE_ADDED | stored, [field.name for field in dataclasses.fields(Recipe)]
    try:
        return load_recipe(**{name: settings[name] for name in names})
    except KeyError as error:
        raise InputError(f"the run in {path} is damaged: it lacks the setting {error}. Pass --overwrite.") from None


def require_same(stored: Settings, given: Settings, path: Path) -> None:
    stored, given = BEFORE_ADDED | stored, json.loads(json.dumps(given))
    differing = [key for key in given if key in stored and stored[key] != given[key]]
    if "data_digest" in differing:
        differing = [key for key in differing if key != "frames_digest"]
    named = {key: f"{key.removesuffix('_digest')} is another" for key in given if key.endswith("_digest")}
    named["frames_digest"] = "the frames have changed"
    differences = [named.get(key, f"{key} was {stored[key]} and is {given[key]}") for key in differing]
    if differences:
        listed = "; ".join(differences)
        raise InputError(f"{path} is from other settings: {listed}. Restore them, or choose another --output.")


def digests(sources: list[Scenes], model: str, teacher: str | None) -> tuple[dict[str, Any], set[int]]:
    """Enough to tell one run's inputs from another's, and no path; and the digests of the frames read for that."""
    contents, frames = zip(*map(fingerprint, sources), strict=True)
    data = [(s.identity, s.count, s.modalities, s.weight, s.encodings) for s in sources]
    derived = "".join(name for scenes in sources for name in scenes.derived)
    return {
        "data_digest": xxh128_hexdigest((ascii(data) + derived).encode()),
        "frames_digest": xxh128_hexdigest("".join(contents).encode()),
        "model_digest": weights_digest(model),
        "teacher_digest": teacher and weights_digest(teacher),
    }, set().union(*frames)
