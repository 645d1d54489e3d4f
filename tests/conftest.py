import os
import socket
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from transformers import AutoModel, Dinov2Config, Dinov2Model

from omnivorous_hf import OmnivorousImageProcessor
from omnivorous_hf.cli import main
from omnivorous_hf.data.sources.generated.solids import generate_scene
from omnivorous_hf.training.trainer import Trainer

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

REAL_MODEL = "facebook/dinov2-small"
SHARED = Path(__file__).resolve().parents[2] / "shared"
LOOPBACK = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
STATE = "training-state.safetensors"
TINY = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2, "image_size": 56}

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the real frames are not at hand")


@pytest.fixture(autouse=True, scope="session")
def cache_outside_the_home(tmp_path_factory):
    os.environ["OMNIVOROUS_CACHE"] = LOOPBACK["OMNIVOROUS_CACHE"] = str(tmp_path_factory.mktemp("cache"))


def save_view(path, modality, seed, size=32):
    """One view of a generated scene, as a sensor would write it."""
    values = generate_scene(seed, size)[modality]
    path.parent.mkdir(parents=True, exist_ok=True)
    values = (
        np.uint16(values * 1000) if modality == "depth" else np.uint8(values * 255) if modality == "nocs" else values
    )
    Image.fromarray(values).save(path)
    return path


def write_scenes(root, count, modalities=("rgb", "depth", "seg"), first=0):
    for seed in range(first, first + count):
        for modality in modalities:
            save_view(root / modality / f"{seed:04}.png", modality, seed)
    return root


def changed_weights(before, after):
    old, new = (load_file(folder / "model.safetensors") for folder in (before, after))
    assert old.keys() == new.keys()
    return {name for name in old if not torch.equal(old[name], new[name])}


def stock_tokens(model, files, modality, **settings):
    """By transformers' own classes, in float32."""
    with torch.no_grad():
        return AutoModel.from_pretrained(model)(
            **OmnivorousImageProcessor()(files, modality, return_tensors="pt", **settings)
        )[0]


def at_step(monkeypatch, number, action):
    step = Trainer.step

    def stepping(trainer, batches, index, rate):
        if index == number:
            action(trainer)
        return step(trainer, batches, index, rate)

    monkeypatch.setattr(Trainer, "step", stepping)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    torch.manual_seed(0)
    Dinov2Model(Dinov2Config(**TINY)).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def frames(tmp_path_factory):
    root = tmp_path_factory.mktemp("frames")
    write_scenes(root / "train", 8)
    write_scenes(root / "test", 6, first=8)
    return root


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory, tiny_model, frames):
    output = tmp_path_factory.mktemp("trained") / "model"
    arguments = ["train", "--data", frames, "--model", tiny_model, "--max-steps", 4, "--output", output]
    assert main(list(map(str, arguments))) == 0
    return output


@pytest.fixture
def omnivorous(capsys):
    """Runs the command line; gives its exit status and all that it printed."""

    def run(*arguments):
        status = main(list(map(str, arguments)))
        return status, "".join(capsys.readouterr())

    return run
