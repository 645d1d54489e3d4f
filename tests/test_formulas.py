"""The losses and colour changes, against slow answers worked out one element at a time."""

import math
from itertools import combinations, permutations, product

import numpy as np
import pytest
import torch
from torch.nn import functional as F
from torchvision.transforms.v2 import functional as T

from omnivorous_hf import load_recipe
from omnivorous_hf.data.transforms.distortion import affine_warp
from omnivorous_hf.data.transforms.photometric import mixup, photometric
from omnivorous_hf.model.modalities import MODALITIES
from omnivorous_hf.model.painting import natural_colors
from omnivorous_hf.training.losses import MAX_LOGITS
from omnivorous_hf.training.objective import (
    NegativeQueue,
    PooledFeatures,
    View,
    alignment_loss,
    anchor_losses,
    gap_loss,
    matched_patches,
    symmetric_info_nce,
)
from omnivorous_hf.utils.distributed import DistributedContext
from omnivorous_hf.utils.trends import trend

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


def aligned(tokens, patches, recipe, present=None, positions=None, queue=None):
    """The alignment loss of (slots, scenes, tokens, width)."""
    views, (slots, scenes) = list(map(whole, tokens)), tokens.shape[:2]
    places = torch.tensor([[0, position, 1] for position in positions or range(0, 2 * scenes, 2)])
    present = torch.ones(scenes, slots, dtype=torch.bool) if present is None else present
    batch = PooledFeatures(torch.stack([view.pooled() for view in views], dim=1), present, places, torch.zeros(scenes))
    earlier, temperature = (queue or NegativeQueue(0)).exchange(batch), torch.tensor(recipe.temperature)
    return alignment_loss(
        batch, earlier, matched_patches(views, patches), temperature, recipe, DistributedContext()
    ).item()


@seeds
@pytest.mark.parametrize("logits_at_once", [1, 10_000])
def test_info_nce_skips_related_scenes(seed, logits_at_once, monkeypatch):
    monkeypatch.setitem(MAX_LOGITS, "cpu", logits_at_once)
    a, b = F.normalize(torch.randn(2, 4, 3, 8, generator=torch.manual_seed(seed)), dim=3)
    related = torch.eye(4, dtype=torch.bool)
    related[0, 1] = related[1, 0] = seed > 0
    loss = symmetric_info_nce(a[:, None], b[:, None], torch.tensor(0.1), ~related, DistributedContext()).mean()
    assert loss.item() == pytest.approx(slow_info_nce(a, b, 0.1, related), 1e-5)


@seeds
def test_the_paper_objective(seed):
    student, teacher = torch.randn(2, 3, 4, 10, 8, generator=torch.manual_seed(seed))
    patches, alone, recipe = torch.tensor([7, 0, 5]), torch.eye(4, dtype=torch.bool), load_recipe("paper")
    alignment = anchor = 0
    for tokens in ([0], [8, 1, 6]):
        alignment += np.mean([slow_info_nce(a, b, 0.07, alone) for a, b in combinations(student[:, :, tokens], 2)])
        anchor += 10 * np.mean([1 - cosine(student[i], teacher[i]) for i in product(range(3), range(4), tokens)])
    assert aligned(student, patches, recipe) == pytest.approx(alignment, 1e-5)
    losses = anchor_losses(list(map(whole, student)), list(map(whole, teacher)), patches, recipe)
    assert losses.mean().item() == pytest.approx(anchor, 1e-5)


@seeds
def test_photos_and_maps_have_anchor_weights_of_their_own(seed):
    student, teacher = torch.randn(2, 2, 1, 5, 8, generator=torch.manual_seed(seed))
    recipe = load_recipe(photo_anchor_weight=7, map_anchor_weight=2, photo_cls_emphasis=5)
    [[photo, other]] = anchor_losses(list(map(whole, student)), list(map(whole, teacher)), torch.tensor([2]), recipe)
    gap = {
        (view, token): 1 - cosine(student[view, 0, token], teacher[view, 0, token])
        for view, token in product((0, 1), (0, 3))
    }
    assert [photo, other] == pytest.approx([7 * (5 * gap[0, 0] + gap[0, 3]), 2 * (gap[1, 0] + gap[1, 3])], 1e-5)


@seeds
def test_in_a_large_batch_patches_meet_in_groups_across_all_scenes(seed):
    tokens, alone = torch.randn(2, 4, 5, 8, generator=torch.manual_seed(seed)), torch.eye(4, dtype=torch.bool)
    expected = np.mean([slow_info_nce(*tokens[:, :, group], 0.07, alone) for group in ([1, 2], [3, 4])])
    recipe = load_recipe("paper", cls_weight=0, patch_negatives=8)
    assert aligned(tokens, torch.arange(4), recipe) == pytest.approx(expected, 1e-5)


@seeds
def test_an_absent_view_counts_for_nothing(seed):
    tokens, recipe = torch.randn(2, 4, 5, 8, generator=torch.manual_seed(seed)), load_recipe()
    present = torch.tensor([[1, 1], [1, 0], [1, 1], [0, 0]]).bool()
    expected = aligned(tokens[:, [0, 2]], torch.arange(4), recipe)
    assert aligned(tokens, torch.arange(4), recipe, present) == pytest.approx(expected, 1e-5)


@seeds
def test_the_queue_gives_its_latest_unrelated_scenes_as_negatives(seed):
    steps = F.normalize(torch.randn(3, 2, 8, generator=torch.manual_seed(seed)), dim=2)
    queue, recipe = NegativeQueue(3), load_recipe(temperature=1, patch_weight=0, mean_weight=0)
    for cls, positions in zip(steps, ([10, 20], [30, 40], [41, 60]), strict=True):
        loss = aligned(cls[None, :, None].expand(2, 2, 2, 8), torch.arange(1), recipe, None, positions, queue)
    now, kept = steps[2], torch.cat([steps[1], steps[0, :1]])
    kept = kept - kept.mean(0) + now.mean(0)
    expected = 0
    for query, rivals in zip(now, (kept[[0, 2]], kept), strict=True):  # 41 is next to 40
        expected += math.log(sum(math.exp(cosine(query, key)) for key in (*now, *rivals))) - 1
    assert loss == pytest.approx(expected / 2, 1e-5)


@seeds
def test_the_gap_is_the_mean_product_of_two_offsets_from_one_source(seed):
    features, targets = torch.randn(6, 2, 2, 8, generator=torch.manual_seed(seed)), torch.randn(6, 8)
    present, sources = torch.ones(6, 2).bool(), torch.tensor([0, 0, 0, 1, 0, 1])
    present[1, 1] = False
    offsets = features[:, 1, 1] - targets
    expected = np.mean([offsets[a] @ offsets[b] for own in ((0, 2, 4), (3, 5)) for a, b in permutations(own, 2)])
    loss = gap_loss(PooledFeatures(features, present, None, sources), targets, DistributedContext())
    assert loss.item() == pytest.approx(expected, abs=1e-5)


@seeds
def test_queued_scenes_follow_the_drift_of_their_own_source_alone(seed):
    old, new = F.normalize(torch.randn(2, 4, 1, 2, 8, generator=torch.manual_seed(seed)), dim=4)
    queue, present, places = NegativeQueue(4), torch.ones(4, 1).bool(), torch.zeros(4, 3)
    queue.exchange(PooledFeatures(old, present, places, torch.tensor([0, 0, 1, 1])))
    moved = queue.exchange(PooledFeatures(new, present, places, torch.tensor([1, 1, 1, 2]))).features
    torch.testing.assert_close(moved[:2], old[:2])
    torch.testing.assert_close(moved[2:], F.normalize(old[2:] - old[2:].mean(0) + new[:3].mean(0), dim=3))


def test_smoothing_blends_a_patch_with_its_neighbours_and_spares_cls():
    tokens = torch.randn(1, 1 + 16 * 16, 4, generator=torch.manual_seed(0))
    smooth, grid = whole(tokens).smoothed(0.5).tokens[0], tokens[0, 1:].view(16, 16, 4)
    assert torch.equal(smooth[0], tokens[0, 0])
    torch.testing.assert_close(smooth[1 + 3 * 16], (grid[3, 0] + grid[2:5, :2].mean((0, 1))) / 2)


@seeds
def test_a_warp_is_affine_and_fills_its_frame(seed):
    shear = 0.8 * torch.rand(2, 2, generator=torch.manual_seed(seed)) - 0.4
    places = torch.stack(torch.meshgrid(*[torch.linspace(-1, 1, 200)] * 2, indexing="xy"))
    found, expected = (
        affine_warp(places, shear, MODALITIES["nocs"]),
        torch.einsum("ij,jhw->ihw", torch.eye(2) + shear, places),
    )
    torch.testing.assert_close(found, expected / expected.abs().max(), atol=0.01, rtol=0)


@seeds
def test_warped_normals_are_those_of_the_warped_surface(seed):
    def normals(height):
        down, right = torch.gradient(height, spacing=2 / 199)
        return F.normalize(torch.stack([-right, down, torch.ones_like(height)]), dim=0)

    def surface(x, y):
        return torch.sin(2 * x) + x * y + y**2 / 2

    shear = 0.6 * torch.rand(2, 2, generator=torch.manual_seed(seed)) - 0.3
    places = torch.stack(torch.meshgrid(*[torch.linspace(-1, 1, 200)] * 2, indexing="xy"))
    moved = torch.einsum("ij,jhw->ihw", torch.eye(2) + shear, places)
    zoom = moved.abs().max() / (torch.eye(2) + shear).det().sqrt()  # heights grow with the picture
    expected = normals(zoom * surface(*moved / moved.abs().max()))
    torch.testing.assert_close(
        affine_warp(normals(surface(*places)), shear, MODALITIES["normals"]), expected, atol=0.04, rtol=0
    )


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


@pytest.mark.parametrize(("rows", "columns", "degree"), [(8, 8, 2), (15, 20, 4), (2, 9, 4), (7, 2, 4)])
def test_a_trend_is_the_least_squares_polynomial(rows, columns, degree):
    cells = torch.randn(rows * columns, 3, generator=torch.manual_seed(0))
    y, x = np.mgrid[:rows, :columns].reshape(2, -1) / 10
    design = np.stack([x**a * y**b for a in range(degree + 1) for b in range(degree + 1 - a)], 1)
    expected = design @ np.linalg.lstsq(design, cells.numpy())[0]
    np.testing.assert_allclose(trend(cells, rows, columns, degree), expected, atol=1e-4)
