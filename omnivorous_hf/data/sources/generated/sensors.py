"""A scene as cameras record it, and as a rough mask outlines it."""

import numpy as np

from .shading import Surfaces, blur
from .textures import draw_noise
from .things import Layout

DEPTH_RANGE = 65.0  # metres; millimetres then fit 16 bits


def photo(surfaces: Surfaces, layout: Layout, random: np.random.Generator) -> np.ndarray:
    """8-bit sRGB, exposed automatically, with glare, dark corners, haze, blur or sharpening, and noise."""
    light, size = surfaces.radiance, len(surfaces.depth)
    exposure = random.uniform(0.015, 0.1) if layout.night else random.uniform(0.12, 0.5)
    light = light * (exposure / float(np.sqrt(light).mean() ** 2 + 1e-6))
    glare = (light - 1).clip(0, 40)
    light = light + random.uniform(0, 0.4) * blur(glare, 0.015) + random.uniform(0, 0.4) * blur(glare, 0.06)
    edge = np.linspace(-1, 1, size, dtype=np.float32) ** 2
    light = blur(light * (1 - random.uniform(0, 0.25) * (edge + edge[:, None])), random.choice([0.5, 0.6, 0.9]) / size)
    picture = np.tanh(light.clip(min=0) ** random.uniform(0.45, 0.8) * 1.15) * 1.08
    picture += random.uniform(0, 0.8) * (picture - blur(picture, 1.2 / size))
    picture += random.uniform(-0.1, 0.45) * (picture.mean(0) - picture)
    veil = random.uniform(0.1, 0.45) if layout.outdoors and random.random() < 0.35 else random.uniform(-0.08, 0.03)
    picture = (
        veil + (1 - veil) * picture + random.uniform(0, 0.012) * np.stack([_grain(random, size) for _ in range(3)])
    )
    return (255 * picture.clip(0, 1)).astype(np.uint8).transpose(1, 2, 0).copy()


def depth(surfaces: Surfaces, layout: Layout, random: np.random.Generator) -> np.ndarray:
    """16-bit millimetres, 0 where missing, with ragged outlines, noise, and holes that may have been filled."""
    size = len(surfaces.depth)
    disparity = _displaced(1 / surfaces.depth.clip(max=DEPTH_RANGE), random.uniform(0, 0.006), 0.9, random)
    smooth = blur(disparity, 0.012)
    on_edge = np.abs(disparity / smooth - 1).clip(max=0.15)
    lost = draw_noise(random, size, 1.5) + random.uniform(0, 15) * on_edge > random.uniform(1, 3)
    if not layout.outdoors:
        # Near things shade what is behind them from the projector, and some materials give no return at all.
        projected = np.arange(size) - size * random.uniform(0, 0.09) * disparity
        lost |= projected > np.minimum.accumulate(projected[:, ::-1], 1)[:, ::-1]
        is_dull = (random.random(len(layout.world.labels)) < 0.06) & (np.array(layout.world.labels) != "wall")
        lost |= is_dull[surfaces.instance] & (draw_noise(random, size, 1.5) > random.uniform(-1, 1))
    is_filled = random.random() < 0.5
    if is_filled:
        filled = blur(disparity * ~lost + 1e-3 * smooth, 0.02) / blur(~lost + np.float32(1e-3), 0.02)
        disparity = blur(np.where(lost, filled, disparity), random.choice([0.001, 0.003, 0.006]).item())
    disparity = disparity * (1 + random.uniform(0, 0.008) * draw_noise(random, size, 0.7))
    if not (is_filled or layout.outdoors):  # a sensor measures disparity in steps
        disparity = np.ceil(disparity * (steps := random.uniform(150, 700))) / steps
    return ((1000 / disparity).clip(1, 1000 * DEPTH_RANGE) * (is_filled | ~lost)).astype(np.uint16)


def thermal(surfaces: Surfaces, layout: Layout, random: np.random.Generator) -> np.ndarray:
    """16-bit counts, from a soft lens, with noise, stripes and, in some cameras, raised local contrast."""
    heat, size = surfaces.heat, len(surfaces.depth)
    heat = blur(heat, random.choice([0.002, 0.003, 0.005]).item())
    if random.random() < 0.5:
        heat = np.tanh((heat - heat.mean()) / (2 * heat.std()) + random.uniform(0.3, 1.2) * (heat - blur(heat, 0.02)))
    grain = _grain(random, size)
    heat = heat + random.uniform(0, 0.07) * heat.std() * (grain + 0.5 * grain[0])
    return (30_000 + 1000 * _displaced(heat, random.uniform(0, 0.006), 2, random)).astype(np.uint16)


def mask(surfaces: Surfaces, layout: Layout, random: np.random.Generator) -> np.ndarray:
    """Ids of classes or, less often, of objects. 0 is unlabelled: some objects, and often the seams between them."""
    labels, size = layout.world.labels, len(surfaces.depth)
    instances = _displaced(surfaces.instance, random.uniform(0.002, 0.008), 1.5, random)
    is_plant = np.array(labels) == "plant"
    if is_plant.any():  # nobody outlines each leaf
        instances[blur(is_plant[instances], 0.012) > 0.3] = is_plant.argmax()
    classes = 1 + np.unique(labels, return_inverse=True)[1]
    is_wall = np.array(labels) == "wall"
    objects = np.where(is_wall, 0, np.arange(len(labels)))
    ids = classes if random.random() < 0.85 else 1 + objects
    areas = np.bincount(instances.ravel(), minlength=len(labels)) / size**2
    skipped = (random.random(len(labels)) < random.uniform(0, 0.3)) & (areas < 0.1) & ~is_wall
    # Small things go unnoticed, and take the id of whatever noticed thing was last met from below.
    noticed = (areas > random.uniform(0, 0.004, len(labels)))[instances]
    rows = np.minimum.accumulate(np.where(noticed, np.arange(size)[:, None], size - 1)[::-1])[::-1]
    instances = np.take_along_axis(instances, rows, 0)
    drawn, outlined = (ids * ~skipped)[instances], objects[instances]
    if random.random() < (0.2 if layout.outdoors else 0.75):
        seams = (outlined != np.roll(outlined, 1, 0)) | (outlined != np.roll(outlined, 1, 1))
        seams[0] = seams[:, 0] = False
        drawn *= blur(seams, 0.005) < random.uniform(0.2, 0.45) + 0.12 * draw_noise(random, size, 1.5).clip(min=-1)
    return drawn.astype(np.uint16)


def _displaced(plane: np.ndarray, amount: float, slope: float, random: np.random.Generator) -> np.ndarray:
    """Each pixel comes from a nearby one, about this share of the side away."""
    size, line = len(plane), np.arange(len(plane), dtype=np.float32)
    rows, columns = (
        (place + 0.5 + amount * size * draw_noise(random, size, slope)).clip(0, size - 1).astype(np.int32)
        for place in (line[:, None], line)
    )
    return plane.take(rows * size + columns)


def _grain(random: np.random.Generator, size: int) -> np.ndarray:
    return draw_noise(random, size, 0.2)
