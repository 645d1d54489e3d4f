from random import Random

import numpy as np
import pytest

from omnivorous_hf import load_scenes
from omnivorous_hf.data.sources.generated import sample
from omnivorous_hf.data.sources.generated.geometry import BALL, BOX, CUSHION, CYLINDER, FAR, Camera, Frame, rasterize
from omnivorous_hf.data.sources.generated.synthetic import generate_scene
from omnivorous_hf.data.sources.generated.textures import draw_material
from omnivorous_hf.model.reading import read_map

LEVEL_CAMERA = Camera(eye=(0, 1, 0), yaw=0, pitch=0, roll=0, focal=1)


def depth_of(*solids, yaw=0.0):
    world = Frame(Random(0))
    for foot, size, shape in solids:
        world.at(*foot, yaw).add(draw_material(world.random), (0, 0, 0), size, shape)
    return rasterize(world.solids(), LEVEL_CAMERA, 101, np.random.default_rng(0))


@pytest.mark.parametrize("shape", [BOX, CYLINDER, BALL, CUSHION])
@pytest.mark.parametrize(("yaw", "distance"), [(0, 3), (np.pi / 2, 4)])
def test_the_camera_sees_the_near_side(shape, yaw, distance):
    depth, index = depth_of(((0, 0, -5), (2, 2, 4), shape), yaw=yaw)
    assert (depth[50, 50], depth[0, 0], index[0, 0]) == pytest.approx((distance, FAR, -1))


def test_a_ball_covers_its_disc_and_hides_what_is_behind():
    _, index = depth_of(((0, 0, -5), (2, 2, 2), BALL), ((0, -20, -9), (40, 40, 1), BOX))
    assert (index == 0).mean() == pytest.approx(np.pi / 24, rel=0.02)
    assert index.min() == 0


def test_a_floor_that_reaches_behind_the_camera_is_drawn_whole():
    depth, _ = depth_of(((0, -1, 0), (900, 1, 900), BOX))
    below_horizon = np.arange(1, 51)[:, None] / 101
    np.testing.assert_allclose(depth[51:] * below_horizon, 1, rtol=1e-4)


def test_a_seed_fixes_the_scene():
    first, other = generate_scene(1, 32), generate_scene(2, 32)
    np.testing.assert_equal(first, generate_scene(1, 32))
    assert not any(np.array_equal(first[name], other[name]) for name in first)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("size", [28, 57])
def test_every_view_reads_as_its_modality(size):
    for seed in range(20):
        scene = generate_scene(seed, size)
        assert set(scene) == {"rgb", "depth", "seg", "thermal", "normals"}
        for name, stored in scene.items():
            values = read_map(stored, name)
            assert values.shape[:2] == (size, size)
            assert np.nanstd(values) > 0


def test_normals_are_those_of_the_depth():
    agreement = []
    for seed in range(8):
        scene = generate_scene(seed, 112)
        # On a plane, disparity rises to the right with -x of the normal, and down the picture with its y.
        down, right = np.gradient(1 / read_map(scene["depth"][::4, ::4], "depth"))
        x, y, _ = np.moveaxis(scene["normals"][::4, ::4], 2, 0)
        for slope, part in ((down, y), (-right, x)):
            agreement += (slope * part > 0)[(np.abs(part) > 0.6) & np.isfinite(slope)].tolist()
    assert np.mean(agreement) > 0.8


@pytest.mark.parametrize("name", ["depth", "seg", "thermal"])
def test_a_map_has_its_edges_where_its_own_photo_has(name):
    def edges(values):
        strength = np.hypot(*np.gradient(values.astype(float)))
        return (strength > np.quantile(strength, 0.8)).ravel()

    scenes = [generate_scene(seed, 64) for seed in range(12)]
    photos, maps = [edges(scene["rgb"].mean(2)) for scene in scenes], [edges(scene[name]) for scene in scenes]
    likeness = np.corrcoef(photos, maps)[:12, 12:]
    assert (likeness.argmax(0) == np.arange(12)).mean() >= 0.75


def test_the_sample_has_true_poses_and_reads_as_scenes(tmp_path, monkeypatch):
    monkeypatch.setattr(sample, "ROOMS", 2)
    monkeypatch.setattr(sample, "STREETS", 2)
    sample.sample(tmp_path)
    found = [load_scenes(tmp_path / part) for part in ("rooms", "streets")]
    assert [(s.count, s.modalities) for s in found] == [(6, ["rgb", "depth", "seg"]), (2, ["rgb", "thermal"])]
    # The middle of the frame, where it is floor, lies at a height of 0 by depth and pose.
    heights = []
    for room in range(20):
        views, pose = sample.view_room(room, size=57)
        if views["seg"][26:31, 26:31].min() == views["seg"][26:31, 26:31].max() == 2 and views["depth"][28, 28]:
            heights.append((pose @ [0, 0, views["depth"][28, 28] / 1000, 1])[1])
    assert heights
    assert abs(np.median(heights)) < 0.1
