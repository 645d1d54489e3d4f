"""Operations that the renderings share, on batches (batch, channels, height, width) on any device.

Off the CPU, none reads a value back, so the host never waits for the device. Nor does any while it is traced for an
export, which is why a graph gives the same picture for every frame.
"""

import math
from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np
import torch
from torch import Tensor
from torch.compiler import is_compiling
from torch.nn import functional as F
from torch.overrides import wrap_torch_function

SMOOTHING_ROUNDS = 6
TRACED_LEVELS = 10  # of the pyramid that fills holes, where the size is not known yet; enough for holes of 1,024 px
TRACED_BINS = 2**16


def can_read(values: Tensor) -> bool:
    """Whether Python may look at the values, for a shortcut."""
    return values.is_cpu and not is_compiling()


def blur(values: Tensor, sigma: float) -> Tensor:
    """A Gaussian blur whose `sigma` is a share of the shorter side, so that it looks alike at any size."""
    height, width = values.shape[-2:]
    pixels = sigma * min(height, width)
    gaussian = _gaussian if is_compiling() else _cached_gaussian
    return _between(gaussian(height, pixels, values.device), gaussian(width, pixels, values.device), values)


def _gaussian(length: int, sigma: float, device: torch.device) -> Tensor:
    place = torch.arange(length, device=device)
    # The floor keeps the far weights from becoming denormal numbers, which are slow.
    return (-0.5 * ((place[:, None] - place) / sigma) ** 2).clamp(min=-20).softmax(1)


_cached_gaussian = lru_cache(maxsize=32)(_gaussian)


def fill_holes(values: Tensor, levels: int | None = None) -> Tensor:
    """Replace NaN with a smooth continuation of the values around it; with 0 if there are none."""
    if levels is None:
        side = max(values.shape[2], values.shape[3])
        levels = (side - 1).bit_length() if isinstance(side, int) else TRACED_LEVELS
    if levels == 0:
        return values.nan_to_num(0)
    if can_read(values) and not (has_holes := values.sum((1, 2, 3)).isnan()).all():
        return values.index_put([has_holes], fill_holes(values[has_holes])) if has_holes.any() else values
    return fill_from(values, fill_holes(halve(values), levels - 1))


@wrap_torch_function(lambda *tensors: tensors)  # so that an export can trace it once, and not for each level
def halve(values: Tensor) -> Tensor:
    """The means of the known values in 2 x 2 pixels."""
    pool = _as_product(_pairs, values) if is_compiling() else partial(F.avg_pool2d, kernel_size=2, ceil_mode=True)
    return pool(values.nan_to_num(0)) / pool((~values.isnan()).to(values.dtype))


@wrap_torch_function(lambda *tensors: tensors)
def fill_from(values: Tensor, coarse: Tensor) -> Tensor:
    missing, known = values.isnan().to(values.dtype), values.nan_to_num(0)
    smooth = _as_product(_triples, values) if is_compiling() else box_mean
    filled = F.interpolate(coarse, values.shape[2:], mode="bilinear")
    for _ in range(SMOOTHING_ROUNDS):
        filled = smooth(known + missing * filled)
    return known + missing * filled


def box_mean(values: Tensor) -> Tensor:
    """Over 3 x 3 pixels."""
    padded = F.pad(values, (1, 1, 1, 1), mode="replicate")
    rows = padded[:, :, :-2] + padded[:, :, 1:-1] + padded[:, :, 2:]
    return (rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]) / 9


def _as_product(weights: Callable[[Tensor], Tensor], values: Tensor) -> Callable[[Tensor], Tensor]:
    """Pooling by a matrix on each side. Runtimes pool a single channel several times more slowly."""
    return partial(_between, *(weights(torch.arange(side, device=values.device)) for side in values.shape[2:]))


def _pairs(place: Tensor) -> Tensor:
    return (torch.arange((place.shape[0] + 1) // 2, device=place.device)[:, None] == place // 2).float()


def _triples(place: Tensor) -> Tensor:
    near = ((place[:, None] - place).abs() <= 1).float()
    return (near + (place[:, None] == place) * (3 - near.sum(1))) / 3


def _between(rows: Tensor, columns: Tensor, values: Tensor) -> Tensor:
    return rows @ values @ columns.T


def dense_ranks(rows: Tensor) -> Tensor:
    """For each value of (rows, length), the number of distinct smaller values in its row."""
    # NumPy is 5 times faster.
    order = torch.from_numpy(rows.numpy().argsort(1)) if can_read(rows) else rows.argsort(1)
    ordered = rows.gather(1, order)
    steps = F.pad((ordered[:, 1:] != ordered[:, :-1]).long(), (1, 0))
    return torch.empty_like(order).scatter_(1, order, steps.cumsum(1))


def sum_by_rank(ranks: Tensor, weights: Tensor, bins: int | None = None) -> Tensor:
    """`bincount` for each row, with trailing zeros."""
    bins = bins or (int(ranks.max()) + 1 if can_read(ranks) else ranks.shape[1])
    return weights.new_zeros(len(ranks), bins).scatter_add_(1, ranks, weights.expand_as(ranks))


def equalize(rows: Tensor, counted: Tensor | None = None) -> Tensor:
    """Each value's rank in (0, 1) within its row, among those that are `counted`. Equal values share one."""
    if is_compiling():  # a runtime takes as long to sort a picture as to run several blocks on it
        above = rows - rows.amin(1, keepdim=True)
        places = (above / above.amax(1, keepdim=True)).nan_to_num(0) * (TRACED_BINS - 1)
        ranks, bins = places.round().clamp(0, TRACED_BINS - 1).long(), TRACED_BINS
    else:
        ranks, bins = dense_ranks(rows), None
    counts = sum_by_rank(ranks, ranks.new_ones(()) if counted is None else counted.long(), bins)
    below = counts.cumsum(1)
    return ((below - counts / 2) / below[:, -1:]).gather(1, ranks)


def quantiles(values: Tensor, *shares: float) -> list[Tensor]:
    """For each share, the value (batch, 1, 1, 1) below which it lies of a map's known ones; not finite if none is."""
    rows = values.flatten(1)
    last = ((~rows.isnan()).sum(1, keepdim=True) - 1).clamp(min=0)
    places = [(share * last.float()).round().long() for share in shares]
    if is_compiling():  # only the nearer end is sorted
        found = [
            _smallest(rows, share).gather(1, place)
            if share < 0.5
            else -_smallest(-rows, 1 - share).gather(1, last - place)
            for share, place in zip(shares, places, strict=True)
        ]
    else:
        ordered = torch.from_numpy(np.sort(rows.numpy())) if rows.is_cpu else rows.sort(1).values  # NaN comes last
        found = [ordered.gather(1, place) for place in places]
    return [value[..., None, None] for value in found]


def _smallest(rows: Tensor, share: float) -> Tensor:
    count = rows.shape[1] // math.floor(1 / max(share, 1e-6)) + 2
    return rows.nan_to_num(torch.inf).topk(count, largest=False).values
