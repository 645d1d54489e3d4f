"""The paper's retrieval figures."""

from typing import Any

import datasets
import evaluate
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

TIE = 1e-6
QUERIES_AT_ONCE = 1024


def ranks(queries: Tensor, gallery: Tensor) -> Tensor:
    """The rank, from 1, of gallery row i for query i, by cosine. A tie counts against."""
    queries, gallery = F.normalize(queries.double(), dim=1), F.normalize(gallery.double(), dim=1)
    found = []
    for start in range(0, len(queries), QUERIES_AT_ONCE):
        scores = queries[start : start + QUERIES_AT_ONCE] @ gallery.T
        found.append(len(gallery) - (scores < scores.diagonal(start)[:, None] - TIE).sum(1))
    return torch.cat(found)


class Retrieval(evaluate.Metric):
    """R@1, R@5 and mAP in percent, and the median rank. Row i of `references` is the match of prediction i.

    >>> Retrieval().compute(predictions=[[1, 0], [0, 1]], references=[[2, 1], [1, 2]])
    {'r1': 100.0, 'r5': 100.0, 'map': 100.0, 'median_rank': 1.0}
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**{"keep_in_memory": True, **kwargs})

    def _info(self) -> evaluate.MetricInfo:
        vector = datasets.Sequence(datasets.Value("float32"))
        return evaluate.MetricInfo(
            description="Cross-modal retrieval by cosine. With one match per query, mAP is the mean reciprocal rank.",
            citation="Kabra et al., A Mixed Diet Makes DINO An Omnivorous Vision Encoder, CVPR 2026",
            features=datasets.Features({"predictions": vector, "references": vector}),
        )

    def _compute(self, predictions: Any, references: Any) -> dict[str, float]:
        rank = ranks(torch.tensor(list(predictions)), torch.tensor(list(references))).numpy()
        return {
            "r1": 100 * float(np.mean(rank == 1)),
            "r5": 100 * float(np.mean(rank <= 5)),
            "map": 100 * float(np.mean(1 / rank)),
            "median_rank": float(np.median(rank)),
        }
