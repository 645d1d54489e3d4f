"""The table of modalities. Training, evaluation and the processor all read it, so they cannot disagree."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from .decoding import (
    decode_distance,
    decode_mask,
    decode_nocs,
    decode_normals,
    decode_photo,
    decode_plain,
    decode_thermal,
)
from .errors import InputError
from .files import Stored
from .rendering import render_depth, render_disparity, render_mask, render_normals, render_thermal, render_unchanged
from .resizing import Size, crop_to_aspect, resize_depth, resize_disparity, resize_nearest, resize_smooth
from .sensors import Sensor

PHOTO = "rgb"
SENSOR_NAME = re.compile(r"[a-z][a-z0-9_-]{0,31}")
RESERVED_NAMES = ("sequence", "split", "other", "train", "val", "validation", "test")


def _mirror_image(values: Tensor) -> Tensor:
    return values.flip(-1)


def _mirror_vectors(values: Tensor) -> Tensor:
    mirrored = values.flip(-1)
    mirrored[..., 0, :, :] *= -1
    return mirrored


def _turn_normals(normals: Tensor, matrix: Tensor) -> Tensor:
    """A warp shows at p what was at `matrix @ p`, so slopes change by its transpose. Zooming changes none."""
    (a, b), (c, d) = (matrix / matrix.det().sqrt()).tolist()
    x, y, z = normals.unbind(-3)
    # Rows run down the picture, and y points up.
    return F.normalize(torch.stack([a * x - c * y, d * y - b * x, z], dim=-3), dim=-3)


@dataclass(frozen=True)
class Modality:
    """How one kind of view is found, decoded, resized, flipped and rendered.

    Tensors are float32 (channels, height, width) with NaN where missing. `render` returns one or three
    channels in [0, 1]. `aliases` are further names for its folders, file suffixes and columns.
    `has_holes` says that its sensors lose patches of a frame, which training then imitates.
    `batched` says that `render` and `resize` take (batch, channels, height, width), on any device.
    `turn` takes values and a (2, 2) matrix, and gives what they become when the picture is warped by it.
    `sensor` describes a sensor of a user's own.
    """

    name: str
    render: Callable[[Tensor], Tensor]
    decode: Callable[[Stored], np.ndarray] = decode_plain
    resize: Callable[[Tensor, Size], Tensor] = resize_nearest
    flip: Callable[[Tensor], Tensor] = _mirror_image
    aliases: tuple[str, ...] = ()
    has_holes: bool = False
    batched: bool = False
    turn: Callable[[Tensor, Tensor], Tensor] | None = None
    sensor: Sensor | None = None

    @property
    def names(self) -> tuple[str, ...]:
        singular = (self.name, *self.aliases)
        return (*singular, *(f"{name}s" for name in singular))

    def fit(self, values: Tensor, size: Size) -> Tensor:
        """The centre crop of that aspect ratio, resized. This and `picture` make every picture that a model sees."""
        return self.resize(crop_to_aspect(values, size[1] / size[0]), size)

    def picture(self, values: Tensor) -> Tensor:
        """Three channels in [0, 1], from values at their final size, with or without a batch axis."""
        if values.ndim == 3:
            return self.picture(values[None])[0]
        drawn = self.render(values) if self.batched else torch.stack([self.render(view) for view in values])
        drawn = drawn.nan_to_num(0).clamp_(0, 1).reshape(len(values), -1, *drawn.shape[-2:])
        # Pinning a tensor copies it with its strides, which fails for an expanded one.
        return drawn.expand(-1, 3, -1, -1).contiguous()

    def levels(self, values: Tensor) -> Tensor:
        """The plane that natural colours cut into levels."""
        return values.mean(-3)


MODALITIES: dict[str, Modality] = {}


def register_modality(modality: Modality) -> None:
    """Make a modality known to reading, training, evaluation and the processor, in this process."""
    if not (modality.name.isalpha() and modality.name.islower()):
        raise InputError(f"a modality's name is one lower-case word, and {modality.name!r} is not.")
    MODALITIES[modality.name] = modality


def find_modality(name: str) -> Modality | None:
    """The modality with this name or alias, in any letter case."""
    name = name.strip().casefold()
    return MODALITIES.get(name) or next((m for m in MODALITIES.values() if name in m.names), None)


def get_modality(name: str | Modality, sensors: Mapping[str, Any] | None = None) -> Modality:
    """A model's own `sensors` come first: two models may describe one name differently."""
    if isinstance(name, Modality):
        return name
    if sensors and (own := name.strip().casefold()) in sensors:
        return sensor_modality(own, sensors[own])
    if (modality := find_modality(name)) is None:
        raise unknown_modality(name, others=sensors or ())
    return modality


def likely_meant(name: str, others: Iterable[str] = ()) -> str | None:
    """The modality that `name` looks like a misspelling of."""
    name = name.strip().casefold()
    known = {alias: kind.name for kind in MODALITIES.values() if kind.name != name for alias in kind.names}
    known |= {other: other for other in others}
    swapped = (alias for alias in known if len(alias) > 2 and sorted(alias) == sorted(name))
    return next((known[alias] for alias in (*swapped, *get_close_matches(name, known, 1, 0.81))), None)


def unknown_modality(name: str, cause: str = "", others: Iterable[str] = ()) -> InputError:
    meant, known = likely_meant(name, others), [kind for kind in dict.fromkeys([*MODALITIES, *others]) if kind != name]
    remedy = f"Choose from {', '.join(known)}; or train on a sensor of your own, listed in --modalities."
    return InputError(
        " ".join(filter(None, [f"unknown modality {name!r}.", cause, meant and f"Is it {meant}?", remedy]))
    )


def sensor_modality(name: str, description: Any) -> Modality:
    if not SENSOR_NAME.fullmatch(name) or name in RESERVED_NAMES:
        raise InputError(
            f"{name!r:.50} cannot name a sensor. Give a letter, and then up to 31 letters, digits, - or _; "
            f"but none of {', '.join(RESERVED_NAMES)}."
        )
    sensor = Sensor.from_dict(description)
    return Modality(name, sensor.render, sensor.decode, sensor.resize, batched=True, sensor=sensor)


def register_sensors(sensors: Mapping[str, Any]) -> None:
    """From their descriptions. A modality that has code of its own keeps it."""
    for name, description in sensors.items():
        if name not in MODALITIES or MODALITIES[name].sensor:
            MODALITIES[name] = sensor_modality(name, description)


def declare_sensor(name: str, is_sure: bool = False) -> Modality:
    """The modality of this name; or a new sensor, unless the name looks misspelt."""
    if find_modality(name) is None and (is_sure or not likely_meant(name)):
        register_sensors({name.strip().casefold(): Sensor().to_dict()})
    return get_modality(name)


def in_table_order(names: Iterable[str]) -> list[str]:
    """Photos come first, so a scene's first view is the one that DINOv2 knows best."""
    present = set(names)
    return [name for name in MODALITIES if name in present]


for _modality in (
    Modality(
        PHOTO,
        render_unchanged,
        decode_photo,
        resize_smooth,
        aliases=("rgba", "color", "colour", "photo", "image", "img", "visible", "vis"),
    ),
    Modality("depth", render_depth, decode_distance, resize_depth, aliases=("depthmap",), has_holes=True),
    Modality(
        "disparity",
        render_disparity,
        decode_distance,
        resize_disparity,
        aliases=("disp", "disparities"),
        has_holes=True,
    ),
    Modality(
        "seg",
        render_mask,
        decode_mask,
        aliases=("segmentation", "mask", "label", "semantic", "instance", "panoptic", "annotation"),
    ),
    Modality("normals", render_normals, decode_normals, flip=_mirror_vectors, turn=_turn_normals, aliases=("normal",)),
    Modality("nocs", render_unchanged, decode_nocs, aliases=("coord",)),
    Modality("thermal", render_thermal, decode_thermal, resize_smooth, aliases=("ir", "infrared", "lwir")),
):
    register_modality(replace(_modality, batched=True))
