from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from transformers import Dinov2Config, Dinov2Model

from omnivorous_hf.cli import main
from omnivorous_hf.data.generated import generate_scene

REAL_MODEL = "facebook/dinov2-small"
SHARED = Path(__file__).resolve().parents[2] / "shared"
TINY = {"hidden_size": 32, "num_hidden_layers": 3, "num_attention_heads": 2, "image_size": 56}

needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the real frames are not at hand")


def save_view(path, modality, seed, size=32):
    """One view of a generated scene, as a sensor would write it."""
    values = generate_scene(seed, size)[modality]
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((values * 1000).astype(np.uint16) if modality == "depth" else values).save(path)
    return path


def write_scenes(root, count, modalities=("rgb", "depth", "seg"), first=0):
    for seed in range(first, first + count):
        for modality in modalities:
            save_view(root / modality / f"{seed:04}.png", modality, seed)
    return root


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
