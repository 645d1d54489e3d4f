"""Two views, from any sensors, to corresponding points and a homography."""

from collections.abc import Iterator, Sequence
from os import PathLike

import numpy as np
import torch
from torch import Tensor

from ..model.errors import InputError
from ..model.files import ImageLike
from ..model.modalities import PHOTO
from ..model.modeling_omnivorous import OmnivorousDinov2Model, load_model
from ..utils.devices import Device, get_device
from .alignment import align
from .coarse import PATCHES, PatchEncoder, guess
from .keypoints import match_keypoints, track
from .refiner.storage import is_tuned_for, load_refiner
from .views import Correspondences as Correspondences
from .views import View, Views

MIN_SIDE = 24
GEOMETRIC = ("depth", "disparity", "seg", "normals", "nocs")  # these never look like another modality
QUICK_PIXELS, THOROUGH_PIXELS = 400 * 300, 1000 * 750
ZOOMED = (PATCHES * 2, PATCHES / 3)  # the patches of a wide view and of a narrow one


class Matcher:
    """Call it on two views. `model` is a name, or a loaded encoder, which is left as it is.

    ```python
    found = Matcher("OUT")("thermal.png", "photo.jpg", modalities=("thermal", "rgb"))
    ```
    """

    def __init__(
        self, model: str | PathLike | OmnivorousDinov2Model, *, precision: str = "auto", device: Device = None
    ) -> None:
        self.model = load_model(model).to(get_device(device)) if isinstance(model, str | PathLike) else model
        self.encoder = PatchEncoder(self.model, precision)
        self.own, self.shipped = (load_refiner(owner).to(self.model.device) for owner in (self.model, None))

    def __call__(
        self,
        first: ImageLike,
        second: ImageLike,
        modalities: Sequence[str] = (PHOTO, PHOTO),
        encodings: Sequence[str | None] = (None, None),
    ) -> Correspondences:
        return self.match_views(*self.read(first, second, modalities, encodings))

    def read(
        self, first: ImageLike, second: ImageLike, modalities: Sequence[str], encodings: Sequence[str | None]
    ) -> Views:
        if len(modalities) != 2 or len(encodings) != 2:
            raise InputError("give a modality for each of the two views, such as thermal and rgb.")
        kinds = map(self.model.processor.modality, modalities)
        ours, theirs = map(View.read, (first, second), kinds, encodings, strict=True)
        return ours, theirs

    def match_values(self, first: Tensor, second: Tensor, modalities: Sequence[str]) -> Correspondences:
        """For views that have been read: (channels, height, width), with NaN where a value is missing."""
        kinds = map(self.model.processor.modality, modalities)
        return self.match_views(*map(View, (first, second), kinds, strict=True))

    @torch.no_grad()
    def match_views(self, first: View, second: View) -> Correspondences:
        views, modalities = (first, second), {first.modality, second.modality}
        for name, view in zip(("first", "second"), views, strict=True):
            if fault := _fault(view):
                return Correspondences(reason=f"the {name} view is {fault}")
        may_be_alike = len(modalities) == 1 or modalities.isdisjoint(GEOMETRIC)
        found = match_keypoints(views, QUICK_PIXELS) if may_be_alike else None
        if not found and len(modalities) == 1:
            found = match_keypoints(views, THOROUGH_PIXELS)
        if not found:
            refiner = self.own if is_tuned_for(self.own, modalities) else self.shipped
            found = next(filter(None, (align(refiner, views, start) for start in self._starts(views))), None)
        if not found:
            return Correspondences(reason="the views do not show one scene, or share too little detail")
        return track(views, found) if may_be_alike else found

    def _starts(self, views: Views) -> Iterator[np.ndarray]:
        """Rough homographies, the likeliest first. The rest cost nothing unless they are asked for."""
        for view in views:
            self.model.warn_if_untrained(view.modality)
        for patches in ((PATCHES, PATCHES), ZOOMED, ZOOMED[::-1]):
            yield guess(*map(self.encoder, views, patches, strict=True))


def _fault(view: View) -> str | None:
    if min(view.size) < MIN_SIDE:
        return "too small, at {} x {} px".format(*view.size)
    return "blank" if view.picture(PATCHES * 14**2)[0].std((0, 1)).max() < 1 else None
