"""A view that has been read, and its pictures at the sizes that the stages of matching work at."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from torch import Tensor

from ..model.files import ImageLike, reduced_jpeg
from ..model.modalities import PHOTO, get_modality
from ..model.reading import channels_first, read_map
from ..model.resizing import Size
from .homographies import scaling

JPEG_SIDE = 1000  # a large JPEG is decoded with a shorter side of no less than this


@dataclass(frozen=True)
class View:
    """`values` are (channels, height, width). Each stands for `step` x `step` pixels of the file."""

    values: Tensor
    modality: str
    step: int = 1

    @classmethod
    def read(cls, image: ImageLike, modality: str = PHOTO, encoding: str | None = None) -> Self:
        modality = get_modality(modality).name
        reduced = reduced_jpeg(image, JPEG_SIDE) if modality == PHOTO else None
        values = channels_first(read_map(reduced[0] if reduced else image, modality, encoding))
        return cls(values, modality, round(reduced[1][0] / values.shape[1]) if reduced else 1)

    @property
    def size(self) -> Size:
        return self.values.shape[1] * self.step, self.values.shape[2] * self.step

    def picture(self, pixels: float) -> tuple[Tensor, np.ndarray]:
        """The rendering, shrunk to about this many pixels, and the matrix from the file's pixels to its own."""
        kind, (height, width) = get_modality(self.modality), self.values.shape[1:]
        scale = min(1, math.sqrt(pixels / (height * width)))
        size = max(1, round(height * scale)), max(1, round(width * scale))
        return kind.picture(kind.resize(self.values, size)), scaling(self.size, size)
