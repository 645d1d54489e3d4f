"""Depth maps as another camera would have measured them."""

import math
from collections.abc import Callable
from functools import lru_cache

import cv2
import numpy as np

from ....cameras.calibration import Camera

SAME_SURFACE = 1.03  # a ratio of depths
MAX_FOOTPRINT = 64


def projector(source: Camera, target: Camera, motion: np.ndarray) -> Callable[[np.ndarray, float], np.ndarray]:
    """A function of a depth map and its unit in metres. `motion` is (4, 4), from the source's space to the target's.

    The result has the target's size and the map's type and unit. It is 0 where the source saw nothing.
    """
    (width, height), rotation = target.size, motion[:3, :3].astype(np.float32)
    rays = rotation @ _rays(source).T
    # Past the frame's corners, a model of distortion folds back into it.
    corners = target.rays(np.array([[0, 0], [width, 0], [0, height], [width, height]]))
    reach = math.inf if target.model == "fisheye" else 1.2 * np.square(corners[:, :2]).sum(1).max()

    def pixels_of(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which of (3, n) points the target sees, and their (2, m) pixels."""
        x, y, z = points
        with np.errstate(invalid="ignore", over="ignore"):
            ahead = np.flatnonzero((z > 0) & (x * x + y * y < reach * z * z))
        u, v = pixels = target.project(points.take(ahead, 1).T).T
        inside = np.flatnonzero((u > -0.5) & (u < width - 0.5) & (v > -0.5) & (v < height - 0.5))
        return ahead[inside], pixels.take(inside, 1)

    # How many of the target's pixels one of the source's must cover, to leave no cracks for the background.
    seen, pixels = pixels_of(rays)
    steps = np.abs(np.diff(pixels))[:, np.diff(seen) == 1].sum(0)
    side = min(MAX_FOOTPRINT, math.ceil(1.1 * np.percentile(steps, 95))) if len(steps) else 1

    def nearest(pixels: np.ndarray, depths: np.ndarray) -> np.ndarray:
        columns, rows = pixels.astype(np.int32)
        buffer = np.full((height + 1) * (width + 1), np.inf, np.float32)
        np.minimum.at(buffer, rows * (width + 1) + columns, depths)
        return buffer.reshape(height + 1, width + 1)

    def project(depth: np.ndarray, unit: float) -> np.ndarray:
        flat = depth.ravel()
        measured = np.where((flat > 0) & (flat != 65535) & np.isfinite(flat), flat, np.float32("nan"))
        points = rays * measured.astype(np.float32, copy=False) + (motion[:3, 3:] / unit).astype(np.float32)
        seen, pixels = pixels_of(points)
        depths = points[2].take(seen)
        own = nearest(pixels + 0.5, depths)
        covering = cv2.erode(
            own if side % 2 else nearest(pixels + 1, depths), np.ones((side, side)), anchor=((side - 1) // 2,) * 2
        )
        result = np.where(own / SAME_SURFACE <= covering, own, covering)[:height, :width]
        result = np.where(result < np.finfo(np.float32).max, result, 0)
        return (
            result.round().clip(max=np.iinfo(depth.dtype).max).astype(depth.dtype)
            if depth.dtype.kind in "iu"
            else result
        )

    return project


@lru_cache(4)
def _rays(camera: Camera) -> np.ndarray:
    return camera.rays(np.indices(camera.size[::-1])[::-1].reshape(2, -1).T).astype(np.float32)
