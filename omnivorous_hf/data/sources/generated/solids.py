"""Seeded rooms of textured, lit solids, with exact depth, masks, normals and NOCS."""

from collections.abc import Collection
from functools import partial
from typing import Any

import numpy as np
from datasets import Dataset
from torch import Tensor

from ....model.reading import channels_first, read_map
from ...scenes import Scenes
from ...transforms.windows import centre_picture
from .raytracing import SHAPES, Solid, rotation, trace

NAME, SIZE = "generated scenes", 224
FOCAL = 1.0  # in image widths
VIEWS = ("rgb", "depth", "seg", "normals", "nocs")
SEEDS = {"train": range(1_000, 3_000), "validation": range(100, 148), "test": range(48)}


def generated_scenes(purpose: str, wanted: Collection[str] = ()) -> Scenes:
    """Training and test scenes share no seed. A scene is drawn when its row is read."""
    modalities = [name for name in VIEWS if not wanted or name in wanted]
    rows = Dataset.from_dict({"seed": SEEDS[purpose]}).with_transform(partial(_draw_rows, modalities))
    return Scenes(NAME, rows, modalities, purpose, registered=True, generated=True)


def generated_pictures(seed: int, modalities: Collection[str]) -> dict[str, Tensor]:
    """Views of one scene as the model sees them."""
    scene = generate_scene(seed)
    return {name: centre_picture(channels_first(read_map(scene[name], name)), name, SIZE) for name in modalities}


def _draw_rows(modalities: list[str], rows: dict[str, Any]) -> dict[str, list[np.ndarray]]:
    scenes = [generate_scene(seed) for seed in rows["seed"]]
    return {name: [scene[name] for scene in scenes] for name in modalities}


def generate_scene(seed: int, size: int = SIZE) -> dict[str, np.ndarray]:
    """One scene's views. Depth is in metres; normals have x right, y up and z toward the camera."""
    random = np.random.default_rng(seed)
    room = random.uniform([1.8, 1.2, 2.0], [3.0, 1.6, 3.2])
    eye = np.array([random.uniform(-0.3, 0.3) * room[0], random.uniform(1.1, 1.7), room[2] - 0.2])
    yaw = random.uniform(-0.6, 0.6)
    camera = rotation(yaw, random.uniform(-0.4, -0.1), random.uniform(-0.04, 0.04)).astype(np.float32)
    solids = [Solid("room", room * [0, 1, 0], room, np.eye(3)), *_furniture(random, room, eye, yaw)]
    solids += _wall_fittings(random, room)

    pixel = ((np.arange(size, dtype=np.float32) + 0.5) / size - 0.5) / FOCAL
    x, y = np.meshgrid(pixel, -pixel)
    rays = camera @ np.stack([x, y, -np.ones_like(x)]).reshape(3, -1)
    depth, index = trace(solids, eye, rays)
    points = eye[:, None].astype(np.float32) + rays * depth

    normals, albedo, nocs = np.empty_like(points), np.empty_like(points), np.ones_like(points)
    ids = index + 2
    for number in np.unique(index):
        solid, hits = solids[number], np.flatnonzero(index == number)
        unit = solid.unit_points(points.take(hits, axis=1))
        normals[:, hits] = solid.normals(unit)
        local = unit * solid.half_size[:, None].astype(np.float32)
        albedo[:, hits] = _texture(random, local)
        if number:
            nocs[:, hits] = 0.5 + local / (2 * np.linalg.norm(solid.half_size))
    for label, surface in ((0, normals[1] > 0.5), (1, normals[1] < -0.5)):  # floor and ceiling
        hits = np.flatnonzero(surface & (index == 0))
        albedo[:, hits], ids[hits] = _texture(random, points.take(hits, axis=1)), label

    lamp = random.uniform([-0.7, 1.7, -0.2], [0.7, 1.9, 0.9]) * room
    colour = albedo * _light(random, solids, lamp, points, normals)
    photo = colour.clip(0, 1) ** 0.7 * 255 + 3 * random.standard_normal(colour.shape, np.float32)
    planes = {"rgb": photo.clip(0, 255).astype(np.uint8), "normals": camera.T @ normals, "nocs": nocs}
    views = {name: plane.T.reshape(size, size, 3) for name, plane in planes.items()}
    return views | {"depth": depth.reshape(size, size), "seg": ids.reshape(size, size)}


def _furniture(random: np.random.Generator, room: np.ndarray, eye: np.ndarray, yaw: float) -> list[Solid]:
    """Large solids and tables on the floor in view, with small solids on top."""
    solids = []
    for _ in range(random.integers(3, 8)):
        half = random.uniform([0.15, 0.2, 0.15], [0.65, 0.65, 0.45])
        spot = eye + rotation(yaw + random.uniform(-0.5, 0.5)) @ [0, 0, -random.uniform(2.0, 4.5)]
        centre = np.clip(spot, half - room, room - half) * [1, 0, 1] + half * [0, 1, 0]
        turn = rotation(random.uniform(0, np.pi) * (random.random() < 0.5))
        top = centre + half * [0, 1, 0]
        if random.random() < 0.3:
            solids.append(Solid("box", top - [0, 0.025, 0], half * [1, 0, 1] + [0, 0.025, 0], turn))
            corners = [turn @ (0.85 * half * [a, 0, b]) for a in (-1, 1) for b in (-1, 1)]
            solids += [Solid("box", centre + c, np.array([0.025, half[1] - 0.01, 0.025]), turn) for c in corners]
        else:
            solids.append(Solid(random.choice(SHAPES, p=[0.7, 0.15, 0.15]), centre, half, turn))
        for _ in range(random.integers(0, 4)):
            small = random.uniform(0.04, 0.17, 3)
            place = top + turn @ (random.uniform(-0.6, 0.6, 3) * half * [1, 0, 1]) + small * [0, 1, 0]
            solids.append(Solid(random.choice(SHAPES), place, small, rotation(random.uniform(0, np.pi))))
    return solids


def _wall_fittings(random: np.random.Generator, room: np.ndarray) -> list[Solid]:
    """Pictures, doors, shelves and cupboards."""
    solids = []
    for _ in range(random.integers(3, 9)):
        half = np.array([random.uniform(0.15, 0.6), random.choice([0.02, 0.2, 0.35, 0.9]), random.choice([0.02, 0.2])])
        along, height = random.uniform(-0.9, 0.9), random.uniform(half[1], 2.0)
        wall = random.choice([0, 0, -1, 1])
        centre = [wall * room[0], height, (along - 0.9) * room[2] / 2] if wall else [along * room[0], height, -room[2]]
        solids.append(Solid("box", np.array(centre), half, rotation(wall * np.pi / 2)))
    return solids


def _texture(random: np.random.Generator, points: np.ndarray) -> np.ndarray:
    """Plain, grained, striped, chequered or mottled."""
    base = random.uniform(0.1, 0.9) * (1 + random.uniform(0, 0.7) * random.uniform(-1, 1, (3, 1)))
    other = base * random.uniform(0.4, 1.3) + random.uniform(-0.06, 0.06, (3, 1))
    frequency = random.uniform(5, 30)
    waves = np.sin((frequency * random.normal(size=(4, 3))).astype(np.float32) @ points).mean(0)
    bands = np.sin(frequency * points + 1)
    share = (
        0.1 * waves,
        0.5 + 0.3 * np.sin(3 * frequency * (points[0] + points[1]) + 6 * waves),
        bands[random.integers(3)] > 0.7,
        bands.prod(0) > 0,
        0.5 + waves,
    )[random.choice(5, p=[0.45, 0.15, 0.1, 0.1, 0.2])]
    return base + (other - base) * share


def _light(
    random: np.random.Generator, solids: list[Solid], lamp: np.ndarray, points: np.ndarray, normals: np.ndarray
) -> np.ndarray:
    """A warm or cool lamp with shadows, and ambient light from above."""
    rays = points - lamp[:, None].astype(np.float32)
    distance = np.linalg.norm(rays, axis=0)
    lit = trace(solids[1:], lamp, rays)[0] > 0.999
    direct = lit * (-(normals * rays).sum(0) / distance).clip(min=0) / (1 + 0.08 * distance**2)
    ambient = random.uniform(0.3, 0.6) * (1 + 0.2 * normals[1] + 0.1 * normals[0])
    warmth = 1 + random.uniform(-0.05, 0.2) * np.array([[1], [0], [-1]], np.float32)
    return warmth * (ambient + random.uniform(0.4, 1.0) * direct)
