"""A street or a park road, seen from a vehicle or on foot."""

import math
from random import Random

from .geometry import BALL, BOX, CUSHION, CYLINDER, LEAVES, LUMP, Camera, Frame, Vector
from .textures import draw_material
from .things import Layout, clutter, person, sun, tree

LENGTH = 90


def lay_out_street(random: Random) -> Layout:
    """The road runs along -z from the camera."""
    world, half_width, night = Frame(random), random.uniform(2.5, 8), random.random() < 0.4
    eye = half_width * random.uniform(-0.6, 0.6), random.uniform(1.1, 2), 0.0
    yaw = random.gauss(0, random.choice((0.12, 0.5)))
    camera = Camera(eye, yaw, random.uniform(-0.08, 0.12), random.gauss(0, 0.02), random.uniform(0.9, 1.6))
    _road(world, half_width)
    lamps = [(eye[0], 0.7, -4.0)]  # headlights
    for side in (-1, 1):
        kerb = world.at(side * half_width, 0, 0, -side * math.pi / 2)  # its x runs along the road, and z across it
        paving, wide = draw_material(random, "tiles", "mottled", scale=2, saturation=0.2), random.uniform(1, 4)
        kerb.at(label="pavement").add(paving, (0, 0, -wide / 2), (4 * LENGTH, 0.12, wide))
        built, wooded, parked = (random.random() for _ in range(3))
        along = random.uniform(2, 8)
        while along < LENGTH:
            span = random.uniform(4, 9) * (1 + along / 40)
            plot, along = kerb.at(-side * along), along + span
            if random.random() < built:
                _building(plot.at(z=-wide - random.uniform(0, 7)), span * random.uniform(0.8, 1.5))
            if random.random() < wooded + 0.1:
                tree(
                    plot.at(random.gauss(0, 2), 0, -random.uniform(0.5, 7)),
                    random.uniform(4, 13),
                    random.uniform(0.2, 0.7),
                )
            if random.random() < 0.5:
                _boundary(plot.at(z=-wide), span)
            if random.random() < 0.5:
                lamps += _pole(plot.at(random.gauss(0, 2), 0, -0.4), night)
            if random.random() < parked - 0.3 and along < 60:
                _vehicle(plot.at(z=random.uniform(-1, 1), yaw=random.choice((0, 0, 3.14, 1.57))), False)
            if random.random() < 0.25 and along < 40:
                clutter(plot.at(z=-wide / 2), span, wide, random.randint(1, 4), 0.8)
    for x in range(-90, 91, 30):  # what closes the view
        place = world.at(x + random.uniform(-10, 10), 0, -random.uniform(0.5, 1.2) * LENGTH)
        if random.random() < 0.4:
            _building(place, random.uniform(12, 35))
        else:
            tree(place, random.uniform(8, 22), 0)
    for _ in range(random.choice((0, 0, 1, 2, 4))):
        lane = world.at(half_width * random.uniform(-0.8, 0.8), 0, -random.uniform(8, 45))
        _vehicle(lane.at(yaw=random.choice((1.57, -1.57, random.uniform(0, 6)))), night)
    for _ in range(random.choice((0, 0, 1, 3, 6))):
        person(world.at(half_width * random.uniform(-1.3, 1.3), 0, -random.uniform(5, 30)))

    lamps.sort(key=lambda lamp: math.dist(lamp, (0, 0, -15)))
    return Layout(world, camera, Camera.aimed(sun(random), (0, 0, -22), 5.5), lamps[:3] * night, True, night)


def _road(world: Frame, half_width: float) -> None:
    random, grey = world.random, world.random.uniform(0.08, 0.35)
    soil = draw_material(random, "mottled", scale=5, red=random.uniform(0.06, 0.3), green=0.18, blue=0.08, contrast=0.4)
    world.at(label="ground").add(soil, (0, -0.12, 0), (600, 0.1, 600))
    asphalt = draw_material(random, scale=5, red=grey, green=grey, blue=grey, warmth=random.uniform(0, 1.5))
    road = world.at(label="road")
    road.add(asphalt, (0, -0.1, 0), (2 * half_width, 0.1, 600))
    paint = asphalt._replace(red=0.8, green=0.75, blue=random.choice((0.75, 0.2)), warmth=random.uniform(-0.3, 1))
    for _ in range(random.randint(0, 3)):
        x, dash = half_width * random.uniform(-0.9, 0.9), random.choice((2.5, 7))
        for z in range(2, 50, 7):
            road.add(paint, (x, 0, -z), (0.15, 0.004, dash))
    crossing = road.at(0, 0, -random.uniform(5, 20), random.gauss(0, 0.3))
    for x in range(-4, 5) if random.random() < 0.2 else ():
        crossing.add(paint, (x, 0, 0), (0.5, 0.004, 3))
    for _ in range(random.randint(0, 4)):  # repairs, covers and arrows
        patch = road.at(half_width * random.uniform(-1, 1), 0, -random.uniform(4, 20), random.gauss(0, 0.5))
        size = random.uniform(0.2, 1.5), 0.003, random.uniform(0.5, 4)
        patch.add(draw_material(random, saturation=0.05), (0, 0, 0), size, random.choice((BOX, CYLINDER)))


def _building(place: Frame, width: float) -> None:
    random, house = place.random, place.at(label="building")
    height, depth = random.choice((3.5, 6, 9, 18)) * random.uniform(0.8, 1.3), random.uniform(6, 14)
    wall = draw_material(random, "windows", "windows", "tiles", scale=9, saturation=0.3, gloss=0)
    trim = draw_material(random, scale=4, saturation=0.3)
    house.add(wall, (0, 0, -depth / 2), (width, height, depth))
    house.add(trim, (0, height, -depth / 2), (width + 0.8, 0.3, depth + 0.8))
    if height < 8 and random.random() < 0.6:  # a box on its edge makes a gable
        house.add(trim, (0, height - 0.3 * width, -depth / 2), (0.6 * width, 0.6 * width, depth - 0.1), roll=0.785)
    for _ in range(random.randint(1, 5)):  # porches, pillars, balconies and signs
        size = random.choice((0.4, 2, width / 2)), random.choice((0.4, 1, 2.5, height / 2)), random.uniform(0.2, 2.5)
        foot = width * random.uniform(-0.5, 0.5), random.choice((0, random.uniform(0, height - size[1]))), 0
        house.add(random.choice((trim, draw_material(random, "print", "windows", scale=3))), foot, size)


def _boundary(place: Frame, length: float) -> None:
    """A hedge, a wall or a railing."""
    random, fence = place.random, place.at(label="fence")
    height, material, chance = random.uniform(0.7, 2), draw_material(random, "tiles", "mottled"), random.random()
    if chance < 0.5:
        hedge = material._replace(red=0.07, green=0.12, blue=0.04, contrast=0.7, texture=0, gloss=0)
        place.at(label="plant").add(
            hedge, (0, -height, 0), (1.5 * length, 2.6 * height, 3), random.choice((LEAVES, LUMP))
        )
    elif chance < 0.75:
        fence.add(material, (0, 0, 0), (length, height, 0.25))
    else:
        for post in range(8):
            fence.add(material, ((post / 7 - 0.5) * length, 0, 0), (0.09, height, 0.09))
        for share in (0.5, 0.95):
            fence.add(material, (0, share * height, 0), (length, 0.07, 0.07))


def _pole(place: Frame, night: bool) -> list[Vector]:
    """A sign, a street lamp or a pole with wires. Gives the places of its lamps."""
    random, pole, metal = place.random, place.at(label="pole"), draw_material(place.random, saturation=0.1, warmth=0.6)
    height, thick = random.uniform(2.2, 9), random.uniform(0.08, 0.25)
    pole.add(metal, (0, 0, 0), (thick, height, thick), CYLINDER)
    if height < 4:
        sign, size = draw_material(random, "print", saturation=1, warmth=random.gauss(-1, 1)), random.uniform(0.5, 1)
        pole.at(label="sign").add(sign, (0, height - 0.3, 0), (0.3, size, size), random.choice((BOX, BALL)))
        return []
    arm = random.uniform(0.3, 3)
    pole.add(metal, (0, height - 0.1, arm / 2), (0.1, 0.1, arm))
    if height > 8:
        for z in (0, arm):
            pole.add(metal, (0, height, z), (50, 0.05, 0.05))
        return []
    bulb = metal._replace(red=1, green=random.uniform(0.6, 1), blue=random.uniform(0.3, 1), glow=60 * night, warmth=3)
    pole.add(bulb, (0, height - 0.35, arm), (0.45, 0.3, 0.5), BALL)
    return [pole.locate(0, height - 0.8, arm)]


def _vehicle(place: Frame, lit: bool) -> None:
    """Its length lies along x."""
    random, car = place.random, place.at(label="vehicle")
    length, roof, heat = random.uniform(3.8, 5.2), random.choice((1.4, 1.5, 1.8, 2.5)), random.uniform(0, 3)
    paint = draw_material(random, saturation=random.choice((0.05, 0.9)), contrast=0.08, gloss=1)
    glass = paint._replace(red=0.03, green=0.04, blue=0.05, contrast=0.5, warmth=random.gauss(-0.7, 0.5))
    tyre = glass._replace(red=0.015, green=0.015, blue=0.015, gloss=0, warmth=heat)
    cabin = length * (0.58 if roof < 1.6 else 0.85)
    car.add(paint, (0, 0.22, 0), (length, 0.8, 1.85), CUSHION)
    car.add(glass if roof < 2 else paint, (-0.2, 0.55, 0), (cabin, roof - 0.55, 1.6), CUSHION)
    car.add(paint, (-0.2, roof - 0.08, 0), (0.72 * cabin, 0.1, 1.35), CUSHION)
    car.add(paint, (-0.2, 0.9, 0), (0.14, roof - 0.95, 1.62))
    car.add(tyre, (0, 0.15, 0), (0.93 * length, 0.22, 1.4))
    for end, side in ((-1, -1), (-1, 1), (1, -1), (1, 1)):
        car.add(tyre, (0.31 * end * length, 0, 0.82 * side), (0.7, 0.7, 0.34), BALL)
        car.add(paint, (0.31 * end * length, 0.17, 0.95 * side), (0.36, 0.36, 0.12), BALL)
        white = 0.9 if end > 0 else 0.04
        light = paint._replace(red=0.9, green=white, blue=white, glow=25 * lit, warmth=heat)
        car.add(light, (0.47 * end * length, 0.62, 0.6 * side), (0.25, 0.18, 0.34), CUSHION)
