"""Evaluating a checkpoint on a source."""

import json
from collections.abc import Iterator
from os import PathLike
from pathlib import Path

from accelerate import PartialState
from torch import Tensor
from tqdm.auto import tqdm

from ..data.previews import pictures_of
from ..data.skips import Skips
from ..data.sources import Location, Source, load_scenes
from ..model.modeling_omnivorous import load_model
from ..outputs import OutputFolder
from .features import extract_features
from .figures import Figures, compute_figures
from .report import render_report

SIZE = 224
PAGE, JSON = "report.html", "report.json"


def evaluate(
    model: str | PathLike,
    data: Source | Location = None,
    output: str | PathLike | None = None,
    *,
    teacher: str | None = None,
    shifted: bool = False,
    max_scenes: int = 3072,
    overwrite: bool = False,
) -> Figures:
    """Measure `model` beside its teacher on the held-out scenes of `data`; write the report if `output` is given."""
    folder = OutputFolder(Path(output), "a report", (JSON, PAGE), overwrite) if output is not None else None
    scenes = load_scenes(data, "test")
    student = load_model(str(model)).to(PartialState().device)
    skips = Skips(scenes.count)

    def usable() -> Iterator[dict[str, Tensor]]:
        drawn = pictures_of(scenes, max_scenes, SIZE, student.device, shifted)
        total = scenes.count and min(scenes.count, max_scenes)
        for number, pictures in enumerate(tqdm(drawn, "Evaluating", total, unit="scene")):
            skips.record(1, {number: pictures} if isinstance(pictures, str) else {})
            if not isinstance(pictures, str):
                yield pictures

    features = extract_features(student, student.load_teacher(teacher), usable())
    figures: Figures = {
        "model": str(model),
        "teacher_name": teacher or student.provenance.get("teacher", str(model)),
        "data": scenes.name,
        "split": scenes.split,
        "protocol": "shifted" if shifted else "registered",
        "scenes": features.scenes,
        "skipped": list(skips.problems.values()),
    } | compute_figures(features)
    figures[f"{figures['protocol']}_r1"] = figures["student"]["patch_mean"]["r1"]
    if folder:
        with folder.writing() as staging:
            (staging / JSON).write_text(json.dumps(figures, indent=2) + "\n", encoding="utf-8")
            (staging / PAGE).write_text(render_report(figures, features.examples), encoding="utf-8", errors="replace")
    return figures
