"""Sensors of a user's own. All that is known of one is data, which a checkpoint stores."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from .channels import colours_of, declared_missing, is_grey, is_nearly_grey, is_opacity
from .errors import InputError
from .files import Stored
from .filters import fill_holes, quantiles
from .limits import MAX_BANDS
from .rendering import raise_detail
from .resizing import Size, resize_smooth
from .transfer import to_device

VERSION = 1  # of the rendering
NO_DATA, LARGEST = (-9999, -32768), 1e30
# Brightness, red against blue, and green against both: what the first three principal components are drawn as.
OPPONENT_COLOURS = F.normalize(torch.tensor([[1.0, 1, 1], [1, 0, -1], [-1, 2, -1]]))
FLAT = 1e-4  # of a plane's level; a smaller range is rounding error
LEAST_GAMMA = 0.4


@dataclass(frozen=True)
class Sensor:
    """`channels` is None until frames have been seen. Above three, `projection` (3, channels) makes colours of them."""

    channels: int | None = None
    mean: list[float] | None = None
    projection: list[list[float]] | None = None
    version: int = VERSION

    @classmethod
    def fit(cls, pixels: Tensor) -> "Sensor":
        """From a sample (channels, pixels). Each channel counts alike, whatever its unit."""
        if len(pixels) <= 3:
            return cls(len(pixels))
        low, high = (bound.flatten(1) for bound in quantiles(pixels, 0.001, 0.999))
        pixels = pixels.clamp(low, high).double()
        mean = pixels.nanmean(1).nan_to_num(0)
        centred = (pixels - mean[:, None]).nan_to_num(0)
        gain = (1 / centred.std(1)).nan_to_num(0, posinf=0)
        components = torch.linalg.eigh((centred * gain[:, None]).cov()).eigenvectors.flip(1)[:, :3]
        components *= torch.where(components.pow(3).sum(0) < 0, -1, 1)  # their signs are arbitrary
        return cls(len(pixels), mean.tolist(), ((components * gain[:, None]) @ OPPONENT_COLOURS.double()).T.tolist())

    @classmethod
    def from_dict(cls, description: Any) -> "Sensor":
        try:
            if description["version"] > VERSION:
                raise InputError("the model's sensors were described by a newer omnivorous-hf. Upgrade the package.")
            sensor = cls(**description)
            is_sound = sensor.channels is None or sensor.channels in range(1, MAX_BANDS + 1)
            if sensor.projection is not None:
                numbers = np.array([sensor.mean, *sensor.projection], float)
                is_sound &= numbers.shape == (4, sensor.channels) and bool(np.isfinite(numbers).all())
        except InputError:
            raise
        except (KeyError, TypeError, ValueError):
            is_sound = False
        if not is_sound:
            raise InputError("the description of one of the model's `sensors` is damaged. Restore its JSON files.")
        return sensor

    def to_dict(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value is not None}

    def decode(self, stored: Stored) -> np.ndarray:
        """Every channel that holds values, in the file's own unit."""
        values, count = stored.values, stored.values.shape[2]
        has_alpha = count in (2, 4) and count != self.channels and not stored.is_array and is_opacity(values[..., -1])
        if has_alpha or stored.palette is not None:
            values = colours_of(stored)
        if values.shape[2] == 3 and self.channels != 3 and (is_grey(values) or is_nearly_grey(stored)):
            values = values[..., :1]
        elif values.shape[2] == 1 and self.channels == 3 and not stored.is_array and values.dtype == np.uint8:
            values = values.repeat(3, 2)  # as PNG optimisers save a frame without colour
        if self.channels not in (None, values.shape[2]):
            raise InputError(
                f"has {values.shape[2]} channel(s), and {stored.modality} has {self.channels}. Check the modality."
            )
        with np.errstate(over="ignore"):
            values = values.astype(np.float32)
        values[~(np.abs(values) < LARGEST) | np.isin(values, NO_DATA)] = np.nan
        declared = stored if has_alpha else stored._replace(values=stored.values[..., : 3 if count >= 3 else 1])
        if (missing := declared_missing(declared)) is not None:
            values[missing] = np.nan
        return values[..., 0] if values.shape[2] == 1 else values

    def resize(self, values: Tensor, size: Size) -> Tensor:
        """Smooth, over the known values alone. Many channels become three first, which saves time and memory."""
        values = self._project(values)
        return resize_smooth(values.nan_to_num(0), size) / resize_smooth((~values.isnan()).float(), size)

    def render(self, values: Tensor) -> Tensor:
        """Each channel fills its range, with a long tail of high values compressed and faint detail raised."""
        values = self._project(values)
        planes = values.flatten(0, 1)[:, None]
        least, low, high, most = quantiles(planes, 0, 0.005, 0.995, 1)
        floor = FLAT * high.abs() + 1e-30
        is_sparse = high - low < floor  # a few events or echoes
        low, high = torch.where(is_sparse, least, low), torch.where(is_sparse, most, high)
        level = fill_holes(((planes - low) / torch.maximum(high - low, floor)).clamp(0, 1))
        level = torch.where(high - low < floor, 0.5, level)
        gamma = (-1 / level.mean((2, 3), keepdim=True).clamp(1e-6, 0.5).log2()).clamp(min=LEAST_GAMMA)
        drawn = raise_detail(level**gamma - 0.5).view(values.shape)
        return torch.cat([drawn[:, :1], drawn.mean(1, keepdim=True), drawn[:, 1:]], 1) if drawn.shape[1] == 2 else drawn

    def _project(self, values: Tensor) -> Tensor:
        if values.shape[-3] <= 3:
            return values
        if self.projection is None:  # the means of three runs of channels
            return torch.stack([run.nanmean(-3) for run in values.tensor_split(3, -3)], -3)
        numbers = to_device(torch.tensor([self.mean, *self.projection]), values.device)
        colours = torch.einsum("kc,...chw->...khw", numbers[1:], (values - numbers[0, :, None, None]).nan_to_num(0))
        return torch.where(values.isnan().all(-3, keepdim=True), torch.nan, colours)
