"""Two views, from any sensors, to corresponding points and a homography."""

from dataclasses import dataclass, field
from os import PathLike

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..model.files import ImageLike
from ..model.modalities import PHOTO
from ..model.modeling_omnivorous import OmnivorousDinov2Model, load_model
from ..model.resizing import resize_smooth
from ..utils.devices import Device, get_device
from .homographies import scaling, transform
from .views import View


@dataclass(frozen=True)
class Correspondences:
    """`homography` takes the first view's pixels to the second's. Where it is None, `reason` says why."""

    homography: np.ndarray | None = None
    points: np.ndarray = field(default_factory=lambda: np.empty((0, 2, 2)))  # (n, view, x and y)
    scores: np.ndarray = field(default_factory=lambda: np.empty(0))
    reason: str = ""


class Matcher:
    """Call it on two views. `model` is a name, or a loaded encoder, which is left as it is."""

    def __init__(
        self, model: str | PathLike | OmnivorousDinov2Model, *, precision: str = "auto", device: Device = None
    ) -> None:
        self.model = load_model(model).to(get_device(device)) if isinstance(model, str | PathLike) else model

    def __call__(
        self,
        first: ImageLike,
        second: ImageLike,
        modalities: tuple[str, str] = (PHOTO, PHOTO),
        encodings: tuple[str | None, str | None] = (None, None),
    ) -> Correspondences:
        return self.match_views(*map(View.read, (first, second), modalities, encodings, strict=True))

    def match_values(self, first: Tensor, second: Tensor, modalities: tuple[str, str]) -> Correspondences:
        """For views that have been read: (channels, height, width), with NaN where a value is missing."""
        return self.match_views(*map(View, (first, second), modalities, strict=True))

    @torch.no_grad()
    def match_views(self, first: View, second: View) -> Correspondences:
        pictures = torch.stack([resize_smooth(view.picture(224**2)[0], (224, 224)) for view in (first, second)])
        blocks = self.model._split(self.model.config.num_hidden_layers * 2 // 3)[0]
        tokens = blocks(self.model.processor.standardize(pictures.to(self.model.device)))[:, -256:].cpu()
        ours, theirs = F.normalize(tokens - tokens.mean(1, keepdim=True), dim=2)
        scores, nearest = (ours @ theirs.T).max(1)
        grid = np.mgrid[:16, :16][::-1].reshape(2, -1).T
        homography, inliers = cv2.findHomography(grid * 1.0, grid[nearest] * 1.0, cv2.USAC_MAGSAC, 1)
        if homography is None:
            return Correspondences(reason="the views do not show one scene")
        a, b = (scaling((16, 16), view.size) for view in (first, second))
        points, kept = np.stack([transform(a, grid), transform(b, grid[nearest])], 1), inliers[:, 0] > 0
        return Correspondences(b @ homography @ np.linalg.inv(a), points[kept], scores.numpy()[kept])
