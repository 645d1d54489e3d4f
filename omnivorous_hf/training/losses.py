"""The losses, as functions of tensors and numbers."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

MAX_LOGITS = {"cpu": 2**22, "cuda": 2**28}  # held at once
EXCLUDED = -1e4  # not minus infinity, whose gradient is NaN where a row has no negative


def info_nce_loss(positive: Tensor, negatives: Sequence[Tensor]) -> Tensor:
    """InfoNCE (van den Oord et al., 2018), as the mean over its directions and tokens: (scenes, groups).

    `positive` holds each token's logit with its partner, (scenes, groups, tokens). `negatives` holds, for each
    direction, the log-sum-exp of its logits with its negatives.
    """
    return (torch.stack(list(negatives)).logaddexp(positive) - positive).mean((0, 3))


def negative_logsumexp(queries: Tensor, keys: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """For each query and for each key, from one product of the two, both (scenes, groups, tokens, width).

    A token's negatives are the tokens of its group in the scenes that `mask` (queries' scenes, keys' scenes) marks.
    """
    keys = keys.transpose(0, 1).contiguous()
    rows = max(1, MAX_LOGITS.get(keys.device.type, 2**24) // (queries.shape[2] * keys.shape[:3].numel()))
    pieces = [
        _logsumexp(part, keys, marked)
        if rows >= len(queries)
        else checkpoint(_logsumexp, part, keys, marked, use_reentrant=False)
        for part, marked in zip(queries.split(rows), mask.split(rows), strict=True)
    ]
    by_query, by_key = zip(*pieces, strict=True)
    return torch.cat(by_query), torch.stack(by_key).logsumexp(0)


def _logsumexp(queries: Tensor, keys: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    groups, scenes, tokens, _ = keys.shape
    logits = queries.transpose(0, 1).flatten(1, 2) @ keys.flatten(1, 2).mT
    logits = logits.view(groups, -1, tokens, scenes, tokens) + (EXCLUDED * ~mask)[:, None, :, None]
    return logits.logsumexp((3, 4)).transpose(0, 1), logits.logsumexp((1, 2)).transpose(0, 1)


def cosine_anchor_loss(student: Tensor, teacher: Tensor) -> Tensor:
    """The anchor of Kabra et al., for each token."""
    return 1 - F.cosine_similarity(student, teacher, dim=-1)


def linear_mmd_loss(offsets: Tensor, others: Tensor, pairs: Tensor) -> Tensor:
    """The squared gap between two modalities' means, unbiased: MMD with a linear kernel (Gretton et al., 2012).

    `offsets` (scenes, modalities, width) are the paired differences of some scenes, whose part of the loss this is.
    `others` holds, for each, the sum of those that it is compared with; `pairs` counts all comparisons by modality.
    What differs between scenes adds nothing.
    """
    return ((offsets * others).sum((0, 2)) / pairs.clamp(min=1)).mean()
