"""Seeded rooms, streets and landscapes, as a colour camera, a depth sensor and a thermal camera see them, with masks.

Nothing here comes from a real picture, so weights that are trained on these scenes carry no data set's terms.
"""

from collections.abc import Callable
from functools import partial
from random import Random

import numpy as np
from datasets import Dataset

from ...scenes import Scenes
from . import sensors
from .landscapes import lay_out_landscape
from .rooms import lay_out_room
from .shading import shade
from .solids import NAME
from .streets import lay_out_street
from .things import Layout

type Kind = Callable[[Random], Layout]

SIZE = 168
SENSORS = {"rgb": sensors.photo, "depth": sensors.depth, "seg": sensors.mask, "thermal": sensors.thermal}
SEEDS = 100_000
# For each kind of scene: its share, and how often it has a thermal view, as in real recordings.
KINDS: dict[Kind, tuple[float, float]] = {
    lay_out_street: (0.32, 1.0),
    lay_out_room: (0.53, 0.15),
    lay_out_landscape: (0.15, 0.3),
}


def generate_scene(seed: int, size: int = SIZE, kind: Kind | None = None) -> dict[str, np.ndarray]:
    """One scene's square views. Depth is in millimetres; normals have x right, y up and z toward the camera."""
    choices, random = Random(seed), np.random.default_rng(seed)  # Python's is much the quicker for single numbers
    layout = (kind or choices.choices(list(KINDS), [share for share, _ in KINDS.values()])[0])(choices)
    surfaces = shade(layout, size, random)
    views = {name: sensor(surfaces, layout, random) for name, sensor in SENSORS.items()}
    return views | {"normals": np.tensordot(surfaces.normals, layout.camera.axes, (0, 0))}


def synthetic_scenes(kind: Kind) -> Scenes:
    """A scene is drawn when its row is read."""
    rows = Dataset.from_dict({"seed": range(SEEDS)}).with_transform(partial(_draw_rows, kind))
    encodings = dict.fromkeys(("depth", "seg", "thermal"), "plain")
    return Scenes(NAME, rows, list(SENSORS), "train", encodings, registered=True, generated=True)


def _draw_rows(kind: Kind, rows: dict[str, list[int]]) -> dict[str, list[np.ndarray | None]]:
    """Each has three views."""
    scenes: list[dict[str, np.ndarray | None]] = []
    for seed in rows["seed"]:
        random = Random(~seed)
        left_out = random.choice(("depth", "seg")) if random.random() < KINDS[kind][1] else "thermal"
        scenes.append({**generate_scene(seed, kind=kind), left_out: None})
    return {name: [scene[name] for scene in scenes] for name in SENSORS}
