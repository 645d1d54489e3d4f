"""A pinhole camera with lens distortion, as OpenCV and ROS describe one."""

from typing import Any, Literal, Self

import cv2
import numpy as np
from pydantic import BaseModel, FiniteFloat, PositiveInt, field_validator, model_validator

type Size = tuple[int, int]  # width, height
type Triple = tuple[FiniteFloat, FiniteFloat, FiniteFloat]
type Matrix = tuple[Triple, Triple, Triple]

# The other names that ROS and Kalibr have for OpenCV's two models.
MODELS = dict.fromkeys(("", "none", "plumb_bob", "rational_polynomial", "radtan", "brown_conrady"), "pinhole")
MODELS |= {"equidistant": "fisheye", "kannala_brandt4": "fisheye"}
COEFFICIENTS = {"pinhole": (0, 4, 5, 8, 12, 14), "fisheye": (4,)}
ASPECT_TOLERANCE = 1.05
UNTIL_EXACT = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 50, 1e-6)


class Camera(BaseModel, frozen=True):
    """Pixel centres are whole numbers. Values that describe no camera raise a `ValueError`.

    >>> camera = Camera(size=(640, 480), matrix=[500, 0, 320, 0, 500, 240, 0, 0, 1])
    >>> camera.project(np.array([[0.2, 0, 2]])).tolist()
    [[370.0, 240.0]]
    """

    size: tuple[PositiveInt, PositiveInt]  # width, height
    matrix: Matrix
    distortion: tuple[FiniteFloat, ...] = ()
    model: Literal["pinhole", "fisheye"] = "pinhole"

    @field_validator("matrix", mode="before")
    @classmethod
    def _in_rows(cls, values: Any) -> Matrix:
        return as_matrix(values)

    @field_validator("model", mode="before")
    @classmethod
    def _by_any_name(cls, name: Any) -> str:
        name = str(name).lower().replace(" ", "_")
        return MODELS.get(name, name)

    @model_validator(mode="after")
    def _is_a_camera(self) -> Self:
        (fx, _, _), (_, fy, _), last_row = self.matrix
        if min(fx, fy) <= 0 or last_row != (0, 0, 1):
            raise ValueError("the camera matrix must be [fx, 0, cx, 0, fy, cy, 0, 0, 1], with focal lengths above 0")
        if len(self.distortion) not in COEFFICIENTS[self.model]:
            raise ValueError(f"a {self.model} lens cannot have {len(self.distortion)} distortion coefficients")
        return self

    def project(self, points: np.ndarray) -> np.ndarray:
        """(n, 3) points in front of the camera, to their (n, 2) pixels."""
        matrix, plane = np.array(self.matrix), points[:, :2].astype(np.float64) / points[:, 2:]
        if len(points) and self.model == "fisheye":
            return cv2.fisheye.distortPoints(plane[:, None], matrix, np.array(self.distortion)).reshape(-1, 2)
        if len(points) and any(self.distortion[8:]):  # thin prism or tilt
            still, rays = np.zeros(3), np.c_[plane, np.ones(len(plane))]
            return cv2.projectPoints(rays, still, still, matrix, np.array(self.distortion))[0].reshape(-1, 2)
        if any(self.distortion):  # `projectPoints` always computes a Jacobian too, which takes a second a frame
            (k1, k2, p1, p2, k3, k4, k5, k6), (x, y) = (*self.distortion, 0, 0, 0, 0)[:8], plane.T
            r2 = x * x + y * y
            gain = np.polyval([k3, k2, k1, 1], r2) / np.polyval([k6, k5, k4, 1], r2) + 2 * (p1 * y + p2 * x)
            plane = np.c_[gain * x + p2 * r2, gain * y + p1 * r2]
        return plane * matrix.diagonal()[:2] + matrix[:2, 2]

    def rays(self, pixels: np.ndarray) -> np.ndarray:
        """(n, 2) pixels, to the (n, 3) points that they show at a depth of 1."""
        matrix, pixels = np.array(self.matrix), pixels.astype(np.float64)
        if len(pixels) and (self.model == "fisheye" or any(self.distortion)):
            undistort = (cv2.fisheye if self.model == "fisheye" else cv2).undistortPoints
            plane = undistort(pixels[:, None], matrix, np.array(self.distortion), criteria=UNTIL_EXACT).reshape(-1, 2)
        else:
            plane = (pixels - matrix[:2, 2]) / matrix.diagonal()[:2]
        return np.c_[plane, np.ones(len(plane))]

    def resized(self, size: Size) -> Camera:
        """The camera whose frames are this one's, scaled to that width and height."""
        return self.model_validate(dict(self) | {"size": size, "matrix": scaling(self.size, size) @ self.matrix})


def as_matrix(values: Any) -> Matrix:
    """Nine numbers in a form that can be hashed and stored."""
    first, second, third = map(tuple, np.reshape(values, (3, 3)).tolist())
    return first, second, third


def same_aspect(shape: tuple[int, ...], other: tuple[int, ...]) -> bool:
    return 1 / ASPECT_TOLERANCE <= shape[0] * other[1] / (shape[1] * other[0]) <= ASPECT_TOLERANCE


def scaling(size: Size, new_size: Size) -> np.ndarray:
    """The homography from a frame's pixels to those of its resized copy."""
    x, y = np.divide(new_size, size)
    return np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]])
