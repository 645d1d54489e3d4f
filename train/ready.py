"""Make a shipped adapter again: `python train/ready.py runs/ready`. Run it again to go on where it stopped."""

import argparse
from pathlib import Path

from omnivorous_hf import train
from omnivorous_hf.checkpoints.adapters import SHIPPED, Adapter
from omnivorous_hf.model.modeling_omnivorous import load_model
from omnivorous_hf.training.ready import ready_sources

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", help="a folder for the whole checkpoint")
    parser.add_argument("--model", default="facebook/dinov2-small")
    options = parser.parse_args()
    record = train(ready_sources(), options.run, options.model, "ready", resume=True)
    del record["inputs"]  # so that `train --resume` does not take a ready checkpoint for a finished run of its own
    file = SHIPPED / f"{Path(options.model).name}.safetensors"
    Adapter.between(load_model(options.model), load_model(options.run), record["recipe"]["lora_rank"], record).save(
        file
    )
    print(f"{file}: {file.stat().st_size / 1e6:.1f} MB")
