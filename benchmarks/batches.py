"""Peak memory and time per scene of a training step, by backbone and batch."""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path

from scoring import COMMAND, SMALL

SCENES_TIMED = 24  # at least, so that a small batch's first step does not count for much


def measure(data: list[str], model: str, recipe: str, size: int, batch: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        settings, steps = Path(folder, "recipe.yaml"), max(1, SCENES_TIMED // batch)
        settings.write_text(f"base: {recipe}\nstages: [{{size: {size}}}]\nbatch_size: {batch}\nmax_steps: {steps}\n")
        command = [*COMMAND, "train", *data, "--model", model, "--recipe", settings, "--output", Path(folder, "out")]
        _, status, usage = os.wait4(subprocess.Popen(command, stderr=subprocess.DEVNULL).pid, 0)
        if status:
            raise subprocess.CalledProcessError(status, command)
        record = json.loads(Path(folder, "out/training.json").read_text())
        last = json.loads(Path(folder, "out/training-log.jsonl").read_text().splitlines()[-1])
    working = last["seconds"] - record["setup_seconds"] - record["waiting_seconds"]
    return usage.ru_maxrss / 1e6, working / record["scenes"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="(default: generated scenes)")
    parser.add_argument("--models", nargs="+", default=[SMALL, "facebook/dinov2-base"])
    parser.add_argument("--batches", type=int, nargs="+", default=[8, 64, 512])
    parser.add_argument("--recipe", choices=("fast", "paper"), default="fast")
    parser.add_argument("--size", type=int, default=84)
    options = parser.parse_args()
    data = ["--data", options.data] if options.data else []
    for model in options.models:
        costs = []
        for batch in options.batches:
            gigabytes, cost = measure(data, model, options.recipe, options.size, batch)
            costs.append(cost)
            print(
                f"{model}, {batch}: {gigabytes:.1f} GB, {cost:.3f} s a scene, {cost / costs[0]:.2f} times", flush=True
            )


if __name__ == "__main__":
    main()
