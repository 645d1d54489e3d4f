"""One view, from whatever holds it to values that mean something."""

import numpy as np
import torch
from torch import Tensor

from .encodings import unpacker
from .errors import InputError
from .files import ImageLike, describe, load
from .limits import MAX_BANDS, MAX_CHANNELS
from .modalities import Modality, get_modality


def read_map(image: ImageLike, modality: str | Modality, encoding: str | None = None) -> np.ndarray:
    """Read a path, bytes, PIL image, array or tensor as float32, with NaN where a value is missing.

    Depth, disparity and thermal keep the file's unit and masks their ids, as (height, width).
    Photos and NOCS are (height, width, 3) in [0, 1], and normals are unit vectors.

    >>> read_map(np.array([[0, 1500]], np.uint16), "depth").tolist()
    [[nan, 1500.0]]
    """
    return read_oriented(image, modality, encoding)[0]


def read_oriented(image: ImageLike, modality: str | Modality, encoding: str | None = None) -> tuple[np.ndarray, int]:
    """`read_map`, and the EXIF orientation that it applied."""
    kind = get_modality(modality)
    unpack = unpacker(encoding, kind.name)
    try:
        stored = load(image, kind.names, MAX_BANDS if kind.sensor else MAX_CHANNELS)
        if unpack:
            stored = unpack(stored)._replace(literal=True)
        return kind.decode(stored), stored.orientation
    except InputError as error:
        raise InputError(f"{describe(image)}: {error}") from error.__cause__


def channels_first(values: np.ndarray) -> Tensor:
    return torch.from_numpy(np.atleast_3d(values).transpose(2, 0, 1).astype(np.float32, order="C"))
