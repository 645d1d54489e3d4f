"""A furnished room, seen by someone who stands in it."""

import math
from random import Random

from . import furniture
from .geometry import CYLINDER, Camera, Frame
from .textures import Material, draw_material
from .things import Layout, person, tree

CLOSE_SHARE = 0.4  # of cameras that look down at what is at hand
PIECES = {
    furniture.cabinet: 4,
    furniture.shelves: 1.5,
    furniture.table: 2,
    furniture.chair: 0.7,
    furniture.sofa: 1.2,
    furniture.bed: 1,
    furniture.appliance: 1.2,
    furniture.heap: 1.2,
}


def lay_out_room(random: Random) -> Layout:
    """The far wall is at z = 0, and the camera near the opposite end."""
    world, width, height = Frame(random), random.uniform(2.4, 6), random.uniform(2.4, 3)
    distance = random.uniform(*random.choice(((1.6, 2.6), (2.4, 4.5), (2.4, 4.5), (4, 7))))
    drop = random.uniform(0.03, random.choice((0.3, 0.4, 0.7)))  # of the line of sight, per metre
    eye = width * random.uniform(-0.3, 0.3), random.uniform(1.15, 1.65), distance
    target = width * random.uniform(-0.6, 0.6), max(-0.3, eye[1] - distance * drop), random.uniform(0, 0.6)
    camera = Camera.aimed(eye, target, random.uniform(0.85, 1.3))._replace(roll=random.gauss(0, 0.05))
    if is_close := random.random() < CLOSE_SHARE:
        camera = camera._replace(pitch=-random.uniform(0.25, 0.75), roll=random.gauss(0, 0.12))

    floor = draw_material(random, "mottled", "grain", "tiles", scale=1.3)
    world.at(label="floor").add(floor, (0, -0.1, 0), (30, 0.1, 30))
    world.at(label="ceiling").add(_paint(random), (0, height, 0), (30, 0.1, 30))
    paint, wood = _paint(random), draw_material(random, "grain", saturation=0.7)
    tastes = [weight * random.random() ** 2 for weight in PIECES.values()]

    def furnish(place: Frame, span: float) -> None:
        [piece] = random.choices(list(PIECES), tastes)
        piece(place, span, wood if random.random() < 0.6 else draw_material(random))

    sides = [(world.at(side * width / 2, 0, distance / 2, -side * math.pi / 2), distance) for side in (-1, 1)]
    for wall, length in [(world, width), *sides]:
        x = -length / 2
        while x < length / 2:
            span = random.uniform(0.7, 2)
            place, x = wall.at(x + span / 2), x + span
            if not _wall_section(place, span, height, paint if random.random() < 0.9 else _paint(random), wood):
                furnish(place.at(z=-random.uniform(1.5, 2.8)), span)
                continue
            if random.random() < 0.55:
                furniture.wall_fitting(place, 0.85 * span, wood)
            if random.random() < 0.75 and math.dist(place.locate(0, eye[1], 0.5), eye) > 1.1:
                furnish(place, span * random.uniform(0.75, 1))
    world.at(label="wall").add(_paint(random), (0, 0, -3), (30, height, 0.1))
    for side in (-1, 1):
        world.at(label="wall").add(paint, (side * (width / 2 + 3), 0, 0), (0.1, height, 30))

    ahead = world.at(eye[0], 0, eye[2], camera.yaw)
    if is_close and distance > 2.4:
        near = ahead.at(random.gauss(0, 0.4), 0, -random.uniform(1.3, 1.9), random.uniform(0, 6)).at(z=-0.4)
        random.choice((furniture.table, furniture.table, furniture.sofa, furniture.heap))(
            near, random.uniform(0.9, 2), wood
        )
    for _ in range(random.randint(0, round(distance))):
        away = random.uniform(1.6, max(1.7, distance - 0.5))
        place = ahead.at(away * random.uniform(-0.5, 0.5), 0, -away)
        place = place.at(yaw=random.choice((0, 1.57, 3.14, -1.57, random.uniform(0, 6))) - camera.yaw)
        match random.randrange(12):
            case 0:
                person(place)
            case 1:
                tree(place, random.uniform(0.7, 1.6), 0.4)
            case 2:
                furniture.lamp(place, random.uniform(1.1, 1.6))
            case 3 | 4:
                rug, size = draw_material(random, "print", "mottled", "stripes"), random.uniform(0.6, 2)
                place.at(label="rug").add(rug, (0, 0, 0), (size, random.uniform(0.01, 0.02), 0.7 * size))
            case 5 | 6 | 7:
                furniture.table(place.at(z=-0.4), random.uniform(0.7, 1.8), draw_material(random))
            case _:
                furnish(place.at(z=-0.4), random.uniform(0.6, 1.7))
    if random.random() < 0.2:  # a door post or corner close by
        post = ahead.at(
            random.choice((-1, 1)) * random.uniform(0.6, 0.9), 0, -random.uniform(1, 1.6), -camera.yaw, "wall"
        )
        post.add(random.choice((paint, wood)), (0, 0, 0), (0.5, height, random.uniform(0.1, 0.6)))

    lamps = [
        (width * random.uniform(-0.4, 0.4), random.uniform(1.3, 2.2), distance * random.uniform(0.1, 1))
        for _ in range(2)
    ]
    for x, _, z in lamps[: random.randint(0, 2)]:
        world.at(label="lamp").add(paint._replace(glow=5, warmth=3), (x, height - 0.1, z), (0.4, 0.1, 0.4), CYLINDER)
    light = width * random.uniform(-0.35, 0.35), height - random.uniform(0.2, 0.8), distance * random.uniform(0.5, 1.1)
    return Layout(world, camera, Camera.aimed(light, (target[0] / 2, 0, 0.5), 0.35), lamps, False, False)


def _paint(random: Random) -> Material:
    level, tint = random.uniform(0.4, 0.85), random.choice((0.03, 0.08, 0.3))
    red, green, blue = (level * math.exp(random.gauss(lean * tint, tint)) for lean in (0.5, 0, -1))
    if random.random() < 0.15:
        return draw_material(random, "tiles", "stripes", "grain")
    return draw_material(random, "mottled", scale=3, red=red, green=green, blue=blue, contrast=0.04)


def _wall_section(place: Frame, width: float, height: float, paint: Material, trim: Material) -> bool:
    """False for a doorway to the next room."""
    wall, is_closed = place.at(label="wall"), place.random.random() < 0.87
    foot = 0 if is_closed else 2.05
    wall.add(paint, (0, foot, -0.06), (width, height - foot, 0.12))
    wall.add(trim, (0, foot, 0), (width, 0.09, 0.03))
    return is_closed
