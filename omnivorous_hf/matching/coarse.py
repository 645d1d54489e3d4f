"""Rough homographies from the encoder's patches."""

import copy
import math
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..data.cameras.calibration import Size, scaling
from ..model.int8 import Int8Linear
from ..model.modeling_omnivorous import OmnivorousDinov2Model
from ..model.precision import HalfLinear, to_low_precision
from ..utils.trends import trend
from .likelihood import Evidence
from .refiner.network import as_batch
from .views import View, grid_points

PATCHES = 300
DEPTHS = (1 / 2, 7 / 12, 2 / 3)  # the last blocks match by position rather than by content
POSITION_SHARE = 1 / 6  # of the features' directions
# A frame's slow trend pulls the fit toward laying one whole frame on the other. With none of it, dark scenes get lost.
TREND_DEGREE, TREND_REMOVED = 4, 0.5
TEMPERATURE, WEIGHT = 1.3, 2  # the first is in spreads of the similarities
VOTES, BINS = 900, 33
ZOOMS_AND_TURNS = np.outer(np.exp(np.linspace(-1, 1, 15)), np.exp(1j * np.radians(range(-40, 41, 10)))).ravel()
SIGMAS = (1.6,) * 2 + (1.2,) * 3 + (0.8,) * 4 + (0.55,) * 5  # in patches


class Patches(NamedTuple):
    features: Tensor  # (patches, width)
    grid: Size
    to_grid: np.ndarray  # from the file's pixels


class PatchEncoder:
    """The encoder's middle blocks, with what they say of a patch's place taken out."""

    @torch.no_grad()
    def __init__(self, model: OmnivorousDinov2Model, precision: str) -> None:
        self.model, self.depths = model, [math.ceil(share * len(model.encoder.layer)) for share in DEPTHS]
        self.blocks = nn.Sequential(*model.encoder.layer[: self.depths[-1]])
        if _is_plain(self.blocks):
            self.blocks = copy.deepcopy(self.blocks).eval()
            to_low_precision(self.blocks, lambda pixels: self.blocks(model.embeddings(pixels)), precision)
        # Pictures of noise have nothing in common but the places of their patches.
        patch, random = model.config.patch_size, np.random.default_rng(0)
        noise = [random.integers(256, size=(side, side, 1), dtype=np.uint8) for side in (1, 32, 224)]
        places = torch.stack(
            [self._tokens(cv2.cvtColor(one, cv2.COLOR_GRAY2RGB), (17 * patch,) * 2) for one in noise]
        ).sum(0)
        self.positions = torch.linalg.svd(places, full_matrices=False).Vh[:, : int(POSITION_SHARE * places.shape[2])]

    def __call__(self, view: View, patches: float) -> Patches:
        scale, patch = math.sqrt(patches / math.prod(view.size)), self.model.config.patch_size
        columns, rows = (min(max(2, round(side * scale)), int(patches / 2)) for side in view.size)
        tokens = self._tokens(view.picture(patches * patch**2)[0], (columns * patch, rows * patch))
        tokens = tokens - tokens @ self.positions.mT @ self.positions
        features = F.normalize(tokens - TREND_REMOVED * trend(tokens, rows, columns, TREND_DEGREE), dim=2)
        return Patches(torch.cat(list(features), 1), (columns, rows), scaling(view.size, (columns, rows)))

    def _tokens(self, picture: np.ndarray, size: Size) -> Tensor:
        """(depths, patches, width), around their mean."""
        pixels = self.model.processor.standardize(as_batch([cv2.resize(picture, size)], self.model.device))
        hidden = [self.model.embeddings(pixels)]
        for block in self.blocks:
            hidden.append(block(hidden[-1]))
        tokens = torch.cat([hidden[depth] for depth in self.depths])[:, self.model.first_patch :]
        tokens = F.normalize(tokens.float().cpu(), dim=2)
        return tokens - tokens.mean(1, keepdim=True)


def guess(first: Patches, second: Patches) -> np.ndarray:
    """A homography between the files' pixels."""
    similarity = first.features @ second.features.T
    ratios = (similarity / (TEMPERATURE * similarity.std() + 1e-9)).softmax(1) * similarity.shape[1]
    evidence = Evidence(ratios.view(-1, *second.grid[::-1]), grid_points(first.grid), np.zeros(2), WEIGHT)
    return np.linalg.inv(second.to_grid) @ evidence.fit(_hough(ratios, first.grid, second.grid), SIGMAS) @ first.to_grid


def _is_plain(blocks: nn.Module) -> bool:
    """Not yet in low precision."""
    return not any(isinstance(layer, HalfLinear | Int8Linear) for layer in blocks.modules())


def _hough(ratios: Tensor, first: Size, second: Size) -> np.ndarray:
    """The likeliest pairs of patches vote for a shift, under each zoom and turn. Points are complex numbers here."""
    weights, pairs = (part.numpy() for part in ratios.flatten().topk(min(VOTES, ratios.numel())))
    ours, theirs = (grid_points(grid) @ [1, 1j] for grid in (first, second))
    rows, columns = np.divmod(pairs, len(theirs))
    shifts = theirs[columns] - theirs.mean() - ZOOMS_AND_TURNS[:, None] * (ours[rows] - ours.mean())
    widths, middle = np.sqrt(abs(ZOOMS_AND_TURNS)) * max(1, max(*first, *second) / BINS), BINS // 2
    x, y = (((part / widths[:, None]).round() + middle).astype(int) for part in (shifts.real, shifts.imag))
    bins = (np.arange(len(shifts))[:, None] * BINS + y) * BINS + x
    inside = (np.minimum(x, y) >= 0) & (np.maximum(x, y) < BINS)
    votes = np.bincount(bins[inside], (inside * np.sqrt(weights))[inside], len(shifts) * BINS**2)
    bell = np.exp(-0.5 * np.subtract.outer(range(BINS), range(BINS)) ** 2)
    best, row, column = np.unravel_index(
        (bell @ votes.reshape(-1, BINS, BINS) @ bell).argmax(), (len(shifts), BINS, BINS)
    )
    zoom = ZOOMS_AND_TURNS[best]
    shift = (column - middle + 1j * (row - middle)) * widths[best] + theirs.mean() - zoom * ours.mean()
    return np.array([[zoom.real, -zoom.imag, shift.real], [zoom.imag, zoom.real, shift.imag], [0, 0, 1]])
