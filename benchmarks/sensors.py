"""Retrieval errors between two made-up sensors, with no photo among them, before and after training."""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from omnivorous_hf import Source, evaluate, read_map, train

BANDS = 12


def write_views(photo: Path, folder: Path, random: np.random.Generator) -> None:
    """`bands` is a noisy, curved mix of the colours. `echo` is speckled, and strong on facing surfaces."""
    mix = np.random.default_rng(0).normal(size=(4, BANDS))
    bands = np.sin(read_map(photo, "rgb") @ (2 * mix[:3]) + mix[3])
    slopes = np.gradient(np.log(depth := read_map(photo.parents[1] / "depth" / f"{photo.stem}.png", "depth")))
    echo = random.gamma(16, size=depth.shape) / depth / (1 + 100 * np.hypot(*slopes))
    for name, values in (
        ("bands", np.float16(bands + random.normal(0, 0.05, bands.shape))),
        ("echo", np.float32(echo)),
    ):
        (folder / name).mkdir(parents=True, exist_ok=True)
        np.save(folder / name / f"{photo.stem}.npy", values)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="train/ and test/, with rgb/ and depth/")
    parser.add_argument("--scenes", type=int, default=400, help="for training; a quarter as many for the test")
    parser.add_argument("--steps", type=int, default=60)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        data, model, random = Path(name, "data"), Path(name, "model"), np.random.default_rng(0)
        for split, count in (("train", options.scenes), ("test", options.scenes // 4)):
            photos = sorted((options.data / split / "rgb").iterdir())
            for photo in photos[:: max(1, len(photos) // count)][:count]:
                write_views(photo, data / split, random)
        source = Source(data, modalities=["bands", "echo"])
        train(source, model, "facebook/dinov2-small", max_steps=options.steps)
        metrics = evaluate(model, source, shifted=True)
    before, after = (100 - metrics[key]["patch_mean"]["r1"] for key in ("teacher", "student"))
    print(f"Errors among {metrics['scenes']} scenes: {before:.1f}% before, {after:.1f}% after")
