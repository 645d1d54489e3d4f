import json
import shlex

import cv2
import numpy as np
import pytest
import tifffile
from PIL import Image

from omnivorous_hf import InputError, Labels, Source, load_scenes, register
from omnivorous_hf.data.labelling import load_labelled
from omnivorous_hf.matching.alignment_check import require_registered
from omnivorous_hf.matching.matcher import Correspondences, Matcher
from omnivorous_hf.model.modeling_omnivorous import load_model

SIZE, SMALL = (192, 144), (160, 160)
UNIT = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])


def scene(seed):
    """The ids of random boxes, and a grey for each pixel."""
    random, ids = np.random.default_rng(seed), np.zeros(SIZE[::-1], np.uint8)
    for number in range(1, 90):
        box = random.uniform((0, 0), SIZE), random.uniform(6, 30, 2), random.uniform(0, 90)
        cv2.fillConvexPoly(ids, cv2.boxPoints(box).astype(np.int32), number)
    return ids, cv2.GaussianBlur(random.integers(20, 250, 90, np.uint8)[ids], (0, 0), 0.7)


def camera(seed, size=SMALL, inset=0.15):
    corners = (UNIT + (1 - 2 * UNIT) * np.random.default_rng(seed).uniform(0.02, inset, (4, 2))) * SIZE
    return cv2.getPerspectiveTransform(np.float32(UNIT * size), np.float32(corners))


def seen(values, homography, size=SMALL, flags=cv2.INTER_LINEAR):
    return cv2.warpPerspective(values, homography, size, None, flags | cv2.WARP_INVERSE_MAP, cv2.BORDER_REPLICATE)


def save(root, number, **views):
    for name, values in views.items():
        (root / name).mkdir(parents=True, exist_ok=True)
        Image.fromarray(values).save(root / name / f"{number:02}_{name}.png")


def write_rig(root, cameras, size=SMALL, first=0):
    for number, homography in enumerate(cameras, first):
        grey = scene(number)[1]
        save(root, number, rgb=np.dstack([grey] * 3), thermal=seen(grey * np.uint16(99), homography, size))
    return root


def error(found, truth, size=SMALL):
    moved = (cv2.perspectiveTransform(np.float64([UNIT * size]), np.array(matrix)) for matrix in (found, truth))
    return np.linalg.norm(np.subtract(*moved), axis=2).mean()


def likeness(source, purpose="train"):
    """For each scene, the correlation of the photo and the thermal frame."""
    scenes = load_scenes(source, purpose)
    read = (scenes.read(scenes.fetch(number)) for number in scenes.spread())
    return [np.corrcoef(views["rgb"][0].ravel(), views["thermal"][0].ravel())[0, 1] for views in read]


@pytest.fixture
def sift(monkeypatch):
    """In place of the learned matcher, so that the tests are quick and depend on no weights."""

    def match_values(self, first, second, modalities):
        greys = (cv2.normalize(x[0].numpy(), None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U) for x in (first, second))
        (ours, a), (theirs, b) = (cv2.SIFT_create().detectAndCompute(grey, None) for grey in greys)
        pairs = cv2.BFMatcher(crossCheck=True).match(a, b) if ours and theirs else []
        points = np.array([(ours[pair.queryIdx].pt, theirs[pair.trainIdx].pt) for pair in pairs])
        found, kept = cv2.findHomography(points[:, 0], points[:, 1], cv2.RANSAC, 2) if len(pairs) > 8 else (None, 0)
        return Correspondences(found, points[kept[:, 0] > 0]) if np.sum(kept) > 14 else Correspondences(reason="no")

    monkeypatch.setattr(Matcher, "match_values", match_values)


@pytest.fixture
def check(tiny_model):
    model = load_model(tiny_model)
    return lambda source: require_registered(source, [load_scenes(source)], model, str(tiny_model))


def test_training_stops_with_a_command_that_registers(sift, omnivorous, check, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = write_rig(tmp_path / "my data", [truth := camera(0)] * 6)
    with pytest.raises(InputError, match="differ in shape") as stop:
        check(Source(data, encoding={"thermal": "plain"}))
    [line] = [line for line in str(stop.value).splitlines() if line.strip().startswith("omnivorous register")]
    assert "--encoding thermal=plain" in line
    status, printed = omnivorous(*shlex.split(line)[1:])
    assert status == 0
    assert "matched 6 of 6" in printed and "parallax" not in printed
    rig = json.loads((tmp_path / "rig.json").read_text())
    assert error(rig["homographies"]["thermal"], truth) < 0.6
    assert (rig["format_version"], rig["frames"]) == (1, {})
    assert 0 < rig["fits"]["thermal"]["error"] < 1
    assert Image.open(tmp_path / "rig.overlays.png").width > 1000
    assert min(likeness(Source(data, rig="rig.json"))) > 0.97
    check(Source(data, rig="rig.json"))
    assert "already holds a rig" in omnivorous(*shlex.split(line)[1:])[1]


def test_a_zoomed_camera_goes_from_a_refusal_to_a_report(omnivorous, tiny_model, tmp_path):
    data, rig = write_rig(tmp_path / "data", [truth := camera(0, SIZE)] * 5, SIZE), tmp_path / "rig.json"
    train = "train", "--data", data, "--model", tiny_model, "--max-steps", 1, "--output", tmp_path / "model"
    status, printed = omnivorous(*train)
    assert status == 1
    assert f"omnivorous register {tiny_model} --data {data} --output rig.json" in printed
    assert error(register(tiny_model, data, rig).homographies["thermal"], truth, SIZE) < 1
    assert omnivorous(*train, "--rig", rig)[0] == 0
    assert omnivorous("evaluate", tmp_path / "model", "--data", data, "--rig", rig, "--output", tmp_path / "r")[0] == 0


def test_hand_held_frames_get_their_own_transforms_in_every_split(sift, tiny_model, tmp_path):
    data = tmp_path / "data"
    write_rig(data / "train", map(camera, range(6)))
    write_rig(data / "test", map(camera, range(6, 8)), first=6)
    save(data / "train", 2, thermal=np.full(SMALL, 9, np.uint16))
    rig = register(tiny_model, data, tmp_path / "rig.json", max_scenes=5)
    assert rig.moving == ["thermal"]
    moved = Source(data.rename(tmp_path / "moved"), rig=tmp_path / "rig.json")
    found = likeness(moved) + likeness(moved, "test")
    assert len(found) == 7
    assert min(found) > 0.95


def test_a_rigid_rig_lists_only_the_frames_that_stray(sift, tiny_model, tmp_path):
    write_rig(tmp_path / "data", [camera(0)] * 6 + [camera(0) + np.eye(3, k=2) * 15])
    rig = register(tiny_model, tmp_path / "data", tmp_path / "rig.json")
    assert ([frame.name for frame in rig.frames["thermal"].values()], rig.moving) == (["06_thermal.png"], [])
    write_rig(tmp_path / "data", [camera(0)], first=7)
    assert min(likeness(Source(tmp_path / "data", rig=rig))) > 0.95


@pytest.mark.parametrize(("shift", "kept"), [(0, 8), (15, 7)])
def test_an_unmatched_frame_is_left_out_only_where_others_stray(sift, tiny_model, tmp_path, shift, kept):
    data = write_rig(tmp_path / "data", [camera(0)] * 7 + [camera(0) + np.eye(3, k=2) * shift])
    save(data, 2, thermal=seen(scene(50)[1] * np.uint16(99), camera(0)))
    assert load_scenes(Source(data, rig=register(tiny_model, data, tmp_path / "rig.json"))).count == kept


def test_a_calibrated_lens_is_undone_and_parallax_is_reported(sift, omnivorous, tiny_model, tmp_path):
    matrix, distortion = np.array([[130.0, 0, 80], [0, 130, 80], [0, 0, 1]]), np.array([-0.3, 0.1, 0, 0, 0])
    (tmp_path / "ir.json").write_text(json.dumps({"K": matrix.tolist(), "D": distortion.tolist()}))
    pixels = np.mgrid[:160, :160][::-1].reshape(2, 1, -1).transpose(1, 2, 0).astype(np.float32)
    straight = cv2.undistortPoints(pixels, matrix, distortion, P=matrix).reshape(160, 160, 2)
    shown = cv2.perspectiveTransform(straight, truth := camera(0))
    for number in range(5):
        grey = scene(number)[1]
        save(tmp_path / "bent", number, rgb=grey, thermal=cv2.remap(grey, shown, None, 1, None, cv2.BORDER_REPLICATE))
        save(tmp_path / "near", number, rgb=grey, thermal=np.vstack([grey[:84], np.roll(grey[84:], 9, axis=1)]))
    rig = register(tiny_model, tmp_path / "bent", tmp_path / "a.json", calibration={"ir": tmp_path / "ir.json"})
    assert error(rig.homographies["thermal"], truth) < 0.8
    assert min(likeness(Source(tmp_path / "bent", rig=tmp_path / "a.json"))) > 0.95
    printed = omnivorous("register", tiny_model, "--data", tmp_path / "near", "--output", tmp_path / "b.json")[1]
    assert "parallax is too large" in printed


def test_apply_keeps_values_and_masks_move_with_their_camera(sift, tiny_model, tmp_path):
    data, out, truth = write_rig(tmp_path / "data", [camera(0)] * 5), tmp_path / "out", camera(0)
    (data / "depth").mkdir()
    for number in range(5):
        ids, grey = scene(number)
        mask = Image.fromarray(seen(ids, truth, flags=cv2.INTER_NEAREST))
        mask.putpalette(np.random.default_rng(0).integers(0, 256, 768, np.uint8).tobytes())
        (data / "seg").mkdir(exist_ok=True)
        mask.save(data / "seg" / f"{number:02}.png")
        tifffile.imwrite(data / "depth" / f"{number:02}.tif", grey / np.float32(7))
    rig = register(tiny_model, data, tmp_path / "rig.json", apply=out)
    assert rig.follows == {"seg": "thermal"}
    assert rig.homographies["seg"] == rig.homographies["thermal"]
    assert np.array_equal(rig.homographies["depth"], np.eye(3))
    origins = json.loads((out / "origins.json").read_text())
    assert len(origins) == 20
    for name, origin in origins.items():
        new, old = Image.open(out / name), Image.open(origin)
        assert (new.mode, new.getpalette(), new.size) == (
            old.mode,
            old.getpalette(),
            Image.open(out / "rgb/00.png").size,
        )
        assert np.isin(new, old).all()
    assert min(likeness(out)) > 0.95
    with pytest.raises(InputError, match="already holds registered frames"):
        register(tiny_model, Source(data, rig=rig), apply=out)
    register(tiny_model, Source(data, modalities=["rgb", "thermal"], rig=rig), apply=out, overwrite=True)
    assert load_scenes(out).modalities == ["rgb", "thermal"]
    (out / "rgb/mine.txt").touch()
    with pytest.raises(InputError, match=r"mine\.txt is in the way"):
        register(tiny_model, Source(data, rig=rig), apply=out, overwrite=True)


def test_written_frames_keep_their_splits_and_sequences(tiny_model, tmp_path):
    for place in ("train/day_1", "train/day_2", "test/day_3"):
        write_rig(tmp_path / "data" / place, [camera(0)] * 2)
    (rig := tmp_path / "rig.json").write_text(json.dumps({"homographies": {"thermal": camera(0).tolist()}}))
    register(tiny_model, Source(tmp_path / "data", rig=rig), apply=tmp_path / "out")
    assert (tmp_path / "out/train/day-0002/thermal/01.png").exists()
    assert [len(likeness(tmp_path / "out", purpose)) for purpose in ("train", "test")] == [4, 2]


def test_labels_stay_on_the_frames_that_they_were_drawn_for(tmp_path):
    for number in range(2):
        ids = scene(number)[0]
        own = seen(ids, camera(0), flags=cv2.INTER_NEAREST)
        save(tmp_path / "data", number, rgb=ids, depth=own + np.uint16(1000))
        save(tmp_path / "on_photos", number, seg=ids)
        save(tmp_path / "on_depth", number, seg=own)
    fields = {"homographies": {"depth": camera(0).tolist()}, "sizes": {"rgb": SIZE}}
    (rig := tmp_path / "rig.json").write_text(json.dumps(fields))
    for folder in ("on_photos", "on_depth"):
        examples = load_labelled(Source(tmp_path / "data", rig=rig), "train", "depth", "seg", Labels(tmp_path / folder))
        views, label = examples.read(1, ["depth"], [])
        assert (views["depth"] - 1000 == label).float().mean() > 0.93


def test_views_of_other_scenes_give_no_rig_and_do_not_stop_training(sift, check, tiny_model, tmp_path):
    for number in range(6):
        save(tmp_path, number, rgb=scene(number)[1], thermal=scene(number + 50)[1])
    check(tmp_path)
    with pytest.raises(InputError, match="0 of 6 thermal frames could be matched"):
        register(tiny_model, tmp_path, tmp_path / "rig.json")
    assert not (tmp_path / "rig.json").exists()


@pytest.mark.parametrize(
    "homography",
    [
        np.eye(3) + np.eye(3, k=2) * 6,
        np.array([[0.7, 0, 30], [0, 0.75, 10], [0, 0, 1]]),
        np.array([[-1.0, 0, 191], [0, -1, 143], [0, 0, 1]]),
    ],
    ids=["shifted", "zoomed", "upside down"],
)
def test_the_check_stops_views_that_lie_elsewhere(sift, check, tmp_path, homography):
    write_rig(tmp_path, [homography] * 6, SIZE)
    with pytest.raises(InputError, match=r"thermal lies about \d+% .* off rgb"):
        check(tmp_path)
    check(Source(tmp_path, registered=True))


def test_the_check_passes_views_that_nearly_line_up_without_matching(check, tmp_path, monkeypatch):
    monkeypatch.delattr(Matcher, "match_values")
    check(write_rig(tmp_path, [np.diag([2, 2, 1.0]) + np.eye(3, k=2) * 1.5] * 6, (96, 72)))
