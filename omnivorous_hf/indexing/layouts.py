"""What is where in a frame, as a coarse grid of features; and how well two such layouts fit one another.

An index keeps one bit of each number. That ranks as well as the numbers do, in a 32nd of the room.
"""

from functools import cache
from itertools import product

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..utils.trends import trend

SIDE = 8
CELLS = SIDE**2
SHIFTS, ZOOMS = range(-3, 4), (0.8, 1.0, 1.25)  # between two views of a place; the shifts are in cells
SPREAD_FLOOR = 0.3  # of all channels' spread, so that a quiet channel is not raised into noise
PARALLAX = 0.85  # what a match counts for that lies one cell from where the shift and zoom put it
IN_CACHE = 8  # frames at a time
OVERLAP_POWER = 0.15  # a fit over part of the frame counts for a little less


def layouts_of(patches: Tensor) -> Tensor:
    """(frames, rows, columns, width) to (frames, cells, width)."""
    return _pooling(*patches.shape[1:3], patches.device) @ patches.flatten(1, 2)


def pack(layouts: Tensor) -> Tensor:
    """Their signs, as bytes (frames, cells, width / 8)."""
    return torch.from_numpy(np.packbits(layouts.numpy() > 0, axis=-1))


def best_fit(layout: Tensor, packed: Tensor) -> Tensor:
    """Each frame's mean similarity to `layout` under the shift and zoom that suit it best. 1 for its own signs."""
    spread = layout.square().mean(0)
    layout = layout / (spread.sqrt() + SPREAD_FLOOR * spread.mean().sqrt() + 1e-12)
    weights, similar = F.normalize(layout, p=1).T.contiguous(), []
    for few in packed.split(IN_CACHE):
        bits = torch.from_numpy(np.unpackbits(few.numpy(), axis=-1, count=len(weights))).flatten(0, 1)
        with_signs = torch.addmm(-weights.sum(0), bits.float(), weights, alpha=2)
        similar.append(_with_parallax(with_signs.view(-1, SIDE, SIDE, CELLS)).flatten(1))
    return (torch.cat(similar) @ _warps()).amax(1)


def _with_parallax(similar: Tensor) -> Tensor:
    near = F.pad(similar, (0, 0, 1, 1, 1, 1), value=-1)
    for axis in (1, 2):  # the best of 3 x 3 cells
        near = near.narrow(axis, 0, SIDE).maximum(near.narrow(axis, 1, SIDE)).maximum(near.narrow(axis, 2, SIDE))
    return similar.maximum(PARALLAX * near)


@cache
def _pooling(rows: int, columns: int, device: torch.device) -> Tensor:
    """(cells, patches). It takes out what varies slowly across a frame, which tells the sensor and not the place."""
    means = torch.kron(*(F.adaptive_avg_pool1d(torch.eye(side), SIDE).T.contiguous() for side in (rows, columns)))
    return (means - trend(means, SIDE, SIDE, degree=2)).to(device)


@cache
def _warps() -> Tensor:
    """(cells * cells, warps): the weight of each pair of a frame's cell and the query's."""
    places = torch.arange(SIDE) - (SIDE - 1) / 2

    def along_axis(zoom: float, shift: int) -> Tensor:
        shares = (1 - ((zoom * places + shift)[:, None] - places).abs()).relu()
        # Blending two cells averages their noise, which would otherwise count against a zoom.
        return shares / shares.norm(dim=1, keepdim=True).clamp(min=1e-6).sqrt() * (shares.sum(1, keepdim=True) > 0.4)

    warps = torch.stack(
        [torch.kron(along_axis(z, y), along_axis(z, x)).T.flatten() for z, y, x in product(ZOOMS, SHIFTS, SHIFTS)], 1
    )
    return warps / (warps.sum(0) ** (1 - OVERLAP_POWER) * CELLS**OVERLAP_POWER)
