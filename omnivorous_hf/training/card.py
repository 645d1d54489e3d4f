"""The model card. It names no local path and holds no text from the user's files."""

from pathlib import Path
from typing import Any

import yaml
from huggingface_hub import ModelCard, ModelCardData

from ..bundled import CARD_TEMPLATE


def render_card(provenance: dict[str, Any], record: dict[str, Any]) -> ModelCard:
    teacher = provenance["teacher"]
    metadata = ModelCardData(
        base_model=None if Path(teacher).is_absolute() else teacher,
        library_name="transformers",
        pipeline_tag="image-feature-extraction",
        tags=["dinov2", "omnivorous", *record["modalities"]],
    )
    recipe = yaml.safe_dump(record["recipe"], sort_keys=False, default_flow_style=None)
    return ModelCard.from_template(metadata, str(CARD_TEMPLATE), run=record, recipe=recipe)
