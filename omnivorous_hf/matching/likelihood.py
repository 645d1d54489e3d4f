"""Fitting a homography to all the evidence at once, rather than to each site's best match.

A site on an edge then counts across the edge and not along it, and many weak sites add up.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

UNMATCHED = 0.5  # the odds that a site has no counterpart
DAMPING = 0.1
SHEAR, TILT = 0.12, 0.1  # the spreads of the prior: rigs' homographies are nearly similarities


class Posterior(NamedTuple):
    ratio: np.ndarray  # (n,): how much likelier than by chance the site lies around the place asked about
    mean: np.ndarray  # (n, 2)
    covariance: np.ndarray  # (n, 2, 2)


@dataclass(frozen=True)
class Evidence:
    """For each site of one grid, how much likelier than by chance it lies at each cell of a window in another grid."""

    ratios: Tensor  # (n, height, width)
    sites: np.ndarray  # (n, 2)
    origins: np.ndarray  # (n, 2) or (2,): each window's first cell
    weight: float  # neighbouring sites repeat each other, so each counts as this much of an observation

    def around(self, places: np.ndarray, sigma: float) -> Posterior:
        """The moments of the ratios under a Gaussian at each site's place. Beyond its window, a ratio is 1."""
        local = torch.from_numpy(places - self.origins).float().clamp(-1e3, 1e3)
        kernels = []
        for axis, length in enumerate(self.ratios.shape[:0:-1]):
            offsets = torch.arange(length) - local[:, axis, None]
            bell = (-0.5 * (offsets / sigma).square()).clamp_(min=-30).exp_() / (sigma * (2 * np.pi) ** 0.5)
            kernels.append(torch.stack([bell, bell * offsets, bell * offsets.square()], 1))
        moments = (kernels[1] @ (self.ratios - 1) @ kernels[0].mT).double().numpy()
        ratio = (moments[:, 0, 0] + 1).clip(0) + UNMATCHED
        shift = moments[:, [0, 1], [1, 0]] / ratio[:, None]
        second = moments[:, [[0, 1], [1, 2]], [[2, 1], [1, 0]]] + (1 + UNMATCHED) * sigma**2 * np.eye(2)
        covariance = second / ratio[:, None, None] - shift[:, None] * shift[..., None]
        return Posterior(ratio / (1 + UNMATCHED), places + shift, covariance)

    def fit(self, start: np.ndarray, sigmas: Sequence[float], before: np.ndarray | None = None) -> np.ndarray:
        """Gauss-Newton steps on the sum of the sites' log-ratios, one for each of the falling `sigmas`.

        `before` leads from the second grid to its view, if that was warped already: the prior has to know.
        """
        centre = (self.sites.min(0) + self.sites.max(0)) / 2
        radius = np.abs(self.sites - centre).max()
        from_unit = np.array([[radius, 0, centre[0]], [0, radius, centre[1]], [0, 0, 1]])
        unit = np.c_[(self.sites - centre) / radius, np.ones(len(self.sites))]
        current = start @ from_unit
        after = np.eye(3) if before is None else before
        for sigma in sigmas:
            current /= current[2, 2]
            places, jacobian = _project(current, unit)
            found = self.around(places, sigma)
            sharpness = _positive_part(np.eye(2) - found.covariance / sigma**2)
            damped = sharpness + DAMPING * np.eye(2) * (1 - 1 / found.ratio).clip(0.1)[:, None, None]
            rows = jacobian.reshape(-1, 8).T * (self.weight / sigma**2)
            residuals, slopes = _prior(after, current)
            gradient = rows @ (found.mean - places).ravel() - slopes.T @ residuals
            step = np.linalg.solve(rows @ (damped @ jacobian).reshape(-1, 8) + slopes.T @ slopes, gradient)
            step *= min(1, 2 * sigma / (np.abs(jacobian @ step).max() + 1e-9))
            current = current + np.append(step, 0).reshape(3, 3)
        return current @ np.linalg.inv(from_unit)


def _project(homography: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where homogeneous points land, and the derivatives (n, 2, 8) of that by the homography's entries."""
    scaled = points / (points @ homography[2]).clip(0.1)[:, None]
    places = scaled @ homography[:2].T
    jacobian = np.zeros((len(points), 2, 8))
    jacobian[:, 0, :3] = jacobian[:, 1, 3:6] = scaled
    jacobian[..., 6:] = -places[..., None] * scaled[:, None, :2]
    return places, jacobian


def _positive_part(matrices: np.ndarray) -> np.ndarray:
    """Symmetric 2 x 2 matrices without their negative eigenvalues. A closed form, as `eigh` is 20 times as slow."""
    mean = (matrices[:, :1, :1] + matrices[:, 1:, 1:]) / 2
    rest = matrices - mean * np.eye(2)
    half_gap = np.hypot(rest[:, :1, :1], rest[:, :1, 1:]) + 1e-9
    high, low = (mean + half_gap).clip(0), (mean - half_gap).clip(0)
    return (high + low) / 2 * np.eye(2) + (high - low) / (2 * half_gap) * rest


def _prior(after: np.ndarray, homography: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How far `after @ homography` is from a similarity, in spreads, and the derivatives of that."""
    nudge = 1e-6
    whole = after @ (homography + nudge * np.eye(9).reshape(9, 3, 3) * (np.arange(9) < 8)[:, None, None])
    whole /= whole[:, 2:, 2:]
    (a, b), (c, d) = (whole[:, :2, :2] - whole[:, :2, 2:] * whole[:, 2:, :2]).transpose(1, 2, 0)
    residuals = np.stack(
        [*(np.stack([a - d, b + c]) * 2 / np.hypot(a + d, b - c) / SHEAR), *(whole[:, 2, :2].T / TILT)]
    )
    return residuals[:, 8], (residuals[:, :8] - residuals[:, 8:]) / nudge
