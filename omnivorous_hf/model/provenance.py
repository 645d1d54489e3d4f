"""The `omnivorous` entry of a config: where the weights came from, and what they were trained on."""

import json
import logging
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from transformers.utils import cached_file

from .errors import InputError
from .loading import STOCK_PREFIX, read_config
from .modalities import PHOTO, get_modality, register_sensors

FORMAT_VERSION = 1
RECORD = "training.json"
AUTHORS_MODALITIES = (PHOTO, "depth", "seg")
DRAWN_ALIKE = {"depth": "disparity", "disparity": "depth"}
_TYPES: dict[str, Any] = {
    "format_version": int,
    "frozen_blocks": int,
    "modalities": list,
    "pixel_statistics": dict,
    "sensors": dict,
    **dict.fromkeys(("task", "license", "credit"), str),
    **dict.fromkeys(("teacher", "teacher_revision"), str | None),
}

logger = logging.getLogger("omnivorous_hf")


def provenance_of(model: Any) -> dict[str, Any]:
    """Of an encoder or a head, of any class. Empty for a stock model."""
    return getattr(model.config, "omnivorous", {})


def processor_settings(model: Any) -> dict[str, Any]:
    entry = provenance_of(model)
    return entry.get("pixel_statistics", {}) | {"sensors": entry.get("sensors")}


def load_sensors(name: str | os.PathLike) -> None:
    """Make a model's own sensors known, so that their files can be found before it is loaded."""
    if not str(name).startswith(STOCK_PREFIX):
        with suppress(InputError):  # loading the model will say what is wrong
            check_provenance(entry := read_config(name).get("omnivorous", {}), name)
            register_sensors(entry.get("sensors", {}))


def check_provenance(entry: Any, name: str | os.PathLike) -> None:
    if isinstance(entry, dict) and isinstance(version := entry.get("format_version"), int) and version > FORMAT_VERSION:
        raise InputError(f"{name} was written by a newer omnivorous-hf. Upgrade the package.")
    if not (
        isinstance(entry, dict)
        and all(isinstance(value, _TYPES.get(key, object)) for key, value in entry.items())
        and all(isinstance(modality, str) for modality in entry.get("modalities", ()))
    ):
        raise InputError(f"the `omnivorous` entry in the config.json of {name} is damaged. Restore the file.")


def without_local_paths(entry: dict[str, Any]) -> dict[str, Any]:
    is_local = os.path.isabs(entry.get("teacher") or "")
    return entry | {"teacher": None, "teacher_withheld": True} if is_local else entry


def trained_modalities(model: Any) -> list[str] | None:
    """Over all of its training. None if that was not recorded."""
    entry = provenance_of(model)
    return entry.get("modalities") if entry else [PHOTO]


def add_modalities(entry: dict[str, Any], modalities: Iterable[str]) -> None:
    entry["modalities"] = list(dict.fromkeys([PHOTO, *entry.get("modalities", ()), *modalities]))


def recover_modalities(entry: dict[str, Any], name: str, **hub_arguments: Any) -> None:
    """Where an encoder's config lacks them, its credit and its run's record tell them."""
    if not entry or "modalities" in entry:
        return
    found = list(AUTHORS_MODALITIES) if "credit" in entry else []
    with suppress(OSError, ValueError, TypeError, KeyError, RecursionError):  # the weights are of use without it
        found += map(str, json.loads(Path(cached_file(name, RECORD, **hub_arguments)).read_bytes())["modalities"])
    if found:
        add_modalities(entry, found)


def expects_painted_maps(model: Any) -> bool:
    """True for the authors' weights and heads on them, until they are trained further."""
    entry = provenance_of(model)
    return bool(entry.get("painted_maps", "credit" in entry)) and "frozen_blocks" not in entry


def knows_modality(trained: list[str], modality: str) -> bool:
    return modality in trained or DRAWN_ALIKE.get(modality) in trained


def warn_if_untrained(model: Any, modality: str, painted: bool = False) -> None:
    """Log, once for each modality, that an encoder or a head is given views that are new to it."""
    modality, trained = get_modality(modality, provenance_of(model).get("sensors")).name, trained_modalities(model)
    if trained is not None and not knows_modality(trained, modality):
        message = (
            f"This model was not trained on {modality}, only on {', '.join(trained)}, so its answers may be poor. "
            f"`omnivorous train` on pairs with {modality} aligns it."
        )
    elif modality != PHOTO and not painted and expects_painted_maps(model):
        message = (
            f"These weights were trained on maps painted with their photo's colours. Unpainted {modality} is new to "
            "them, so their answers may be poor. `omnivorous train` from them mends that."
        )
    else:
        return
    if modality not in (warned := vars(model).setdefault("_warned_modalities", set())):
        warned.add(modality)
        logger.warning(message)
