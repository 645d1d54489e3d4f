"""mIoU of a photo head given depth, and of a head on photo and depth with one of them missing or dark."""

import argparse
import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from omnivorous_hf.cli import main as omnivorous

DARKNESS = {"dark": (0.03, 2), "dim": (0.05, 0)}  # the gain, and the noise in grey levels


def darkened(test: Path, folder: Path, gain: float, noise: float) -> Path:
    random = np.random.default_rng(0)
    shutil.copytree(test, folder, ignore=shutil.ignore_patterns("*.jpg"), copy_function=shutil.copyfile)
    (folder / "rgb").chmod(0o755)
    for file in sorted((test / "rgb").iterdir()):
        photo = gain * np.array(Image.open(file))
        photo = (photo + random.normal(0, noise, photo.shape)).round().clip(0, 255)
        Image.fromarray(np.uint8(photo)).save(folder / "rgb" / f"{file.stem}.png", compress_level=1)
    return folder


def run(*arguments: object) -> None:
    if omnivorous(list(map(str, arguments))):
        raise SystemExit(1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("data", type=Path, help="NYUv2, with train/ and test/")
    parser.add_argument("--dark-scenes", type=int, default=3072, help="to score with darkened photos")
    options = parser.parse_args()
    scratch = Path(tempfile.mkdtemp())
    sets = {name: darkened(options.data / "test", scratch / name, *how) for name, how in DARKNESS.items()}
    for inputs in ("rgb", "rgb,depth"):
        head, common = scratch / inputs, ("--task", "segmentation", "--ignore", 0, "--data", options.data)
        run("probe", options.checkpoint, *common, "--modality", inputs, "--output", head)
        trials = [("test", options.data, name, 3072) for name in dict.fromkeys([inputs, "rgb", "depth"])]
        for name, data, given, limit in trials + [(*item, inputs, options.dark_scenes) for item in sets.items()]:
            report = ("--output", scratch / "report", "--overwrite")
            run("evaluate", head, "--data", data, "--modality", given, "--max-scenes", limit, *report)
            found = json.loads((scratch / "report/report.json").read_text())
            figures = "mIoU {miou:.1f}, accuracy {accuracy:.1f}, {scenes} scenes".format(**found)
            print(f"* Head on {inputs}, given {given} of {name}: {figures}", flush=True)
    shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    main()
