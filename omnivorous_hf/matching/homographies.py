"""Homographies as 3 x 3 arrays. Points are x and y, and pixel centres are whole numbers, as in OpenCV."""

from collections.abc import Sequence

import numpy as np


def scaling(size: Sequence[int], resized: Sequence[int]) -> np.ndarray:
    """From the pixels of a picture of this height and width to those of its resized copy.

    >>> transform(scaling((4, 4), (2, 2)), np.array([0.5, 2.5])).tolist()
    [0.0, 1.0]
    """
    y, x = resized[0] / size[0], resized[1] / size[1]
    return np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]])


def transform(homography: np.ndarray, points: np.ndarray) -> np.ndarray:
    moved = points @ homography[:, :2].T + homography[:, 2]
    return moved[..., :2] / moved[..., 2:]


def corners(size: Sequence[int]) -> np.ndarray:
    """The centres of the corner pixels of a picture of this height and width, clockwise from the top left."""
    return np.array([[0.0, 0], [1, 0], [1, 1], [0, 1]]) * [size[1] - 1, size[0] - 1]
