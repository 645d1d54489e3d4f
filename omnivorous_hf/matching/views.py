"""A view that has been read, its pictures at the sizes that matching works at, and two views warped alike.

Sizes are width and height, points are x and y, and pixel centres are whole numbers, as in OpenCV.
"""

import math
from dataclasses import dataclass, field
from typing import Any, Self

import cv2
import numpy as np
from torch import Tensor

from ..data.cameras.calibration import Size, scaling
from ..data.cameras.warping import corners, transformed
from ..model.files import ImageLike, reduced_jpeg
from ..model.modalities import PHOTO, Modality, get_modality
from ..model.reading import channels_first, read_map

JPEG_SIDE = 700  # a large JPEG is decoded with a shorter side of no less than this
MAX_PIXELS = 1_500_000
MARGIN = 16  # pixels of context around a canvas
MIN_OVERLAP = 0.1  # of one view or the other
MAX_STRETCH = 4  # of one direction over the other, anywhere in the overlap

type Views = tuple[View, View]


@dataclass(frozen=True)
class Correspondences:
    """`homography` takes the first view's pixels to the second's. Where it is None, `reason` says why."""

    homography: Any = None
    points: np.ndarray = field(default_factory=lambda: np.empty((0, 2, 2)))  # (n, view, x and y)
    scores: np.ndarray = field(default_factory=lambda: np.empty(0))
    reason: str = ""


class View:
    """`values` are (channels, height, width). Each stands for `step` x `step` pixels of the file."""

    def __init__(self, values: Tensor, modality: str | Modality, step: int = 1) -> None:
        self.values, self.kind = values.float(), get_modality(modality)
        self.modality, self.size = self.kind.name, (values.shape[2] * step, values.shape[1] * step)
        self._pictures: dict[Size, np.ndarray] = {}

    @classmethod
    def read(cls, image: ImageLike, modality: str | Modality = PHOTO, encoding: str | None = None) -> Self:
        kind = get_modality(modality)
        reduced = reduced_jpeg(image, JPEG_SIDE) if kind.name == PHOTO else None
        values = channels_first(read_map(reduced[0] if reduced else image, kind, encoding))
        return cls(values, kind, round(reduced[1][0] / values.shape[1]) if reduced else 1)

    def picture(self, pixels: float) -> tuple[np.ndarray, np.ndarray]:
        """The rendering as RGB bytes, shrunk to about this many pixels; and the matrix from the file's pixels to it."""
        height, width = self.values.shape[1:]
        # Steps of a quarter octave let the stages share a picture.
        scale = 2 ** min(0, round(2 * math.log2(min(pixels, MAX_PIXELS) / (height * width))) / 4)
        size = max(1, round(width * scale)), max(1, round(height * scale))
        if size not in self._pictures:
            drawn = self.kind.picture(self.kind.resize(self.values, (size[1], size[0])))
            self._pictures[size] = cv2.merge(list(drawn.mul_(255).round_().byte().cpu().numpy()))
        return self._pictures[size], scaling(self.size, size)


@dataclass(frozen=True)
class Canvas:
    """What two views both show, as the first sees it."""

    pictures: list[np.ndarray] = field(default_factory=list)
    masks: list[np.ndarray] = field(default_factory=list)  # where each view has pixels
    to_files: list[np.ndarray] = field(default_factory=list)

    @classmethod
    def of(cls, views: Views, homography: np.ndarray, pixels: float, enlarge: bool = True) -> Self | None:
        """Of about this many pixels, with sides that 8 divides. None if no pair of cameras has such a homography."""
        if (outlines := overlap(views, homography)) is None:
            return None
        areas, low, extent = [_area(outline) for outline in outlines], outlines[0].min(0), np.ptp(outlines[0], axis=0)
        scale = math.sqrt(min(pixels / extent.prod(), math.inf if enlarge else min(areas) / areas[0]))
        size = (8 * np.ceil((scale * extent + 2 * MARGIN) / 8)).astype(int).tolist()
        x, y = low - MARGIN / scale
        canvas, to_first = cls(), np.array([[1 / scale, 0, x], [0, 1 / scale, y], [0, 0, 1]])
        for view, area, to_file in zip(views, areas, (to_first, homography @ to_first), strict=True):
            picture, to_picture = view.picture(math.prod(view.size) * scale**2 * areas[0] / area)
            warp = np.linalg.inv(to_picture @ to_file)
            canvas.pictures.append(cv2.warpPerspective(picture, warp, size, borderMode=cv2.BORDER_REPLICATE))
            canvas.masks.append(cv2.warpPerspective(np.ones(picture.shape[:2], np.uint8), warp, size, None, 0))
            canvas.to_files.append(to_file)
        return canvas

    def in_files(self, homography: np.ndarray, points: np.ndarray, scores: np.ndarray) -> Correspondences:
        """A match between the two pictures, as one between their files."""
        whole = self.to_files[1] @ homography @ np.linalg.inv(self.to_files[0])
        spots = [transformed(to_file, points[:, view]) for view, to_file in enumerate(self.to_files)]
        return Correspondences(whole / whole[2, 2], np.stack(spots, 1), scores.astype(float))


def overlap(views: Views, homography: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The outline of what both show, in each. None if that is little, mirrored or much stretched."""
    # Cut by one side of the second at a time, in homogeneous form: a horizon within either view then does no harm.
    (x, y, w), (width, height) = homography * np.sign(np.linalg.det(homography)), views[1].size
    outline = np.c_[corners(views[0].size), np.ones(4)]
    for side in (x, y, (width - 1) * w - x, (height - 1) * w - y):
        kept = []
        for start, end in zip(outline, np.roll(outline, -1, 0), strict=True):
            here, there = start @ side, end @ side
            kept += [start] if here > 0 else []
            kept += [start + (end - start) * here / (here - there)] if (here > 0) != (there > 0) else []
        outline = np.reshape(kept, (-1, 3))
    if len(outline) < 3:
        return None
    ours, theirs = outline[:, :2], transformed(homography, outline[:, :2])
    shares = _area(ours) / math.prod(views[0].size), _area(theirs) / (width * height)
    stretch = np.linalg.cond(homography[:2, :2] - theirs[:, :, None] * homography[2, :2]).max()
    return (ours, theirs) if max(shares) > MIN_OVERLAP and min(shares) > 1e-3 and stretch < MAX_STRETCH else None


def grid_points(size: Size) -> np.ndarray:
    """Every pixel of a picture of this size, row by row."""
    return np.mgrid[: size[1], : size[0]][::-1].reshape(2, -1).T.astype(float)


def _area(outline: np.ndarray) -> float:
    return cv2.contourArea(outline.astype(np.float32))
