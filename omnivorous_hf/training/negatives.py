"""Which scenes may serve as negatives, and a queue that supplies more of them than one batch holds."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F


class Pooled(NamedTuple):
    """Scenes as the losses on whole pictures see them."""

    features: Tensor  # (scenes, slots, 2, width): unit vectors of CLS and of the patch mean
    present: Tensor  # (scenes, slots)
    places: Tensor  # (scenes, 3): sequence, position and reach

    def mean(self) -> Tensor:
        weights = self.present[..., None, None]
        return (self.features * weights).sum(0) / weights.sum(0).clamp(min=1)


def related_scenes(places: Tensor, others: Tensor) -> Tensor:
    """True for the same scene, or a neighbour in its video."""
    sequence, position, reach = places.T[..., None]
    return (sequence == others[:, 0]) & ((position - others[:, 1]).abs() <= reach)


class NegativeQueue:
    """The latest `length` scenes."""

    def __init__(self, length: int) -> None:
        self.length = length
        self.held: Pooled | None = None

    def exchange(self, batch: Pooled) -> Pooled:
        """Take in a whole batch, and give the scenes that came before it."""
        old = self.held or Pooled(*(part[:0].detach() for part in batch))
        self.held = Pooled(
            *(torch.cat([new.detach(), kept])[: self.length] for new, kept in zip(batch, old, strict=True))
        )
        # Moving the old features to the new mean, with its gradient, leaves the model nothing to gain from
        # simply drifting away from them.
        return old._replace(features=F.normalize(old.features + (batch.mean() - old.mean()), dim=3))
