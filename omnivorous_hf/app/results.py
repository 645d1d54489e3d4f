"""Answers as HTML. The templates escape every name."""

import base64
import io
import os
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path
from typing import Any

import cv2
import jinja2
import numpy as np
from PIL import Image

from ..heads.predicting import CLASSES_SHOWN, Prediction, Predictor
from ..heads.values import LEGEND_CLASSES, coloured
from ..indexing.index import Index, Match
from ..matching.overlay import draw_overlay
from ..matching.views import Correspondences, View
from ..model.errors import printable
from .explorer import Comparison
from .frames import Frame

STATIC = Path(__file__).with_name("static")
PIXELS, SMALL_PIXELS = 640 * 480, 320 * 240
LINES_SHOWN, POSES_SHOWN = 60, 2000
GOOD_HIT = 0.5  # the confidence that `evaluate` counts as confident


def data_url(picture: Image.Image | np.ndarray, kind: str = "jpeg") -> str:
    picture, file = picture if isinstance(picture, Image.Image) else Image.fromarray(picture), io.BytesIO()
    picture.save(file, kind, quality=90, compress_level=1)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


def thumbnail(view: View, pixels: int = SMALL_PIXELS) -> str:
    """The whole frame, drawn as the model is given it."""
    return data_url(view.picture(pixels)[0])


_environment = jinja2.Environment(
    loader=jinja2.FileSystemLoader(STATIC),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
    # A file's name may hold bytes that are not Unicode.
    finalize=lambda value: printable(value) if type(value) is str and not value.isascii() else value,
)
_environment.filters |= {"data_url": data_url, "thumbnail": thumbnail}
TEMPLATES: Any = _environment.get_template("macros.html").module


def show_comparison(frames: list[Frame], found: Comparison, has_teacher: bool, spot: Sequence[Any] = ()) -> str:
    """`spot` is a view and a place in it."""
    after, before = found.similarities().tolist()
    pairs = [(a, b, before[i][j], after[i][j]) for (i, a), (j, b) in combinations(enumerate(frames), 2)]
    inputs = found.find_patch(*spot) if spot else found.inputs()
    return TEMPLATES.comparison(frames, inputs, has_teacher and found.colours(1), found.colours(0), pairs)


def show_match(frames: list[Frame], found: Correspondences) -> str:
    if found.homography is None:
        return TEMPLATES.no_match(frames, found.reason)
    first, second = (frame.view for frame in frames)
    (ours, to_ours), (theirs, to_theirs) = first.picture(PIXELS), second.picture(PIXELS)
    warp = to_theirs @ found.homography @ np.linalg.inv(to_ours)
    laid = cv2.warpPerspective(cv2.cvtColor(ours, cv2.COLOR_RGB2RGBA), warp, theirs.shape[1::-1])
    # The two views stand side by side, each with a height of 1.
    sizes, shown = np.array([first.size, second.size]), np.random.default_rng(0).permutation(found.points)[:LINES_SHOWN]
    widths = sizes[:, 0] / sizes[:, 1]
    lines = (shown + 0.5) / sizes[:, 1:] + [[0, 0], [widths[0], 0]]
    edges = draw_overlay(first, second, found.homography, PIXELS)
    return TEMPLATES.match(frames, found, (ours, theirs), laid, edges, widths.tolist(), lines.round(4).tolist())


def show_hits(query: Frame, index: Index, hits: list[Match], pictures: Sequence[str | None] = ()) -> str:
    """Names keep as much of their paths as differs."""
    root = os.path.commonpath([os.path.dirname(hit.path) for hit in hits])
    names = [os.path.relpath(hit.path, root) for hit in hits]
    return TEMPLATES.hits(query, index.maker.crop, hits, names, pictures, GOOD_HIT, _plan(index, hits))


def _plan(index: Index, hits: list[Match]) -> dict[str, Any] | None:
    """The poses along the two axes in which they spread most, fitted into a square of side 1."""
    poses = np.empty((0, 3, 4)) if index.poses is None else index.poses.numpy()
    positions = poses[np.isfinite(poses[:, 0, 3]), :, 3]
    if not len(positions):
        return None
    extents = np.ptp(positions, axis=0)
    axes, span = np.sort(np.argsort(-extents, kind="stable")[:2]), extents.max() or 1
    middle = (positions.min(0) + extents / 2)[axes]

    def placed(points: np.ndarray) -> list[Any]:
        return ((points[..., axes] - middle) / span * [1, -1]).round(4).tolist()

    marks = [
        (rank, placed(hit.pose[:, 3]), (hit.pose[axes, 2] * [1, -1]).round(3).tolist())
        for rank, hit in enumerate(hits, 1)
        if hit.pose is not None
    ]
    dots = placed(positions[:: -(-len(positions) // POSES_SHOWN)])
    return {"dots": dots, "marks": marks, "axes": ["xyz"[axis] for axis in axes], "extents": extents[axes].tolist()}


def show_prediction(frames: list[Frame], predictor: Predictor, values: Prediction) -> str:
    if isinstance(values, dict):
        return TEMPLATES.classes(frames, predictor.processor.do_center_crop, list(values.items())[:CLASSES_SHOWN])
    picture, legend, scale = coloured(predictor.task, values), [], None
    palette = [f"#{bytes(colour).hex()}" for colour in np.reshape(picture.getpalette() or [], (-1, 3)).tolist()]
    if predictor.task == "segmentation":
        shares = np.bincount(values.ravel()) / values.size
        for number in np.argsort(-shares, kind="stable")[: min(np.count_nonzero(shares), LEGEND_CLASSES)]:
            name = predictor.classes[number] if predictor.classes else f"class {number}"
            legend.append((palette[number % len(palette)], name, shares[number]))
    elif predictor.task == "depth":
        scale = palette[::15], float(values.min()), float(values.max())
    picture.thumbnail((800, 800), Image.Resampling.NEAREST)
    return TEMPLATES.prediction(frames, picture, legend, scale)
