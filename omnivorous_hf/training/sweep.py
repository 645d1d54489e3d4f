"""The paper's ablations: one run per value, each scored on held-out scenes, and their plots."""

import json
import logging
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from ..data.sources import Location, Source, load_scenes
from ..evaluation.run import JSON, evaluate
from ..model.errors import InputError
from ..model.loading import read_config
from ..model.provenance import load_sensors
from ..utils.devices import Device, get_device
from ..utils.outputs import OutputFolder
from .recipe import Recipe, load_recipe
from .run import DEFAULT_MODEL, train

ABLATIONS = {"anchor": "anchor weight", "mixup": "mixup limit", "frozen": "frozen blocks"}
PAPER_VALUES = {"anchor": (1, 10, 100), "mixup": (0, 0.25, 0.5, 0.75, 1)}
# The paper's own length would take a CPU months for each of the runs.
DEFAULT_STEPS, DEFAULT_BATCH = 100, 16

logger = logging.getLogger(__name__)

Point = dict[str, float]


def sweep(
    data: Source | Location,
    output: str | PathLike,
    model: str | PathLike = DEFAULT_MODEL,
    recipe: str | PathLike | Recipe = "paper",
    *,
    values: Mapping[str, Sequence[float]] | None = None,
    max_scenes: int = 256,
    device: Device = None,
    **changes: Any,
) -> dict[str, list[Point]]:
    """`values` holds the settings to try for any of anchor, mixup and frozen. Run it again to go on."""
    load_sensors(model)
    root, device = Path(output).expanduser(), get_device(device)
    if (held_out := load_scenes(data, "validation")).split not in ("validation", "test"):
        raise InputError(f"{held_out.name} has no held-out scenes to score. Put some in a val or test split.")
    length = {"max_steps": None if changes.get("max_seconds") else DEFAULT_STEPS, "batch_size": DEFAULT_BATCH}
    base = load_recipe(recipe, **(length if recipe == "paper" else {}) | changes)
    blocks = read_config(model).get("num_hidden_layers", 12)
    base = load_recipe(base, frozen_blocks=base.count_frozen(blocks))
    values = values or PAPER_VALUES | {"frozen": sorted({blocks * sixths // 6 for sixths in (2, 3, 4, 5)})}
    recipes = {name: {value: _varied(base, name, value) for value in tried} for name, tried in values.items()}
    summary = OutputFolder(root, "a sweep", ["sweep.json", *(f"{name}.png" for name in recipes)], overwrite=True)
    results: dict[str, list[Point]] = {name: [] for name in recipes}
    for name, varied in recipes.items():
        for value, settings in varied.items():
            folder = root / ("base" if settings == base else f"{name}-{value:g}")
            logger.info("%s %g", ABLATIONS[name].capitalize(), value)
            train(data, folder, model, settings, resume=True, device=device)
            metrics = _scored(folder, data, max_scenes, device)
            results[name].append({"value": value} | _point(metrics, "student"))
    with summary.writing() as staging:
        for name, points in results.items():
            _plot(ABLATIONS[name], points, _point(metrics, "teacher")).savefig(staging / f"{name}.png", dpi=130)
        (staging / "sweep.json").write_text(json.dumps(results, indent=2) + "\n", encoding="utf-8")
    return results


def _varied(base: Recipe, name: str, value: float) -> Recipe:
    if name not in ABLATIONS:
        raise InputError(f"unknown ablation {name!r}. Choose from {', '.join(ABLATIONS)}.")
    changes: dict[str, dict[str, Any]] = {
        "anchor": {"photo_anchor_weight": value, "map_anchor_weight": value},
        "mixup": {"mixup": value, "natural_colors": True},
        "frozen": {"frozen_blocks": value},
    }
    return load_recipe(base, **changes[name])


def _scored(folder: Path, data: Source | Location, max_scenes: int, device: Device) -> dict[str, Any]:
    report = folder / f"report-{max_scenes}"
    if not (report / JSON).exists():
        evaluate(
            folder, data, report, split="validation", shifted=True, max_scenes=max_scenes, device=device, overwrite=True
        )
    return json.loads((report / JSON).read_text(encoding="utf-8"))


def _point(metrics: dict[str, Any], model: str) -> Point:
    """Alignment is the paper's: between photo and depth, or else the first pair of modalities."""
    pooled = metrics[model]["patch_mean"]
    pair = next(iter(pooled["pairs"].values()))
    kept = metrics.get("fidelity", {}).get("cls", float("nan")) if model == "student" else 1.0
    return {"r1": pooled["r1"], "fidelity_cls": kept} | {name: pair[name] for name in ("alignment", "discernibility")}


def _plot(title: str, points: list[Point], teacher: Point) -> Figure:
    figure = Figure(figsize=(11, 3.4), layout="constrained")
    trade, *curves = figure.subplots(1, 3)
    labels = [f"{point['value']:g}" for point in points]
    trade.plot(*([point[key] for point in points] for key in ("discernibility", "alignment")), "o-")
    trade.plot(teacher["discernibility"], teacher["alignment"], "s", color="grey", label="teacher")
    for label, point in zip(labels, points, strict=True):
        trade.annotate(label, (point["discernibility"], point["alignment"]), (4, 4), textcoords="offset points")
    trade.set(xlabel="discernibility", ylabel="alignment", title=f"By {title}")
    trade.legend()
    for axes, (key, name) in zip(
        curves, {"r1": "Shifted R@1, %", "fidelity_cls": "Fidelity, CLS"}.items(), strict=True
    ):
        axes.plot(labels, [point[key] for point in points], "o-")
        axes.axhline(teacher[key], color="grey", linestyle=":")
        axes.set(xlabel=title, title=name)
    return figure
