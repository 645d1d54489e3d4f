"""Views of a scene, before and after training."""

from dataclasses import dataclass
from os import PathLike

import numpy as np
import torch
from matplotlib import colormaps
from PIL import Image, ImageDraw
from torch import Tensor
from torch.nn import functional as F
from torchvision.transforms.v2.functional import to_pil_image

from ..evaluation.features import both_to_low_precision, paired_tokens
from ..evaluation.pca import pca_pictures
from ..matching.views import View
from ..model.modalities import PHOTO
from ..model.modeling_omnivorous import load_model, pool
from ..model.sizes import PATCH_SIZE
from ..utils.devices import Device, get_device


@dataclass
class Comparison:
    pictures: list[Tensor]
    tokens: Tensor  # (after and before, views, 1 + patches, width)

    def inputs(self) -> list[Image.Image]:
        return [to_pil_image(picture) for picture in self.pictures]

    def colours(self, model: int) -> list[Image.Image]:
        """A pixel for each patch."""
        return [to_pil_image(colours) for colours in pca_pictures(self.tokens[model, :, 1:])]

    def similarities(self) -> Tensor:
        """(after and before, views, views)."""
        vectors = F.normalize(pool(self.tokens, "patch_mean"), dim=2)
        return vectors @ vectors.mT

    def find_patch(self, view: int, x: float, y: float) -> list[Image.Image]:
        """Each view, lit where it is like the patch at this spot, from 0 to 1, with the likest patch framed."""
        side = self.pictures[0].shape[2] // PATCH_SIZE
        patches = F.normalize(self.tokens[0, :, 1:], dim=2)
        row, column = (min(side - 1, max(0, int(place * side))) for place in (y, x))
        shown = []
        for picture, cosines in zip(self.inputs(), patches @ patches[view, row * side + column], strict=True):
            heat = ((cosines - cosines.min()) / (np.ptp(cosines.numpy()) + 1e-9)).view(side, side).square().numpy()
            glow = Image.fromarray(colormaps["inferno"](heat, bytes=True)[..., :3]).resize(picture.size)
            top, left = (PATCH_SIZE * place for place in divmod(int(cosines.argmax()), side))
            shown.append(Image.blend(picture, glow, 0.5))
            ImageDraw.Draw(shown[-1]).rectangle(
                (left, top, left + PATCH_SIZE, top + PATCH_SIZE), outline="cyan", width=2
            )
        return shown


class Explorer:
    def __init__(self, model: str | PathLike, teacher: str | None, precision: str, device: Device) -> None:
        self.model = load_model(model).to(get_device(device))
        unknown = self.model.provenance.get("teacher_withheld") and not teacher
        self.teacher = self.model.as_teacher() if unknown else self.model.load_teacher(teacher)
        self.has_teacher = self.teacher.origin != self.model.origin
        both_to_low_precision(self.model, self.teacher, precision)

    @torch.no_grad()
    def compare(self, views: list[View]) -> Comparison:
        photo = next((v.values for v in views if v.modality == PHOTO and self.model.expects_painted_maps), None)
        pictures = [self.model.processor.picture(view.values, view.modality, photo) for view in views]
        for view in views:
            self.model.warn_if_untrained(view.modality, painted=photo is not None)
        scene = {str(number): picture for number, picture in enumerate(pictures)}
        [(_, tokens)] = paired_tokens(self.model, self.teacher, [scene])
        return Comparison(pictures, tokens.cpu())
