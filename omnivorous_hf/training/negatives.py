"""Which scenes may serve as negatives, and a queue that supplies more of them than one batch holds."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F


class Earlier(NamedTuple):
    """Negatives from earlier steps, for one slot of a batch."""

    pooled: Tensor  # (poolings, queued scenes, width)
    related: Tensor  # (scenes, queued scenes)

    def cosines(self, pooled: Tensor) -> Tensor:
        """To unit vectors (poolings, scenes, width) of the batch; far below any cosine for a related scene."""
        return (pooled @ self.pooled.mT).masked_fill(self.related[: pooled.shape[1]], -1e4)


def related_scenes(places: Tensor, others: Tensor) -> Tensor:
    """True for the same scene, or a neighbour in its video. A place is (sequence, position, reach)."""
    sequence, position, reach = places.T[..., None]
    return (sequence == others[:, 0]) & ((position - others[:, 1]).abs() <= reach)


class NegativeQueue:
    """The pooled features of the latest `length` scenes, for each slot."""

    def __init__(self, length: int) -> None:
        self.length = length
        self.slots: dict[int, tuple[Tensor, Tensor]] = {}

    def exchange(self, slot: int, pooled: Tensor, places: Tensor) -> Earlier:
        """Take in a step's unit vectors (poolings, scenes, width), and give those that came before."""
        new, new_places = pooled.detach(), places[: pooled.shape[1]]
        old, old_places = self.slots.get(slot, (new[:, :0], new_places[:0]))
        self.slots[slot] = (
            torch.cat([new, old], dim=1)[:, : self.length],
            torch.cat([new_places, old_places])[: self.length],
        )
        # Moving the old features to the new mean, with its gradient, leaves the model nothing to gain from
        # simply drifting away from them.
        moved = old + (pooled.mean(1, keepdim=True) - old.mean(1, keepdim=True).nan_to_num(0))
        return Earlier(F.normalize(moved, dim=2), related_scenes(places, old_places))
