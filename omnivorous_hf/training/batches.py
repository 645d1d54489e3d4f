"""Reading, cutting and rendering one step's scenes. This runs in the loader's processes."""

import zlib
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..data.holes import with_holes
from ..data.scenes import SEQUENCE, Scenes
from ..data.windows import Window, square_at
from ..model.errors import InputError
from ..model.modalities import PHOTO, get_modality
from ..model.resizing import resize_smooth
from .recipe import Recipe
from .sampling import Draw

# Small maps are drawn at twice their size, up to this, and then shrunk, so that thin parts do not alias.
RENDER_SIZE = 224
HOLE_SHARES = (0.1, 0.35)


class Plan(NamedTuple):
    step: int
    size: int
    draws: list[Draw]


class Batch(NamedTuple):
    """Views in slots: every scene's first view, then every second view, and so on.

    Scenes with more views come first, so a slot holds the first `counts[slot]` scenes.
    """

    pictures: Tensor  # (views, 3, size, size) in [0, 1]
    windows: Tensor  # (views, 3): top, left and side within the scene's first view
    counts: list[int]
    has_photo: Tensor  # (scenes,); the maps of such a scene hold levels, if the recipe paints them
    places: Tensor  # (scenes, 3): sequence, position and reach, to tell neighbours in a video


class Loaded(NamedTuple):
    batch: Batch | None
    read: int
    problems: dict[object, str]


class _Scene(NamedTuple):
    pictures: list[Tensor]
    windows: list[Window]
    has_photo: bool
    place: tuple[int, int, int]


@dataclass
class BatchMaker:
    sources: list[Scenes]
    recipe: Recipe

    def __call__(self, plan: Plan) -> Loaded:
        random = np.random.default_rng([self.recipe.seed, plan.step, 1])
        scenes, problems = [], dict[object, str]()
        for draw in plan.draws:
            try:
                scenes.append(self._scene(draw, plan.size, random))
            except InputError as error:
                problems[draw.source, draw.position] = str(error)
        return Loaded(_collate(scenes) if scenes else None, len(plan.draws), problems)

    def _scene(self, draw: Draw, size: int, random: np.random.Generator) -> _Scene:
        recipe, source = self.recipe, self.sources[draw.source]
        row = source.fetch(draw.scene)
        names = source.present(row)
        if recipe.max_views and len(names) > recipe.max_views:
            names = [names[0], *map(str, random.choice(names[1:], recipe.max_views - 1, replace=False))]
        views = source.read(row, names)
        position = random.random() if recipe.random_crop else 0.5
        flip = recipe.flip and random.random() < 0.5
        painted = recipe.natural_colors and names[0] == PHOTO
        # Painting takes its colours pixel by pixel, so it needs the photo's own window.
        windows = [Window(), *(Window.draw(random, 1 if painted else recipe.smallest_window) for _ in names[1:])]
        pictures = []
        for (name, values), window in zip(views.items(), windows, strict=True):
            kind, square = get_modality(name), square_at(values, position)
            side = size if painted or name == PHOTO else max(size, min(2 * size, RENDER_SIZE))
            values = kind.resize(window.cut(kind.flip(square) if flip else square), (side, side))
            if kind.has_holes and random.random() < recipe.holes:
                values = with_holes(values, random.uniform(*HOLE_SHARES), random)
            if painted and name != PHOTO:
                pictures.append(kind.levels(values).expand(3, -1, -1))
            else:
                pictures.append(resize_smooth(kind.picture(values), (size, size)))
        sequence = zlib.crc32(repr((draw.source, str(row.get(SEQUENCE)))).encode())
        return _Scene(pictures, windows, names[0] == PHOTO, (sequence, draw.position, source.reach))


def _collate(scenes: list[_Scene]) -> Batch:
    scenes = sorted(scenes, key=lambda scene: -len(scene.pictures))
    slots = [[scene for scene in scenes if slot < len(scene.pictures)] for slot in range(len(scenes[0].pictures))]
    return Batch(
        pictures=torch.stack([scene.pictures[slot] for slot, present in enumerate(slots) for scene in present]),
        windows=torch.tensor([scene.windows[slot] for slot, present in enumerate(slots) for scene in present]),
        counts=[len(present) for present in slots],
        has_photo=torch.tensor([scene.has_photo for scene in scenes]),
        places=torch.tensor([scene.place for scene in scenes]),
    )
