import json
import pickle

import cv2
import numpy as np
import pytest
from PIL import Image

from omnivorous_hf import InputError, load_scenes
from omnivorous_hf.data.cameras.calibration import Camera
from omnivorous_hf.data.cameras.calibration_files import read_calibration
from omnivorous_hf.data.cameras.rig import frame_key

SIZE, OTHER = (160, 120), (100, 100)
H = np.array([[1.1, 0.05, 20], [-0.04, 0.9, 15], [2e-4, 1e-4, 1]])
K, D = np.array([[90.0, 0, 50], [0, 92, 49], [0, 0, 1]]), np.array([[-0.25, 0.05, 0.004, -0.003, 0]])


def pixels(size):
    return np.mgrid[: size[1], : size[0]][::-1].reshape(2, -1).T.astype(float)


def write_ramps(root, homographies, size=OTHER, lens=None):
    """The photo's red is its x, and its green its y. Depth is 100 times the x that it shows, and thermal the y."""
    photo = np.c_[pixels(SIZE), np.zeros(SIZE[0] * SIZE[1])].reshape(*SIZE[::-1], 3).astype(np.uint8)
    points = pixels(size)[None]
    points = lens.undistortPoints(points, K, D[:, :4], P=K).reshape(1, -1, 2) if lens else points
    for number, homography in enumerate(homographies):
        shown = (100 * (100 + cv2.perspectiveTransform(points, homography))).reshape(*size[::-1], 2).astype(np.uint16)
        for name, values in ("rgb", photo), ("depth", shown[..., 0]), ("thermal", shown[..., 1]):
            (root / name).mkdir(exist_ok=True, parents=True)
            Image.fromarray(values).save(root / name / f"{number}.png")
    return root


def mounted(root, **fields):
    fields = {"homographies": {"depth": H.tolist(), "IR": (-2 * H).tolist()}} | fields
    (root / "rig.json").write_text(json.dumps(fields))
    scenes = load_scenes(root)
    scenes.mount(root / "rig.json")
    return pickle.loads(pickle.dumps(scenes))


def assert_aligned(scenes, number=0):
    views = scenes.read(scenes.fetch(number))
    for name, at in ("depth", views["rgb"][0]), ("thermal", views["rgb"][1]):
        error = views[name][0] / 100 - 100 - 255 * at
        assert abs(error.mean()) < 0.05
        assert error.abs().max() < 1.6  # half a pixel of the map, which a lens stretches
    return views


def test_a_rig_lays_views_on_the_photo_and_crops_to_what_all_see(tmp_path):
    views = assert_aligned(mounted(write_ramps(tmp_path, [H])))
    a, b, c, d = cv2.perspectiveTransform(np.array([[[0.0, 0], [99, 0], [99, 99], [0, 99]]]), H)[0]
    assert views["rgb"].shape[1:] == pytest.approx((c[1] - a[1], b[0] - d[0]), abs=3)
    assert np.isin(views["depth"], np.array(Image.open(tmp_path / "depth/0.png"))).all()


def test_a_rig_holds_for_resized_frames_but_not_for_another_shape(tmp_path):
    write_ramps(tmp_path, [H @ [[0.5, 0, -0.25], [0, 0.5, -0.25], [0, 0, 1]]], (200, 200))
    assert_aligned(mounted(tmp_path, sizes={"rgb": SIZE, "depth": OTHER, "thermal": OTHER}))
    with pytest.raises(InputError, match="is 200 x 200, and the rig is for 100 x 50"):
        assert_aligned(mounted(tmp_path, sizes={"depth": (100, 50)}))


@pytest.mark.parametrize(("library", "model"), [(cv2, "plumb_bob"), (cv2.fisheye, "equidistant")])
def test_a_lens_is_undone(tmp_path, library, model):
    lens = Camera(size=OTHER, matrix=K, distortion=D[0, :4], model=model)
    assert lens.project(3 * lens.rays(pixels((9, 9)) * 5 + 30)) == pytest.approx(pixels((9, 9)) * 5 + 30, abs=1e-4)
    lenses = dict.fromkeys(("depth", "thermal"), lens.model_dump())
    assert_aligned(mounted(write_ramps(tmp_path, [H], lens=library), lenses=lenses))


def test_each_frame_may_have_its_own_transform(tmp_path):
    own = [H + np.array([[0, 0, 7 * number], [0, 0, number], [0, 0, 0]]) for number in range(4)]
    write_ramps(tmp_path, own)
    listed = [own[0].tolist(), None, own[2].tolist()]
    frames = {
        name: {frame_key(tmp_path / name / f"{n}.png"): {"homography": matrix} for n, matrix in enumerate(listed)}
        for name in ("depth", "thermal")
    }
    scenes = mounted(tmp_path, frames=frames, moving=list(frames))
    assert scenes.count == 3
    assert_aligned(scenes, 1)
    with pytest.raises(InputError, match=r"3\.png: the rig has a transform for each frame, and none for this one"):
        assert_aligned(scenes, 2)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"format_version": 2, "homographies": 0}, "newer omnivorous-hf"),
        ({"homographies": {"depth": np.ones((3, 3)).tolist()}}, "depth: a homography must be invertible"),
        ({"homographies": {"depth": H[:2].tolist()}}, "is not a rig"),
        ({"homographies": {"depth": [[1, 0, 900], [0, 1, 0], [0, 0, 1]], "thermal": H.tolist()}}, "do not overlap"),
        ({"homographies": {"thremal": H.tolist()}}, "the rig is for thremal"),
    ],
)
def test_a_wrong_rig_is_explained(tmp_path, fields, message):
    with pytest.raises(InputError, match=message):
        assert_aligned(mounted(write_ramps(tmp_path, [H]), **fields))


ROS = f"""image_width: 100
image_height: 100
camera_name: narrow_stereo
camera_matrix:
  rows: 3
  cols: 3
  data: {K.ravel().tolist()}
distortion_model: plumb_bob
distortion_coefficients:
  rows: 1
  cols: 5
  data: {D[0].tolist()}
"""
ECHO = "height: 100\nwidth: 100\ndistortion_model: plumb_bob\nd:\n{}k:\n{}---\n".format(
    *("".join(f"- {number}\n" for number in values.flat) for values in (D, K))
)


@pytest.mark.parametrize("form", ["yml", "xml", "json", "old.yml", "ros", "echo", "lists"])
def test_calibration_files(tmp_path, form):
    path = tmp_path / f"camera.{form}"
    texts = {"ros": ROS, "echo": ECHO, "lists": json.dumps({"mtx": K.tolist(), "dist": D.tolist()}, indent="\t")}
    if form not in texts:
        file = cv2.FileStorage(path, cv2.FILE_STORAGE_WRITE)
        file.write("cameraMatrix", K)
        file.writeComment("flags: +fix_k3")
        file.write("dist_coeffs", D)
        file.release()
    text = texts.get(form) or path.read_text()
    path.write_text(text.replace("%YAML 1.2", "%YAML:1.0") if form == "old.yml" else text)
    assert read_calibration(path, OTHER) == Camera(size=OTHER, matrix=K, distortion=D[0])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[1, 2", "is no calibration file"),
        ("M1: [1]\nM2: [1]", "needs camera_matrix"),
        (ROS.replace("90.0", "0"), "focal lengths above 0"),
        (ROS.replace("plumb_bob", "double_sphere"), "model"),
        (f"K: {K.tolist()}\nD: {D[0, :4].tolist()}", "either lens model"),
        (f"K: {(K * [[2], [2], [1]]).tolist()}\nD: []", "Add the image_width"),
    ],
)
def test_a_doubtful_calibration_is_explained(tmp_path, text, message):
    (path := tmp_path / "camera.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_calibration(path, OTHER)
