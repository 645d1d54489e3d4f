"""Ordering an index's rows for a query, and the chance that each hit shows the query's place.

The chances are logistic regressions. They were fitted on generated rooms seen from many poses, and on real depth and
thermal frames seen from a moved camera, with about half of the queries from places that the index lacked. A larger
index holds better look-alikes, so it asks for more.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from .layouts import best_fit

SHORTLIST = 128
FEW_ROWS = 8  # so that a tiny index is not taken for a sure one


class Query(Tensor):
    """A unit vector that also has its frame's layout and modality. What is computed from it is a plain tensor."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]
    cells: Tensor
    modality: str


class Ranking(NamedTuple):
    rows: Tensor
    scores: Tensor
    confidences: Tensor


def rank_by_cosine(cosines: Tensor, top: int) -> Ranking:
    scores, rows = cosines.topk(min(top, len(cosines)))
    lead = (cosines.max() - cosines.mean()) / (1 - cosines.mean()).clamp(min=1e-3)
    odds = 10.2 * lead - 0.9 * math.log(len(cosines) + FEW_ROWS) - 1.3
    return Ranking(rows, scores, (odds - 15 * (cosines.max() - scores)).sigmoid())


def rank_by_layout(
    query: Query, cosines: Tensor, top: int, layouts: Tensor, modality_of: Callable[[int], str]
) -> Ranking:
    """The rows with the best cosines, ordered by how well their layouts fit the query's."""
    shortlist = cosines.topk(min(max(top, SHORTLIST), len(cosines))).indices
    scores, order = best_fit(query.cells, layouts[shortlist]).sort(descending=True, stable=True)
    scores, rows = scores[:top], shortlist[order[:top]]
    is_same_sensor = modality_of(int(rows[0])) == query.modality  # its frames are alike from further apart
    odds = 20.7 * scores[0] - 1.9 * is_same_sensor - 0.5 * math.log(len(cosines) + FEW_ROWS) - 4.9
    return Ranking(rows, scores, (odds - 30 * (scores[0] - scores)).sigmoid())
