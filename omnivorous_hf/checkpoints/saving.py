"""The files of a checkpoint: the model, its processor, the code for both, the run's record and a card."""

import json
import shutil
from importlib.resources import files
from pathlib import Path
from typing import Any

from ..data.fingerprints import TRAINED
from ..heads.fitting import FittedHead
from ..heads.storage import record_training
from ..matching.refiner.network import Refiner
from ..matching.refiner.storage import REFINER, load_refiner, save_refiner
from ..model.modalities import MODALITIES
from ..model.modeling_omnivorous import OmnivorousDinov2Model
from ..model.provenance import RECORD, add_modalities
from ..utils.bundled import ENDPOINT
from ..utils.outputs import OutputFolder
from .model_card import CARD, ResultSet, render_card
from .widgets import encoder_widget, head_widget, picture_names

ADAPTER = "adapter"
ENDPOINT_FILES = ("handler.py", "requirements.txt")
CODE = sorted(
    file.name for file in files("omnivorous_hf.model").iterdir() if file.name[0].isalpha() and file.name.endswith(".py")
)
ADAPTER_CONFIG = f"{ADAPTER}/adapter_config.json"


def checkpoint_files() -> list[str]:
    """All that a checkpoint may hold, and so all that is ever replaced or pushed."""
    return [
        *("config.json", "model.safetensors", "preprocessor_config.json", RECORD, TRAINED, REFINER, CARD),
        *ENDPOINT_FILES,
        *(*CODE, "configuration_head.py", "modeling_head.py", ADAPTER_CONFIG, f"{ADAPTER}/adapter_model.safetensors"),
        *(name for modality in MODALITIES for name in picture_names(modality)),
    ]


def checkpoint_folder(path: Path, overwrite: bool, holds: str = "a model") -> OutputFolder:
    return OutputFolder(path, holds, checkpoint_files(), overwrite)


def save_encoder(
    folder: Path, model: OmnivorousDinov2Model, record: dict[str, Any], refiner: Refiner | None = None
) -> None:
    """Without a newly tuned `refiner`, the model keeps the one that it has."""
    if model.provenance:  # a stock model stays one
        save_refiner(folder / REFINER, refiner or load_refiner(model))
        model.provenance["refiner"] = True
    if recipe := record.get("recipe"):
        add_modalities(model.provenance, record["modalities"])
        model.provenance["painted_maps"] = recipe["natural_colors"]
    for name in ENDPOINT_FILES:
        shutil.copy(ENDPOINT / name, folder)
    results = [ResultSet("validation scenes, shifted", record.get("validation", {}))]
    card = render_card(model, model.provenance, record, encoder_widget(folder, model), results)
    _save(folder, model, model.processor, record, card)


def save_head(
    folder: Path, model: Any, fitted: FittedHead, backbone: OmnivorousDinov2Model, record: dict[str, Any]
) -> None:
    record_training(model, backbone, record["modalities"][0])
    widget = head_widget(folder, model, fitted.processor, fitted.task.name)
    split = "scenes that the backbone was trained on" if record["trained_on"] else "test split"
    results = [ResultSet(f"{record['data'][0]['name']}, {split}", record["test"])]
    base = backbone.origin | backbone.provenance | {"teacher": backbone.origin["teacher"]}
    _save(folder, model, fitted.processor, record, render_card(model, base, record, widget, results))


def _save(folder: Path, model: Any, processor: Any, record: dict[str, Any], card: Any) -> None:
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    (folder / RECORD).write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")
    card.save(folder / CARD)
