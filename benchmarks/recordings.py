"""Training from recordings against training from a folder of the same frames, with and without the unpacking."""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
from scoring import SMALL

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from recorder import Recorder, write_video

from omnivorous_hf import Source, train
from omnivorous_hf.data.sources import load_scenes

SIZE = (640, 480)


def write_sources(data: str, count: int, root: Path) -> dict[str, str]:
    rows = load_scenes(data).rows[:count]
    photos = [cv2.resize(cv2.imread(path, cv2.IMREAD_COLOR_RGB), SIZE) for path in rows["rgb"]]
    depths = [cv2.resize(cv2.imread(path, cv2.IMREAD_UNCHANGED), SIZE) for path in rows["depth"]]
    for name, suffix, frames in (("rgb", "jpg", [photo[..., ::-1] for photo in photos]), ("depth", "png", depths)):
        (root / "folder" / name).mkdir(parents=True)
        for number, frame in enumerate(frames):
            cv2.imwrite(root / "folder" / name / f"{number}.{suffix}", frame)
    with Recorder(root / "plain", "mcap") as plain, Recorder(root / "calibrated", "bag-lz4") as calibrated:
        for name, focal_length in (("rgb", 525), ("depth", 515)):
            matrix = np.array([[focal_length, 0, 320], [0, focal_length, 240], [0, 0, 1]])
            calibrated.camera(f"/{name}/camera_info", name, SIZE[::-1], matrix)
        calibrated.link("rgb", "depth", (0, 0, 0), (0.01, 0, 0))
        for number, views in enumerate(zip(photos, depths, strict=True)):
            for name, values in zip(("rgb", "depth"), views, strict=True):
                for bag in (plain, calibrated):
                    bag.image(f"/{name}/image", 33 * number, values, frame=name)
    videos = write_video(root / "a.mp4", photos), write_video(root / "b.mkv", depths, codec="ffv1", layout="gray16le")
    return {
        "folder": str(root / "folder"),
        "MCAP": str(plain.path),
        "LZ4 bag, depth projected": str(calibrated.path),
        "H.264 and FFV1 videos": "rgb={},depth={}".format(*videos),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a folder with rgb/ and depth/")
    parser.add_argument("--scenes", type=int, default=100)
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--cpu-time", action="store_true", help="for a busy machine, in place of the wall clock")
    options = parser.parse_args()
    clock = time.process_time if options.cpu_time else time.perf_counter
    with tempfile.TemporaryDirectory() as folder:
        os.environ["OMNIVOROUS_CACHE"] = str(Path(folder, "cache"))
        sources, times = write_sources(options.data, options.scenes, Path(folder)), []
        for number, (name, location) in enumerate([("warm-up", sources["folder"]), *sources.items()]):
            source, start = Source(location, registered=True), clock()
            load_scenes(source)
            unpacking = clock() - start
            train(source, Path(folder, str(number)), model=SMALL, max_steps=options.steps if number else 2)
            times.append(clock() - start - unpacking)
            if number:
                print(
                    f"{name}: {times[-1] / times[1]:.2f} times the folder's {times[1]:.1f} s; "
                    f"{(times[-1] + unpacking) / times[1]:.2f} with unpacking, at "
                    f"{1000 * unpacking / options.scenes:.1f} ms a scene",
                    flush=True,
                )


if __name__ == "__main__":
    main()
