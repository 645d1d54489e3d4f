"""Find how the views from several cameras lie on one another, and write that as a rig for --rig."""

import argparse

from ..model.errors import InputError
from .options import add_overwrite, add_precision, add_source_options, given, one_source, positive


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a checkpoint, such as the ready model")
    parser.add_argument("--output", help="the file for the rig; a contact sheet goes beside it (default: rig.json)")
    parser.add_argument(
        "--calibration",
        action="append",
        metavar="MODALITY=FILE",
        help="OpenCV or ROS files with the lenses' distortion, as in rgb=rgb.yaml,thermal=ir.yaml",
    )
    parser.add_argument("--apply", metavar="FOLDER", help="also write the registered frames there")
    parser.add_argument("--per-frame", action="store_true", help="check every frame, even if the sample agrees")
    parser.add_argument("--max-scenes", type=positive(int), help="to fit the rig to, spread evenly (default: 48)")
    add_precision(parser)
    add_overwrite(parser)
    add_source_options(parser)


def run(options: argparse.Namespace) -> None:
    from ..data.sources.globs import parse_assignments
    from ..training.register import register

    settings = given(options)
    if options.calibration:
        settings["calibration"] = parse_assignments(",".join(options.calibration))
        if not all(settings["calibration"].values()):
            raise InputError("--calibration needs each file's modality, as in thermal=ir.yaml.")
    register(data=one_source(options), **settings)
