"""From features to figures."""

from collections import defaultdict
from itertools import combinations, product
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..model.errors import InputError
from ..model.modalities import in_table_order
from ..model.modeling_omnivorous import POOLINGS
from .features import MODELS, Features
from .intervals import compare_shares
from .retrieval import ranks, retrieval_figures

Figures = dict[str, Any]


def compute_figures(features: Features) -> Figures:
    """For each model and pooling, the means over pairs of modalities and each pair; and fidelity on photos."""
    pairs = {}
    for a, b in combinations(in_table_order(features.places), 2):
        if len(both := [scene for scene in features.places[a] if scene in features.places[b]]) > 1:
            pairs[a, b] = both
    if not pairs:
        raise InputError("evaluation needs two or more scenes that share two modalities. Add scenes.")
    figures: Figures = defaultdict(dict)
    hits = np.zeros((len(POOLINGS), len(MODELS), features.scenes, 2))
    for (i, model), (j, pooling) in product(enumerate(MODELS), enumerate(POOLINGS)):
        directed = {}
        for pair, scenes in pairs.items():
            # One pair of galleries at a time is all that memory holds.
            vectors = {
                m: torch.stack([features.pooled[features.places[m][s]][i, j].clone() for s in scenes]) for m in pair
            }
            for a, b in (pair, pair[::-1]):
                rank = ranks(vectors[a], vectors[b]).numpy()
                directed[f"{a}->{b}"] = retrieval_figures(rank) | similarity(vectors[a], vectors[b])
                hits[j, i, scenes] += np.stack([rank == 1, np.ones(len(rank))], axis=1) / len(scenes)
        means = {name: fmean(pair[name] for pair in directed.values()) for name in directed[f"{a}->{b}"]}
        figures[model][pooling] = means | {"pairs": directed}
    figures["r1_intervals"] = {pooling: compare_shares(*hits[j]) for j, pooling in enumerate(POOLINGS)}
    return dict(figures) | fidelity(features)


def fidelity(features: Features) -> Figures:
    means = map(fmean, zip(*features.fidelity, strict=True))
    return {"fidelity": dict(zip(("cls", "patch"), means, strict=True))} if features.fidelity else {}


def headline(figures: Figures) -> dict[str, float]:
    """The student's main figures, for a log or a card."""
    student = figures["student"]
    main = {name: student["patch_mean"][name] for name in ("r1", "alignment", "discernibility")}
    return (
        main | {"r1_cls": student["cls"]["r1"]} | {f"fidelity_{k}": v for k, v in figures.get("fidelity", {}).items()}
    )


def similarity(a: Tensor, b: Tensor) -> dict[str, float]:
    """Alignment is the cosine between two views of one scene; discernibility, 1 - that of different scenes."""
    a, b = F.normalize(a.double(), dim=1), F.normalize(b.double(), dim=1)
    same, count = (a * b).sum().item(), len(a)
    different = (a.sum(0) @ b.sum(0)).item() - same
    return {"alignment": same / count, "discernibility": 1 - different / (count * (count - 1))}
