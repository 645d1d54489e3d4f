"""Sensors of a user's own: taking new names for them, and describing them from their frames."""

import logging
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from ..model.errors import InputError
from ..model.modalities import MODALITIES, declare_sensor, likely_meant, register_sensors, unknown_modality
from ..model.reading import channels_first, read_map
from ..model.sensors import Sensor
from .scenes import Scenes

FRAMES, PIXELS = 32, 2048  # of each source, and of each frame

logger = logging.getLogger(__name__)


def with_own_sensors(listed: Sequence[str], find: Callable[[], Scenes]) -> Scenes:
    """`find()`, with each unknown name in `listed` taken for a sensor. One that the data lacks is a mistake."""
    known, kept = set(MODALITIES), set[str]()
    try:
        new = [name for given in listed if (name := declare_sensor(given, is_sure=True).name) not in known]
        try:
            scenes = find()
        except InputError:
            if not (absent := [name for name in new if likely_meant(name)]):
                raise
            raise unknown_modality(absent[0]) from None
        kept = set(scenes.modalities)
        lone = "\n".join(left.path for left in scenes.unpaired).lower()
        for name in new:
            if name not in kept and not re.search(rf"(?<![a-z]){re.escape(name)}s?(?![a-z])", lone):
                raise unknown_modality(name, f"{scenes.name} has no folder, file or column of that name.")
            if name in kept and (meant := likely_meant(name)):
                logger.warning("%s is read as a sensor of your own. If it is %s, rename it.", name, meant)
        return scenes
    finally:
        for name in MODALITIES.keys() - known - kept:
            del MODALITIES[name]


def describe_sensors(sources: Sequence[Scenes], entry: dict[str, Any]) -> None:
    """Add the sensors of `sources` to a model's provenance. One that it has already stays as it was learnt."""
    sensors = dict(entry.get("sensors", {}))
    for name in dict.fromkeys(name for scenes in sources for name in scenes.modalities):
        if MODALITIES[name].sensor and name not in sensors:
            register_sensors({name: Sensor().to_dict()})
            samples = [pixels for scenes in sources if name in scenes.modalities for pixels in _sample(scenes, name)]
            counts = [len(pixels) for pixels in samples]
            # A colour sensor's dark frames look grey.
            usual = 3 if {*counts} == {1, 3} else max(counts, key=counts.count, default=0)
            alike = [pixels for pixels in samples if len(pixels) == usual]
            sensors[name] = (Sensor.fit(torch.cat(alike, 1)) if alike else Sensor()).to_dict()
    if sensors:
        entry["sensors"] = sensors
        register_sensors(sensors)


def _sample(scenes: Scenes, name: str) -> list[Tensor]:
    """(channels, pixels) of each of a few frames."""
    samples, random = [], torch.Generator().manual_seed(0)
    for scene in scenes.spread(FRAMES):
        with suppress(InputError):  # training names and counts the bad frames
            if (image := scenes.fetch(scene).get(name)) is not None:
                pixels = channels_first(read_map(image, name)).flatten(1)
                samples.append(pixels[:, torch.randint(pixels.shape[1], (PIXELS,), generator=random)])
    return samples
