"""What a last stage at 448 px gains: a checkpoint before and after one, scored at both sizes."""

import argparse
import json
from pathlib import Path

from scoring import SMALL, score, shifted_pictures, train_once

from omnivorous_hf import load_scenes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", help="of dinov2-small")
    parser.add_argument("--data", required=True, help="with train and test splits")
    parser.add_argument("--steps", type=int, default=10)
    parser.add_argument("--scenes", type=int, default=48)
    parser.add_argument("--output", type=Path, default=Path("runs/resolution"))
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)
    recipe = options.output / "last-stage.yaml"
    # The rate of the last tenth of a run.
    recipe.write_text(json.dumps({"stages": [{"size": 448}], "lr": 1e-5, "warmup_steps": 0, "batch_size": 4}))
    settings = ("--model", options.checkpoint, "--data", options.data, "--recipe", recipe, "--max-steps", options.steps)
    print(f"The stage took {train_once(options.output / 'model', *settings)['seconds']:.0f} s")
    for size in (224, 448):
        pictures = shifted_pictures(load_scenes(options.data, "test"), size, options.scenes)
        for name, checkpoint in (("before", options.checkpoint), ("after", options.output / "model")):
            print(size, name, {key: round(value, 3) for key, value in score(checkpoint, SMALL, pictures).items()})


if __name__ == "__main__":
    main()
