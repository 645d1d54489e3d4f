"""The state of an unfinished run: one file, replaced whole, that fits one set of settings."""

import dataclasses
import json
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from ..model.errors import InputError
from ..outputs import load_tensors, save_tensors
from .schedule import Progress

STATE = "training-state.safetensors"
HOLDS, STATE_VERSION = "a training state", 1
LEAST_SECONDS_BETWEEN, MOST_TIME_SAVING = 30, 0.01

Settings = dict[str, Any]


@dataclass
class State:
    tensors: dict[str, Tensor]
    progress: Progress
    problems: dict[str, str]


class StateFile:
    def __init__(self, folder: Path, settings: Settings, seconds_between: float | None) -> None:
        self.path, self.settings, self.seconds_between = folder / STATE, settings, seconds_between
        self.due = time.monotonic() + (seconds_between or LEAST_SECONDS_BETWEEN)
        self.saved_steps: int | None = None  # of this run, not of one that it replaces

    def save(self, state: State) -> None:
        began = time.monotonic()
        notes = {"settings": self.settings, "progress": dataclasses.asdict(state.progress), "problems": state.problems}
        save_tensors(self.path, HOLDS, STATE_VERSION, state.tensors, notes)
        self.saved_steps, now = state.progress.steps, time.monotonic()
        self.due = now + (self.seconds_between or max(LEAST_SECONDS_BETWEEN, (now - began) / MOST_TIME_SAVING))

    def load(self) -> State:
        tensors, notes = load_tensors(self.path, HOLDS, STATE_VERSION)
        require_same(notes["settings"], self.settings, self.path)
        self.saved_steps = notes["progress"]["steps"]
        return State(tensors, Progress(**notes["progress"]), notes["problems"])


def require_same(stored: Settings, given: Settings, path: Path) -> None:
    given = json.loads(json.dumps(given))
    differences = [
        key if key.endswith("_digest") else f"{key} was {stored[key]} and is {given.get(key)}"
        for key in stored
        if stored[key] != given.get(key)
    ]
    if differences:
        listed = "; ".join(differences).replace("_digest", " is another")
        raise InputError(f"{path} is from other settings: {listed}. Restore them, or choose another --output.")
