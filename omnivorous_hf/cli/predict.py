"""Run a head on files of any modality, or of several together, as in --modality rgb,depth."""

import argparse

from .options import add_files, add_overwrite, add_precision, given
from .terminal import show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("head", help="from `omnivorous probe`")
    add_files(parser)
    parser.add_argument("--output", required=True, help="the folder for the values and the pictures")
    add_precision(parser)
    add_overwrite(parser)


def run(options: argparse.Namespace) -> None:
    from ..data.sources.globs import parse_assignments
    from ..heads.predicting import predict

    if "=" in (options.encoding or ""):
        options.encoding = parse_assignments(options.encoding)
    predict(**given(options))
    show(f"Predictions: {options.output}")
