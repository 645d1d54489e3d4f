"""Scenes as a rig registers them, for a person to judge."""

import math
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from ..data.cameras.applying import frame_name
from ..data.scenes import Scenes
from ..model.errors import InputError, printable
from .overlay import draw_overlay
from .views import View

SCENES, COLUMNS = 12, 4
WIDTH, HEIGHT, CAPTION, GAP = 400, 300, 24, 4


def draw_sheet(scenes: Scenes, limit: int = SCENES) -> Image.Image:
    """The edges of each view on the first, after the rig."""
    tiles: dict[str, list[tuple[str, Image.Image]]] = {name: [] for name in scenes.modalities}
    for scene in scenes.spread(limit):
        with suppress(InputError):  # named when the rig was fitted
            row = scenes.fetch(scene)
            first, *others = (View(values, name) for name, values in scenes.read(row).items())
            for view in others:
                picture = ImageOps.contain(draw_overlay(view, first, np.eye(3), WIDTH * HEIGHT), (WIDTH, HEIGHT))
                caption = f"{view.modality} on {first.modality}: {Path(frame_name(row[view.modality])).name}"
                tiles[view.modality].append((printable(caption)[:48], picture))
    shown = [tile for found in tiles.values() for tile in found]
    width, height = WIDTH + GAP, max((picture.height for _, picture in shown), default=0) + CAPTION
    sheet = Image.new("RGB", (COLUMNS * width + GAP, math.ceil(len(shown) / COLUMNS) * height + GAP), "white")
    for number, (caption, picture) in enumerate(shown):
        x, y = number % COLUMNS * width + GAP, number // COLUMNS * height
        ImageDraw.Draw(sheet).text((x, y + GAP), caption, "black", font_size=15)
        sheet.paste(picture, (x, y + CAPTION))
    return sheet
