import shutil
import signal

import pytest
import torch
from conftest import save_view, stock_tokens, write_scenes
from safetensors.torch import load_file
from torch.nn import functional as F

from omnivorous_hf import Encoder, Index, InputError, embed, evaluate, search
from omnivorous_hf.indexing.writer import IndexWriter


@pytest.fixture
def photos(tmp_path):
    return write_scenes(tmp_path / "data", 12, ["rgb"]) / "rgb"


def test_rows_are_the_models_and_plain_vectors_rank_as_evaluate_does(omnivorous, checkpoint, frames, tmp_path):
    index, depths = tmp_path / "index.safetensors", sorted((frames / "test/depth").iterdir())
    assert omnivorous("embed", checkpoint, frames / "test", "--modality", "depth", "--output", index)[0] == 0
    expected = F.normalize(stock_tokens(checkpoint, depths, "depth")[:, 1:].mean(1))
    torch.testing.assert_close(load_file(index)["embeddings"], expected)
    ranks = []
    for depth, vector in zip(depths, Encoder(checkpoint)(sorted((frames / "test/rgb").iterdir())), strict=True):
        ranks.append(1 + [match.path for match in Index.load(index).nearest(vector)].index(str(depth)))
    pair = evaluate(checkpoint, frames)["student"]["patch_mean"]["pairs"]["rgb->depth"]
    assert pair["map"] == pytest.approx(100 * sum(1 / rank for rank in ranks) / 6)


def test_only_new_and_changed_files_are_embedded(omnivorous, checkpoint, photos, tmp_path):
    command = ("embed", checkpoint, photos, "--output", tmp_path / "index")
    assert "12 files; 12 were" in omnivorous(*command)[1]
    assert "12 files; 0 were" in omnivorous(*command)[1]
    new = [save_view(photos / name, "rgb", seed) for seed, name in ((50, "0003.png"), (51, "é \n.png"))]
    assert "13 files; 2 were" in omnivorous(*command)[1]
    for path in new:
        assert search(tmp_path / "index", path)[0][:2] == (str(path), pytest.approx(1, abs=1e-5))


def test_an_index_refuses_another_model_and_finds_a_moved_one(checkpoint, tiny_model, photos, tmp_path):
    model, index, query = shutil.copytree(checkpoint, tmp_path / "model"), tmp_path / "index", photos / "0001.png"
    embed(model, photos, index)
    stored = index.read_bytes()
    with pytest.raises(InputError, match="other weights"):
        embed(tiny_model, photos, index)
    with pytest.raises(InputError, match="pooling patch_mean"):
        embed(model, photos, index, pooling="cls")
    shutil.copy(tiny_model / "model.safetensors", model)
    with pytest.raises(InputError, match="other weights"):
        search(index, query)
    assert search(index, query, model=checkpoint)[0].path == str(query)
    assert index.read_bytes() == stored
    with pytest.raises(InputError, match="is not an index"):
        embed(checkpoint, photos, model / "model.safetensors")


def test_an_unreadable_file_loses_no_row_and_shows_in_the_status(omnivorous, checkpoint, photos, tmp_path):
    (photos / "0005.png").write_text("?")
    status, text = omnivorous("embed", checkpoint, photos, "--output", tmp_path / "index")
    assert (status, "0005.png: not an image" in text.splitlines()[-1]) == (1, True)
    assert len(Index.load(tmp_path / "index").rows) == 11


@pytest.mark.parametrize("killed", [False, True])
def test_an_interruption_loses_no_finished_row(omnivorous, checkpoint, photos, tmp_path, monkeypatch, killed):
    add, command = IndexWriter.add, ("embed", checkpoint, photos, "--output", tmp_path / "index")

    def add_then_stop(writer, *batch):
        add(writer, *batch)
        if killed:
            writer.log.write(b'["half a ro')
            raise OSError("nothing more is done")
        signal.raise_signal(signal.SIGTERM)

    with monkeypatch.context() as patch:
        patch.setattr(IndexWriter, "add", add_then_stop)
        assert omnivorous(*command)[0] == (1 if killed else 143)
    stream, given = Encoder.stream, []
    monkeypatch.setattr(Encoder, "stream", lambda self, files, *rest: given.append(files) or stream(self, files, *rest))
    assert omnivorous(*command)[0] == 0
    assert len(given[0]) == 2
    torch.testing.assert_close(Index.load(tmp_path / "index").embeddings, Encoder(checkpoint)(sorted(photos.iterdir())))


def test_a_map_is_not_taken_for_a_photo_unasked(checkpoint, frames, tmp_path):
    with pytest.raises(InputError, match="--modality depth"):
        embed(checkpoint, frames / "test/depth", tmp_path / "index")
    with pytest.raises(InputError, match="holds no thermal"):
        embed(checkpoint, frames / "test", tmp_path / "index", "thermal")


@pytest.mark.parametrize(
    ("modality", "value"), [("rgb", 0), ("rgb", 255), ("depth", 0), ("depth", 99), ("seg", 3), ("thermal", 20)]
)
def test_a_blank_query_is_refused(checkpoint, photos, tmp_path, modality, value):
    index = embed(checkpoint, photos / "0000.png", tmp_path / "index")
    with pytest.raises(InputError, match="is blank"):
        search(index, torch.full((30, 40), value, dtype=torch.uint8), modality)


def test_a_modality_that_was_not_trained_gets_an_answer_and_a_word(omnivorous, checkpoint, frames, photos, tmp_path):
    embed(checkpoint, photos, tmp_path / "index")
    for modality, is_new in (("thermal", True), ("disparity", False)):
        status, text = omnivorous("search", tmp_path / "index", frames / "test/depth/0008.png", "--modality", modality)
        assert (status, text.count(".png"), f"not trained on {modality}" in text) == (0, 10, is_new)


@pytest.mark.parametrize(
    "command", [("embed", "--size"), ("export", "--size"), ("probe", "--size"), ("probe", "--epochs")]
)
def test_a_huge_number_is_refused(omnivorous, checkpoint, frames, tmp_path, command):
    data = {"embed": [frames / "test/rgb"], "export": [], "probe": ["--task", "depth", "--data", frames]}[command[0]]
    status, text = omnivorous(command[0], checkpoint, *data, command[1], 1_400_000, "--output", tmp_path / "out")
    assert (status, "1400000" in text, list(tmp_path.iterdir())) == (1, True, [])
