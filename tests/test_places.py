"""Poses, confidences, many queries, and their evaluation."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from conftest import REAL_MODEL, touch, write_scenes
from PIL import Image
from recorder import write_video

from omnivorous_hf import Index, InputError, embed, search
from omnivorous_hf.data.sources.generated.solids import generate_scene
from omnivorous_hf.evaluation.places import evaluate_places, place_metrics
from omnivorous_hf.indexing.poses import poses_of

STORED = Path(__file__).parent / "stored/v1"
MATRIX = [f"m{row}{column}" for row in range(3) for column in range(4)]
TURNS, PLACES = np.random.default_rng(0).normal(size=(2, 6, 3))
POSES = np.array([np.c_[cv2.Rodrigues(turn)[0], place] for turn, place in zip(TURNS, PLACES, strict=True)])
ANGLES = np.linalg.norm(TURNS, axis=1, keepdims=True)
QUATERNIONS = np.c_[PLACES, TURNS / ANGLES * np.sin(ANGLES / 2), np.cos(ANGLES / 2)]
FLAT, NUMBERED = POSES.reshape(6, 12), [f"{5 * n:04}.png" for n in range(6)]
TIMES = 1305031102.175304 + np.arange(6) / 30


def table(header, keys, values, separator=","):
    rows = [[*([key] if keys else []), *row] for key, row in zip(keys or values, values, strict=True)]
    return "\n".join(separator.join(map(str, row)) for row in [header, *rows])


def csv(names, values=FLAT):
    return table(["name", *MATRIX], names, values)


FILES = {
    "csv": (NUMBERED, csv([name[:4] for name in NUMBERED])),
    "from a spreadsheet": (NUMBERED, "Run 1\n" + csv(range(0, 30, 5)).replace(",", ";").replace(".", ",")),
    "moved, of another view": (NUMBERED, csv([rf"C:\old\depth\{name}" for name in NUMBERED])),
    "by sequence": (
        [f"{s}/rgb/{n}.png" for s in "ab" for n in range(3)],
        csv([f"{s}/{n}" for s in "ab" for n in "012"]),
    ),
    "by number": ([f"shot_{n}.jpg" for n in range(6)], csv(range(6))),
    "w first": (
        NUMBERED,
        table(["qw", "file", *"xyz", "qx", "qy", "qz"], list(QUATERNIONS[:, 6]), np.c_[NUMBERED, QUATERNIONS[:, :6]]),
    ),
    "tum": (
        [f"{t + 0.004:.6f}.png" for t in TIMES],
        table(["# timestamp tx ty tz qx qy qz qw"], list(TIMES), QUATERNIONS, " "),
    ),
    "tum in nanoseconds": ([f"{t:.6f}.png" for t in TIMES], table([], [int(t * 1e9) for t in TIMES], QUATERNIONS, " ")),
    "tum by number": (NUMBERED, table([], [f"{5 * n:.6e}" for n in range(6)], QUATERNIONS, " ")),
    "kitti": ([f"{n}.png" for n in range(7, 13)], table([], None, FLAT, " ")),
}


@pytest.mark.parametrize("form", FILES)
@pytest.mark.parametrize("chosen", [range(6), [4, 1]], ids=["all", "some"])
def test_each_frame_gets_its_pose(tmp_path, form, chosen):
    names, text = FILES[form]
    (touch(tmp_path, *names) / "poses.txt").write_text(text)
    frames = [tmp_path / names[number] for number in chosen]
    found = poses_of(frames, "rgb", tmp_path / "poses.txt")
    np.testing.assert_allclose([found[frame] for frame in frames], POSES[list(chosen)], atol=1e-9)


@pytest.mark.parametrize(
    ("names", "text", "message"),
    [
        (["a/0.png", "b/0.png"], csv(range(6)), "fits both"),
        (["0.png"], csv([0] * 6), "several poses"),
        (NUMBERED, csv(range(6)), "numbered otherwise"),
        (["c/0.png"], FILES["by sequence"][1], "no pose for a frame"),
        (["1400000000.5.png"], FILES["tum"][1], "no pose for a frame"),
        (["0.png", "9.png"], FILES["kitti"][1], "6 poses for 2 frames"),
        (["0.png"], csv(range(6))[:-60], "line 7"),
        (["0.png"], table(["name", *"abcdefghijkl"], range(6), FLAT), "cannot tell a pose"),
        (["0.png"], table([], None, [np.r_[POSES[0], [[0, 0, 0, 1]]].T.ravel()], " "), "row by row"),
    ],
    ids=range(9),
)
def test_poses_that_are_unclear_are_refused(tmp_path, names, text, message):
    (touch(tmp_path, *names) / "poses.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        poses_of([tmp_path / name for name in names], "rgb", tmp_path / "poses.txt")


def test_hits_carry_poses_through_later_runs(omnivorous, checkpoint, tmp_path):
    photos, index = write_scenes(tmp_path, 5, ["rgb"]) / "rgb", tmp_path / "index"
    (tmp_path / "poses.csv").write_text(csv(range(6), np.r_[FLAT[:4], np.full((2, 12), -np.inf)]))
    embed(checkpoint, photos, index)
    status, text = omnivorous("embed", checkpoint, photos, "--poses", tmp_path / "poses.csv", "--output", index)
    assert (status, "no pose for 1 of the 5" in text, "0 were embedded" in text) == (0, True, True)
    write_scenes(tmp_path, 6, ["rgb"])
    embed(checkpoint, photos, index)
    poses = [hits[0].pose for hits in search(index, photos)]
    np.testing.assert_array_equal(poses[:4], POSES[:4])
    assert poses[4:] == [None, None]


def test_many_queries_get_the_answers_that_each_gets_alone(omnivorous, checkpoint, frames, tmp_path, capsys):
    index, depths = tmp_path / "index", sorted((frames / "test/depth").iterdir())
    embed(checkpoint, frames / "test/rgb", index)
    alone = {str(path): search(index, path, "depth", top=3) for path in depths[:2]}
    queries = [str(depths[1]), str(depths[0]), str(depths[1])]
    capsys.readouterr()
    answers = json.loads(omnivorous("search", index, *queries, "--modality", "depth", "--top", 3, "--json")[1])
    assert [answer["query"] for answer in answers] == queries
    for answer in answers:
        assert answer["hits"] == [pytest.approx(hit.to_dict(), abs=1e-4) for hit in alone[answer["query"]]]
    Image.new("I;16", (32, 32)).save(blank := tmp_path / "blank.png")
    status, text = omnivorous("search", index, blank, frames / "test/depth", "--modality", "depth", "--top", 1)
    assert (status, text.count("/rgb/"), "1 of the 7 queries" in text) == (1, 6, True)


def test_a_video_is_a_map_with_times_and_poses(checkpoint, frames, tmp_path, monkeypatch):
    monkeypatch.setenv("OMNIVOROUS_CACHE", str(tmp_path / "cache"))
    write_video(
        video := tmp_path / "run.mkv",
        [np.array(Image.open(path)) for path in sorted(frames.glob("test/rgb/*"))],
        rate=10,
    )
    (tmp_path / "poses.txt").write_text(table([], list(np.arange(6) / 10), QUATERNIONS, " "))
    index = embed(checkpoint, video, tmp_path / "index", poses=tmp_path / "poses.txt")
    hits = search(index, video)[3]
    best = hits[0].to_dict()
    assert (best["path"], best["recording"], best["time"]) == (hits.query, str(video), pytest.approx(0.3))
    np.testing.assert_allclose(best["pose"], POSES[3], atol=1e-9)


def test_a_format_1_index_takes_new_rows_and_ranks_by_cosine(tmp_path):
    index, model = shutil.copy(STORED / "index.safetensors", tmp_path), STORED / "checkpoint"
    photos = write_scenes(tmp_path, 2, ["rgb"], first=20) / "rgb"
    embed(model, photos, index)
    rows = Index.load(index).embeddings
    scores = [hit.score for hit in search(index, photos / "0021.png")]
    torch.testing.assert_close(torch.tensor(scores), (rows @ rows[-1]).sort(descending=True).values)


def test_confidence_tells_a_mapped_place_from_another(tmp_path):
    photos = [generate_scene(seed)["rgb"] for seed in range(8)]
    for number, photo in enumerate(photos[:5]):
        Image.fromarray(photo[:190, :190]).save(tmp_path / f"{number}.png")
    index = embed(REAL_MODEL, tmp_path, tmp_path / "index")
    found = [hits[0] for hits in search(index, [photo[30:, 25:] for photo in photos[2:]])]
    assert [Path(hit.path).stem for hit in found[:3]] == ["2", "3", "4"]
    assert [hit.confidence > 0.5 for hit in found] == [True] * 3 + [False] * 3


def test_evaluation_counts_revisits(checkpoint, tmp_path):
    """The route's last four frames: two revisit their own pictures, one another's place, and one is new."""
    photos = write_scenes(tmp_path / "data", 6, ["rgb"]) / "rgb"
    for number, original in enumerate([0, 1, 2, 5], 6):
        shutil.copy(photos / f"{original:04}.png", photos / f"{number:04}.png")
    poses = [np.c_[np.eye(3), [x, 0, 0]].ravel() for x in (0, 1, 2, 3, 4, 5, 0.2, 1.2, 3.2, 9)]
    (tmp_path / "poses.csv").write_text(csv(range(10), poses))
    figures = evaluate_places(checkpoint, photos.parent, tmp_path / "poses.csv", tmp_path / "report")["places"]["rgb"]
    assert [figures[name] for name in ("queries", "revisits", "r1", "r5")] == [4, 3, pytest.approx(200 / 3), 100]
    assert "66.7%" in (tmp_path / "report/report.html").read_text()


def test_calibration_error():
    right, confidence = np.array([1.0, 1, 1, 0, 0, 0]), np.array([0.9, 0.9, 0.9, 0.9, 0.1, 0.1])
    figures = place_metrics(np.array([1.0, 1, 1, 0, 0, 1]), right, right, confidence)
    assert figures["calibration_error"] == pytest.approx((4 * 15 + 2 * 10) / 6)
    assert (figures["precision"], figures["false_alarms"], figures["confident_r1"]) == (75, 50, 75)
