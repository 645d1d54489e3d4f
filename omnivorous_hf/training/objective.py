"""Alignment and anchoring, as functions of tensors."""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from .negatives import Earlier
from .recipe import Recipe


class View(NamedTuple):
    """One view of each of the batch's first scenes."""

    tokens: Tensor  # (scenes, 1 + patches, width), CLS first
    windows: Tensor  # (scenes, 3): top, left and side

    def first(self, scenes: int) -> "View":
        return View(self.tokens[:scenes], self.windows[:scenes])

    def pooled(self) -> Tensor:
        """Unit vectors (2, scenes, width): CLS and the patch mean."""
        return F.normalize(torch.stack([self.tokens[:, 0], self.tokens[:, 1:].mean(1)]), dim=2)

    def patches_under(self, other: "View", patches: Tensor) -> Tensor:
        """This view's features at the spots where the other view has these patches."""
        side = math.isqrt(self.tokens.shape[1] - 1)
        centres = (torch.stack([patches // side, patches % side], dim=1) + 0.5) / side
        ours, theirs = self.windows[:, None], other.windows[:, None]
        spots = (theirs[..., :2] + centres * theirs[..., 2:] - ours[..., :2]) / ours[..., 2:]
        # Bilinear sampling as a matrix product: unlike grid_sample, its gradient is deterministic on a GPU.
        places = (spots * side - 0.5).clamp(0, side - 1)
        rows, columns = (1 - (places[..., None] - torch.arange(side, device=spots.device)).abs()).relu().unbind(2)
        return (rows[..., None] * columns[..., None, :]).flatten(2) @ self.tokens[:, 1:]


def info_nce(a: Tensor, b: Tensor, temperature: Tensor, related: Tensor, rivals: Sequence[Tensor] = ()) -> Tensor:
    """Symmetric InfoNCE of two (scenes, tokens, width). Tokens of `related` scenes are never negatives.

    `rivals` holds the cosines of further negatives: to each row of a, and to each row of b.
    """
    tokens = a.shape[1]
    logits = (F.normalize(a.flatten(0, 1), dim=1) / temperature) @ F.normalize(b.flatten(0, 1), dim=1).T
    excluded = related[:, None, :, None].repeat(1, tokens, 1, tokens).view_as(logits).fill_diagonal_(False)
    logits = logits.masked_fill(excluded, -torch.inf)
    directions = [logits, logits.T]
    for direction, cosines in enumerate(rivals):
        directions[direction] = torch.cat([directions[direction], cosines / temperature], dim=1)
    return ((directions[0].logsumexp(1) + directions[1].logsumexp(1)) / 2 - logits.diagonal()).mean()


def alignment_loss(
    views: list[View], earlier: list[Earlier], related: Tensor, patches: Tensor, temperature: Tensor, recipe: Recipe
) -> Tensor:
    """InfoNCE on patches, on CLS and on the patch mean; the mean over all pairs of views."""
    losses, sizes = [], []
    for (a, earlier_a), (b, earlier_b) in combinations(zip(views, earlier, strict=True), 2):
        scenes = len(b.tokens)
        a, within = a.first(scenes), related[:scenes, :scenes]
        softer = temperature * recipe.patch_temperature_factor
        loss = recipe.patch_weight * info_nce(a.patches_under(b, patches), b.tokens[:, 1 + patches], softer, within)
        pooled_a, pooled_b = a.pooled(), b.pooled()
        rivals = earlier_b.cosines(pooled_a), earlier_a.cosines(pooled_b)
        for weight, x, y, *cosines in zip(
            (recipe.cls_weight, recipe.mean_weight), pooled_a, pooled_b, *rivals, strict=True
        ):
            loss = loss + weight * info_nce(x[:, None], y[:, None], temperature, within, cosines)
        losses.append(scenes * loss)
        sizes.append(scenes)
    return torch.stack(losses).sum() / sum(sizes)


def anchor_loss(views: list[View], targets: list[View], patches: Tensor, recipe: Recipe) -> Tensor:
    """1 - cosine between each view and its target from the teacher, on CLS and on patches; the mean over views."""
    losses = []
    for slot, (view, target) in enumerate(zip(views, targets, strict=True)):
        target = target.first(len(view.tokens))
        cls = 1 - F.cosine_similarity(view.tokens[:, 0], target.tokens[:, 0], dim=-1)
        patch = 1 - F.cosine_similarity(view.tokens[:, 1 + patches], target.patches_under(view, patches), dim=-1)
        if slot:
            losses.append(recipe.map_anchor_weight * (cls + patch.mean(1)))
        else:
            losses.append(recipe.photo_anchor_weight * (recipe.photo_cls_emphasis * cls + patch.mean(1)))
    return torch.cat(losses).mean()
