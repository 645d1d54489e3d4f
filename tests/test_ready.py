"""The ready model, runs that start from it, and partners derived from photos."""

import json
import signal

import numpy as np
import pytest
import torch
from conftest import REAL_MODEL, at_step, changed_weights, save_view, write_scenes
from datasets import Dataset
from peft import PeftModel
from PIL import Image
from transformers import AutoModel

from omnivorous_hf import InputError, Source, evaluate, load_scenes, ready, train
from omnivorous_hf.checkpoints.adapters import SHIPPED, Adapter
from omnivorous_hf.model.modeling_omnivorous import load_model

PIXELS = torch.randn(2, 3, 56, 56, generator=torch.manual_seed(0))


@torch.no_grad()
def tokens(model):
    return model(PIXELS).last_hidden_state


@pytest.fixture
def shipped(tiny_model, frames, tmp_path, monkeypatch):
    """A trained model, whose whole change ships as the adapter for the tiny one."""
    record = train(frames, tmp_path / "trained", tiny_model, max_steps=3, lr=3e-3)
    del record["inputs"]
    monkeypatch.setattr("omnivorous_hf.checkpoints.adapters.SHIPPED", tmp_path / "shipped")
    adapter = Adapter.between(load_model(tiny_model), load_model(tmp_path / "trained"), 32, record)
    adapter.save(tmp_path / "shipped/tiny.safetensors")
    return tmp_path / "trained"


def test_the_shipped_model_aligns_unseen_scenes_and_keeps_photos(omnivorous, tmp_path):
    assert omnivorous("ready", "--output", tmp_path)[0] == 0
    metrics = evaluate(tmp_path, Source(modalities=["rgb", "depth"]), shifted=True, max_scenes=24)
    assert metrics["shifted_r1"] > metrics["teacher"]["patch_mean"]["r1"] + 20
    assert (metrics["teacher_name"], metrics["fidelity"]["cls"] > 0.97) == (REAL_MODEL, True)
    assert max(file.stat().st_size for file in SHIPPED.iterdir()) < 10**7


def test_ready_gives_the_model_that_the_adapter_was_made_from(shipped, tiny_model, tmp_path):
    ready(tmp_path / "out", tiny_model)
    found, expected, stock = (tokens(AutoModel.from_pretrained(f)) for f in (tmp_path / "out", shipped, tiny_model))
    assert (found - expected).norm() < 0.01 * (expected - stock).norm()
    further = train(None, tmp_path / "further", tmp_path / "out", max_steps=1, batch_size=2)
    assert further["recipe"]["photo_cls_emphasis"] == 7
    with pytest.raises(InputError, match="trained already"):
        ready(tmp_path / "again", shipped)


def test_another_backbone_is_trained_and_told_how_long_that_takes(omnivorous, tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr("omnivorous_hf.training.run.choose_steps", lambda *_: 2)
    status, text = omnivorous("ready", "--model", tiny_model, "--output", tmp_path)
    assert (status, "No adapter ships" in text, "2 steps of 8 scenes on cpu, for about" in text) == (0, True, True)
    assert changed_weights(tiny_model, tmp_path)
    assert "thermal" in load_model(tmp_path).provenance["modalities"]


@pytest.mark.parametrize(
    ("settings", "is_warm"),
    [({}, True), ({"frozen_blocks": 2}, True), ({"cold_start": True}, False), ({"recipe": "paper"}, False)],
)
def test_a_run_starts_warm_unless_told_and_its_teacher_is_stock(
    shipped, tiny_model, frames, tmp_path, settings, is_warm
):
    record = train(frames, tmp_path / "out", tiny_model, max_steps=1, batch_size=4, lr=1e-20, **settings)
    model, start = load_model(tmp_path / "out"), AutoModel.from_pretrained(shipped if is_warm else tiny_model)
    torch.testing.assert_close(tokens(model), tokens(start), atol=0.01, rtol=0)
    torch.testing.assert_close(
        model.load_teacher()(PIXELS, model.trunk(PIXELS)), tokens(AutoModel.from_pretrained(tiny_model))
    )
    [first] = map(json.loads, (tmp_path / "out/training-log.jsonl").read_text().splitlines())
    assert (record["recipe"]["photo_cls_emphasis"] == 7) == is_warm
    assert (bool(record["ready"]), first["fidelity"] < 0.9999) == (is_warm, is_warm)


@pytest.mark.parametrize("settings", [{}, {"frozen_blocks": 2, "trained_layers": "all"}])
def test_a_warm_lora_adapter_loads_on_the_stock_base(shipped, tiny_model, frames, tmp_path, settings):
    record = train(frames, tmp_path / "out", tiny_model, max_steps=2, lora_rank=2, lr=1e-3, distort_every=2, **settings)
    adapted = PeftModel.from_pretrained(AutoModel.from_pretrained(tiny_model), tmp_path / "out/adapter")
    torch.testing.assert_close(tokens(adapted), tokens(AutoModel.from_pretrained(tmp_path / "out")), atol=1e-4, rtol=0)
    assert (record["ready"]["steps"], record["recipe"]["distort_every"]) == (3, 2)


def test_a_warm_run_resumes_with_its_own_adapter_when_another_ships(shipped, tiny_model, frames, tmp_path, monkeypatch):
    settings = {"max_steps": 3, "batch_size": 4, "frozen_blocks": 2}
    train(frames, tmp_path / "whole", tiny_model, **settings)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        at_step(patch, 0, lambda _: signal.raise_signal(signal.SIGINT))
        train(frames, tmp_path / "out", tiny_model, **settings)
    (tmp_path / "shipped/tiny.safetensors").unlink()
    train(frames, tmp_path / "out", tiny_model, resume=True, **settings)
    assert not changed_weights(tmp_path / "whole", tmp_path / "out")


def test_a_folder_of_photos_trains_with_derived_partners(omnivorous, tiny_model, tmp_path):
    for seed in range(6):
        save_view(tmp_path / "holiday" / f"day {seed % 2}" / f"{seed}.jpg", "rgb", seed)
    command = (
        "train",
        "--model",
        tiny_model,
        "--max-steps",
        2,
        "--data",
        tmp_path / "holiday",
        "--output",
        tmp_path / "out",
    )
    assert "cannot be derived" in omnivorous(*command, "--derive", "depth")[1]
    assert omnivorous(*command, "--derive", "thermal,seg")[0] == 0
    record = json.loads((tmp_path / "out/training.json").read_text())
    assert (record["modalities"], record["scenes"], record["skipped"]) == (["rgb", "seg", "thermal"], 16, 0)
    assert omnivorous("inspect", tmp_path / "holiday", "--derive", "seg", "--output", tmp_path / "sheet")[0] == 0
    table = Dataset.from_dict({"image": [file.read_bytes() for file in tmp_path.glob("holiday/*/*")]})
    for number, data in enumerate((table, table.to_iterable_dataset())):
        record = train(Source(data, derive=["thermal"]), tmp_path / str(number), tiny_model, max_steps=1)
        assert (record["modalities"], record["scenes"]) == (["rgb", "thermal"], 8)


def test_derived_views_fill_in_for_missing_ones_and_now_and_then_for_real_ones(tmp_path):
    write_scenes(tmp_path, 2, ("rgb", "depth", "seg"))
    save_view(tmp_path / "rgb/0002.png", "rgb", 2)
    scenes = load_scenes(Source(tmp_path, modalities=["rgb", "seg"], derive=["seg"]))
    assert (scenes.modalities, scenes.presence().all(), scenes.count) == (["rgb", "seg"], True, 3)
    row = scenes.fetch(0)
    real = scenes.read(row)["seg"]
    is_real = [torch.equal(scenes.read(row, None, np.random.default_rng(seed))["seg"], real) for seed in range(60)]
    assert 30 < sum(is_real) < 55
    assert real[0].tolist() == np.array(Image.open(tmp_path / "seg/0000.png")).tolist()
    assert len(scenes.read(scenes.fetch(2))["seg"].unique()) > 1
