"""The model card. It names no local path, and the user's words stay text in it."""

import re
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from huggingface_hub import EvalResult, ModelCard, ModelCardData

from ..heads.tasks import TASKS
from ..model.modalities import PHOTO
from ..model.provenance import expects_painted_maps, provenance_of, trained_modalities
from ..utils.bundled import CARD_TEMPLATE

CARD = "README.md"
# From any other tag, or none, the Hub writes a snippet with a stock pipeline, which cuts a map to an 8-bit photo.
PIPELINE_TAG = "other"
GENERATED = "These are views of a generated room. They are no result on real frames."
_PLANE, _COLOURS = "np.indices((480, 640)).sum(0) // 100 + 1", "np.full((480, 640, 3), (128, 128, 255), np.uint8)"
# What the snippets can run on, best first. A checkpoint's code knows no modality that a user gave as code.
_STAND_INS = dict.fromkeys(("depth", "thermal", "disparity", "seg"), _PLANE) | dict.fromkeys(
    ("normals", "nocs", PHOTO), _COLOURS
)

Widget = dict[str, Any]


class ResultSet(NamedTuple):
    data: str
    metrics: dict[str, float]


def render_card(
    model: Any, base: dict[str, Any], record: dict[str, Any], widget: list[Widget], results: list[ResultSet]
) -> ModelCard:
    """`base` has the `teacher` that the model came from, and its `license`."""
    entry, modalities = provenance_of(model), trained_modalities(model) or record["modalities"]
    task, teacher = TASKS.get(record.get("task", "")), base.get("teacher") or ""
    channels = {name: sensor.get("channels", 1) for name, sensor in entry.get("sensors", {}).items()}
    stand_ins = {name: f"np.random.rand(480, 640, {count})" for name, count in channels.items()} | _STAND_INS
    shown = next((name for name in stand_ins if name in modalities), PHOTO)
    metadata = ModelCardData(
        base_model=teacher if teacher and not Path(teacher).is_absolute() else None,
        license=base.get("license", "unknown"),
        library_name="transformers",
        pipeline_tag=PIPELINE_TAG,
        tags=["dinov2", "omnivorous", *modalities],
        model_name="omnivorous-dinov2" + (f"-{task.name}" if task else ""),
        eval_results=eval_results(results, record.get("task")) or None,
        widget=widget or None,
    )
    return ModelCard.from_template(
        metadata,
        str(CARD_TEMPLATE),
        run=record,
        task=task,
        modalities=modalities,
        shown=shown,
        frame=stand_ins[shown],
        channels=channels,
        photo=_COLOURS if expects_painted_maps(model) and shown != PHOTO else None,
        generated=GENERATED,
        credit=entry.get("credit"),
        recipe=yaml.safe_dump(record.get("recipe"), sort_keys=False, default_flow_style=None),
        results=[result for result in results if result.metrics],
        text=as_text,
    )


def eval_results(results: list[ResultSet], task: str | None) -> list[EvalResult]:
    """Of a head's `task`, or an encoder's. Results are grouped by their data set's type, so each name gets its own."""
    kind = (TASKS[task].pipeline or task) if task in TASKS else "image-retrieval"
    return [
        EvalResult(
            kind, "-".join(re.findall(r"[a-z0-9]+", result.data.lower())), _one_line(result.data), name, round(value, 4)
        )
        for result in results
        for name, value in result.metrics.items()
    ]


def as_text(words: str) -> str:
    """Character references mean nothing to Markdown or HTML."""
    return re.sub(r"[^\w ,./-]|_|\.(?=[^\W\d])", lambda match: f"&#{ord(match[0])};", _one_line(words))


def _one_line(words: str) -> str:
    return " ".join(words.encode(errors="replace").decode().split())
