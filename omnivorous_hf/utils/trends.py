"""What varies slowly across a grid of features. That tells the sensor and the place in the frame, not the scene."""

from functools import lru_cache

import torch
from torch import Tensor


def trend(cells: Tensor, rows: int, columns: int, degree: int) -> Tensor:
    """The polynomial in x and y that fits each channel of (..., rows * columns, channels) best."""
    basis = _basis(rows, columns, degree)
    return basis @ (basis.T @ cells)


@lru_cache(64)
def _basis(rows: int, columns: int, degree: int) -> Tensor:
    y, x = torch.cartesian_prod(torch.linspace(-1, 1, rows), torch.linspace(-1, 1, columns)).T
    powers = [(a, b) for a in range(columns) for b in range(min(rows, degree + 1 - a))]
    return torch.linalg.qr(torch.stack([x**a * y**b for a, b in powers], 1)).Q
