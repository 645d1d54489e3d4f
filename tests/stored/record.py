"""Write what a release stores, and what it computes from that, into a new folder: `record.py /data/v2`.

The folder's path ends up in the files. Move it here afterwards, and never write it again.
"""

import signal
import sys
from contextlib import suppress
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file
from transformers import Dinov2Config, Dinov2Model

sys.path.insert(0, str(Path(__file__).parents[1]))

from conftest import STATE, at_step, write_scenes
from test_stored import HEADS, RUN, computed_from

from omnivorous_hf import embed, probe, train

KEPT = ("config.json", "preprocessor_config.json", "model.safetensors", STATE)


def record(root):
    torch.manual_seed(0)
    config = Dinov2Config(
        hidden_size=8, num_hidden_layers=4, num_attention_heads=2, image_size=28, initializer_range=0.1
    )
    Dinov2Model(config).save_pretrained(root / "stock")
    frames, model = write_scenes(root / "frames", 4), root / "checkpoint"
    (root / "classes.csv").write_text("file,class\n" + "".join(f"{n:04}.png,{'ab'[n % 2]}\n" for n in range(4)))

    with pytest.MonkeyPatch.context() as patch, suppress(KeyboardInterrupt):
        at_step(patch, 1, lambda _: signal.raise_signal(signal.SIGINT))
        train(None, root / "unfinished", root / "stock", **RUN)
    train(None, model, root / "stock", **RUN)
    embed(model, frames / "rgb", root / "index.safetensors")
    for name in HEADS:
        task, head = name.split("-")
        labels = root / "classes.csv" if task == "classification" else None
        probe(model, task, frames, root / name, head=head, labels=labels, size=56, epochs=1)
    save_file(computed_from(root), root / "computed.safetensors")
    for file in [root / "classes.csv", *root.glob(".*"), *root.glob("*/*.*"), *root.glob("*/widget/*")]:
        if file.name not in KEPT:
            file.unlink()


if __name__ == "__main__":
    record(Path(sys.argv[1]))
