"""Views that look alike, such as two photos: SIFT finds them at any turn, and tracking makes that exact."""

import cv2
import numpy as np
import torch

from ..data.cameras.warping import transformed
from .views import Canvas, Correspondences, View, Views, overlap

RATIO, KEYPOINTS = 0.8, 3000
MIN_INLIERS = 24
# Inliers must fill this share of the tiles that have keypoints: two scenes may share a logo or a time stamp.
TILES, MIN_TILES = 8, 0.25
TRACKED_PIXELS, CORNERS, WINDOW = 1_000_000, 500, 21
MIN_CORRELATION, MIN_TRACKED = 0.8, 0.3


def sift_baseline(first: View, second: View) -> np.ndarray | None:
    """SIFT and MAGSAC as they are commonly used, with no check of the answer."""
    points, _, _ = _sift((first, second), TRACKED_PIXELS)
    return cv2.findHomography(points[:, 0], points[:, 1], cv2.USAC_MAGSAC, 3)[0] if len(points) >= 4 else None


def match_keypoints(views: Views, pixels: int) -> Correspondences | None:
    points, scores, keypoints = _sift(views, pixels)
    match = _fit(points, scores, threshold=2 / views[1].picture(pixels)[1][0, 0])
    if not match or (outlines := overlap(views, match.homography)) is None:
        return None
    span = np.c_[outlines[0].min(0), outlines[0].max(0)]
    filled, possible = (np.histogramdd(part, TILES, span)[0] > 0 for part in (match.points[:, 0], keypoints))
    return match if filled.sum() >= max(TILES, MIN_TILES * possible.sum()) else None


def track(views: Views, match: Correspondences) -> Correspondences:
    """The match to a fraction of a pixel, by Lucas-Kanade; or as it was, if the views are too unlike for that."""
    if (canvas := Canvas.of(views, match.homography, TRACKED_PIXELS, enlarge=False)) is None:
        return match
    first, second = (_detail(_grey(picture)) for picture in canvas.pictures)
    inside = cv2.erode(canvas.masks[0] & canvas.masks[1], np.ones((WINDOW, WINDOW)))
    starts = cv2.goodFeaturesToTrack(_grey(canvas.pictures[0]), CORNERS, 0.003, max(first.shape) / 64, mask=inside)
    if starts is None:
        return match
    ends = cv2.calcOpticalFlowPyrLK(first, second, starts, None, winSize=(WINDOW, WINDOW), maxLevel=1)[0]
    spots = np.stack([starts.reshape(-1, 2), ends.reshape(-1, 2).clip(0, np.array(first.shape[::-1]) - 1)])
    windows = np.array(
        [
            [cv2.getRectSubPix(picture, (WINDOW, WINDOW), spot, patchType=cv2.CV_32F).ravel() for spot in own]
            for picture, own in zip((first, second), spots.tolist(), strict=True)
        ]
    )
    windows -= windows.mean(2, keepdims=True)
    scores = windows.prod(0).sum(1) / (np.linalg.norm(windows, axis=2).prod(0) + 1e-6)
    alike = scores > MIN_CORRELATION
    exact = _fit(spots.swapaxes(0, 1)[alike].astype(float), scores[alike], 1)
    if not exact or len(exact.scores) < MIN_TRACKED * len(scores):
        return match
    return canvas.in_files(exact.homography, exact.points, exact.scores.clip(0, 1))


def _sift(views: Views, pixels: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pairs of points that pass Lowe's ratio test, their scores, and all keypoints of the first view."""
    sift = cv2.SIFT.create(KEYPOINTS, contrastThreshold=0.03, enable_precise_upscale=True)
    spots, descriptors = [], []
    for picture, matrix in (view.picture(pixels) for view in views):
        keypoints, described = sift.detectAndCompute(cv2.createCLAHE(2).apply(_grey(picture)), None)
        if len(keypoints) < MIN_INLIERS:
            return np.empty((0, 2, 2)), np.empty(0), np.empty((0, 2))
        spots.append(transformed(np.linalg.inv(matrix), np.array([keypoint.pt for keypoint in keypoints])))
        descriptors.append(torch.from_numpy(described))
    distances, places = torch.cdist(descriptors[0], descriptors[1]).topk(2, largest=False)
    ratios, nearest = (distances[:, 0] / distances[:, 1]).numpy(), places[:, 0].numpy()
    kept = np.flatnonzero(ratios < RATIO)
    kept = kept[np.unique(nearest[kept], return_index=True)[1]]
    return np.stack([spots[0][kept], spots[1][nearest[kept]]], 1), 1 - ratios[kept].astype(float), spots[0]


def _fit(points: np.ndarray, scores: np.ndarray, threshold: float) -> Correspondences | None:
    if len(points) < MIN_INLIERS:
        return None
    homography, inliers = cv2.findHomography(points[:, 0], points[:, 1], cv2.USAC_MAGSAC, threshold, maxIters=5000)
    if homography is None or (kept := inliers.ravel() > 0).sum() < MIN_INLIERS:
        return None
    return Correspondences(homography, points[kept], scores[kept])


def _grey(picture: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)


def _detail(grey: np.ndarray) -> np.ndarray:
    """Tracking takes brightness as constant, so each view's own exposure is divided out."""
    detail = cv2.GaussianBlur(grey.astype(np.float32), (0, 0), 0.8) - cv2.blur(grey.astype(np.float32), (9, 9))
    return (128 + 32 * detail / (cv2.blur(abs(detail), (WINDOW, WINDOW)) + 1)).clip(0, 255).astype(np.uint8)
