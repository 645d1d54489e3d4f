"""A recipe's photometric changes, natural colours and mixup, on the training device."""

import torch
from torch import Tensor

from ..data.augment import mixup, photometric
from ..model.painting import natural_colors
from .batches import PHOTOMETRIC_CHANGES, Chunk
from .recipe import Recipe


def recolour(chunk: Chunk, recipe: Recipe) -> Tensor:
    """The pictures as the model should see them. Scenes without a photo stay as they are."""
    first, *others = chunk.pictures
    has_photo, chances = chunk.noted("has_photo")[:, None, None, None], chunk.noted("chances").T
    if recipe.brightness or recipe.saturation or recipe.hue or recipe.contrast:
        brightness, saturation, hue, contrast = 2 * chances[:PHOTOMETRIC_CHANGES] - 1
        changed = photometric(
            first,
            brightness=recipe.brightness * brightness,
            saturation=1 + recipe.saturation * saturation,
            hue=recipe.hue * hue,
            contrast=1 + recipe.contrast * contrast,
        )
        first = torch.where(has_photo, changed, first)
    if recipe.natural_colors:
        others = [
            torch.where(has_photo, mixup(natural_colors(maps[:, 0], first), first, recipe.mixup * chance), maps)
            for maps, chance in zip(others, chances[PHOTOMETRIC_CHANGES + 1 :], strict=True)
        ]
    return torch.stack([first, *others])
