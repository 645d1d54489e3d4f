import json
import shutil
from functools import cache

import cv2
import numpy as np
import pytest
import torch
from conftest import REAL_MODEL
from PIL import Image

from omnivorous_hf import InputError, Matcher, load_scenes
from omnivorous_hf.checkpoints.matchers import load_matcher
from omnivorous_hf.checkpoints.saving import save_encoder
from omnivorous_hf.data.sources.generated.synthetic import generate_scene
from omnivorous_hf.evaluation.matching import matching_rows
from omnivorous_hf.matching.refiner import tuning
from omnivorous_hf.matching.refiner.storage import REFINER, load_refiner
from omnivorous_hf.model.modeling_omnivorous import load_model

SIDE = 280
UNIT = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
OUTLINE = np.array([[0.1, 0.2], [0.85, 0.08], [0.93, 0.8], [0.2, 0.9]])

scene = cache(lambda seed: generate_scene(seed, SIDE))


def discs(seed, size=(480, 360)):
    random, picture = np.random.default_rng(seed), np.zeros((size[1], size[0], 3), np.uint8)
    for number in range(1, 900):
        centre, colour = random.integers(size).tolist(), random.integers(256, size=3).tolist()
        cv2.circle(picture, centre, int(size[0] / 2 / number**0.6), colour, -1, cv2.LINE_AA)
    return cv2.GaussianBlur(picture, (0, 0), 0.8)


def camera(values, size, outline=OUTLINE, flags=cv2.INTER_LINEAR):
    """What a second camera stores, and the homography from that to the values."""
    corners = np.float32(UNIT * (np.array(size) - 1))
    truth = cv2.getPerspectiveTransform(corners, np.float32(outline * values.shape[1::-1]))
    return cv2.warpPerspective(values, truth, size, flags=flags | cv2.WARP_INVERSE_MAP), truth


def error(homography, truth, size):
    moved = (cv2.perspectiveTransform(np.float64([UNIT * size]), matrix) for matrix in (homography, truth))
    return np.linalg.norm(np.subtract(*moved), axis=2).mean()


@pytest.fixture(scope="module")
def tiny(tiny_model):
    return Matcher(tiny_model)


@pytest.fixture(scope="module")
def ready():
    return load_matcher(REAL_MODEL)


@pytest.mark.parametrize(("modality", "seed", "size"), [("depth", 0, (200, 190)), ("thermal", 1, (160, 260))])
def test_a_map_is_laid_on_its_photo_and_on_no_other(ready, modality, seed, size):
    outline = 0.5 + (OUTLINE - 0.5) * size / max(size)
    seen, truth = camera(scene(seed)[modality], size, outline, cv2.INTER_NEAREST)
    found = ready(seen, scene(seed)["rgb"], modalities=(modality, "rgb"))
    assert error(found.homography, truth, size) < 0.02 * SIDE
    landed = cv2.perspectiveTransform(found.points[None, :, 0].copy(), truth)[0]
    assert np.median(np.linalg.norm(landed - found.points[:, 1], axis=1)) < 0.01 * SIDE
    assert found.scores.shape == (len(landed),) and 0 <= found.scores.min() <= found.scores.max() <= 1
    stranger = ready(seen, scene(1 - seed)["rgb"], modalities=(modality, "rgb"))
    assert stranger.homography is None and "one scene" in stranger.reason and stranger.points.shape == (0, 2, 2)


def test_a_narrow_view_is_found_in_a_wide_one(ready):
    narrow, truth = camera(scene(0)["rgb"], (240, 240), UNIT * 0.4 + [0.4, 0.15])
    found = ready(scene(0)["thermal"], narrow, modalities=("thermal", "rgb"))
    assert error(np.linalg.inv(found.homography), truth, (240, 240)) < 0.02 * SIDE


@pytest.mark.parametrize(("turn", "size"), [(0, (300, 260)), (1, (240, 320))])
def test_views_that_look_alike_match_to_a_fraction_of_a_pixel(tiny, turn, size):
    photo = discs(0)
    seen, truth = camera(photo, size, np.roll(OUTLINE, turn, 0))
    assert error(tiny(seen, photo).homography, truth, size) < 0.2
    infrared = (seen @ [0.7, 0.3, 0]) ** 0.6
    assert error(tiny(infrared, photo, modalities=("thermal", "rgb")).homography, truth, size) < 0.5


def test_a_large_jpeg_is_matched_in_its_own_upright_pixels(tiny, tmp_path):
    small, exif = discs(1), Image.Exif()
    exif[0x112] = 6
    Image.fromarray(np.rot90(cv2.resize(small, None, fx=4, fy=4))).save(tmp_path / "large.jpg", exif=exif)
    enlarging = np.array([[4, 0, 1.5], [0, 4, 1.5], [0, 0, 1]])
    assert error(tiny(small, tmp_path / "large.jpg").homography, enlarging, (480, 360)) < 0.3


def test_a_shared_logo_is_no_match(tiny):
    first, second, logo = discs(2), discs(3), discs(4)[:50, :160]
    first[:50, :160] = second[:50, :160] = logo
    assert tiny(first, second).homography is None


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        (np.full((90, 120), 7, np.uint16), "blank"),
        (np.arange(1, 49, dtype=np.uint16).reshape(6, 8), "too small"),
    ],
)
def test_a_blank_or_tiny_view_gets_a_plain_answer(tiny, values, reason):
    found = tiny(discs(0), values, modalities=("rgb", "depth"))
    assert found.homography is None and "the second view is" in found.reason and reason in found.reason


def test_a_loaded_model_is_left_as_it_is():
    model, pixels = load_model(REAL_MODEL), torch.rand(1, 3, 28, 28)
    before = model.tokens(pixels)
    Matcher(model, precision="bfloat16")
    assert torch.equal(model.tokens(pixels), before)


def test_the_command_prints_and_draws(omnivorous, tiny_model, tmp_path):
    seen, truth = camera(discs(0), (300, 220))
    for name, picture in {"a": seen, "b": discs(0), "blank": 0 * seen}.items():
        Image.fromarray(picture).save(tmp_path / f"{name}.png")
    a, b, overlay = (tmp_path / f"{name}.png" for name in ("a", "b", "overlay"))
    status, printed = omnivorous("match", tiny_model, a, b, "--json", "--output", overlay)
    assert status == 0 and error(np.array(json.loads(printed)["homography"]), truth, (300, 220)) < 0.3
    assert Image.open(overlay).size == (480, 360)
    assert "is in the way" in omnivorous("match", tiny_model, a, b, "--output", b, "--overwrite")[1]
    assert "each of the two views" in omnivorous("match", tiny_model, a, b, "--modalities", "thermal")[1]
    status, printed = omnivorous("match", tiny_model, tmp_path / "blank.png", b, "--output", overlay, "--overwrite")
    assert (status, printed) == (0, "No match: the first view is blank.\n")


def same_weights(one, other):
    return all(map(torch.equal, one.parameters(), other.parameters(), strict=True))


def test_a_checkpoint_without_its_refiner_gets_the_shipped_one(checkpoint, tmp_path):
    copy = shutil.copytree(checkpoint, tmp_path / "copy")
    (copy / REFINER).write_bytes(b"cut short")
    with pytest.raises(InputError, match=REFINER):
        Matcher(copy)
    (copy / REFINER).unlink()
    assert same_weights(Matcher(copy).own, load_refiner())


def offset_scenes(root, count, size, offset):
    """Thermal frames that lie this many pixels from their photos."""
    for seed in range(count):
        photo = discs(seed, size)
        for name, picture in (("rgb", photo), ("thermal", np.roll(photo[..., 1], offset, 1))):
            (root / "train" / name).mkdir(parents=True, exist_ok=True)
            Image.fromarray(picture).save(root / "train" / name / f"{seed:02}.png")
    return load_scenes(root)


def test_tuning_travels_with_the_checkpoint_unless_it_harms(checkpoint, tmp_path, monkeypatch):
    model, scenes = load_model(checkpoint), offset_scenes(tmp_path / "data", 16, (200, 160), 6)
    assert tuning.tune_refiner(model, [scenes], steps=3) is None
    monkeypatch.setattr(tuning, "MIN_STEPS", 1)
    monkeypatch.setattr(tuning, "CHECKED_BATCHES", 1)
    save_encoder(tmp_path, model, {"modalities": []}, tuning.tune_refiner(model, [scenes], steps=8))
    matcher = Matcher(tmp_path)
    assert matcher.own.tuned_on == ["rgb", "thermal"] and not same_weights(matcher.own, matcher.shipped)
    (again := tmp_path / "again").mkdir()
    save_encoder(again, matcher.model, {"modalities": []})
    assert same_weights(Matcher(again).own, matcher.own)
    monkeypatch.setattr(tuning, "RATE", 0.5)
    assert tuning.tune_refiner(model, [scenes], steps=8) is None


def test_the_evaluation_measures_in_pixels_of_a_frame_640_wide(tiny_model, tmp_path):
    [row] = matching_rows(load_model(tiny_model), offset_scenes(tmp_path, 2, (320, 240), 3), 60)
    assert (row["input"], row["frames"], row["student"]["false_matches"]) == ("thermal", 2, 0)
    for metrics in (row["student"], row["sift"]):
        assert (metrics["within_5"], metrics["within_10"], metrics["wrong"]) == (0, 100, 0)
        assert metrics["auc_10"] == pytest.approx(40, abs=8)
