"""The weights that a run starts from: a checkpoint, the ready model or the stock ones, and their teacher."""

import dataclasses
import os
from collections.abc import Container
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..checkpoints.adapters import Adapter
from ..model.errors import InputError
from ..model.modeling_omnivorous import OmnivorousDinov2Model, Teacher, load_model
from ..model.provenance import add_modalities
from .recipe import WARM_DEFAULTS, Recipe
from .state import OpenedRun
from .trainable import split_model


class Start(NamedTuple):
    student: OmnivorousDinov2Model
    teacher: Teacher
    recipe: Recipe  # with the defaults that suit these weights
    ready: Adapter | None
    factors: dict[Tensor, tuple[Tensor, Tensor]]  # of the ready model's change to each matrix

    def ready_record(self) -> dict[str, Any] | None:
        return {key: self.ready.record[key] for key in ("steps", "scenes", "seconds")} if self.ready else None

    def refuse_to_replace_teacher(self, path: Path) -> None:
        if os.path.isdir(name := self.teacher.origin["teacher"]) and path.is_dir() and path.samefile(name):
            raise InputError(f"{path} holds the teacher, which the trained model still needs. Choose another --output.")


def load_start(
    model: str, teacher: str | None, recipe: Recipe, chosen: Container[str], run: OpenedRun, device: torch.device
) -> Start:
    """`chosen` names the settings that the user gave. A run that goes on keeps the start that it had."""
    student, ready = load_model(model), run.ready
    if not run.stored:
        ready = None if recipe.cold_start or student.provenance else Adapter.shipped_for(student)
        is_ready_checkpoint = student.provenance.get("trained_frames") == 0 and not recipe.cold_start
        is_warm = ready or is_ready_checkpoint
        warm = {key: value for key, value in WARM_DEFAULTS.items() if is_warm and key not in chosen}
        recipe = dataclasses.replace(recipe, **warm)
    # A LoRA adapter has no place for the change to a bias or a norm.
    factors = ready.apply(student, matrices_only=bool(recipe.lora_rank)) if ready else {}
    split_model(student.to(device), recipe)
    frozen = student.load_teacher(teacher)
    if teacher:
        student.provenance.pop("teacher_withheld", None)
        student.provenance.update({key: frozen.origin[key] for key in ("teacher", "teacher_revision")})
    if ready:
        add_modalities(student.provenance, ready.record["modalities"])
    return Start(student, frozen, recipe, ready, factors)
