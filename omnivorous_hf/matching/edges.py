"""How well two views' edges line up. It needs no model, so it is cheap, and a witness independent of the matcher.

Distances are in patches: sixteenths of the shorter side, as the model sees a frame in training.
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..data.cameras.calibration import Size
from ..model.modalities import get_modality

SIDE, PATCHES, WIDEST = 96, 16, 2
PATCH = SIDE // PATCHES
CLEAR = 0.12  # unrelated photos correlate by less; the views of a scene, by 0.15 to 0.45
CLOSE, SIGNIFICANT = 1 / 5, 7  # in patches, and in standard deviations
SUBPIXELS, DRIFT_COST = 4, 0.05
REACH, FINE = 3, 15  # of `correction`: in pixels, and its steps in one
ZOOMS = [(2 ** (x / 7), 2 ** (y / 7)) for x, y in product(range(-7, 5), repeat=2) if abs(x - y) <= 3]

type Fields = Sequence[tuple[np.ndarray, np.ndarray]]  # of two views, for each scene


class Peak(NamedTuple):
    strength: float
    distance: float


def thumbnail_size(values: Tensor, side: int = SIDE) -> Size:
    height, width = values.shape[1:]
    return round(side * np.clip(width / height, 1, WIDEST)), round(side * np.clip(height / width, 1, WIDEST))


def thumbnail(values: Tensor, modality: str, size: Size) -> np.ndarray:
    """The view as the model sees it, stretched to that size: (height, width, 3)."""
    kind = get_modality(modality)
    return kind.picture(kind.resize(values, size[::-1])).permute(1, 2, 0).contiguous().numpy()


def edge_field(picture: np.ndarray) -> np.ndarray:
    """(height, width, 2): each edge's direction as a doubled angle, which is the same whichever side is brighter."""
    picture = cv2.GaussianBlur(picture, (0, 0), 0.8)
    x, y = cv2.Sobel(picture, -1, 1, 0), cv2.Sobel(picture, -1, 0, 1)
    xx, yy, xy = (np.einsum("hwc,hwc->hw", *pair) for pair in ((x, x), (y, y), (x, y)))
    field = np.dstack([xx - yy, 2 * xy]) / (xx + yy + (xx + yy).mean() / 2 + 1e-6)[..., None]
    return field - cv2.GaussianBlur(field, (0, 0), 5)


def correlation(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.vdot(first, second) / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-6))


def best_shift(first: np.ndarray, second: np.ndarray, reach: int = 3 * PATCH) -> Peak:
    """The correlation of two fields where it is highest, and how far one was moved for that."""
    padded = np.pad(first, ((reach, reach), (reach, reach), (0, 0)))
    surface = cv2.matchTemplate(padded, second, cv2.TM_CCORR) / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-6)
    surface = cv2.resize(surface, None, fx=SUBPIXELS, fy=SUBPIXELS, interpolation=cv2.INTER_CUBIC)
    steps = (np.arange(len(surface)) - (len(surface) - 1) / 2) / SUBPIXELS / PATCH
    distances = np.hypot(steps, steps[:, None])
    best = np.argmax(surface * (1 - DRIFT_COST * distances))  # along a straight edge, any shift is as good as none
    return Peak(float(surface.flat[best]), float(distances.flat[best]))


def lines_up(fields: Fields) -> bool:
    return bool(np.mean([best_shift(*pair).distance < CLOSE for pair in fields]) > 0.6)


def best_zoom(fields: Fields) -> tuple[Peak, float]:
    """The best zoom and shift for many scenes' fields at once; and the strength with neither.

    Strengths are in standard deviations of the correlation over all shifts.
    """
    first, second = map(_stacked, zip(*fields, strict=True))
    size = np.array(first.shape[2:])
    padded = (size * 3 // 2).tolist()
    spectrum, peaks, unmoved = torch.fft.rfft2(first, padded), [], 0.0
    for zoom in ZOOMS:
        zoomed = F.interpolate(second, np.rint(size * zoom).astype(int).tolist(), mode="bilinear")
        surface = torch.fft.irfft2((spectrum * torch.fft.rfft2(zoomed, padded).conj()).sum((0, 1)), padded).numpy()
        surface = surface / (1.5 * surface.std() + 1e-9)  # the padding holds no noise
        shift = (np.unravel_index(surface.argmax(), padded) + np.array(padded) // 2) % padded - np.array(padded) // 2
        moves = shift + np.array(list(product((0.2, 0.8), repeat=2))) * size * (np.array(zoom) - 1)
        peaks.append(Peak(float(surface.max()), float(np.linalg.norm(moves, axis=1).mean() * PATCHES / size.min())))
        unmoved = float(surface[np.ix_((-1, 0, 1), (-1, 0, 1))].max()) if zoom == (1, 1) else unmoved
    return max(peaks), unmoved


def correction(fields: Fields) -> np.ndarray:
    """The small homography that lays the second fields best on the first, in all these scenes at once."""
    first, second = (np.concatenate(views, axis=2) for views in zip(*fields, strict=True))
    (height, width), shifts = first.shape[:2], list(product(range(2 * REACH + 1), repeat=2))
    first = np.pad(first, ((REACH, REACH), (REACH, REACH), (0, 0)))
    products = (np.einsum("hwc,hwc->hw", first[y : y + height, x : x + width], second) for y, x in shifts)
    volume = np.dstack([cv2.GaussianBlur(plane, (0, 0), PATCH) for plane in products])
    spots = np.array(list(product(range(PATCH, width - 1, PATCH), range(PATCH, height - 1, PATCH))))
    surfaces = volume[spots[:, 1], spots[:, 0]].reshape(len(spots), 2 * REACH + 1, -1)
    fine = np.stack([cv2.resize(one, None, fx=FINE, fy=FINE, interpolation=cv2.INTER_LANCZOS4) for one in surfaces])
    strengths, (y, x) = fine.max((1, 2)), np.divmod(fine.reshape(len(spots), -1).argmax(1), fine.shape[2])
    moved, clear = spots + (np.c_[x, y] + 0.5) / FINE - 0.5 - REACH, strengths > strengths.max() / 4
    found = cv2.findHomography(spots[clear], moved[clear], cv2.LMEDS)[0] if clear.sum() > 8 else None
    return np.eye(3) if found is None else found


def laid_fields(first: np.ndarray, second: np.ndarray, homography: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The fields of two thumbnails, where the second covers the first under this homography."""
    size = first.shape[1::-1]
    laid = cv2.warpPerspective(second, homography, size, borderMode=cv2.BORDER_REPLICATE)
    seen = cv2.warpPerspective(np.ones(second.shape[:2], np.float32), homography, size)[..., None]
    return edge_field(first) * seen, edge_field(laid) * seen


def _stacked(fields: Sequence[np.ndarray]) -> Tensor:
    """At half the size, and without what every frame has, such as a border or a logo."""
    stack = F.avg_pool2d(torch.from_numpy(np.stack(fields)).permute(0, 3, 1, 2), 2).contiguous()
    stack = stack - stack.mean(0)
    return stack / (stack.square().sum((1, 2, 3), keepdim=True).sqrt() + 1e-3)
