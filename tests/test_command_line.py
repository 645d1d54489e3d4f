import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from conftest import touch, write_scenes
from PIL import Image

from omnivorous_hf import InputError
from omnivorous_hf.data.skips import SkippedScenes
from omnivorous_hf.utils.outputs import LEDGER, OutputFolder


@pytest.fixture
def data(tmp_path):
    return write_scenes(tmp_path / "data", 4, ("rgb", "depth"))


@pytest.fixture
def train(omnivorous, tiny_model, data, tmp_path):
    common = ("--data", data, "--model", tiny_model, "--max-steps", 1, "--output", tmp_path / "out")
    return lambda *more: omnivorous("train", *common, *more)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (shutil.rmtree, "data: no such folder"),
        (lambda data: (data / "depth/0002.png").unlink(), "0002.png has no partner"),
        (lambda data: (data / "depth/0002.png").write_text("?"), "0002.png: not an image"),
        (lambda data: shutil.copytree(data / "depth", data / "sonar"), "unknown modality 'sonar'"),
        (lambda data: (data / "depth").rename(data / "dpeth"), "unknown modality 'dpeth'"),
        (lambda data: shutil.rmtree(data / "depth"), "no scene with two views"),
    ],
)
def test_bad_data_gets_a_short_error_and_no_output(train, data, tmp_path, spoil, cause):
    spoil(data)
    status, text = train()
    assert status == 1
    assert cause in text.splitlines()[-1]
    assert "Traceback" not in text
    assert {path.name for path in tmp_path.iterdir()} <= {"data"}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("--modalities", "rgb,sonar"), "unknown modality 'sonar'"),
        (("--encoding", "depth=kinect"), "unknown encoding 'kinect'"),
        (("--layout", "kitti"), "unknown layout 'kitti'"),
        (("--recipe", "slow"), "no recipe slow"),
        (("--batch-size", "1"), "batch_size is 1"),
        (("--model", "/no/such/model"), "cannot load the model /no/such/model"),
    ],
)
def test_bad_options_get_a_short_error(train, arguments, cause):
    status, text = train(*arguments)
    assert status == 1
    assert cause in text.splitlines()[-1]


def test_help_loads_no_heavy_library():
    code = "import sys; from omnivorous_hf.cli import main; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "numpy", "transformers", "datasets"} & set(modules)


def test_a_finished_model_is_replaced_only_when_asked(train, tmp_path):
    touch(tmp_path, "out/widget/notes.txt")
    assert train()[0] == 0
    weights = (tmp_path / "out/model.safetensors").read_bytes()
    status, text = train("--seed", 1)
    assert status == 1
    assert "already holds a model" in text
    assert (tmp_path / "out/model.safetensors").read_bytes() == weights
    assert train("--seed", 1, "--overwrite")[0] == 0
    assert (tmp_path / "out/model.safetensors").read_bytes() != weights
    assert (tmp_path / "out/widget/notes.txt").exists()


def test_a_failed_write_leaves_the_old_result(tmp_path):
    with OutputFolder(tmp_path, "a result", ["result"]).writing() as staging:
        (staging / "result").write_text("old")
    with pytest.raises(OSError), OutputFolder(tmp_path, "a result", ["result"], overwrite=True).writing() as staging:
        (staging / "result").write_text("half")
        raise OSError("disk full")
    assert [path.read_text() for path in tmp_path.iterdir() if path.name != LEDGER] == ["old"]


def test_one_corrupt_frame_among_many_is_skipped_named_and_counted(train, data, tmp_path):
    for number in range(4, 120):
        for modality in ("rgb", "depth"):
            shutil.copy(data / modality / "0000.png", data / modality / f"{number}.png")
    (data / "rgb/77.png").write_bytes(b"")
    status, text = train("--batch-size", 60, "--max-steps", 2)
    assert status == 0
    assert "77.png" in text
    assert json.loads((tmp_path / "out/training.json").read_text())["skipped"] == 1


def test_a_high_rate_of_corrupt_frames_stops_a_large_run_early():
    skips = SkippedScenes(total=100_000)
    skips.record(20, dict.fromkeys(range(9), "bad"))
    with pytest.raises(InputError, match="10 unusable"):
        skips.record(20, {9: "bad"})


def test_options_belong_to_the_source_before_them(train, tmp_path):
    packed = write_scenes(tmp_path / "packed", 2, ("rgb", "depth"))
    for path in (packed / "depth").iterdir():
        Image.fromarray(np.array(Image.open(path), "<f4").view(np.uint8).reshape(32, 32, 4)[..., [2, 1, 0, 3]]).save(
            path
        )
    assert "Pass an encoding" in train("--data", packed, "--max-steps", 2)[1]
    assert train("--data", packed, "--encoding", "tartanair", "--weight", 3)[0] == 0


def test_inspect_lists_and_draws(omnivorous, data, tmp_path):
    touch(data, "notes.txt", "rgb/9.png")
    status, text = omnivorous("inspect", data, "--skip-unpaired", "--output", tmp_path / "sheet")
    assert status == 0
    for line in ("4 scenes", "9.png has no partner", "notes.txt is not an image"):
        assert line in text
    assert Image.open(tmp_path / "sheet/contact_sheet.png").size == (4 * 228 + 4, 2 * 250 + 4)
    (data / "depth/0001.png").write_bytes(b"")
    status, text = omnivorous("inspect", data, "--skip-unpaired")
    assert status == 1
    assert "0001.png: not an image" in text
