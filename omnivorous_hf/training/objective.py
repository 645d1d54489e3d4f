"""A recipe's objective: which tokens and negatives the losses get, and their weights."""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from ..model.modeling_omnivorous import pool
from ..utils.distributed import DistributedContext
from .losses import EXCLUDED, cosine_anchor_loss, info_nce_loss, linear_mmd_loss, negative_logsumexp
from .recipe import Recipe

FINE_GRID = 12  # patches along a side


class View(NamedTuple):
    """One view of each scene."""

    tokens: Tensor  # (scenes, 1 + patches, width), CLS first
    windows: Tensor  # (scenes, 3): top, left and side

    @property
    def side(self) -> int:
        """In patches."""
        return math.isqrt(self.tokens.shape[1] - 1)

    def pooled(self) -> Tensor:
        """Unit vectors (scenes, 2, width): CLS and the patch mean."""
        return F.normalize(torch.stack([pool(self.tokens, "cls"), pool(self.tokens, "patch_mean")], dim=1), dim=2)

    def smoothed(self, share: float) -> View:
        """Each patch blended with its neighbours; less so on a coarse grid, where they show other things."""
        if not share:
            return self
        patches, side = self.tokens[:, 1:], self.side
        around = F.avg_pool2d(patches.mT.unflatten(2, (side, side)), 3, 1, 1, count_include_pad=False).flatten(2).mT
        blended = torch.lerp(patches, around, share * min(1, side / FINE_GRID))
        return self._replace(tokens=torch.cat([self.tokens[:, :1], blended], dim=1))

    def patches(self, patches: Tensor) -> Tensor:
        return self.tokens.index_select(1, 1 + patches)

    def patches_under(self, other: View, patches: Tensor) -> Tensor:
        """This view's features at the spots where the other view has these patches."""
        side = self.side
        centres = (torch.stack([patches // side, patches % side], dim=1) + 0.5) / side
        ours, theirs = self.windows[:, None], other.windows[:, None]
        spots = (theirs[..., :2] + centres * theirs[..., 2:] - ours[..., :2]) / ours[..., 2:]
        # Bilinear sampling as a matrix product: unlike grid_sample, its gradient is deterministic on a GPU.
        places = (spots * side - 0.5).clamp(0, side - 1)
        rows, columns = (1 - (places[..., None] - torch.arange(side, device=spots.device)).abs()).relu().unbind(2)
        return (rows[..., None] * columns[..., None, :]).flatten(2) @ self.tokens[:, 1:]


def matched_patches(views: list[View], patches: Tensor) -> Tensor:
    """Unit vectors (scenes, pairs of views, 2, patches, width) of the same spots in both views."""
    pairs = [(a.patches_under(b, patches), b.patches(patches)) for a, b in combinations(views, 2)]
    return F.normalize(torch.stack([torch.stack(pair, dim=1) for pair in pairs], dim=1), dim=4)


def anchor_losses(views: list[View], targets: list[View], patches: Tensor, recipe: Recipe) -> Tensor:
    """(scenes, slots): 1 - cosine between each view and its target from the teacher, on CLS and on patches."""
    losses = []
    for slot, (view, target) in enumerate(zip(views, targets, strict=True)):
        cls = cosine_anchor_loss(view.tokens[:, 0], target.tokens[:, 0])
        patch = cosine_anchor_loss(view.patches(patches), target.patches_under(view, patches))
        if slot:
            losses.append(recipe.map_anchor_weight * (cls + patch.mean(1)))
        else:
            losses.append(recipe.photo_anchor_weight * (recipe.photo_cls_emphasis * cls + patch.mean(1)))
    return torch.stack(losses, dim=1)


def alignment_loss(
    batch: PooledFeatures,
    earlier: PooledFeatures,
    matched: Tensor,
    temperature: Tensor,
    recipe: Recipe,
    world: DistributedContext,
) -> Tensor:
    """This process's part of the mean, over pairs of views, of InfoNCE on patches, CLS and the patch mean.

    `batch` is the whole batch; `matched` holds the `matched_patches` of this process's scenes.
    """
    places, pooled = world.shard(batch.places), world.shard(batch.features)
    unrelated, unrelated_earlier = (~related_scenes(places, others.places) for others in (batch, earlier))
    group = _patches_per_group(matched.shape[3], len(batch.places), recipe.patch_negatives)
    softer = temperature * recipe.patch_temperature_factor

    def queued(slot: int, other: int) -> Tensor:
        logits = torch.einsum("spw,qpw->spq", pooled[:, slot] / temperature, earlier.features[:, other])
        return (logits + EXCLUDED * ~(unrelated_earlier & earlier.present[:, other])[:, None])[:, :, None]

    losses, counts = [], []
    for (a, b), spots in zip(combinations(range(pooled.shape[1]), 2), matched.unbind(1), strict=True):
        both = batch.present[:, a] & batch.present[:, b]
        negatives = unrelated & both & world.shard(both)[:, None]
        patches_a, patches_b = spots.unflatten(2, (-1, group)).unbind(1)
        patch = symmetric_info_nce(patches_a, patches_b, softer, negatives, world).mean(1)
        whole = pooled[:, a, :, None], pooled[:, b, :, None]
        cls, mean = symmetric_info_nce(*whole, temperature, negatives, world, [queued(a, b), queued(b, a)]).unbind(1)
        loss = recipe.patch_weight * patch + recipe.cls_weight * cls + recipe.mean_weight * mean
        losses.append((loss * world.shard(both)).sum())
        counts.append(both.sum())
    return torch.stack(losses).sum() / torch.stack(counts).sum().clamp(min=1)


def symmetric_info_nce(
    a: Tensor, b: Tensor, temperature: Tensor, mask: Tensor, world: DistributedContext, queued: Sequence[Tensor] = ()
) -> Tensor:
    """Of this process's unit vectors (scenes, groups, tokens, width), with negatives from all processes.

    `queued` holds further logits (scenes, groups, tokens, any): for the tokens of a, and for those of b.
    """
    a = a / temperature
    positive = (a * b).sum(3)
    by_query, by_key = negative_logsumexp(a, world.all_gather(b), mask)
    negatives = [by_query, world.shard(world.all_gather(by_key[None]).logsumexp(0))]
    for direction, logits in enumerate(queued):
        negatives[direction] = torch.cat([negatives[direction][..., None], logits], dim=3).logsumexp(3)
    return info_nce_loss(positive, negatives)


def gap_loss(batch: PooledFeatures, targets: Tensor, world: DistributedContext) -> Tensor:
    """This process's part of the gap between the maps' patch means and `targets` (scenes, width), in each group."""
    present = batch.present[:, 1:].float()
    offsets = (batch.features[:, 1:, 1] - targets[:, None]) * present[..., None]
    compared = (batch.groups[:, None] == batch.groups).fill_diagonal_(False).float()
    others = torch.tensordot(world.shard(compared), offsets, 1)
    return linear_mmd_loss(world.shard(offsets), others, (compared @ present * present).sum(0))


def _patches_per_group(patches: int, scenes: int, limit: int | None) -> int:
    """Patches meet in groups, so that their cost need not grow with the square of the batch."""
    most = patches if limit is None else min(patches, max(1, limit // scenes))
    return max(size for size in range(1, most + 1) if patches % size == 0)


class PooledFeatures(NamedTuple):
    """Scenes as the losses on whole pictures see them."""

    features: Tensor  # (scenes, slots, 2, width): unit vectors of CLS and of the patch mean
    present: Tensor  # (scenes, slots)
    places: Tensor  # (scenes, 3): sequence, position and reach
    groups: Tensor  # (scenes,)

    def means(self, groups: Tensor) -> tuple[Tensor, Tensor]:
        """For each of `groups`, the mean features of its scenes, and whether it has any (groups, slots, 1, 1)."""
        weights = ((groups[:, None] == self.groups)[..., None] & self.present).float()
        counts = weights.sum(1)[..., None, None]
        return torch.einsum("gsv,svpw->gvpw", weights, self.features) / counts.clamp(min=1), counts > 0


def related_scenes(places: Tensor, others: Tensor) -> Tensor:
    """True for the same scene, or a neighbour in its video."""
    sequence, position, reach = places.T[..., None]
    return (sequence == others[:, 0]) & ((position - others[:, 1]).abs() <= reach)


class NegativeQueue:
    """The latest `length` scenes."""

    def __init__(self, length: int) -> None:
        self.length = length
        self.held: PooledFeatures | None = None

    def exchange(self, batch: PooledFeatures) -> PooledFeatures:
        """Take in a whole batch, and give the scenes that came before it."""
        old = self.held or PooledFeatures(*(part[:0].detach() for part in batch))
        self.held = PooledFeatures(
            *(torch.cat([new.detach(), kept])[: self.length] for new, kept in zip(batch, old, strict=True))
        )
        # Moving the old features to the new mean, with its gradient, leaves the model nothing to gain from
        # simply drifting away from them.
        (new_means, is_drawn), (old_means, _) = batch.means(old.groups), old.means(old.groups)
        return old._replace(features=F.normalize(old.features + is_drawn * (new_means - old_means), dim=3))

    def photo_mean(self) -> Tensor | float:
        """Of the patch means of the first views."""
        return self.held.features[:, 0, 1].mean(0) if self.held and self.length else 0.0
