import json
import subprocess
import sys
from collections import Counter
from contextlib import nullcontext
from itertools import islice
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from conftest import REAL_MODEL, changed_weights, save_view, write_scenes
from datasets import Dataset
from safetensors.torch import load_file

from omnivorous_hf import Modality, Source, evaluate, load_recipe, load_scenes, register_modality, train
from omnivorous_hf.data.sources.generated.solids import generate_scene
from omnivorous_hf.model.modalities import MODALITIES
from omnivorous_hf.training.batches import MicroBatchLoader, MicroBatchSpec, augment_colours
from omnivorous_hf.training.data_loader import SampleIndex, sample_scenes
from omnivorous_hf.training.objective import related_scenes
from omnivorous_hf.training.schedule import Progress, Schedule
from omnivorous_hf.training.trainer import Trainer

CPU = torch.device("cpu")


def batch_of(source, positions, recipe):
    draws = [SampleIndex(0, position, position) for position in positions]
    return MicroBatchLoader([load_scenes(source)], recipe)(MicroBatchSpec(0, 28, 0, draws)).render(CPU)


def test_the_paper_recipe_changes_the_adapter_and_nothing_else(tiny_model, frames, tmp_path):
    train(frames, tmp_path, tiny_model, "paper", max_steps=2, batch_size=4)
    names = load_file(tiny_model / "model.safetensors")
    adapter = {name for name in names if name.startswith(("encoder.layer.2.", "layernorm."))}
    assert changed_weights(tiny_model, tmp_path) == adapter


def test_only_photos_that_are_seen_again_turn_to_night(frames):
    def pictures(night, is_repeat):
        maker = MicroBatchLoader([load_scenes(frames)], load_recipe(night=night))
        return (
            maker(MicroBatchSpec(0, 28, 0, [SampleIndex(0, row, row, is_repeat) for row in range(8)]))
            .render(CPU)
            .pictures
        )

    day, night = pictures(0, True), pictures(1, True)
    assert night[0].median() < 0.7 * day[0].median()
    assert torch.equal(night[1:], day[1:])
    assert torch.equal(pictures(1, False), pictures(0, False))


def test_the_fast_recipe_leaves_the_trunk(tiny_model, checkpoint):
    changed = changed_weights(tiny_model, checkpoint)
    assert "encoder.layer.1.attention.attention.query.weight" in changed
    assert not [name for name in changed if name.startswith(("embeddings.", "encoder.layer.0."))]


def test_lora_is_merged_as_a_change_of_low_rank(tiny_model, frames, tmp_path):
    train(frames, tmp_path, tiny_model, "paper", max_steps=3, batch_size=4, lora_rank=2)
    changed = changed_weights(tiny_model, tmp_path)
    assert len(changed) == 6
    old, new = (load_file(folder / "model.safetensors") for folder in (tiny_model, tmp_path))
    for name in changed:
        assert name.startswith("encoder.layer.2.")
        assert torch.linalg.matrix_rank(new[name] - old[name], rtol=1e-3) == 2


@pytest.mark.parametrize("settings", [{}, {"recipe": "paper"}, {"lora_rank": 2}])
def test_a_seed_repeats_a_run(tiny_model, frames, tmp_path, settings):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        train(frames, tmp_path / name, tiny_model, max_steps=3, batch_size=4, seed=seed, **settings)
    assert not changed_weights(tmp_path / "a", tmp_path / "b")
    assert changed_weights(tmp_path / "a", tmp_path / "c")


def test_skipping_unread_tokens_gives_the_same_weights(tiny_model, frames, tmp_path, monkeypatch):
    train(frames, tmp_path / "pruned", tiny_model, "paper", max_steps=2, batch_size=4)
    monkeypatch.setattr("omnivorous_hf.training.forward.only_tokens", lambda *_: nullcontext())
    train(frames, tmp_path / "whole", tiny_model, "paper", max_steps=2, batch_size=4)
    pruned, whole = (load_file(tmp_path / name / "model.safetensors") for name in ("pruned", "whole"))
    name = "encoder.layer.2.mlp.fc1.weight"
    assert (pruned[name] - whole[name]).abs().mean() < 1e-6  # a step moves a weight by 1e-4


def test_accelerate_launch_is_the_same_program(tiny_model, frames, checkpoint, tmp_path):
    script = Path(__file__).parents[1] / "train/run.py"
    arguments = ["--data", frames, "--model", tiny_model, "--max-steps", "4", "--output", tmp_path]
    subprocess.run([Path(sys.executable).with_name("accelerate"), "launch", script, *arguments], check=True)
    torch.testing.assert_close(*(load_file(folder / "model.safetensors") for folder in (tmp_path, checkpoint)))


def test_a_real_model_aligns_scenes_that_it_did_not_train_on(tmp_path):
    scenes = Source(modalities=["rgb", "depth"])
    train(scenes, tmp_path, REAL_MODEL, max_steps=12, cold_start=True)
    metrics = evaluate(tmp_path, scenes, max_scenes=16)
    student, teacher = (metrics[model]["patch_mean"] for model in ("student", "teacher"))
    assert student["alignment"] > teacher["alignment"] + 0.05
    assert student["map"] > teacher["map"]
    assert metrics["fidelity"]["cls"] > 0.9


def test_the_schedule_follows_the_clock():
    recipe = load_recipe(stages=[{"size": 28, "until_share": 0.75, "until_step": 20}, {"size": 56}], warmup_steps=2)
    for now, size, rate, over in ((110, 28, 0.9, False), (180, 56, 0.2, False), (196, 84, 0.04, True)):
        timed = load_recipe(recipe, max_seconds=200, final_size=84)
        schedule = Schedule(timed, None, Progress(steps=9, seconds=now, setup_seconds=100))
        assert (schedule.size(9), schedule.rate(9), schedule.is_over(5)) == (size, pytest.approx(rate), over)
    assert schedule.rate(0) == 0.5
    assert [Schedule(recipe, 1000, Progress()).size(step) for step in (19, 20)] == [28, 56]


def test_a_budget_leaves_out_a_larger_step_that_would_overrun_it(tiny_model, frames, tmp_path, monkeypatch):
    clock, step = SimpleNamespace(now=0.0), Trainer.step

    def slow_step(trainer, batches, *arguments):
        clock.now += (batches[0].pictures.shape[-1] / 28) ** 2
        return step(trainer, batches, *arguments)

    monkeypatch.setattr(Trainer, "step", slow_step)
    for module in ("trainer", "run"):
        monkeypatch.setattr(f"omnivorous_hf.training.{module}.time", SimpleNamespace(monotonic=lambda: clock.now))
    record = train(frames, tmp_path, tiny_model, max_seconds=10, stages=[{"size": 28, "until_step": 5}, {"size": 84}])
    assert (record["steps"], record["seconds"]) == (5, 5)  # a sixth would take 9


def test_a_spent_budget_still_gives_a_checkpoint(tiny_model, frames, tmp_path):
    train(frames, tmp_path, tiny_model, max_seconds=1e-3)
    assert json.loads((tmp_path / "training.json").read_text())["steps"] == 1


def test_without_a_length_it_picks_one_and_says_so(omnivorous, tiny_model, frames, tmp_path, monkeypatch):
    monkeypatch.setattr("omnivorous_hf.training.schedule.MIN_STEPS", 1)
    status, text = omnivorous("train", "--data", frames, "--model", tiny_model, "--batch-size", 4, "--output", tmp_path)
    assert status == 0
    assert text.index("4 steps of 4 scenes on cpu, for about") < text.index("Training")


@pytest.mark.parametrize("recipe", ["fast", "paper"])
def test_all_modalities_train_in_any_subset(tiny_model, tmp_path, recipe):
    names, random = list(MODALITIES), np.random.default_rng(0)
    for seed in range(12):
        views = generate_scene(seed, 32)
        views |= {"disparity": 1 / views["depth"], "thermal": views["rgb"][..., 0]}
        for name in random.choice(names, 2 + seed % 6, replace=False):
            (tmp_path / "data" / name).mkdir(parents=True, exist_ok=True)
            np.save(tmp_path / "data" / name / f"{seed}.npy", views[name])
    record = train(tmp_path / "data", tmp_path / "out", tiny_model, recipe, max_steps=2, batch_size=12)
    assert (record["modalities"], record["scenes"]) == (names, 24)
    assert "fidelity" in evaluate(tmp_path / "out", tmp_path / "data")


def test_a_registered_modality_trains(tiny_model, tmp_path, monkeypatch):
    monkeypatch.setitem(MODALITIES, "sonar", None)
    register_modality(Modality("sonar", render=lambda echo: echo / echo.max()))
    write_scenes(tmp_path / "data", 4, ("rgb", "depth"))
    (tmp_path / "data/depth").rename(tmp_path / "data/sonar")
    assert train(tmp_path / "data", tmp_path / "out", tiny_model, max_steps=1)["modalities"] == ["rgb", "sonar"]


def test_in_the_fast_recipe_a_map_never_sees_its_photo():
    scene, recipe, drawn = generate_scene(0, 32), load_recipe(), []
    for photo in (scene["rgb"], 255 - scene["rgb"]):
        table = Dataset.from_dict({"rgb": [photo], "depth": [scene["depth"]], "seg": [scene["seg"]]})
        drawn.append(augment_colours(batch_of(table, [0], recipe), recipe))
    assert torch.equal(drawn[0][1:], drawn[1][1:])
    assert not torch.equal(drawn[0][0], drawn[1][0])


def test_neighbours_in_a_video_are_no_negatives(tmp_path):
    for sequence in "ab":
        for frame in range(10):
            for modality in ("rgb", "depth"):
                save_view(tmp_path / sequence / modality / f"{frame}.png", modality, frame, size=8)
    places = batch_of(tmp_path, [0, 1, 9, 10], load_recipe()).field("place")
    assert related_scenes(places, places).int().tolist() == [[1, 1, 0, 0], [1, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]


def test_sources_mix_by_weight_and_show_every_scene(frames):
    stream = Dataset.from_dict(load_scenes(frames, "test").rows[:]).to_iterable_dataset(num_shards=2)
    sources = [load_scenes(Source(frames, weight=2)), load_scenes(stream)]
    draws = list(islice(sample_scenes(sources, seed=0, run=4), 36))
    assert sorted(Counter(draw[:2] for draw in draws).values()) == [2] * 6 + [3] * 8
    assert [draw.source for draw in draws[:12]] == [0] * 4 + [1] * 4 + [0] * 4


def test_colours_change_only_when_a_scene_is_seen_again(frames):
    recipe = load_recipe()
    first, again = (
        MicroBatchLoader([load_scenes(frames)], recipe)(MicroBatchSpec(0, 28, 0, [SampleIndex(0, 0, 0, seen)])).render(
            CPU
        )
        for seen in (False, True)
    )
    torch.testing.assert_close(augment_colours(first, recipe), first.pictures)
    assert (augment_colours(again, recipe) - first.pictures).abs().amax((1, 2, 3, 4)).min() > 1e-3
