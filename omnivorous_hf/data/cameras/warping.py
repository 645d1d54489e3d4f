"""Laying one camera's frame on another's."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np

from .calibration import Camera, Matrix, Size, as_matrix, scaling

GRID = 256  # the steps in which a crop is chosen


class Box(NamedTuple):
    left: int
    top: int
    width: int
    height: int


class Placement(NamedTuple):
    """Where a frame lies in the first camera's. With a lens, `homography` takes undistorted pixels."""

    size: Size
    homography: Matrix = as_matrix(np.eye(3))
    lens: Camera | None = None

    def warp(self, values: np.ndarray, box: Box, smooth: bool = False) -> np.ndarray:
        """That box of the first camera's frame. Unless `smooth`, every value is one of the frame's own."""
        if self == Placement(self.size):
            return values[box.top : box.top + box.height, box.left : box.left + box.width]
        x, y = self.sources(np.array([[1, 0, -box.left], [0, 1, -box.top], [0, 0, 1]]), (box.width, box.height))
        if smooth:
            warped = cv2.remap(values, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
            return warped.reshape(*x.shape, *values.shape[2:])
        column, row = (
            np.rint(at).astype(np.intp).clip(0, side - 1) for at, side in zip((x, y), self.size, strict=True)
        )
        return values[row, column]

    def sources(self, to_output: np.ndarray, size: Size) -> tuple[np.ndarray, np.ndarray]:
        """For each pixel of an output of that size, the x and the y of the stored pixel that it shows."""
        lens = self.lens or Camera(size=self.size, matrix=as_matrix(np.eye(3)))
        library = cv2.fisheye if lens.model == "fisheye" else cv2
        matrix, distortion = np.array(lens.matrix), np.array(lens.distortion or [0.0] * 4)
        # OpenCV only inverts its "rotation", so any homography will do.
        from_rays = to_output @ self.homography @ matrix
        return library.initUndistortRectifyMap(matrix, distortion, from_rays, np.eye(3), size, cv2.CV_32FC1)


@lru_cache(16)
def common_box(placements: Sequence[Placement], canvas: Size) -> Box | None:
    """The largest box of the first camera's frame that all these frames fill."""
    columns, rows = (min(GRID, side) for side in canvas)
    to_grid, seen = scaling(canvas, (columns, rows)), np.ones((rows, columns), bool)
    for placement in placements:
        for at, side in zip(placement.sources(to_grid, (columns, rows)), placement.size, strict=True):
            seen &= (at >= -0.5) & (at <= side - 0.5)
    if not seen.any():
        return None
    middle = int(np.median(seen.nonzero()[1]))
    # From the middle column, how far each band of rows, [first, last], is filled to either side.
    left, right = (
        np.minimum.accumulate(np.where(np.tri(rows, k=-1, dtype=bool), columns, half.cumprod(1).sum(1)), axis=1)
        for half in (seen[:, :middle][:, ::-1], seen[:, middle:])
    )
    heights = (np.arange(rows) - np.arange(rows)[:, None] + 1).clip(min=0)
    band = top, bottom = np.unravel_index(np.argmax(heights * (left + right)), heights.shape)
    x, width = _pixels(middle - left[band], middle + right[band] - 1, columns, canvas[0])
    y, height = _pixels(int(top), int(bottom), rows, canvas[1])
    return Box(x, y, width, height)


def transformed(homography: np.ndarray | Matrix, points: np.ndarray) -> np.ndarray:
    return cv2.perspectiveTransform(points[None].astype(float), np.asarray(homography, float))[0]


def corners(size: Size) -> np.ndarray:
    return np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * (np.array(size) - 1)


def size_of(values: np.ndarray) -> Size:
    return values.shape[1], values.shape[0]


def _pixels(first: int, last: int, cells: int, side: int) -> tuple[int, int]:
    """The start and length of the pixels between two cells' centres. The outermost cells count whole."""
    start = 0 if first == 0 else round((first + 0.5) * side / cells - 0.5)
    end = side - 1 if last == cells - 1 else round((last + 0.5) * side / cells - 0.5)
    return int(start), int(end - start + 1)
