"""What is found both indoors and out, and the description of a whole scene."""

import math
from random import Random
from typing import NamedTuple

from .geometry import BALL, BOX, CUSHION, CYLINDER, LEAVES, LUMP, Camera, Frame, Vector
from .textures import draw_material


class Layout(NamedTuple):
    world: Frame
    camera: Camera
    key_light: Camera  # the one that casts shadows
    lamps: list[Vector]
    outdoors: bool
    night: bool


def sun(random: Random) -> Vector:
    turn, rise = random.uniform(0, 2 * math.pi), random.uniform(0.3, 1.2)
    return 300 * math.cos(turn) * math.cos(rise), 300 * math.sin(rise), 300 * math.sin(turn) * math.cos(rise)


def person(place: Frame) -> None:
    random, body = place.random, place.at(yaw=place.random.uniform(0, 6.3), label="person")
    tall, stride = random.uniform(0.85, 1.1), random.uniform(0, 0.3)
    shirt, trousers = (draw_material(random, saturation=0.7, warmth=random.uniform(2, 4)) for _ in range(2))
    skin = shirt._replace(red=0.4, green=0.24, blue=0.17, warmth=4.5)
    body.add(skin, (0, 1.47 * tall, 0), (0.19, 0.25, 0.21), BALL)
    body.add(shirt, (0, 0.8 * tall, 0), (0.4, 0.7 * tall, 0.27), CUSHION)
    for side in (-1, 1):
        body.add(trousers, (side * (0.09 + 0.4 * stride), 0, 0), (0.16, 0.9 * tall, 0.17), CYLINDER, side * stride)
        body.add(shirt, (side * 0.27, 0.78 * tall, 0), (0.12, 0.68, 0.13), BALL, side * random.uniform(0.1, 0.4))


def tree(place: Frame, height: float, trunk_share: float) -> None:
    """With no trunk, a bush."""
    random, plant = place.random, place.at(label="plant")
    green, bare, spread = random.uniform(0.04, 0.25), height * trunk_share, height * random.uniform(0.12, 0.4)
    colour = {"red": green * random.uniform(0.4, 1.1), "green": green, "blue": green * random.uniform(0.15, 0.6)}
    leaves = draw_material(random, "mottled", scale=height / 3, contrast=0.7, gloss=0, glow=0, **colour)
    bark, thick = draw_material(random, warmth=0.7, red=0.1, green=0.08, blue=0.06), height * random.uniform(0.02, 0.07)
    if bare:
        plant.add(bark, (0, 0, 0), (thick, (bare + height) / 2, thick), CYLINDER, random.gauss(0, 0.06))
    for _ in range(random.randint(2, 5)):
        x, y, z = random.gauss(0, spread / 1.5), random.uniform(bare, (bare + height) / 2), random.gauss(0, spread / 2)
        width = spread * random.uniform(1.5, 2.8)
        plant.add(leaves, (x, y - 0.15 * height, z), (width, (height - y) * random.uniform(0.8, 1.3), width), LEAVES)
        if bare:
            length = math.hypot(x, y - bare / 2)
            branch = (x / 2, y / 2 + 0.45 * bare - length / 2, 0), (thick / 2, length, thick / 2)
            plant.add(bark, *branch, CYLINDER, -math.atan2(x, y - bare / 2))


def clutter(place: Frame, width: float, depth: float, count: int, largest: float = 0.3) -> None:
    """Boxes, bottles, papers and heaps, on a surface that is centred on `place`."""
    random = place.random
    for _ in range(count):
        x, z = width * random.uniform(-0.45, 0.45), depth * random.uniform(-0.4, 0.4)
        thing = place.at(x, 0, z, random.uniform(0, 3), f"thing {random.randrange(5)}")
        shape, y = random.choice((BOX, BOX, CYLINDER, CYLINDER, CUSHION, BALL, LUMP)), 0.0
        wide, deep = (largest * random.uniform(0.2, 1) * (2 if shape == LUMP else 1) for _ in range(2))
        for _ in range(random.randint(1, 2)):
            material = draw_material(random, "mottled", "print", scale=0.5, saturation=0.7)
            high = largest * random.uniform(0.05, 1)
            thing.add(material, (0, y, 0), (wide, high, wide if shape == CYLINDER else deep), shape)
            y, wide = y + 0.9 * high, wide * random.uniform(0.3, 1)
