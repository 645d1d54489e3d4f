"""Scenes and files as the model will see them, drawn while it works on the last ones."""

from collections.abc import Generator, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..devices import prefetch
from ..model.encodings import unpacker
from ..model.errors import InputError
from ..model.files import ImageLike
from ..model.image_processing_omnivorous import OmnivorousImageProcessor
from ..model.modalities import get_modality
from ..model.reading import channels_first, read_map
from .scenes import Row, Scenes
from .skips import Skips, Unreadable
from .windows import Window, centre_picture

SHIFTED_WINDOW = (0.75, 0.9)
FILES_THAT_REPAY_WORKERS, FILES_AHEAD = 16, 8


def pictures_of(
    scenes: Scenes, limit: int, size: int, device: torch.device, shifted: bool = False
) -> Iterator[dict[str, Tensor] | str]:
    """For each of up to `limit` scenes, a picture per modality, or why the scene is unusable.

    With `shifted`, every view but the first comes from its own seeded window.
    """

    def draw(job: tuple[int, int | Row]) -> dict[str, Tensor] | str:
        number, scene = job
        random = np.random.default_rng(number)
        try:
            views = scenes.read(scenes.fetch(scene))
        except InputError as error:
            return str(error)
        return {
            name: centre_picture(values, name, size, Window.draw(random, *SHIFTED_WINDOW) if shifted and i else None)
            for i, (name, values) in enumerate(views.items())
        }

    return prefetch(draw, enumerate(scenes.spread(limit)), device)


def usable_pictures(
    scenes: Scenes, limit: int, size: int, device: torch.device, shifted: bool = False, skips: Skips | None = None
) -> Iterator[dict[str, Tensor]]:
    """`pictures_of`, without the few unusable scenes."""
    skips = skips or Skips(scenes.count)
    for number, pictures in enumerate(pictures_of(scenes, limit, size, device, shifted)):
        skips.record(1, {str(number): pictures} if isinstance(pictures, str) else {})
        if not isinstance(pictures, str):
            yield pictures


class FilePicture(NamedTuple):
    number: int
    picture: Tensor
    size: tuple[int, int]  # of the file


def file_pictures(
    images: Sequence[ImageLike],
    modality: str,
    encoding: str | None,
    processor: OmnivorousImageProcessor,
    device: torch.device,
    unreadable: Unreadable | None = None,
) -> Generator[FilePicture, None, None]:
    """Without `unreadable` to note it, a bad file is an error."""
    modality = get_modality(modality).name
    unpacker(encoding, modality)

    def draw(number: int) -> FilePicture | str:
        try:
            values = channels_first(read_map(images[number], modality, encoding))
        except InputError as error:
            return str(error)
        return FilePicture(number, processor.picture(values, modality), (values.shape[1], values.shape[2]))

    workers = None if len(images) >= FILES_THAT_REPAY_WORKERS else 0
    for drawn in prefetch(draw, range(len(images)), device, workers, FILES_AHEAD):
        if not isinstance(drawn, str):
            yield drawn
        elif unreadable is None:
            raise InputError(drawn)
        else:
            unreadable.add(drawn)
