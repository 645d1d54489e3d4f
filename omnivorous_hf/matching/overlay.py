"""Pictures by which to judge a match."""

import cv2
import numpy as np
from PIL import Image

from .views import View

PIXELS = 800 * 600
EDGE_COLOUR, EDGE_SHARE = (255, 214, 0), 0.07


def draw_overlay(first: View, second: View, homography: np.ndarray, pixels: int = PIXELS) -> Image.Image:
    """The second view, shrunk to `pixels`, under the edges of the first. It is dimmed where the first sees nothing."""
    (ours, to_ours), (theirs, to_theirs) = (_bytes(view, pixels) for view in (first, second))
    matrix, size = to_theirs @ homography @ np.linalg.inv(to_ours), theirs.shape[1::-1]
    laid = cv2.warpPerspective(ours, matrix, size, borderMode=cv2.BORDER_REPLICATE)
    seen = cv2.warpPerspective(np.ones_like(ours[..., 0]), matrix, size, flags=cv2.INTER_NEAREST) > 0
    theirs[~seen] //= 2
    if seen.any():
        theirs[_edges(laid, seen)] = EDGE_COLOUR
    return Image.fromarray(theirs)


def _bytes(view: View, pixels: int) -> tuple[np.ndarray, np.ndarray]:
    picture, matrix = view.picture(pixels)
    return (255 * picture).round().byte().permute(1, 2, 0).contiguous().cpu().numpy(), matrix


def _edges(picture: np.ndarray, seen: np.ndarray) -> np.ndarray:
    grey = cv2.GaussianBlur(picture.mean(2, dtype=np.float32), (0, 0), max(picture.shape) / 400)
    x, y = (cv2.Scharr(grey, -1, *order).astype(np.int16) for order in ((1, 0), (0, 1)))
    strong = max(16.0, np.quantile(np.hypot(x, y)[seen], 1 - 2 * EDGE_SHARE))
    return (cv2.Canny(x, y, strong / 2, strong, L2gradient=True) > 0) & seen
