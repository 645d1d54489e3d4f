"""From a rough homography to an exact one: warp the views onto one canvas, and correlate the refiner's descriptors."""

from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..data.cameras.warping import transformed
from .likelihood import Evidence
from .refiner.network import STRIDE, Refiner, as_batch
from .views import Canvas, Correspondences, Views, grid_points


class Round(NamedTuple):
    pixels: int  # of the canvas
    radius: int  # of the search, in cells
    sigmas: tuple[float, ...]
    support: float  # the least mean log-likelihood ratio of the sites that counts as one scene


ROUNDS = (
    Round(288 * 216, 7, (2.5, 2, 1.5, 1, 1, 0.7, 0.7), 0.6),
    Round(384 * 288, 5, (1.5, 1.5, 1, 1, 0.7, 0.7), 0.55),
    Round(480 * 360, 4, (1, 1, 0.7, 0.7, 0.7), 0.55),
)
BLOCK, WEIGHT, MIN_SITES = 2, 0.3, 32  # a site is a block of 2 x 2 cells
POINTS = 500
TO_PIXELS = np.diag([STRIDE, STRIDE, 1.0])


def align(refiner: Refiner, views: Views, start: np.ndarray) -> Correspondences | None:
    """None as soon as the views' detail does not support the homography."""
    match = Correspondences(start)
    for round in ROUNDS:
        if (refined := refine(refiner, views, match.homography, round)) is None or refined[1] < round.support:
            return None
        match = refined[0]
    return match


def refine(refiner: Refiner, views: Views, start: np.ndarray, round: Round) -> tuple[Correspondences, float] | None:
    """One round's match, and its support."""
    if (canvas := Canvas.of(views, start, round.pixels)) is None:
        return None
    evidence = _evidence(refiner, canvas, round.radius)
    if len(evidence.sites) < MIN_SITES:
        return None
    fitted = evidence.fit(np.eye(3), round.sigmas, canvas.to_files[1] @ TO_PIXELS)
    found = evidence.around(transformed(fitted, evidence.sites), round.sigmas[-1])
    best = np.argsort(-found.ratio)[: min(POINTS, (found.ratio > 1).sum() or 1)]
    points = STRIDE * np.stack([evidence.sites, found.mean], 1)[best]
    match = canvas.in_files(TO_PIXELS @ fitted @ np.linalg.inv(TO_PIXELS), points, (1 - 1 / found.ratio[best]).clip(0))
    return match, np.log(found.ratio).mean()


def correlate(ours: Tensor, theirs: Tensor, radius: int) -> Tensor:
    """Descriptors (channels, height, width) to each block's mean dot product at each displacement: (blocks, y, x).

    One matrix product for a block and its surround is many times faster than a product for each displacement.
    """

    def windows(cells: Tensor, size: int) -> Tensor:
        squares = cells.permute(1, 2, 0).contiguous().unfold(0, size, BLOCK).unfold(1, size, BLOCK)
        return squares.permute(0, 1, 3, 4, 2).reshape(-1, size**2, len(cells))

    side, reach = 2 * radius + 1, 2 * radius + BLOCK
    products = windows(ours, BLOCK) @ windows(F.pad(theirs, (radius,) * 4), reach).mT
    products = products.float().view(-1, BLOCK, BLOCK, reach, reach)
    return torch.stack([products[:, y, x, y : y + side, x : x + side] for y, x in np.ndindex(BLOCK, BLOCK)]).mean(0)


def _evidence(refiner: Refiner, canvas: Canvas, radius: int) -> Evidence:
    cells = refiner(as_batch(canvas.pictures, refiner.device))
    masks = np.stack([cv2.erode(mask, np.ones((5, 5)))[::STRIDE, ::STRIDE] for mask in canvas.masks])
    ours, theirs = torch.from_numpy(masks).float()[:, None]
    whole = F.avg_pool2d(F.pad(theirs, (radius,) * 4), BLOCK, 1)[0] == 1
    known = whole.unfold(0, 2 * radius + 1, BLOCK).unfold(1, 2 * radius + 1, BLOCK).flatten(0, 1)
    kept = (F.avg_pool2d(ours, BLOCK).flatten() == 1) & known[:, radius, radius]
    logits, known = correlate(cells[0], cells[1], radius).cpu()[kept], known[kept]
    chances = logits.masked_fill(~known, -torch.inf).flatten(1).softmax(1).view_as(logits)
    ratios = torch.where(known, chances * known.sum((1, 2), keepdim=True), 1)
    blocks = grid_points((masks.shape[2] // BLOCK, masks.shape[1] // BLOCK))
    sites = (BLOCK * blocks + (BLOCK - 1) / 2)[kept.numpy()]
    return Evidence(ratios, sites, sites - radius, WEIGHT)
