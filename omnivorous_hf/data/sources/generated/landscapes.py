"""Open country with rocks, plants and animal-like shapes, for outlines that no room or street has."""

import math
from random import Random

from .geometry import BALL, CUSHION, CYLINDER, LUMP, Camera, Frame
from .textures import Material, draw_material
from .things import Layout, clutter, person, sun, tree


def lay_out_landscape(random: Random) -> Layout:
    """The camera looks at something about a metre high, near the origin."""
    world, distance = Frame(random), random.uniform(3, 12)
    eye = 0.0, random.uniform(0.4, 1 + distance / 2), distance
    target = random.gauss(0, 0.4), random.uniform(0.4, 1.3), 0.0
    camera = Camera.aimed(eye, target, distance / random.uniform(1.4, 4))._replace(roll=random.gauss(0, 0.04))

    def cover(scale: float) -> Material:
        green = random.uniform(0.08, 0.4)
        grass = {"red": green * random.uniform(0.4, 1.2), "green": green, "blue": green * random.uniform(0.2, 0.7)}
        settings = {"contrast": random.uniform(0.1, 0.7)} | (grass if random.random() < 0.5 else {})
        return draw_material(random, "mottled", "grain", scale=scale, saturation=0.7, **settings)

    world.at(label="ground").add(cover(3), (0, -0.1, 0), (600, 0.1, 600))
    for number in range(random.randint(2, 9)):  # rocks, mounds and hills
        away = 1.5 * 2 ** random.uniform(0, 6)
        width, height = away * random.uniform(0.3, 1.5), away * random.uniform(0.02, 0.6)
        mound = world.at(random.gauss(0, 1 + away / 3), 0, -away, label=f"mound {number}")
        mound.add(cover(2 + away / 4), (0, -height / 2, 0), (width, height, width / 2), LUMP, random.gauss(0, 0.2))
    for _ in range(random.choice((0, 0, 2, 5))):
        tree(world.at(random.gauss(0, 4), 0, -random.uniform(1, 20)), random.uniform(1, 6), random.uniform(0, 0.6))
    for number in range(random.choice((0, 1, 1, 1, 2, 3))):
        place = world.at(random.gauss(0, 0.3 + 0.6 * number), 0, random.uniform(-1, 0.5), random.gauss(0, 1))
        match random.randrange(6):
            case 0:
                person(place)
            case 1:
                clutter(place, 1.5, 1, random.randint(1, 3), 1.2)
            case _:
                _animal(place.at(yaw=random.choice((0, math.pi)), label=f"animal {number}"))
    return Layout(world, camera, Camera.aimed(sun(random), (0, 0, 0), 20), [], True, False)


def _animal(body: Frame) -> None:
    random = body.random
    patterns, contrast = ("mottled", "stripes", "print"), random.uniform(0.1, 0.9)
    coat = draw_material(random, *patterns, saturation=0.9, contrast=contrast, warmth=random.uniform(2, 4))
    length, girth, legs, neck = (random.uniform(*span) for span in ((0.6, 1.8), (0.4, 0.9), (0, 0.9), (0.2, 0.9)))
    body.add(coat, (0, legs, 0), (length, girth, 0.8 * girth), random.choice((BALL, CUSHION)), random.gauss(0, 0.25))
    for x, z in random.sample([(-0.35, -0.2), (-0.3, 0.2), (0.3, -0.2), (0.35, 0.2)], random.choice((2, 4, 4))):
        thick = girth * random.uniform(0.1, 0.3)
        body.add(coat, (x * length, 0, z * girth), (thick, legs + girth / 2, thick), CYLINDER, random.gauss(0, 0.2))
    # From each end, a chain of parts: a neck with its head, and a tail.
    for side, thick in ((1, girth * random.uniform(0.3, 0.6)), (-1, girth * random.uniform(0.05, 0.3))):
        x, y, rise = 0.4 * side * length, legs + 0.6 * girth, random.uniform(-0.6, 1.4)
        for _ in range(2):
            across, up = 0.35 * neck * side * math.cos(rise), 0.35 * neck * math.sin(rise)
            body.add(coat, (x + across, y + up - thick / 2, 0), (neck, thick, thick), BALL, side * rise)
            x, y, rise = x + 2 * across, y + 2 * up, rise - random.uniform(0, 1.5)
