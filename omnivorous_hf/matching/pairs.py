"""Two views of one scene, kept small, and the measures by which a homography between them is judged."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from torch import Tensor

from ..data.cameras.calibration import Size, scaling
from ..data.cameras.warping import corners, size_of, transformed
from .edges import PATCHES, best_shift, correlation, laid_fields, thumbnail, thumbnail_size

CLEAR_IN_A_PART, FAR_BETTER = 0.25, 2.5
MISFIT = 1 / 3  # in patches


@dataclass(frozen=True)
class Pair:
    """Homographies take the second view's pixels to the first's."""

    sizes: tuple[Size, Size]
    thumbnails: tuple[np.ndarray, np.ndarray]

    @classmethod
    def of(cls, views: dict[str, Tensor], first: str, second: str, size: Size | None = None) -> Self:
        ours, theirs, size = views[first], views[second], size or thumbnail_size(views[first])
        sizes = (ours.shape[2], ours.shape[1]), (theirs.shape[2], theirs.shape[1])
        return cls(sizes, (thumbnail(ours, first, size), thumbnail(theirs, second, size)))

    @property
    def small(self) -> Size:
        return size_of(self.thumbnails[0])

    @property
    def stretching(self) -> np.ndarray:
        """The homography of views that are registered."""
        return scaling(self.sizes[1], self.sizes[0])

    def fields(self, homography: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        between = scaling(self.sizes[0], self.small) @ homography @ scaling(self.small, self.sizes[1])
        return laid_fields(*self.thumbnails, between)

    def agreement(self, homography: np.ndarray) -> float:
        return correlation(*self.fields(homography))

    def misfits(self, homography: np.ndarray) -> list[bool]:
        """For each sixth of the frame whose edges match clearly: whether they do so far better elsewhere."""
        parts = (
            [part for half in np.array_split(field, 2) for part in np.array_split(half, 3, axis=1)]
            for field in self.fields(homography)
        )
        return [
            peak.distance > MISFIT and peak.strength > FAR_BETTER * best_shift(fields[0], fields[1], reach=1).strength
            for fields in zip(*parts, strict=True)
            if (peak := best_shift(*fields)).strength > CLEAR_IN_A_PART
        ]

    def distance(self, one: np.ndarray, other: np.ndarray) -> float:
        """In patches: how far apart two homographies put the middles of the four quarters of the second view."""
        points = corners(self.sizes[1]) / 2 + np.array(self.sizes[1]) / 4
        apart = np.linalg.norm(transformed(one, points) - transformed(other, points), axis=1)
        return float(apart.mean() * PATCHES / min(self.sizes[0]))
