"""What a sensor's own values mean, for a graph: (channels, height, width) with NaN where missing, as `read_map` gives.

`read_map` also judges and mends files, by their type and with branches, which a graph cannot do.
"""

from collections.abc import Callable, Iterable
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from ..model import decoding
from ..model.errors import InputError
from ..model.filters import box_mean, quantiles
from ..model.modalities import PHOTO, Modality
from ..model.photos import WHITE_LEVELS
from ..model.repairs import FULL_SCALES, HUGE, OUTLIER
from ..model.resizing import resize_nearest
from ..model.sensors import LARGEST, NO_DATA

SAMPLE = (45, 45)
LOWEST_READING = -999
STUCK = 2.5  # times as far from the scene as its 3 x 3 pixels are; true of a speck or a line, and of no blob's corner


class _Reader(NamedTuple):
    read: Callable[[Tensor], Tensor]
    channels: int | None


def read_frame(frame: Tensor, kind: Modality) -> Tensor:
    """From (height, width) or (height, width, channels)."""
    return _reader(kind).read(frame[None] if frame.ndim == 2 else frame.permute(2, 0, 1))


def as_frame(values: Tensor, kind: Modality) -> Tensor:
    """The reverse."""
    frame = values[0] if len(values) == 1 else values.permute(1, 2, 0)
    return (frame * 255 if kind.name == PHOTO else frame).contiguous()


def channels_of(kind: Modality) -> int | None:
    """None where only data can tell."""
    return _reader(kind).channels


def _reader(kind: Modality) -> _Reader:
    if kind.sensor:
        return _Reader(_sensor, kind.sensor.channels)
    if kind.decode not in _READERS:
        raise InputError(f"{kind.name} is decoded by code of its own, which a graph cannot hold. Leave out --raw.")
    return _Reader(_depth, 1) if kind.name == "depth" else _READERS[kind.decode]


def _finite(values: Tensor) -> Tensor:
    return torch.where(values.abs() < LARGEST, values, torch.nan)


def _sensor(values: Tensor) -> Tensor:
    return torch.where(_is_among(values, NO_DATA), torch.nan, _finite(values))


def _distance(values: Tensor, huge: Tensor | float = HUGE) -> Tensor:
    return torch.where((values > 0) & (values < huge) & (values != decoding.SATURATED), values, torch.nan)


def _depth(values: Tensor) -> Tensor:
    """A renderer's background, which reaches the top of the frame, is far away and no hole."""
    top = values[0, 0]
    return _distance(values, torch.where(((top >= HUGE) & (top < HUGE**2)).float().mean() > 0.25, HUGE**2, HUGE))


def _thermal(values: Tensor) -> Tensor:
    """Markers for no data become NaN, and stuck pixels take a neighbour's value. Eight bits have neither."""
    sample = resize_nearest(values, SAMPLE)
    is_reading = (sample > LOWEST_READING) & (sample < HUGE) & (sample != 0) & ~_is_among(sample, FULL_SCALES)
    low, high = (end[0] for end in quantiles(torch.where(is_reading, sample, torch.nan)[None], 0.02, 0.98))
    is_8_bit = (low >= 0) & (high <= 255) & ~_has_fractions(sample)
    limit = torch.where(is_8_bit | (high <= low), torch.inf, (OUTLIER + 0.5) * (high - low))
    middle, corners = (low + high) / 2, torch.cat([sample[0, row, [0, -1]] for row in (0, -1)]).nan_to_num(0).max()
    floor = torch.where(~is_8_bit & (low > (high - low).clamp(min=1)), 0.0, LOWEST_READING)
    ceiling = torch.where(_is_among(corners, FULL_SCALES) & (corners - middle > limit), corners, HUGE)
    is_marked = values <= floor
    values = torch.where(is_marked | (values >= ceiling), torch.nan, values)
    excess = (values - middle).abs().nan_to_num(0)
    is_stuck = (excess > limit) & (excess > STUCK * box_mean(excess[None])[0])
    values = torch.where(is_stuck, torch.nan, values)
    # The diagonal neighbour lies outside a dead row or column.
    return torch.where(is_marked | is_stuck, F.pad(values[:, :-1, :-1], (1, 0, 1, 0), mode="replicate"), values)


def _is_among(values: Tensor, numbers: Iterable[int]) -> Tensor:
    return reduce(torch.logical_or, (values == number for number in numbers))


def _has_fractions(sample: Tensor) -> Tensor:
    return ((sample - sample.round()).abs() > 0).any()


def _photo(values: Tensor) -> Tensor:
    """From 0 to 1, or of 8 to 16 bits. Whole numbers are never the former, however dark the frame."""
    sample = resize_nearest(values, SAMPLE)
    brightest, white = _finite(sample).nan_to_num(0).max(), sample.new_full((), WHITE_LEVELS[-1])
    for level in WHITE_LEVELS[-2::-1]:
        white = torch.where(brightest <= level, level, white)
    return values / torch.where(((sample <= 1).float().mean() >= 0.5) & _has_fractions(sample), 1, white)


def _normals(values: Tensor) -> Tensor:
    """Vectors, or colours if none is negative. Black is missing."""
    colours = torch.where((values == 0).all(0), 0, 2 * _photo(values) - 1)
    vectors = torch.where((values < 0).any(), values, colours)
    length = _finite(vectors.square().sum(0).sqrt())
    return torch.where(length > 0.1, vectors / length, torch.nan)


def _nocs(values: Tensor) -> Tensor:
    unit = _photo(values)
    total = unit.sum(0)  # of a white or black background
    return torch.where((total > 0) & (total < 3 - 1e-5), unit, torch.nan)


_READERS: dict[Callable, _Reader] = {
    decoding.decode_photo: _Reader(_photo, 3),
    decoding.decode_distance: _Reader(_distance, 1),
    decoding.decode_thermal: _Reader(_thermal, 1),
    decoding.decode_normals: _Reader(_normals, 3),
    decoding.decode_nocs: _Reader(_nocs, 3),
    decoding.decode_mask: _Reader(_finite, 1),
    decoding.decode_plain: _Reader(_finite, None),
}
