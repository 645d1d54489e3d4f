"""The losses and colour changes, against slow answers worked out one element at a time."""

import math
from itertools import combinations, product

import numpy as np
import pytest
import torch
from torch.nn import functional as F
from torchvision.transforms.v2 import functional as T

from omnivorous_hf import load_recipe
from omnivorous_hf.data.augment import mixup, photometric
from omnivorous_hf.model.painting import natural_colors
from omnivorous_hf.training.negatives import NegativeQueue
from omnivorous_hf.training.objective import View, alignment_loss, anchor_loss, info_nce

seeds = pytest.mark.parametrize("seed", range(3))


def cosine(a, b):
    return float(a @ b / (a.norm() * b.norm()))


def slow_info_nce(a, b, temperature, related):
    spots = list(product(range(a.shape[0]), range(a.shape[1])))
    total = 0
    for (queries, keys), spot in product(((a, b), (b, a)), spots):
        rivals = [spot, *(other for other in spots if not related[spot[0], other[0]])]
        scores = [math.exp(cosine(queries[spot], keys[other]) / temperature) for other in rivals]
        total -= math.log(scores[0] / sum(scores))
    return total / (2 * len(spots))


def whole(tokens):
    return View(tokens, torch.tensor([[0.0, 0, 1]]).expand(len(tokens), -1))


@seeds
def test_info_nce_skips_related_scenes(seed):
    a, b = torch.randn(2, 4, 3, 8, generator=torch.manual_seed(seed))
    related = torch.eye(4, dtype=torch.bool)
    related[0, 1] = related[1, 0] = seed > 0
    assert info_nce(a, b, torch.tensor(0.1), related).item() == pytest.approx(slow_info_nce(a, b, 0.1, related), 1e-5)


@seeds
def test_the_paper_objective(seed):
    student, teacher = torch.randn(2, 3, 4, 10, 8, generator=torch.manual_seed(seed))
    patches, alone, recipe = torch.tensor([7, 0, 5]), torch.eye(4, dtype=torch.bool), load_recipe("paper")
    alignment = anchor = 0
    for tokens in ([0], [8, 1, 6]):
        alignment += np.mean([slow_info_nce(a, b, 0.07, alone) for a, b in combinations(student[:, :, tokens], 2)])
        anchor += 10 * np.mean([1 - cosine(student[i], teacher[i]) for i in product(range(3), range(4), tokens)])
    views, targets = list(map(whole, student)), list(map(whole, teacher))
    places = torch.tensor([[0, scene, 0] for scene in range(4)])
    none = [NegativeQueue(0).exchange(0, view.pooled(), places) for view in views]
    assert alignment_loss(views, none, alone, patches, torch.tensor(0.07), recipe).item() == pytest.approx(
        alignment, 1e-5
    )
    assert anchor_loss(views, targets, patches, recipe).item() == pytest.approx(anchor, 1e-5)


@seeds
def test_the_queue_gives_its_latest_unrelated_scenes_as_negatives(seed):
    steps = F.normalize(torch.randn(3, 1, 2, 8, generator=torch.manual_seed(seed)), dim=3)
    queue = NegativeQueue(3)
    for pooled, positions in zip(steps, ([10, 20], [30, 40], [41, 60]), strict=True):
        earlier = queue.exchange(0, pooled, torch.tensor([[0, position, 1] for position in positions]))
    now, kept = steps[2, 0], torch.cat([steps[1, 0], steps[0, 0, :1]])
    kept = kept - kept.mean(0) + now.mean(0)
    expected = 0
    for query, rivals in zip(now, (kept[[0, 2]], kept), strict=True):  # 41 is next to 40
        expected += math.log(sum(math.exp(cosine(query, key)) for key in (*now, *rivals))) - 1
    rivals = [earlier.cosines(steps[2])[0]] * 2
    loss = info_nce(now[:, None], now[:, None], torch.tensor(1.0), torch.eye(2, dtype=torch.bool), rivals)
    assert loss.item() == pytest.approx(expected / 2, 1e-5)


@seeds
def test_patches_under_a_window_are_those_at_the_same_spot(seed):
    grid = torch.randn(1, 5, 8, 8, generator=torch.manual_seed(seed))
    photo = whole(F.pad(grid.flatten(2), (1, 0)).transpose(1, 2))
    window = View(photo.tokens, torch.tensor([[0.25, 0.125, 0.75]]))
    zoom = F.affine_grid(torch.tensor([[[0.75, 0, 0], [0, 0.75, 0.25]]]), grid.shape, align_corners=False)
    expected = F.grid_sample(grid, zoom, padding_mode="border", align_corners=False).flatten(2).transpose(1, 2)
    torch.testing.assert_close(photo.patches_under(window, torch.arange(64)), expected)


@seeds
def test_natural_colours(seed):
    random = np.random.default_rng(seed)
    maps, photos = random.random((2, 9, 7)) * 10.0**seed, random.random((2, 3, 9, 7)).astype(np.float32)
    painted = natural_colors(torch.tensor(maps), torch.tensor(photos)).numpy()
    for i, y, x in np.ndindex(maps.shape):
        levels = np.minimum(63, ((maps[i] - maps[i].min()) / np.ptp(maps[i]) * 64).astype(int))
        np.testing.assert_allclose(painted[i, :, y, x], photos[i][:, abs(levels - levels[y, x]) <= 2].mean(1), 1e-4)


@seeds
def test_photometric_changes_equal_torchvision(seed):
    photos = torch.rand(4, 3, 9, 9, generator=torch.manual_seed(seed))
    photos[0] = photos[0, :1]
    amounts = torch.rand(4, 4) * 0.4 + torch.tensor([-0.2, 0.8, -0.2, 0.8])
    for photo, changed, (add, saturation, hue, contrast) in zip(
        photos, photometric(photos, *amounts.T), amounts.tolist(), strict=True
    ):
        expected = T.adjust_hue(T.adjust_saturation((photo + add).clamp(0, 1), saturation), hue)
        torch.testing.assert_close(changed, T.adjust_contrast(expected, contrast), atol=1e-5, rtol=0)


def test_mixup():
    mixed = mixup(torch.zeros(2, 3, 1, 1), torch.ones(2, 3, 1, 1), torch.tensor([0.0, 0.25]))
    assert mixed[:, 0].flatten().tolist() == [0, 0.25]
