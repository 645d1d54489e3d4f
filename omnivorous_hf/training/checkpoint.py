"""The files of a checkpoint: the student alone, its processor, the code for both, the run's record and a card."""

import json
from importlib.resources import files
from pathlib import Path
from typing import Any

from ..model.image_processing_omnivorous import OmnivorousImageProcessor
from ..model.modeling_omnivorous import OmnivorousDinov2Model
from ..outputs import OutputFolder
from .card import render_card

RECORD = "training.json"


def checkpoint_folder(path: Path, overwrite: bool) -> OutputFolder:
    code = [file.name for file in files("omnivorous_hf.model").iterdir() if file.name[0].isalpha()]
    names = ("config.json", "model.safetensors", "preprocessor_config.json", RECORD, "README.md", *code)
    return OutputFolder(path, "a model", names, overwrite)


def save_checkpoint(folder: OutputFolder, model: OmnivorousDinov2Model, record: dict[str, Any]) -> None:
    with folder.writing() as staging:
        model.save_pretrained(staging)
        OmnivorousImageProcessor().save_pretrained(staging)
        (staging / RECORD).write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")
        render_card(model.provenance, record).save(staging / "README.md")
