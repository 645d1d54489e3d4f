import json
import os
import re
import shlex
import shutil
import sqlite3
import struct
import sys
import tracemalloc
from pathlib import Path

import cv2
import numpy as np
import pytest
from conftest import SHARED, needs_shared
from recorder import MS, START, Recorder, depth, photo, rvl, write_bag, write_video

from omnivorous_hf import read_map
from omnivorous_hf.cli import main
from omnivorous_hf.data.sources import Source, load_scenes
from omnivorous_hf.data.sources.frames import find_frames
from omnivorous_hf.data.sources.recordings import Origin, cache, origin_of
from omnivorous_hf.model.errors import InputError
from omnivorous_hf.model.files import load
from omnivorous_hf.model.modalities import MODALITIES

KINDS = ["bag", "bag-lz4", "bag-bz2", "db3", "db3-message", "db3-file", "mcap", "mcap-storage", "mcap-file"]
COLOUR, DEPTH = "/camera/color/image_raw", "/camera/depth/image_raw"


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("OMNIVOROUS_CACHE", str(folder := tmp_path_factory.mktemp("cache")))
    return folder / "recordings"


def rows_of(location, **settings):
    scenes = load_scenes(Source(location, hold_out=False, **settings))
    return [{name: row[name] for name in scenes.modalities if row.get(name)} for row in scenes.rows]


def times_of(location, start=START, **settings):
    """In milliseconds."""
    return [
        tuple((origin_of(path).time - start) / MS for path in row.values()) for row in rows_of(location, **settings)
    ]


def values_of(path):
    return load(path).values.squeeze()


def topics_of(location, **settings):
    return {name: origin_of(path).topic for name, path in rows_of(location, **settings)[0].items()}


@pytest.mark.parametrize("kind", KINDS)
def test_frames_pair_by_their_headers_and_keep_their_values(tmp_path, kind, caplog):
    with Recorder(tmp_path / "run", kind) as bag:
        for number in range(12):
            if number not in (3, 7):
                bag.image(COLOUR, 100 * number, photo(number))
            if number not in (2, 7, 11):  # and it arrives two frames late
                bag.image(DEPTH, 100 * number + 30, depth(number), arrival=100 * number + 205)
        bag.image(COLOUR, 400, photo(4), arrival=1500)
    before, kept = sorted(tmp_path.rglob("*")), [0, 1, 4, 5, 6, 8, 9, 10]
    for location in {bag.path, *bag.path.glob("run*")}:
        assert times_of(location) == [(100 * number, 100 * number + 30) for number in kept]
        for number, row in zip(kept, rows_of(location), strict=True):
            assert np.array_equal(values_of(row["rgb"]), photo(number))
            assert np.array_equal(read_map(row["depth"], "depth"), depth(number))
    assert not caplog.text
    assert sorted(tmp_path.rglob("*")) == before


def test_streams_of_other_rates_use_no_frame_twice(tmp_path):
    with Recorder(tmp_path / "run") as bag:
        for number in range(30):  # one stream after the other, and the last backwards
            bag.image(COLOUR, 30 * number, photo(number))
        for number in range(8):
            bag.image("/boson/image_raw", 110 * number + 2, depth(number), "mono16")
        for number in reversed(range(15)):
            bag.image(DEPTH, 60 * number + 1, depth(number))
    rows = [{name: (origin_of(path).time - START) // MS for name, path in row.items()} for row in rows_of(bag.path)]
    assert [(row["rgb"], row["depth"]) for row in rows if "depth" in row] == [(60 * n, 60 * n + 1) for n in range(15)]
    nearest = [(30 * round((110 * n + 2) / 30), 110 * n + 2) for n in range(8)]
    assert [(row["rgb"], row["thermal"]) for row in rows if "thermal" in row] == nearest
    assert times_of(bag.path, modalities=["rgb", "thermal"]) == nearest


@pytest.mark.parametrize("stamp", [lambda time: None, lambda time: time - 10**9])
def test_streams_with_no_common_clock_pair_as_they_arrived(tmp_path, stamp, caplog):
    with Recorder(tmp_path / "run") as bag:
        for number in range(4):
            bag.image(COLOUR, 100 * number, photo(number))
            bag.image(DEPTH, stamp(100 * number), depth(number), arrival=100 * number + 20)
    assert [values_of(row["depth"]).tolist() for row in rows_of(bag.path)] == [depth(n).tolist() for n in range(4)]
    assert "not stamped by one clock" in caplog.text


def test_streams_that_never_meet_are_refused(tmp_path):
    with Recorder(tmp_path / "run") as bag:
        for number in range(3):
            bag.image(COLOUR, 100 * number, photo(number))
            bag.image(DEPTH, 100 * number + 500, depth(number))
    with pytest.raises(InputError, match="no two frames are within 60 ms"):
        rows_of(bag.path)


def encoded(encoding):
    """What a camera sends of a photo, and the photo's values within a tolerance."""
    rgb, wide = photo(0), photo(0).astype(np.uint16) * 256 + 3
    if encoding.startswith("bayer"):
        full = wide if encoding.endswith("16") else rgb
        channel = np.tile(np.reshape(["rgb".index(letter) for letter in encoding[6:10]], (2, 2)), (24, 32))
        return np.take_along_axis(full, channel[..., None], 2)[..., 0], full, 0.01 * full.max()
    y, u, v = np.moveaxis(rgb @ [[0.257, -0.148, 0.439], [0.504, -0.291, -0.368], [0.098, 0.439, -0.071]], 2, 0)
    y, u, v = np.uint8(y + 16.5), np.uint8(u + 128.5), np.uint8(v + 128.5)  # BT.601
    uv, vu = (np.dstack(pair)[:, ::2].reshape(48, 64) for pair in ((u, v), (v, u)))
    opaque = np.full((48, 64), 255, np.uint8)
    return {
        "rgb8": (rgb, rgb, 0),
        "bgr8": (rgb[..., ::-1], rgb, 0),
        "8UC3": (rgb[..., ::-1], rgb, 0),
        "rgba8": (np.dstack([rgb, opaque]), rgb, 0),
        "bgra8": (np.dstack([rgb[..., ::-1], opaque]), rgb, 0),
        "bgr16": (wide[..., ::-1], wide, 0),
        "mono8": (rgb[..., 0], rgb[..., 0], 0),
        "mono16": (wide[..., 0], wide[..., 0], 0),
        "16UC1": (depth(0), depth(0), 0),
        "32FC1": (np.float32(depth(0) / 1000), np.float32(depth(0) / 1000), 0),
        "yuv422": (np.dstack([uv, y]), rgb, 3),
        "yuv422_yuy2": (np.dstack([y, uv]), rgb, 3),
        "nv12": (np.vstack([y, uv[::2]]), rgb, 4),
        "nv21": (np.vstack([y, vu[::2]]), rgb, 4),
        "nv24": (np.vstack([y, np.dstack([u, v]).reshape(96, 64)]), rgb, 1),
    }[encoding]


ENCODINGS = "rgb8 bgr8 8UC3 rgba8 bgra8 bgr16 mono8 mono16 16UC1 32FC1 yuv422 yuv422_yuy2 nv12 nv21 nv24"
ENCODINGS += " bayer_rggb8 bayer_bggr8 bayer_gbrg8 bayer_grbg8 bayer_rggb16"


@pytest.mark.parametrize("encoding", ENCODINGS.split())
def test_raw_encodings_with_padding_and_either_byte_order(tmp_path, encoding):
    sent, expected, tolerance = encoded(encoding)
    with Recorder(tmp_path / "run", "mcap") as bag:
        for time, (padding, big) in enumerate([(0, False), (0 if encoding == "nv24" else 5, True)]):
            bag.image(COLOUR, time, sent, encoding, padding=padding, big=big, height=48)
    first, second = map(values_of, find_frames(bag.path, "rgb")[0])
    assert np.array_equal(first, second)
    assert first.dtype == expected.dtype
    assert np.abs(first - expected.astype(float)).mean() <= tolerance


def test_compressed_images_and_depth(tmp_path):
    holed = depth(0)
    holed[5:9, 3:40], holed[-1, -3:], holed[0, :2] = 0, 0, (60000, 1)
    inverse = np.where(holed > 0, depth(0), 0).astype(np.uint16)
    settings, png = struct.pack("<iff", 0, 10100, -1009), lambda values: cv2.imencode(".png", values)[1].tobytes()
    jpeg, mosaic = cv2.imencode(".jpg", photo(0)[..., ::-1])[1], encoded("bayer_grbg8")[0]
    with Recorder(tmp_path / "run", "db3") as bag:
        bag.compressed(f"{COLOUR}/compressed", 0, png(photo(0)[..., ::-1]), "rgb8; png compressed bgr8")
        bag.compressed(f"{COLOUR}/compressed", 1, jpeg.tobytes(), "jpeg")
        bag.compressed(f"{COLOUR}/compressed", 2, png(mosaic), "bayer_grbg8; png compressed ")
        for time, (kind, values) in enumerate((kind, v) for kind, v in (("16UC1", holed), ("32FC1", inverse))):
            bag.compressed("/z/compressedDepth", 2 * time, settings + png(values), f"{kind}; compressedDepth")
            bag.compressed("/z/compressedDepth", 2 * time + 1, settings + rvl(values), f"{kind}; compressedDepth rvl")
    lossless, lossy, bayer = map(values_of, find_frames(bag.path, "rgb")[0])
    assert np.array_equal(lossless, photo(0))
    assert np.abs(lossy - cv2.imdecode(jpeg, cv2.IMREAD_COLOR_RGB).astype(int)).max() <= 1
    assert np.abs(bayer - photo(0).astype(int)).mean() < 2
    maps = list(map(values_of, find_frames(bag.path, "depth")[0]))
    assert np.array_equal(maps[:2], [holed] * 2)
    np.testing.assert_allclose(maps[2:], [np.where(holed > 0, 10100 / (inverse + 1009.0), np.nan)] * 2, rtol=1e-6)


def test_a_bad_frame_is_left_out_and_an_unknown_encoding_named(tmp_path, caplog):
    with Recorder(tmp_path / "run") as bag:
        for number in range(3):
            bag.image(COLOUR, 100 * number, photo(number), length=500 if number == 0 else None)
            bag.image(DEPTH, 100 * number, depth(number))
            bag.image("/thermal/image", 100 * number, depth(number), "flir14")
    assert times_of(bag.path) == [(100, 100), (200, 200)]
    assert f"run.bag#{COLOUR}@1700000000.000000000: its data is not" in caplog.text
    with pytest.raises(InputError, match="encoding 'flir14' is unknown"):
        rows_of(bag.path, columns={"rgb": COLOUR, "thermal": "/thermal/image"})


def test_frames_that_barely_differ_are_thinned(tmp_path):
    random, shown = np.random.default_rng(0), [(0, 0)] * 15 + [(1, 1), (1, 2)] + [(3, 3)] * 15
    with Recorder(tmp_path / "run") as bag:
        for time, (number, _) in enumerate(shown):
            bag.image(COLOUR, 100 * time, np.uint8(photo(number) + random.normal(0, 2, (48, 64, 3))))
        for time, (_, number) in enumerate(shown):
            noisy = (depth(number) + random.normal(0, 5, (48, 64))) * (random.random((48, 64)) > 0.05)
            bag.image(DEPTH, 100 * time, np.uint16(noisy))
    assert times_of(bag.path) == [(0, 0), (1500, 1500), (1600, 1600), (1700, 1700)]
    assert len(list(Path(rows_of(bag.path)[0]["rgb"]).parent.glob("*.npy"))) == 4
    assert [len(find_frames(bag.path, "rgb", thin)[0]) for thin in (False, True)] == [32, 3]


def with_topics(path, topics):
    with Recorder(path, "mcap") as bag:
        for topic in topics.split():
            name, _, encoding = topic.partition(":")
            values = {"": photo(0), "mono8": photo(0)[..., 0], "32FC1": np.float32(depth(0))}.get(encoding, depth(0))
            bag.image(name, 0, values, encoding)
    return bag.path


@pytest.mark.parametrize(
    ("rgb", "other", "unused"),
    [
        (
            "/camera/color/image_raw",
            "depth=/camera/aligned_depth_to_color/image_raw:16UC1",
            "/camera/depth/image_rect_raw:16UC1 /camera/infra1/image_rect_raw:mono8 "
            "/camera/infra2/image_rect_raw:mono8 /camera/aligned_depth_to_infra1/image_raw:16UC1",
        ),
        (
            "/camera/rgb/image_rect_color",
            "depth=/camera/depth_registered/image_raw:16UC1",
            "/camera/rgb/image_mono:mono8 /camera/rgb/image_color "
            "/camera/ir/image_raw:mono16 /camera/depth/image:32FC1",
        ),
        (
            "/rgb/image_raw",
            "depth=/depth_to_rgb/image_raw:16UC1",
            "/depth/image_raw:16UC1 /rgb_to_depth/image_raw /ir/image_raw:mono16",
        ),
        (
            "/zed/rgb/image_rect_color",
            "depth=/zed/depth/depth_registered:32FC1",
            "/zed/left/image_rect_color /zed/right/image_rect_color /zed/confidence/confidence_map:32FC1",
        ),
        ("/depth_camera/image_raw", "depth=/depth_camera/depth/image_raw:32FC1", "/depth/colorized"),
        ("/wrist/image", "depth=/wrist/range:32FC1", ""),
        ("/usb_cam/image_raw", "thermal=/thermal/image_color", "/usb_cam/debug/image /fisheye/image:mono8"),
        ("/flir_camera/image_raw", "thermal=/flir_boson/image_raw:mono16", "/mystery:mono16"),
        ("/visible/image", "thermal=/ir/image:mono8", ""),
    ],
)
def test_topics_of_usual_drivers(tmp_path, rgb, other, unused):
    modality, topic = other.split("=")
    path = with_topics(tmp_path / "run", f"{unused} {topic} {rgb}")
    assert topics_of(path) == {"rgb": rgb, modality: topic.partition(":")[0]}


def test_of_several_cameras_the_error_prints_what_chooses(tmp_path, omnivorous):
    path = with_topics(tmp_path / "run", "/front/rgb /front/depth:16UC1 /rear/rgb /rear/depth:16UC1")
    status, text = omnivorous("inspect", path)
    options = re.findall(r"--columns (\S+[^,.\s])", text)
    assert status == 1
    assert re.search(r"/rear/depth +depth", text)
    assert options == ["rgb=/front/rgb,depth=/front/depth", "rgb=/rear/rgb,depth=/rear/depth"]
    status, text = omnivorous("inspect", path, "--columns", options[1], "--output", tmp_path / "sheet")
    assert status == 0
    assert "/front/rgb  rgb, not used" in text
    assert topics_of(path, columns={"rgb": "rear/rgb"}) == {"rgb": "/rear/rgb", "depth": "/rear/depth"}
    with pytest.raises(InputError, match="Choose with") as refusal:
        find_frames(path, "depth")
    address = shlex.split(str(refusal.value).removesuffix("."))[-1]
    assert origin_of(find_frames(address, "depth")[0][0]).topic == "/rear/depth"
    with pytest.raises(InputError, match="--modality depth"):
        find_frames(address, None)


def test_sensors_of_ones_own(tmp_path):
    known, path = set(MODALITIES), with_topics(tmp_path / "run", "/scanner/mri:mono16 /scanner/ct/image:32FC1 /x:16UC1")
    videos = [write_video(tmp_path / name, [photo(0)]) for name in ("a.mp4", "b.mp4")]
    try:
        assert topics_of(path, modalities=["mri", "ct"]) == {"mri": "/scanner/mri", "ct": "/scanner/ct/image"}
        assert topics_of(path, columns={"sonar": "/x", "ct": "/scanner/mri"}) == {"sonar": "/x", "ct": "/scanner/mri"}
        assert rows_of("radar={},swir={}".format(*videos))[0].keys() == {"radar", "swir"}
    finally:
        for name in MODALITIES.keys() - known:
            del MODALITIES[name]


def seen_by(matrix, distortion, size, turn, shift):
    """The depth of a slanted wall with a board before it, from a camera at this place in the robot."""
    pixels = np.indices(size)[::-1].reshape(2, -1).T.astype(float)
    plane = cv2.undistortPoints(pixels[:, None], matrix, np.array(distortion, float)).reshape(-1, 2)
    rays = np.c_[plane, np.ones(len(plane))] @ cv2.Rodrigues(np.array(turn, float))[0].T
    wall, board = (3 - np.dot(shift, [0.3, 0, 1])) / (rays @ [0.3, 0, 1]), (1 - shift[2]) / rays[:, 2]
    return np.where((np.abs(shift + board[:, None] * rays)[:, :2] < 0.2).all(1), board, wall).reshape(size)


@pytest.mark.parametrize("layout", ["bag", "mcap", "realsense"])
def test_depth_is_projected_into_the_colour_camera(tmp_path, layout):
    colour = np.array([[150, 0, 82], [0, 150, 58], [0, 0, 1.0]]), (0.1, -0.05, 0.002, 0, 0), (120, 160)
    ranger = np.array([[70, 0, 50], [0, 70, 41], [0, 0, 1.0]]), (0, 0, 0, 0, 0), (80, 100)
    poses = ((0.02, -0.03, 0.04), (0.03, 0.01, 0.05)), ((0, 0.02, 0), (-0.06, 0, 0))
    metres, unit = seen_by(*ranger, *poses[1]), {"bag": 0.001, "mcap": 1, "realsense": 0.00025}[layout]
    stored = np.float32(metres) if unit == 1 else np.uint16(metres / unit + 0.5)
    with Recorder(tmp_path / "run", "mcap" if layout == "mcap" else "bag") as bag:
        names = ["/device_0/sensor_1/Color_0", "/device_0/sensor_0/Depth_0"] if layout == "realsense" else ["/c", "/d"]
        for name, (matrix, lens, size), (turn, shift), values in zip(
            names, (colour, ranger), poses, (photo(0, colour[2]), stored), strict=True
        ):
            if layout == "realsense":
                back = -cv2.Rodrigues(np.negative(turn))[0] @ shift
                bag.write(f"{name}/tf/0", bag.transform(np.negative(turn), back))
                bag.write(f"{name[:18]}/option/Depth Units/value", bag.new("std_msgs/Float32", data=unit))
                bag.camera(f"{name}/info/camera_info", "", size, matrix, lens)
                bag.image(f"{name}/image/data", 0, values, frame="0", tail=struct.pack("<f", unit))
            else:
                bag.link("robot", f"{name}_link", (0, 0, 0), shift)
                bag.link(f"{name}_link", f"{name}_optical", turn, (0, 0, 0), "/tf")
                bag.link("map", "robot", turn, shift, "/tf")
                bag.camera(f"{name}/camera_info", f"{name}_optical", size, matrix, lens)
                bag.image(f"{name}/image_raw", 0, values, frame=f"{name}_optical")
    [row] = rows_of(bag.path)
    laid, expected = read_map(row["depth"], "depth") * unit, seen_by(*colour, *poses[0])
    assert (np.abs(laid / expected - 1) < 0.01).mean() > 0.95  # the rest is the board's rim and its shadow
    assert np.abs(laid / expected - 1)[cv2.dilate(expected, np.ones((7, 7))) < 1.2].max() < 0.003
    assert np.array_equal(values_of(find_frames(bag.path, "depth")[0][0]), values_of(row["depth"]))


def test_depth_that_has_the_colour_cameras_calibration_stays(tmp_path):
    with Recorder(tmp_path / "run") as bag:
        for name, values in (("/color", photo(0)), ("/depth", depth(0))):
            bag.camera(f"{name}/camera_info", "eye", (48, 64), [[50, 0, 32], [0, 50, 24], [0, 0, 1]], (0.1, 0, 0, 0, 0))
            bag.image(f"{name}/image", 0, values, frame="eye")
    assert np.array_equal(values_of(rows_of(bag.path)[0]["depth"]), depth(0))


@needs_shared
def test_a_real_realsense_bag():
    [row] = rows_of(SHARED / "data/recordings/realsense.bag")
    millimetres = read_map(row["depth"], "depth")
    # In the photo, a hanging bag begins at column 290 of this row, with the wall to its left.
    assert millimetres[215, 298:310].max() < 1550 < 1750 < millimetres[215, 265:280].min()
    assert np.isfinite(millimetres[:, :30]).mean() > 0.95  # the depth camera's own blind strip is out of view


@pytest.mark.parametrize("kind", KINDS)
def test_a_bag_that_was_cut_off_gives_what_it_holds(tmp_path, kind, caplog):
    path = write_bag(tmp_path / "run", 60, kind)
    [file] = [path] if path.is_file() else path.glob("run*")
    os.truncate(file, file.stat().st_size * 6 // 10)
    rows = rows_of(path)
    assert 20 < len(rows) < 40
    assert all(np.array_equal(values_of(row["depth"]), depth(number)) for number, row in enumerate(rows))
    caplog.clear()
    assert rows_of(path) == rows
    assert "was cut off" in caplog.text  # from the cache too


def test_a_ros1_recorder_that_was_killed(tmp_path, caplog):
    """It leaves no index, and its last chunk has no length."""
    data = bytearray(write_bag(tmp_path / "run", 6).read_bytes())
    index, last = data.index(b"index_pos=") + 10, data.rindex(b"size=") + 5
    end = int.from_bytes(data[index : index + 8], "little")
    data[index : index + 8], data[last : last + 8] = bytes(8), bytes(8)
    (killed := tmp_path / "run.bag.active").write_bytes(data[: end - 1000])
    assert len(rows_of(killed)) == 5
    assert "was cut off" in caplog.text


@pytest.mark.parametrize("kind", ["bag", "mcap"])
def test_a_frame_that_a_loss_of_power_left_half_zeros_is_not_used(tmp_path, kind):
    path = write_bag(tmp_path / "run", 4, kind)
    data = (file := path if path.is_file() else path / "run.mcap").read_bytes()
    file.write_bytes(data[: data.index(depth(2).tobytes()) + 999].ljust(len(data), b"\0"))
    assert times_of(path) == [(0, 7), (100, 107)]


def test_a_ros2_recorder_that_was_killed(tmp_path, caplog):
    """It leaves no metadata, and its latest messages in a write-ahead log."""
    whole, killed = write_bag(tmp_path / "whole", 6, "db3") / "whole.db3", tmp_path / "run"
    killed.mkdir()
    database = sqlite3.connect(shutil.copy(whole, tmp_path / "run_0.db3"), isolation_level=None)
    database.executescript(
        f"DELETE FROM messages WHERE id > 4; VACUUM; PRAGMA journal_mode = WAL; ATTACH '{whole}' AS whole;"
        "INSERT INTO messages SELECT * FROM whole.messages WHERE id > 4"
    )
    for name in ("run_0.db3", "run_0.db3-wal"):
        shutil.copy(tmp_path / name, killed)
    database.close()
    shutil.copy(write_bag(tmp_path / "next", 2, "db3", first=6) / "next.db3", killed / "run_1.db3")
    assert times_of(killed) == [(100 * number, 100 * number + 7) for number in range(8)]
    assert "was cut off" in caplog.text


@pytest.mark.parametrize("name", ["a.bag", "a.mcap", "a.db3", "a.mp4", "a.mkv"])
@pytest.mark.parametrize("content", [b"", b"#EXTM3U\n#EXTINF:1,\nb.ts\n" * 9])
def test_what_is_no_recording_is_refused(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=name):
        find_frames(tmp_path / name, "rgb")


def test_a_folder_of_bags_with_splits(tmp_path):
    for name, kind, count in (("train/a", "bag", 2), ("train/test_drive", "mcap", 3), ("test/c", "db3", 4)):
        write_bag(tmp_path / name, count, kind)
    with Recorder(tmp_path / "train/lidar") as bag:
        bag.link("a", "b", (0, 0, 0), (0, 0, 0))
    train, test = (load_scenes(tmp_path, purpose) for purpose in ("train", "test"))
    assert (train.count, len(set(train.rows["sequence"])), test.count) == (5, 2, 4)
    assert len(find_frames(tmp_path, "depth")[0]) == 9


def test_a_tenth_is_held_back(tmp_path):
    path = write_bag(tmp_path / "run", 60)
    train, test = ({*load_scenes(path, purpose).rows["rgb"]} for purpose in ("train", "test"))
    assert (len(train), len(test), train & test) == (54, 6, set())


def number_of(path, count=40):
    return np.argmin([np.abs(values_of(path) - photo(number).astype(int)).mean() for number in range(count)])


@pytest.mark.parametrize("suffix", ["mp4", "mkv", "avi", "ts", "h264"])
def test_videos_of_other_rates_pair_by_time(tmp_path, suffix, caplog):
    fast = write_video(tmp_path / f"a.{suffix}", [photo(number) for number in range(18)], 30)
    slow = write_video(tmp_path / "b.mp4", [photo(20 + number) for number in (0, 1, 3, 5)], 10, numbers=[0, 1, 3, 5])
    rows = rows_of(f"thermal={slow},rgb={fast}")
    assert [(number_of(row["rgb"]), number_of(row["thermal"])) for row in rows] == [
        (3 * n, 20 + n) for n in (0, 1, 3, 5)
    ]
    assert np.abs(values_of(rows[1]["rgb"]) - photo(3).astype(int)).mean() < 4
    assert str(origin_of(rows[2]["thermal"])) == f"{slow}@0.300000000"
    assert not caplog.text


def test_videos_keep_16_bits_and_pair_in_folders_and_by_globs(tmp_path):
    for take in range(2):
        write_video(tmp_path / f"take{take}/color.mov", [np.rot90(photo(take), -1).copy()], rotation=90)
        write_video(tmp_path / f"take{take}/depth.mkv", [depth(take)], codec="ffv1", layout="gray16le")
    for location in (tmp_path, f"rgb={tmp_path}/*/color.mov,depth={tmp_path}/*/depth.mkv"):
        rows = rows_of(location)
        assert [number_of(row["rgb"]) for row in rows] == [0, 1]
        assert np.array_equal([values_of(row["depth"]) for row in rows], [depth(0), depth(1)])
    assert [origin_of(path).recording[-9:] for path in find_frames(tmp_path, None)[0]] == ["color.mov"] * 2
    with pytest.raises(InputError, match="--modality"):
        find_frames(shutil.copy(tmp_path / "take0/depth.mkv", tmp_path / "clip.mkv"), None)


@pytest.mark.parametrize(
    ("suffix", "flags"), [("mp4", "faststart"), ("mp4", "frag_every_frame"), ("mkv", ""), ("avi", "")]
)
def test_a_video_that_was_cut_off_gives_what_it_holds(tmp_path, suffix, flags, caplog):
    path = write_video(
        tmp_path / f"a.{suffix}", [photo(number) for number in range(40)], **{"movflags": flags} if flags else {}
    )
    os.truncate(path, path.stat().st_size * 7 // 10)
    numbers = list(map(number_of, find_frames(path, "rgb")[0]))
    assert numbers[:12] == list(range(12))
    assert numbers == sorted(set(numbers))
    assert "was cut off" in caplog.text


def test_training_on_a_bag_and_one_video(tmp_path, tiny_model, omnivorous):
    bag, video = write_bag(tmp_path / "run", 6, "mcap"), write_video(tmp_path / "a.mp4", [photo(n) for n in range(5)])
    arguments = "train", "--model", tiny_model, "--max-steps", 2, "--output", tmp_path / "out", "--registered"
    status, text = omnivorous(*arguments, "--data", video)
    assert status == 1
    assert "--derive" in text
    assert omnivorous(*arguments, "--data", bag, "--data", video, "--derive", "thermal")[0] == 0
    assert [load_scenes(source).count for source in (bag, Source(video, derive=["thermal"]))] == [6, 5]
    assert omnivorous("evaluate", tmp_path / "out", "--data", bag, "--output", tmp_path / "report")[0] == 0


def test_hits_and_predictions_name_the_recording_and_the_time(tmp_path, tiny_model, omnivorous, capsys):
    bag, index = write_bag(tmp_path / "run", 4), tmp_path / "index.safetensors"
    video = write_video(tmp_path / "a.mp4", [photo(2), photo(0)])
    assert omnivorous("embed", tiny_model, bag, "--output", index)[0] == 0
    assert main(["search", str(index), str(video), "--json"]) == 0
    assert [(found["query"], found["hits"][0]["path"]) for found in json.loads(capsys.readouterr().out)] == [
        (f"{video}@0.000000000", f"{bag}#{COLOUR}@1700000000.200000000"),
        (f"{video}@0.100000000", f"{bag}#{COLOUR}@1700000000.000000000"),
    ]
    assert omnivorous("probe", tiny_model, "--task", "depth", "--data", bag, "--output", tmp_path / "head")[0] == 0
    assert omnivorous("predict", tmp_path / "head", video, "--output", tmp_path / "out")[0] == 0
    names = sorted(path.name for path in (tmp_path / "out").glob("*.npy"))
    assert names == ["a-0.000000000.prediction.npy", "a-0.100000000.prediction.npy"]


def test_an_address_gives_its_frame_again(tmp_path):
    for path in (write_bag(tmp_path / "run #1@2", 3), write_video(tmp_path / "a #1@2.mp4", [photo(0), photo(1)])):
        frame = find_frames(path, "rgb")[0][1]
        address = str(origin_of(frame))
        assert Origin.parse(address) == origin_of(frame)
        assert [file.read_bytes() for file in find_frames(address, "rgb")[0]] == [frame.read_bytes()]
    assert Origin.parse("photo #1@2.png") is origin_of(tmp_path / "1.000000000.png") is None


def test_a_changed_recording_is_unpacked_again(tmp_path):
    path = write_bag(tmp_path / "run", 2)
    [first, _], status = rows_of(path), path.stat()
    assert rows_of(path)[0] == first
    path.write_bytes(write_bag(tmp_path / "other", 2, first=5).read_bytes())
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert number_of(rows_of(path)[0]["rgb"]) == 5


def test_the_cache_drops_only_what_is_idle_and_past_its_bounds(tmp_path, own_cache, monkeypatch):
    used = Path(rows_of(write_bag(tmp_path / "a", 1))[0]["rgb"])
    for name, size, age in (("a" * 32, 60, 0), ("b" * 32, 60, 5), ("c" * 32, 1, 10**7), ("mine", 999, 10**7)):
        (own_cache / name).mkdir()
        (mark := own_cache / name / cache.SIZE).write_text(str(size))
        os.utime(mark, (mark.stat().st_mtime - age,) * 2)
    (own_cache / "dead.used").write_text("b" * 32)
    monkeypatch.setattr(cache, "KEPT_BYTES", 100)
    rows_of(write_bag(tmp_path / "b", 1))
    assert [(own_cache / name).exists() for name in ("a" * 32, "b" * 32, "c" * 32, "mine")] == [
        True,
        False,
        False,
        True,
    ]
    assert used.exists()
    entries = set(own_cache.iterdir())
    monkeypatch.setattr(cache, "SPARE_BYTES", 2**60)
    with pytest.raises(InputError, match="OMNIVOROUS_CACHE"):
        rows_of(write_bag(tmp_path / "c", 1))
    assert set(own_cache.iterdir()) == entries


@pytest.mark.parametrize("kind", ["bag", "db3", "mcap"])
def test_memory_does_not_grow_with_the_frames(tmp_path, kind):
    peaks = []
    for count in (2, 15, 45):
        path = write_bag(tmp_path / f"run{count}", count, kind, (120, 160))
        tracemalloc.start()
        assert len(rows_of(path)) == count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 30 * 30_000  # a scene has 96,000 bytes


def test_without_the_extra_the_error_names_it(tmp_path, monkeypatch):
    path = write_video(tmp_path / "a.mp4", [photo(0)])
    monkeypatch.setitem(sys.modules, "av", None)
    monkeypatch.delitem(sys.modules, "omnivorous_hf.data.sources.recordings.videos", raising=False)
    with pytest.raises(InputError, match=r"omnivorous-hf\[recordings\]"):
        find_frames(path, "rgb")
