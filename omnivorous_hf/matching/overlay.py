"""A picture by which to judge a match."""

import cv2
import numpy as np
from PIL import Image, ImageOps

from .views import View

PIXELS = 800 * 600
EDGE_COLOUR, EDGE_SHARE, FAINTEST_EDGE = (255, 230, 0), 0.08, 32
BRIGHTNESS, UNSEEN_BRIGHTNESS = 0.8, 0.35  # so that the edges show on a white sky


def draw_overlay(first: View, second: View, homography: np.ndarray | None, pixels: int = PIXELS) -> Image.Image:
    """The second view, shrunk to about `pixels`, under the edges of the first, and dim where the first sees nothing.

    Without a homography, the two side by side.
    """
    (ours, to_ours), (theirs, to_theirs) = first.picture(pixels), second.picture(pixels)
    size = theirs.shape[1::-1]
    if homography is None:
        return Image.fromarray(np.hstack([np.asarray(ImageOps.pad(Image.fromarray(ours), size)), theirs]))
    matrix = to_theirs @ homography @ np.linalg.inv(to_ours)
    laid = cv2.warpPerspective(ours, matrix, size, borderMode=cv2.BORDER_REPLICATE)
    seen = cv2.warpPerspective(np.ones(ours.shape[:2], np.uint8), matrix, size, flags=cv2.INTER_NEAREST) > 0
    drawn = (theirs * np.where(seen, BRIGHTNESS, UNSEEN_BRIGHTNESS)[..., None]).astype(np.uint8)
    if seen.any():
        drawn[_edges(laid, seen)] = EDGE_COLOUR
    return Image.fromarray(drawn)


def _edges(picture: np.ndarray, seen: np.ndarray) -> np.ndarray:
    grey = cv2.GaussianBlur(picture.mean(2, dtype=np.float32), (0, 0), max(picture.shape) / 300)
    x, y = (cv2.Scharr(grey, -1, *order).astype(np.int16) for order in ((1, 0), (0, 1)))
    strong = max(FAINTEST_EDGE, float(np.quantile(np.hypot(x, y)[seen], 1 - EDGE_SHARE)))
    return (cv2.Canny(x, y, 0.6 * strong, strong, L2gradient=True) > 0) & seen
