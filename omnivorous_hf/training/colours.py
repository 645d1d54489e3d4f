"""A recipe's photometric changes, natural colours and mixup, on the training device."""

import torch
from torch import Tensor

from ..data.augment import mixup, photometric
from ..model.painting import natural_colors
from .batches import Batch
from .recipe import Recipe


def recolour(batch: Batch, recipe: Recipe, generator: torch.Generator) -> Tensor:
    """The batch's pictures as the model should see them. Scenes without a photo stay as they are."""
    first, *others = batch.pictures.split(batch.counts)
    has_photo = batch.has_photo[:, None, None, None]

    def uniform(low: float, high: float, count: int = len(first)) -> Tensor:
        return first.new_empty(count).uniform_(low, high, generator=generator)

    if recipe.brightness or recipe.saturation or recipe.hue or recipe.contrast:
        changed = photometric(
            first,
            brightness=uniform(-recipe.brightness, recipe.brightness),
            saturation=uniform(1 - recipe.saturation, 1 + recipe.saturation),
            hue=uniform(-recipe.hue, recipe.hue),
            contrast=uniform(1 - recipe.contrast, 1 + recipe.contrast),
        )
        first = torch.where(has_photo, changed, first)
    if recipe.natural_colors:
        for slot, maps in enumerate(others):
            photos = first[: len(maps)]
            mixed = mixup(natural_colors(maps[:, 0], photos), photos, uniform(0, recipe.mixup, len(maps)))
            others[slot] = torch.where(has_photo[: len(maps)], mixed, maps)
    return torch.cat([first, *others])
