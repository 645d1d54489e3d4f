"""A head's coarse output as values at full size, and as a picture."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import hsv_to_rgb
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from ..model.resizing import enlarge, likeliest

GOLDEN_RATIO = (5**0.5 - 1) / 2


def values_at(task: str, coarse: Tensor, size: Sequence[int]) -> Tensor:
    """(channels, height, width) of depth, ids or unit normals; or the class, as (1,)."""
    if task == "classification":
        return coarse.argmax()[None]
    if task == "segmentation":
        return likeliest(coarse, size)[None]
    return F.normalize(enlarge(coarse, size), dim=0) if task == "normals" else enlarge(coarse, size)


def coloured(task: str, values: np.ndarray) -> Image.Image:
    """For the eye. Near is bright, and an id has the same colour in every picture."""
    if task == "depth":
        nearness = -np.log(values)
        colours = colormaps["magma"]((nearness - nearness.min()) / (np.ptp(nearness) + 1e-9), bytes=True)[..., :3]
    elif task == "segmentation":
        ids = np.arange(values.max() + 1)
        palette = hsv_to_rgb(np.stack([ids * GOLDEN_RATIO % 1, 0.5 + ids % 2 * 0.3, 0.95 - ids % 3 * 0.2], axis=1))
        colours = (255 * palette).astype(np.uint8)[values]
    else:
        colours = (127.5 * (values + 1)).astype(np.uint8)
    return Image.fromarray(colours)
