"""Manifests and data sets: their splits, cameras and sequences, and data sets on a stand-in for the Hub."""

import hashlib
import io
import json
import re
import shlex
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from http.server import ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlparse

import cloudpickle
import datasets
import huggingface_hub
import numpy as np
import pytest
from conftest import touch
from fake_hub import Handler
from PIL import Image
from test_sources import DEPTH, PHOTO, listed, png

from omnivorous_hf import InputError, Source, load_scenes


def rows_of(count, names=("image", "depth"), **more):
    """Each depth map holds its row's number, plus 1."""
    images = {
        name: [
            {"bytes": png(PHOTO if "depth" not in name else np.full_like(DEPTH, n + 1)), "path": name}
            for n in range(count)
        ]
        for name in names
    }
    rows = datasets.Dataset.from_dict(images | more)
    for name in names:
        rows = rows.cast_column(name, datasets.Image())
    return rows


def numbers(source, purpose="train"):
    scenes = cloudpickle.loads(cloudpickle.dumps(load_scenes(source, purpose)))
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(lambda s: int(scenes.read(scenes.fetch(s))["depth"].max()) - 1, scenes.spread(999)))


@pytest.mark.parametrize(
    "text",
    [
        "# rgb and depth\n1.03 rgb/1.03.png 1.04 depth/1.04.png\n1.06 rgb/1.06.png 1.07 depth/1.07.png\n",
        "1.04\tdepth/1.04.png\t1.03\trgb/1.03.png\r\n\r\n1.07\tdepth/1.07.png\t1.06\trgb/1.06.png",
        "rgb/1.03.png,depth/1.04.png\nrgb/1.06.png,depth/1.07.png",
        "# time rgb time depth\n1.03  rgb/1.03.png  1.04 depth/1.04.png \n1.06 rgb/1.06.png 1.07 depth/1.07.png\n",
    ],
)
def test_association_files(tmp_path, text):
    (tmp_path / "a.txt").write_text(text, newline="")
    assert listed(tmp_path / "a.txt", tmp_path) == [
        {"rgb": "rgb/1.03.png", "depth": "depth/1.04.png"},
        {"rgb": "rgb/1.06.png", "depth": "depth/1.07.png"},
    ]


@pytest.mark.parametrize(
    "text",
    [
        "rgb,depth,split\na/1.jpg,a/1.png,tr\nb/1.jpg,b/1.png,te",
        "rgb,depth,Subset\na/1.jpg,a/1.png,train_set\nb/1.jpg,b/1.png,val2017",
        "rgb,depth,is_test\na/1.jpg,a/1.png,FALSE\nb/1.jpg,b/1.png,TRUE",
        "rgb,depth\na/1.jpg,a/1.png\nb/test/1.jpg,b/test/1.png",
    ],
)
def test_splits_of_a_manifest(tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    found = [listed(tmp_path / "a.csv", tmp_path, purpose) for purpose in ("train", "test")]
    assert [[scene["rgb"][0] for scene in scenes] for scenes in found] == [["a"], ["b"]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"rgb": ' + b"[" * 200_000 + b"]" * 200_000 + b"}", "line 1: nested too deeply"),
        ('{"rgb": "é.jpg", "depth": "é.png"}'.encode("cp1252"), "Save it as UTF-8"),
        ('{"rgb": "1.jpg", "depth": "1.png"}'.encode("utf-16"), "Save it as UTF-8"),
        (b'{"rgb": "1.jpg", "depth": "1.png", "split": "fold0"}', "the split 'fold0'.*rename that column"),
    ],
    ids=range(4),
)
def test_bad_jsonl(tmp_path, content, cause):
    (tmp_path / "a.jsonl").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        load_scenes(tmp_path / "a.jsonl")


def test_jsonl_with_a_byte_order_mark(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"rgb": "é.jpg", "depth": "é.png"}\r\n', encoding="utf-8-sig")
    assert listed(tmp_path / "a.jsonl", tmp_path) == [{"rgb": "é.jpg", "depth": "é.png"}]


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("as_classes", [False, True])
def test_a_tables_split_column(tmp_path, streaming, as_classes):
    rows = rows_of(4, split=["val", "train", "test", "train"])
    (rows.class_encode_column("split") if as_classes else rows).to_parquet(tmp_path / "a.parquet")
    source = Source(tmp_path / "a.parquet", streaming=streaming)
    assert [numbers(source, purpose) for purpose in ("train", "validation", "test")] == [[1, 3], [0], [2]]


def test_a_split_that_cannot_be_placed_stops_with_a_remedy_that_works(tmp_path):
    datasets.DatasetDict(day=rows_of(2), night=rows_of(3)).save_to_disk(tmp_path / "set")
    with pytest.raises(InputError, match="the split 'day'") as error:
        load_scenes(tmp_path / "set")
    assert load_scenes(re.search(r"as in (.*)\.$", str(error.value))[1]).count == 2


def test_a_stream_holds_back_the_same_rows_as_its_copy(tmp_path):
    rows, root = rows_of(120), tmp_path / "shards"
    for number, part in enumerate((range(70), range(70, 120))):
        rows.select(part).to_parquet(touch(root, f"{number}.parquet") / f"{number}.parquet")
    train, test = numbers(root), numbers(root, "test")
    assert sorted(train + test) == list(range(120))
    assert 10 <= len(test) <= 15
    assert [numbers(Source(root, streaming=True), purpose) for purpose in ("train", "test")] == [train, test]
    assert len(numbers(rows.select(range(49)).to_iterable_dataset())) == 49


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("image wrist_image wrist_depth", "wrist_image wrist_depth"),
        ("image depth wrist_image wrist_depth", "image depth"),
        ("image kinect_depth depth_confidence", "image kinect_depth"),
        ("cam1_rgb cam2_rgb cam2_depth", "cam2_rgb cam2_depth"),
        (
            "observation.images.top observation.images.front observation.images.front_depth",
            "observation.images.front observation.images.front_depth",
        ),
    ],
)
def test_a_robots_views_are_of_one_camera(names, expected):
    scenes = load_scenes(rows_of(4, names.split(), episode_index=[0, 0, 1, 1]))
    assert [scenes.fetch(0)[name]["path"] for name in scenes.modalities] == expected.split()
    assert [scenes.fetch(n)["sequence"] for n in range(4)] == [0, 0, 1, 1]


@pytest.mark.parametrize("names", ["image wrist_depth", "left_image left_depth right_image right_depth"])
def test_unclear_cameras_get_an_option_that_works(omnivorous, tmp_path, names):
    rows_of(2, names.split()).to_parquet(touch(tmp_path, "data/a.parquet") / "data/a.parquet")
    datasets.Dataset.from_dict({"task": ["wave"]}).to_parquet(touch(tmp_path, "meta/a.parquet") / "meta/a.parquet")
    status, text = omnivorous("inspect", tmp_path)
    assert status == 1
    option = shlex.split(re.search(r"--columns \S+\w", text)[0])
    assert omnivorous("inspect", tmp_path, *option)[0] == 0


def test_a_matlab_file_gives_upright_scenes(tmp_path):
    with pytest.importorskip("h5py").File(tmp_path / "a.mat", "w", userblock_size=512) as file:
        file["images"], file["depths"] = [PHOTO.T] * 3, [DEPTH.T + n for n in range(3)]
        file["rawDepths"], file["accelData"] = [0 * DEPTH.T] * 3, np.zeros((4, 3))
        file["labels"], file["instances"] = [DEPTH.T // 1000] * 3, [0 * DEPTH.T] * 3
    scenes = cloudpickle.loads(cloudpickle.dumps(load_scenes(tmp_path / "a.mat")))
    views = scenes.read(scenes.fetch(2))
    np.testing.assert_array_equal(views["depth"][0], DEPTH + 2)
    np.testing.assert_array_equal(views["seg"][0], DEPTH // 1000)
    np.testing.assert_allclose(views["rgb"].permute(1, 2, 0), PHOTO / 255, atol=1e-6)


class DatasetHub(Handler):
    """What `datasets` asks of the Hub, for one repository. `server.revisions` holds each revision's files."""

    def answer(self):
        url, form = urlparse(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        kind, revision, name = re.search(r"/lab/rooms(?:/([\w-]+)/([^/]+)/?(.*))?", unquote(url.path)).groups()
        commits = {hashlib.sha1(repr(files).encode()).hexdigest(): files for files in self.server.revisions.values()}
        files = commits.get(revision) or self.server.revisions.get(revision or "main")
        if files is None:
            return self.reply(404, X_Error_Code="RevisionNotFound")
        commit = next(commit for commit in commits if commits[commit] is files)
        entries = [{"type": "file", "path": path, "size": len(data), "oid": "0"} for path, data in files.items()]
        entries += [{"type": "directory", "path": p, "oid": "0"} for p in {f.rpartition("/")[0] for f in files} - {""}]
        if kind == "tree" and (not name or any(path.startswith(name + "/") for path in files)):
            below = [entry for entry in entries if entry["path"].startswith(name + "/" * bool(name))]
            is_recursive = "recursive=true" in url.query.lower()
            return self.reply(200, [e for e in below if is_recursive or e["path"].rpartition("/")[0] == name])
        if kind == "paths-info":
            return self.reply(200, [entry for entry in entries if entry["path"] in parse_qs(form)["paths"]])
        if kind in (None, "revision"):
            return self.reply(200, {"id": "lab/rooms", "sha": commit, "siblings": [{"rfilename": f} for f in files]})
        if name not in files:
            return self.reply(404, X_Error_Code="EntryNotFound", X_Repo_Commit=commit)
        start, end = re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "bytes=0-")).groups()
        part = files[name][int(start) : int(end) + 1 if end else None]
        status = 206 if "Range" in self.headers else 200
        return self.reply(status, part, ETag=hashlib.sha1(files[name]).hexdigest(), X_Repo_Commit=commit)

    do_GET = do_HEAD = do_POST = answer


@pytest.fixture
def revisions(monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), DatasetHub) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        url, server.revisions = f"http://127.0.0.1:{server.server_port}", {}
        for name, value in {
            "huggingface_hub.constants.ENDPOINT": url,
            "huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE": url + "/{repo_id}/resolve/{revision}/{filename}",
            "huggingface_hub.constants.HF_HUB_CACHE": str(tmp_path / "hub"),
            "datasets.config.HF_ENDPOINT": url,
            "datasets.config.HF_DATASETS_CACHE": tmp_path / "datasets",
            "datasets.config.DOWNLOADED_DATASETS_PATH": tmp_path / "downloads",
            "datasets.config.EXTRACTED_DATASETS_PATH": tmp_path / "extracted",
            # These two would ask other hosts.
            "datasets.config.USE_PARQUET_EXPORT": False,
            "datasets.config.HF_UPDATE_DOWNLOAD_COUNTS": False,
        }.items():
            monkeypatch.setattr(name, value)
        monkeypatch.setenv("HF_ENDPOINT", url)
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield server.revisions
        server.shutdown()
        huggingface_hub.HfFileSystem.clear_instance_cache()


def image_folder(seeds, metadata=True, zipped=False):
    files = {f"rgb/{n}.png": png(np.array(Image.fromarray(PHOTO + n).resize((32, 24)))) for n in seeds}
    files |= {f"depth/{n}.png": png(np.full((24, 32), n + 1, np.uint16)) for n in seeds}
    if metadata:
        rows = ({"file_name": f"rgb/{n}.png", "depth_file_name": f"depth/{n}.png"} for n in seeds)
        files["metadata.jsonl"] = "\n".join(map(json.dumps, rows)).encode()
    if not zipped:
        return files
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return {"frames.zip": content.getvalue()}


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize(("metadata", "zipped"), [(True, False), (True, True), (False, False)])
def test_an_image_folder_on_the_hub(revisions, metadata, zipped, streaming):
    revisions |= {"main": image_folder([0, 1], metadata, zipped), "v1": image_folder([5, 6, 7], metadata, zipped)}
    assert numbers(Source("lab/rooms", streaming=streaming)) == [0, 1]
    assert numbers(Source("lab/rooms@v1", streaming=streaming)) == [5, 6, 7]


@pytest.mark.parametrize("name", ["lab/rooms@v1:small", "lab/rooms:small@v1", "lab/rooms@v1:small[train]"])
def test_a_revision_of_a_configuration(revisions, name):
    rows_of(3).to_parquet(content := io.BytesIO())
    card = b"---\nconfigs:\n- config_name: small\n  data_files: a.parquet\n---\n"
    revisions |= {"main": image_folder([0, 1]), "v1": {"README.md": card, "a.parquet": content.getvalue()}}
    assert numbers(Source(name, streaming=True)) == [0, 1, 2]
    with pytest.raises(InputError, match="v2"):
        load_scenes("lab/rooms@v2")


def test_a_streamed_image_folder_trains(omnivorous, revisions, tiny_model, tmp_path):
    revisions["main"] = image_folder(range(4))
    data = ("--data", "lab/rooms", "--streaming", "--batch-size", 4)
    status, text = omnivorous("train", *data, "--model", tiny_model, "--max-steps", 2, "--output", tmp_path / "out")
    assert status == 0, text
    assert json.loads((tmp_path / "out/training.json").read_text())["skipped"] == 0


@pytest.mark.parametrize("metadata", [False, True])
def test_a_local_image_folder_as_a_stream(revisions, tmp_path, metadata):
    for name, content in image_folder([3, 4], metadata).items():
        (touch(tmp_path / "folder", name) / name).write_bytes(content)
    assert numbers(datasets.load_dataset("imagefolder", data_dir=str(tmp_path / "folder"), streaming=True)) == [3, 4]


def test_a_row_cannot_send_us_to_another_host(revisions):
    scenes = load_scenes(datasets.Dataset.from_dict({"rgb": ["memory://a/1.jpg"], "depth": ["memory://a/1.png"]}))
    with pytest.raises(InputError, match="neither on this machine nor on the Hub"):
        scenes.fetch(0)
