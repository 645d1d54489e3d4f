"""Matching: each map is shown as a second camera would see it, and must be laid on its scene's first view again."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import cv2
import numpy as np
from tqdm.auto import tqdm

from ..data.cameras.calibration import as_matrix, scaling
from ..data.cameras.warping import Box, Placement, corners, transformed
from ..data.scenes import Scenes
from ..matching.keypoints import sift_baseline
from ..matching.matcher import Matcher
from ..matching.views import View
from ..model.errors import InputError
from ..model.modeling_omnivorous import OmnivorousDinov2Model
from ..model.reading import channels_first
from ..model.resizing import resize_smooth

MAX_SCENES, STRANGER_EVERY = 60, 4
INSET = 0.25  # each corner of the second camera moves inward by up to this share of the frame
WIDTH, WRONG = 640, 40  # errors are in pixels of a frame this wide
METRICS = ("within_5", "within_10", "auc_10", "wrong", "false_matches", "seconds")


def matching_rows(
    model: OmnivorousDinov2Model, scenes: Scenes, limit: int, precision: str = "auto"
) -> list[dict[str, Any]]:
    """For each modality but the first, the `METRICS` of the `student` and of `sift`."""
    matcher, random = Matcher(model, precision=precision), np.random.default_rng(0)
    methods = {"student": lambda *views: matcher.match_views(*views).homography, "sift": sift_baseline}
    trials: dict[str, dict[str, dict[str, list]]] = defaultdict(lambda: defaultdict(partial(defaultdict, list)))
    chosen = list(scenes.spread(min(limit, MAX_SCENES)))
    for number, scene in enumerate(tqdm(chosen, "Matching", unit="scene")):
        with suppress(InputError):  # retrieval names and counts these
            first, *others = _views(scenes, scene)
            has_stranger = number % STRANGER_EVERY == 0 and len(chosen) > 1
            for view in others:
                seen, truth = second_camera(view, random)
                truth, spots = scaling(view.size, first.size) @ truth, corners(seen.size)
                for name, estimate in methods.items():
                    trial, began = trials[view.modality][name], time.perf_counter()
                    found = estimate(seen, first)
                    trial["seconds"].append(time.perf_counter() - began)
                    off = np.nan if found is None else transformed(found, spots) - transformed(truth, spots)
                    trial["errors"].append(np.linalg.norm(np.atleast_2d(off), axis=1).mean() * WIDTH / first.size[0])
                    if has_stranger:
                        stranger = next(_views(scenes, chosen[number - len(chosen) // 2]))
                        trial["false"].append(estimate(seen, stranger) is not None)
    return [
        {"input": modality, "frames": len(both["sift"]["errors"])} | {name: _metrics(both[name]) for name in methods}
        for modality, both in trials.items()
    ]


def matching_lines(rows: list[dict[str, Any]]) -> Iterator[str]:
    for row in rows:
        yield f"{'matching, {frames} frames of {input}'.format(**row):40}    SIFT  student"
        yield from (f"{name:40} {row['sift'][name]:7.4g}  {row['student'][name]:7.4g}" for name in METRICS)


def second_camera(view: View, random: np.random.Generator) -> tuple[View, np.ndarray]:
    """The view through a random quadrilateral and at another resolution; and the homography from there back to it."""
    unit = corners((2, 2))
    outline = (unit + (1 - 2 * unit) * random.uniform(0, INSET, (4, 2))) * (np.array(view.size) - 1)
    width, height = np.round(np.array(view.size) * random.uniform(0.5, 1)).clip(2).astype(int).tolist()
    truth = cv2.getPerspectiveTransform(corners((width, height)).astype(np.float32), outline.astype(np.float32))
    placement, values = Placement(view.size, as_matrix(np.linalg.inv(truth))), view.values.permute(1, 2, 0).numpy()
    seen = placement.warp(values, Box(0, 0, width, height), smooth=view.kind.resize is resize_smooth)
    return View(channels_first(seen), view.kind), truth


def _views(scenes: Scenes, scene: Any) -> Iterator[View]:
    return (View(values, name) for name, values in scenes.read(scenes.fetch(scene)).items())


def _metrics(trial: dict[str, list]) -> dict[str, float]:
    """Shares are in percent. A refusal's error is NaN, which is neither right nor wrong."""
    errors = np.array(trial["errors"])
    shares = errors < 5, errors < 10, np.nan_to_num(1 - errors / 10).clip(0), errors > WRONG, trial["false"] or [0]
    values = *(100 * np.mean(share) for share in shares), np.mean(trial["seconds"])
    return {name: round(float(value), 2) for name, value in zip(METRICS, values, strict=True)}
