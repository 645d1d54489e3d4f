"""One answer from a new process, for `search`, `predict` and `match`, beside the imports that no answer can avoid."""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def measure(name: str, *arguments: object, repeats: int) -> None:
    """The best of a few runs."""
    runs = []
    for _ in range(repeats):
        began, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)
        runs.append(
            (time.perf_counter() - began, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - sum(before[:2]))
        )
    print(f"{name:34} {min(wall for wall, _ in runs):5.2f} s, {min(cpu for _, cpu in runs):5.2f} s of CPU", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", type=Path, help="a folder with rgb/ and depth/")
    parser.add_argument("--head", help="also time `predict`")
    parser.add_argument("--rows", type=int, default=100_000, help="of the large index")
    parser.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args()

    import torch
    from PIL import Image

    from omnivorous_hf import embed

    photos, depth = sorted((options.data / "rgb").iterdir())[:50], min((options.data / "depth").iterdir())
    with tempfile.TemporaryDirectory() as name:
        small, large, big, output = (Path(name, part) for part in ("small", "large", "big.jpg", "output"))
        Image.open(photos[0]).resize((4000, 3000)).save(big)
        index, copies = embed(options.model, photos, small), torch.arange(options.rows) % len(photos)
        rows = [index.rows[0]._replace(path=f"/photos/{number}.jpg") for number in range(options.rows)]
        index.put(rows, index.embeddings[copies], index.layouts[copies])
        index.save(large)
        commands = {
            f"search, {len(photos)} rows": ("search", small, depth, "--modality", "depth"),
            f"search, {options.rows:,} rows, 12 MP": ("search", large, big),
            "match": ("match", options.model, depth, photos[0], "--modalities", "depth,rgb"),
            "match, 12 MP": ("match", options.model, depth, big, "--modalities", "depth,rgb"),
        }
        for title, photo in {"predict": photos[0], "predict, 12 MP": big}.items() if options.head else ():
            commands[title] = ("predict", options.head, photo, "--output", output, "--overwrite")
        measure("import torch", "-c", "import torch", repeats=options.repeats)
        measure("and transformers' DINOv2", "-c", "from transformers import Dinov2Model", repeats=options.repeats)
        for title, command in commands.items():
            measure(title, "-m", "omnivorous_hf", *command, repeats=options.repeats)
