"""The frames that an export is calibrated on and checked with."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path

import torch
from torch import Tensor

from ..data.previews import usable_pictures
from ..data.sources import Source, find_scenes, load_scenes
from ..data.sources.frames import find_frames
from ..data.sources.recordings.finding import is_recording
from ..data.sources.recordings.origins import is_video
from ..model.errors import InputError
from ..model.modalities import PHOTO, get_modality
from ..model.reading import channels_first, read_map
from ..model.resizing import crop_to_aspect
from .frames import channels_of

Scene = dict[str, Tensor]  # by modality, a square of values as `read_map` gives them, channels first


def sample_scenes(source: Source, modalities: list[str], limit: int, size: int) -> list[Scene]:
    """With just these views, if any are named. Large frames are thinned to no less than twice the `size`."""

    def thinned(square: Tensor, *_: object) -> Tensor:
        step = max(1, square.shape[-1] // (2 * size))
        return square[:, ::step, ::step].clone()

    if found := _unpaired_frames(source, modalities):
        paths, name = found
        encoding = source.encoding.get(name) if isinstance(source.encoding, Mapping) else source.encoding
        chosen = paths[:: max(1, len(paths) // (2 * limit))][: 2 * limit]
        return [{name: thinned(crop_to_aspect(channels_first(read_map(path, name, encoding))))} for path in chosen]
    scenes = list(usable_pictures(load_scenes(source), limit, size, torch.device("cpu"), draw=thinned))
    if not modalities:
        return scenes
    if source.location is None:
        return [
            {name: scene[name] if name in scene else _stand_in(scene, name) for name in modalities} for scene in scenes
        ]
    if whole := [{name: scene[name] for name in modalities} for scene in scenes if scene.keys() >= {*modalities}]:
        return whole
    raise InputError(f"--data has no scene with {' and '.join(modalities)}. Give other data, or check --modality.")


def _unpaired_frames(source: Source, modalities: list[str]) -> tuple[list[Path], str] | None:
    """The files and their modality, where one is wanted or the source has no other. They need no partners."""
    if not isinstance(source.location, str | PathLike) or source.layout or len(modalities) > 1:
        return None
    place = Path(source.location).expanduser()
    if not modalities:
        is_single = is_video(place) or (place.is_dir() and not find_scenes(source, "train").modalities)
        return find_frames([place], None, thin=True) if is_single else None
    try:
        return find_frames([place], modalities[0], thin=True) if place.is_dir() or is_recording(place) else None
    except InputError:
        if modalities[0] in find_scenes(source, "train").modalities:  # such as a folder of Parquet files
            return None
        raise


def _stand_in(scene: Scene, modality: str) -> Tensor:
    """For a sensor that generated scenes lack."""
    if modality == "disparity":
        return 1 / scene["depth"]
    return scene[PHOTO][torch.arange(channels_of(get_modality(modality)) or 1) % 3]
