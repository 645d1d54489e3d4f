"""A head's coarse output as values at full size, and as a picture."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib import colormaps, get_data_path
from matplotlib.colors import hsv_to_rgb
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor
from torch.nn import functional as F

from ..model.resizing import upsample, upsampled_argmax

GOLDEN_RATIO = (5**0.5 - 1) / 2
LEGEND_CLASSES, LEGEND_LETTERS = 48, 32


def values_at(task: str, coarse: Tensor, size: Sequence[int]) -> Tensor:
    """(channels, height, width) of depth, ids or unit normals; or the class, as (1,)."""
    if task == "classification":
        return coarse.argmax()[None]
    if task == "segmentation":
        return upsampled_argmax(coarse, size)[None]
    return F.normalize(upsample(coarse, size), dim=0) if task == "normals" else upsample(coarse, size)


def coloured(task: str, values: np.ndarray, names: Sequence[str] = ()) -> Image.Image:
    """For the eye. Near is bright, and an id has the same colour in every picture. `names` add a legend below."""
    if task == "normals":
        return Image.fromarray((127.5 * (values + 1)).astype(np.uint8))
    entries = np.arange(256)
    if task == "depth":
        farness = np.log(values / values.min())
        indices, palette = farness * (255 / (farness.max() + 1e-9)), colormaps["magma_r"](entries)[:, :3]
    else:
        hsv = [entries * GOLDEN_RATIO % 1, 0.5 + entries % 2 * 0.3, 0.95 - entries % 3 * 0.2]
        indices, palette = values, hsv_to_rgb(np.stack(hsv, axis=1))
    picture = Image.fromarray(indices.astype(np.uint8))  # with a palette, it is written several times faster
    picture.putpalette((255 * palette).astype(np.uint8).tobytes())
    return _with_legend(picture, values, names) if names and task == "segmentation" else picture


def _with_legend(picture: Image.Image, ids: np.ndarray, names: Sequence[str]) -> Image.Image:
    """The classes in it, largest first."""
    areas = np.bincount(ids.ravel())
    shown = np.argsort(-areas, kind="stable")[: min(np.count_nonzero(areas), LEGEND_CLASSES)].tolist()
    words = [" ".join(names[number].split())[:LEGEND_LETTERS] for number in shown]
    unit = max(12, picture.width // 50)
    font, line = ImageFont.truetype(Path(get_data_path(), "fonts/ttf/DejaVuSans.ttf"), unit), unit * 3 // 2
    cell = line + unit + int(max(map(font.getlength, words)))
    columns = max(1, picture.width // cell)
    height = picture.height + line * -(-len(shown) // columns) + unit // 2
    page = Image.new("RGB", (max(picture.width, cell), height), "white")
    page.paste(picture)
    draw, palette = ImageDraw.Draw(page), picture.getpalette() or []
    for place, (number, word) in enumerate(zip(shown, words, strict=True)):
        left, top = place % columns * cell + unit // 4, picture.height + place // columns * line + unit // 2
        draw.rectangle((left, top, left + unit, top + unit), tuple(palette[3 * (number % 256) :][:3]))
        draw.text((left + line, top + unit // 2), word, "black", font, "lm")
    return page
