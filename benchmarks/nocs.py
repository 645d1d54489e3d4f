"""A depth head fitted on generated photos is given NOCS maps, which neither it nor the backbone was trained on."""

import argparse
import json
from pathlib import Path

from omnivorous_hf import Source, evaluate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--scenes", type=int, default=150, help="to fit the head on")
    options = parser.parse_args()
    if "nocs" in json.loads((options.checkpoint / "training.json").read_text())["modalities"]:
        parser.error("this checkpoint was trained on NOCS maps")
    source = Source(modalities=["rgb", "depth", "nocs"])
    for row in evaluate(options.checkpoint, source, tasks=["depth", "transfer"], max_scenes=options.scenes)["tasks"]:
        print(
            "{input} {metric}: stock {teacher:.3f}, ours {student:.3f}, change within {change_interval}".format(**row)
        )


if __name__ == "__main__":
    main()
