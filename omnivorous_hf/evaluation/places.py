"""Recall by place, and whether `search`'s confidence means what it says."""

import json
import logging
import math
from collections.abc import Iterator
from dataclasses import replace
from importlib.resources import files
from os import PathLike
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from ..data.fingerprints import load_trained, unseen_scenes
from ..data.scenes import Scenes, spread_evenly
from ..data.skips import UnreadableFiles
from ..data.sources import Location, Source, as_sources, find_scenes, require_usable
from ..data.sources.frames import from_frames
from ..indexing.encoder import Encoder
from ..indexing.index import Index, Row
from ..indexing.layouts import pack
from ..indexing.poses import poses_of
from ..model.errors import InputError
from ..model.modalities import PHOTO, get_modality
from ..model.provenance import load_sensors
from ..utils.devices import Device
from ..utils.outputs import OutputFolder
from .metrics import Metrics

PAGE, JSON = "report.html", "report.json"
RADIUS, DEGREES = 0.6, 25  # two cameras within both show one place
FIRST_QUERY = 0.55  # of the route; the map is its first half, and the frames just after that would be too easy
TOP, BINS, FEWEST_FRAMES = 5, 5, 4
COLUMNS = {
    "queries": "Queries",
    "revisits": "Revisits",
    "r1": "R@1",
    "r5": "R@5",
    "confident_r1": "Right and confident",
    "precision": "Precision",
    "false_alarms": "False alarms",
    "calibration_error": "Calibration error",
}

logger = logging.getLogger(__name__)


def evaluate_places(
    model: str | PathLike,
    data: Source | Location,
    poses: str | PathLike,
    output: str | PathLike | None = None,
    *,
    modality: str | None = None,
    radius: float = RADIUS,
    max_scenes: int = 3072,
    precision: str = "auto",
    device: Device = None,
    overwrite: bool = False,
) -> Metrics:
    """Map the first half of a route from its first view, and place each view of the rest, or just `modality`."""
    folder = OutputFolder(Path(output).expanduser(), "a report", (JSON, PAGE), overwrite) if output else None
    load_sensors(model)
    scenes = _route(replace(as_sources(data)[0], hold_out=False))
    first, asked = scenes.modalities[0], [get_modality(modality).name] if modality else scenes.modalities
    if asked[0] not in scenes.modalities:
        raise InputError(f"{scenes.name} has no {asked[0]}. It has {', '.join(scenes.modalities)}.")
    rows = {Path(row[first]): row for row in scenes.rows if row[first]}
    placed = poses_of(list(rows), first, poses)
    route = [(rows[frame], placed[frame]) for frame in rows if frame in placed]
    if len(route) < FEWEST_FRAMES:
        raise InputError(f"{poses} places only {len(route)} frames. Give a route that comes back to where it was.")
    route = [route[number] for number in spread_evenly(len(route), max(max_scenes, FEWEST_FRAMES))]
    mapped, later = route[: len(route) // 2], route[math.ceil(round(FIRST_QUERY * len(route), 6)) :]

    encoder = Encoder(model, precision=precision, device=device)
    index, unreadable = Index.empty(encoder), UnreadableFiles()
    for batch in encoder.stream([row[first] for row, _ in mapped], first, scenes.encodings.get(first), unreadable):
        index.put([Row(str(number), first, "", "") for number in batch.numbers], batch.vectors, pack(batch.layouts))
    map_poses, places = np.array([pose for _, pose in mapped]), {}
    for name in asked:
        frames, outcomes = [(row[name], pose) for row, pose in later if row.get(name)], []
        for queries in encoder.queries([file for file, _ in frames], name, scenes.encodings.get(name), unreadable):
            for number, hits in zip(queries, index.nearest_each(list(queries.values()), TOP), strict=True):
                right = same_place(frames[number][1], map_poses, radius)
                found = right[[int(hit.path) for hit in hits]]
                outcomes.append((right.any(), found[:1].any(), found.any(), hits[0].confidence if hits else 0))
        places[name] = place_metrics(*np.array(outcomes, float).reshape(-1, 4).T)
    if not any(figures["revisits"] for figures in places.values()):
        logger.warning("No later frame is within %g and %g degrees of a mapped one. See --radius.", radius, DEGREES)
    trained_on = bool(unseen_scenes(scenes, load_trained(encoder.model), max_scenes)[2])
    metrics = {"model": str(model), "data": scenes.name, "trained_on": trained_on, "skipped": unreadable.problems}
    metrics |= {"map": {"modality": first, "frames": len(index.rows)}, "radius": radius, "degrees": DEGREES}
    metrics["places"] = places
    if folder:
        template = jinja2.Template(files(__package__).joinpath("places.html").read_text("utf-8"), autoescape=True)
        with folder.writing() as staging:
            (staging / JSON).write_text(json.dumps(metrics, indent=2) + "\n", encoding="utf-8")
            page = template.render(metrics, columns=COLUMNS, cell=_cell)
            (staging / PAGE).write_text(page, encoding="utf-8", errors="replace")
    return metrics


def same_place(pose: np.ndarray, others: np.ndarray, radius: float) -> np.ndarray:
    """A camera looks along its z axis."""
    is_near = np.linalg.norm(others[:, :, 3] - pose[:, 3], axis=1) < radius
    return is_near & (others[:, :, 2] @ pose[:, 2] > math.cos(math.radians(DEGREES)))


def place_metrics(revisits: np.ndarray, right: np.ndarray, in_top: np.ndarray, confidence: np.ndarray) -> Metrics:
    """From each query's outcome and its best hit's confidence. Shares are in percent, and None where of nothing."""

    def percent(values: np.ndarray, among: np.ndarray) -> float | None:
        return 100 * float(values[among > 0].mean()) if among.any() else None

    is_confident, bin_of = confidence > 0.5, (confidence * BINS).astype(int).clip(max=BINS - 1)
    bins: list[dict[str, Any]] = [
        {"queries": int(among.sum()), "confidence": percent(confidence, among), "right": percent(right, among)}
        for among in bin_of == np.unique(bin_of)[:, None]
    ]
    return {
        "queries": len(right),
        "revisits": int(revisits.sum()),
        "r1": percent(right, revisits),
        "r5": percent(in_top, revisits),
        "confident_r1": percent(right * is_confident, revisits),
        "precision": percent(right, is_confident),
        "false_alarms": percent(is_confident, 1 - revisits),
        "calibration_error": sum(b["queries"] * abs(b["confidence"] - b["right"]) / len(right) for b in bins),
        "calibration": bins,
    }


def summary_lines(metrics: Metrics) -> Iterator[str]:
    seen = ", seen in training" * metrics["trained_on"]
    yield f"A map of {metrics['map']['frames']} {metrics['map']['modality']} frames{seen}"
    yield " " * 20 + "".join(f"{name:>10}" for name in metrics["places"])
    for key, title in COLUMNS.items():
        yield f"{title:20}" + "".join(f"{_cell(figures[key]):>10}" for figures in metrics["places"].values())


def _cell(value: float | None) -> str:
    return "-" if value is None else str(value) if isinstance(value, int) else f"{value:.1f}%"


def _route(source: Source) -> Scenes:
    scenes = find_scenes(source, "test")
    if not scenes.count and Path(scenes.name).is_dir() and (photos := from_frames(Path(scenes.name), "test", PHOTO)):
        return photos
    require_usable(scenes, source)
    if scenes.count is None or not all(isinstance(scenes.rows[0].get(name), str | None) for name in scenes.modalities):
        raise InputError(f"{scenes.name}: poses are matched to files. Give a folder, a manifest or a recording.")
    return scenes
