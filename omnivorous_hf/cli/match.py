"""Find how one view lies on another, from any two sensors."""

import argparse
import json
from pathlib import Path

from ..model.errors import InputError
from .options import ENCODING_HELP, add_precision
from .terminal import show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a checkpoint, on disk or on the Hub")
    parser.add_argument("first", help="the file whose pixels the homography starts from")
    parser.add_argument("second", help="the file whose pixels it leads to")
    parser.add_argument(
        "--modalities", default="rgb,rgb", help="of the two files, as in thermal,rgb (default: rgb,rgb)"
    )
    parser.add_argument("--encoding", default="", help=f"{ENCODING_HELP}; as in depth=tartanair")
    parser.add_argument("--json", action="store_true", help="print the homography, the points and their scores")
    parser.add_argument("--output", help="a PNG or JPEG file for the first view's edges on the second")
    parser.add_argument("--overwrite", action="store_true", help="replace an overlay that this command wrote")
    add_precision(parser)


def run(options: argparse.Namespace) -> None:
    from ..checkpoints.matchers import load_matcher
    from ..data.sources import Source, encodings_of
    from ..data.sources.globs import parse_assignments
    from ..matching.overlay import draw_overlay
    from ..utils.outputs import OutputFolder

    if path := options.output and Path(options.output).expanduser():
        if path.suffix.lower() not in (".png", ".jpg", ".jpeg"):
            raise InputError(f"cannot write an overlay to {path}. Give a name that ends in .png or .jpg.")
        folder = OutputFolder(path.parent, "an overlay", [path.name], options.overwrite)
    matcher = load_matcher(options.model, precision=options.precision or "auto", device=options.device)
    encodings = encodings_of(
        Source(encoding=parse_assignments(options.encoding) if "=" in options.encoding else options.encoding)
    )
    names = [matcher.model.processor.modality(name).name for name in options.modalities.replace(",", " ").split()]
    views = matcher.read(options.first, options.second, names, [encodings.get(name) for name in names])
    found = matcher.match_views(*views)
    if options.json:
        parts = {name: part.tolist() if hasattr(part, "tolist") else part for name, part in vars(found).items()}
        print(json.dumps(parts))
    elif found.homography is None:
        show(f"No match: {found.reason}.")
    else:
        show(f"{len(found.scores)} points. From the pixels of {options.first} to those of {options.second}:")
        show("\n".join(" ".join(f"{value:13.7g}" for value in row) for row in found.homography))
    if path:
        with folder.writing() as staging:
            draw_overlay(*views, found.homography).save(staging / path.name)
