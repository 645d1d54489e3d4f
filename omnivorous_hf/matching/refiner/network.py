"""The refiner: a small CNN that describes every fourth pixel of a rendered view, alike for every sensor."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...model.precision import has_bfloat16

STRIDE = 4  # cell (i, j) lies at pixel (4 i, 4 j)
SURROUND = 8  # pixels; contrast is normalised over about twice this
FAINTEST = 0.008


class Refiner(nn.Module):
    """The dot product of two descriptors is the log-likelihood that they show one spot, up to a constant.

    So a descriptor is short where its view is featureless.
    """

    def __init__(self) -> None:
        super().__init__()
        self.tuned_on: list[str] = []  # the modalities of a user's scenes
        self.stem = nn.Conv2d(4, 32, 5, 2, 2)
        self.fine = nn.Sequential(*_layer(32, 48, stride=2), *_layer(48, 48))
        self.down = nn.Sequential(*_layer(48, 64, stride=2))
        self.context = nn.ModuleList(nn.Sequential(*_layer(64, 64), nn.Conv2d(64, 64, 3, 1, 1)) for _ in range(2))
        self.up = nn.Conv2d(64, 48, 1)
        self.head = nn.Sequential(*_layer(48, 48), nn.Conv2d(48, 32, 1))

    @property
    def device(self) -> torch.device:
        return self.stem.weight.device

    def forward(self, pictures: Tensor) -> Tensor:
        """(batch, 3, height, width) in [0, 1], with sides that 8 divides, to (batch, 32, height / 4, width / 4)."""
        inputs = _normalize_contrast(pictures).contiguous(memory_format=torch.channels_last)
        with fast_products(pictures.device):
            fine = self.fine(self.stem(inputs).abs())  # an edge may have either sign in another sensor
            coarse = self.down(fine)
            for block in self.context:
                coarse = coarse + block(coarse)
            return self.head(fine + F.interpolate(self.up(coarse), scale_factor=2))


def fast_products(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device))


def as_batch(pictures: list[np.ndarray], device: torch.device) -> Tensor:
    return from_bytes(torch.from_numpy(np.stack(pictures)).to(device))


def from_bytes(pictures: Tensor) -> Tensor:
    """RGB (batch, height, width, 3) to (batch, 3, height, width) in [0, 1]."""
    return pictures.permute(0, 3, 1, 2).contiguous() / 255


def _layer(inputs: int, outputs: int, stride: int = 1) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, 3, stride, 1), nn.ReLU(inplace=True)]


def _normalize_contrast(pictures: Tensor) -> Tensor:
    """Each colour's detail over the contrast around it, which makes night look like day; and the brightness."""

    def surround(planes: Tensor) -> Tensor:
        coarse = F.avg_pool2d(F.avg_pool2d(planes, SURROUND), 3, 1, 1, count_include_pad=False)
        return F.interpolate(coarse, scale_factor=SURROUND, mode="bilinear")

    detail = pictures - surround(pictures)
    contrast = surround(detail.abs().mean(1, keepdim=True)) + FAINTEST
    return torch.cat([detail / contrast, 2 * pictures.mean(1, keepdim=True) - 1], 1)
