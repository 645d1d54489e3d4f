"""Scenes as the model will see them, drawn while it works on the last ones."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from ..prefetching import prefetch
from .scenes import Row, Scenes
from .skips import Skips
from .windows import Window, centre_picture

SHIFTED_WINDOW = (0.75, 0.9)


def pictures_of(
    scenes: Scenes, limit: int, size: int, device: torch.device, shifted: bool = False
) -> Iterator[dict[str, Tensor] | str]:
    """For each of up to `limit` scenes, a picture per modality, or why the scene is unusable.

    With `shifted`, every view but the first comes from its own seeded window.
    """

    def draw(job: tuple[int, int | Row]) -> dict[str, Tensor]:
        number, scene = job
        random, views = np.random.default_rng(number), scenes.read(scenes.fetch(scene))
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
