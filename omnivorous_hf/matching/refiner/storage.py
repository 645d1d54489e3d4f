"""The refiner's file, in a checkpoint and in the package."""

from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

import torch
from transformers.utils import cached_file

from ...model.errors import InputError, first_line
from ...model.modeling_omnivorous import OmnivorousDinov2Model
from ...model.provenance import knows_modality
from ...utils.atomic import load_tensors, save_tensors
from .network import Refiner

REFINER = "refiner.safetensors"
SHIPPED = Path(__file__).with_name(REFINER)
HOLDS, VERSION = "a refiner of matches", 1


def save_refiner(path: Path, refiner: Refiner) -> None:
    weights = {name: weight.half() for name, weight in refiner.state_dict().items()}
    save_tensors(path, HOLDS, VERSION, weights, {"tuned_on": refiner.tuned_on})


def load_refiner(model: OmnivorousDinov2Model | None = None) -> Refiner:
    """The model's own or, where it has none, the shipped one."""
    path = SHIPPED
    if model is not None and model.provenance.get("refiner") and (origin := getattr(model, "origin", None)):
        with suppress(OSError):  # `save_pretrained` leaves it behind
            path = Path(cached_file(origin["teacher"], REFINER, revision=origin["teacher_revision"]))
    weights, notes = load_tensors(path, HOLDS, VERSION)
    with torch.device("meta"):  # draws no random numbers
        refiner = Refiner()
    try:
        refiner.load_state_dict({name: weight.float() for name, weight in weights.items()}, assign=True)
        refiner.tuned_on = list(map(str, notes["tuned_on"]))
    except (RuntimeError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged ({first_line(error)}). Restore it, or delete it.") from None
    return refiner


def is_tuned_for(refiner: Refiner, modalities: Collection[str]) -> bool:
    """Tuning may have cost it other modalities, for which the shipped one is then better."""
    return all(knows_modality(refiner.tuned_on, name) for name in modalities)
