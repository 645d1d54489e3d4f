"""The model card. It names no local path, and the user's words stay text in it."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from huggingface_hub import EvalResult, ModelCard, ModelCardData

from ..bundled import CARD_TEMPLATE
from ..heads.tasks import TASKS

CARD = "README.md"

Widget = dict[str, Any]


class Measured(NamedTuple):
    data: str
    figures: dict[str, float]


def render_card(
    provenance: dict[str, Any], record: dict[str, Any], widget: list[Widget], results: list[Measured]
) -> ModelCard:
    base = provenance.get("teacher") or ""
    task = TASKS.get(record.get("task", ""))
    pipeline = task.pipeline if task else "image-feature-extraction"
    metadata = ModelCardData(
        base_model=base if base and not Path(base).is_absolute() else None,
        license=provenance.get("license", "unknown"),
        library_name="transformers",
        pipeline_tag=pipeline,
        tags=["dinov2", "omnivorous", *record["modalities"]],
        model_name="omnivorous-dinov2" + (f"-{task.name}" if task else ""),
        eval_results=eval_results(results, pipeline or record["task"]) or None,
        widget=widget,
    )
    return ModelCard.from_template(
        metadata,
        str(CARD_TEMPLATE),
        run=record,
        task=task,
        credit=provenance.get("credit"),
        recipe=yaml.safe_dump(record.get("recipe"), sort_keys=False, default_flow_style=None),
        results=[result for result in results if result.figures],
        text=as_text,
    )


def eval_results(results: list[Measured], task: str) -> list[EvalResult]:
    """Results are grouped by their data set's type, so each name gets its own."""
    return [
        EvalResult(
            task, "-".join(re.findall(r"[a-z0-9]+", result.data.lower())), _one_line(result.data), name, round(value, 4)
        )
        for result in results
        for name, value in result.figures.items()
    ]


def as_text(words: str) -> str:
    """Character references mean nothing to Markdown or HTML."""
    return re.sub(r"[^\w ,./-]|_|\.(?=[^\W\d])", lambda match: f"&#{ord(match[0])};", _one_line(words))


def _one_line(words: str) -> str:
    return " ".join(words.encode(errors="replace").decode().split())
