"""The paper's claims that take a CPU hours at full size, run at 112 px: DPT heads, and the three sweeps."""

import argparse

from omnivorous_hf import Labels, Source, sweep
from omnivorous_hf.evaluation.intervals import compare
from omnivorous_hf.evaluation.probes import split_examples
from omnivorous_hf.heads.extraction import FeatureExtractor
from omnivorous_hf.heads.fitting import fit_head
from omnivorous_hf.heads.scoring import count_results
from omnivorous_hf.heads.tasks import TASKS
from omnivorous_hf.model.modeling_omnivorous import load_model
from omnivorous_hf.training.recipe import load_recipe

STOCK, SIZE, SCENES = "facebook/dinov2-small", 112, 100
VALUES = {"anchor": (1, 10, 100), "mixup": (0, 0.5, 1), "frozen": (4, 8, 10)}


def dpt(checkpoint: str, source: Source) -> None:
    task, counts = TASKS["depth"], []
    train, test = split_examples(source, task, Labels(), SCENES)
    for name in (checkpoint, STOCK):
        extractor = FeatureExtractor(load_model(name), "auto")
        fitted = fit_head(extractor, task, "dpt", train, "rgb", size=SIZE, epochs=4)
        counts.append(count_results(fitted, extractor, test, "rgb"))
    for metric, row in compare(*counts, task.summarize).items():
        print(metric, "stock {teacher:.4g}, ours {student:.4g}, change within {change_interval}".format(**row))


def sweeps(output: str, source: Source) -> None:
    recipe = load_recipe("paper", max_steps=20, batch_size=8, stages=[{"size": SIZE}])
    for name, points in sweep(source, output, STOCK, recipe, values=VALUES, max_scenes=SCENES).items():
        for point in points:
            print(name, *(f"{key} {value:.3f}" for key, value in point.items()), sep="  ")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("claim", choices=("dpt", "sweeps"))
    parser.add_argument("folder", help="for dpt a checkpoint, and for sweeps their output")
    parser.add_argument("data", help="NYUv2, with train/ and test/")
    options = parser.parse_args()
    {"dpt": dpt, "sweeps": sweeps}[options.claim](options.folder, Source(options.data, modalities=["rgb", "depth"]))
