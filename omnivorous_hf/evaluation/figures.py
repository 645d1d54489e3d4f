"""From features to figures."""

from itertools import combinations
from statistics import fmean
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ..model.errors import InputError
from ..model.modalities import in_table_order
from .features import MODELS, POOLINGS, Features
from .retrieval import Retrieval

Figures = dict[str, Any]


def compute_figures(features: Features) -> Figures:
    """For each model and pooling, the means over pairs of modalities and each pair; and fidelity on photos."""
    pairs = {}
    for a, b in combinations(in_table_order(features.pooled), 2):
        both = [scene for scene in features.pooled[a] if scene in features.pooled[b]]
        if len(both) > 1:
            pairs[a, b] = torch.stack([torch.stack([features.pooled[m][scene] for scene in both]) for m in (a, b)])
    if not pairs:
        raise InputError("evaluation needs two or more scenes that share two modalities. Add scenes.")
    figures: Figures = {
        model: {
            pooling: _summarise({pair: vectors[:, :, i, j] for pair, vectors in pairs.items()})
            for j, pooling in enumerate(POOLINGS)
        }
        for i, model in enumerate(MODELS)
    }
    if features.fidelity:
        figures["fidelity"] = dict(zip(("cls", "patch"), map(fmean, zip(*features.fidelity, strict=True)), strict=True))
    return figures


def similarity(a: Tensor, b: Tensor) -> dict[str, float]:
    """Alignment is the cosine between two views of one scene; discernibility, 1 - that of different scenes."""
    a, b = F.normalize(a.double(), dim=1), F.normalize(b.double(), dim=1)
    same, count = (a * b).sum().item(), len(a)
    different = (a.sum(0) @ b.sum(0)).item() - same
    return {"alignment": same / count, "discernibility": 1 - different / (count * (count - 1))}


def _summarise(pairs: dict[tuple[str, str], Tensor]) -> Figures:
    metric, directed = Retrieval(), {}
    for (a, b), (first, second) in pairs.items():
        for name, queries, gallery in ((f"{a}->{b}", first, second), (f"{b}->{a}", second, first)):
            retrieval = metric.compute(predictions=queries.numpy(), references=gallery.numpy())
            directed[name] = retrieval | similarity(queries, gallery)
    names = next(iter(directed.values()))
    return {name: fmean(pair[name] for pair in directed.values()) for name in names} | {"pairs": directed}
