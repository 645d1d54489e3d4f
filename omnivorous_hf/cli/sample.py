"""Write generated frames to try the other commands on: rooms with depth, masks and poses, and streets with thermal."""

import argparse

from .options import add_overwrite, given
from .terminal import show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--output", required=True, help="the folder for the frames")
    add_overwrite(parser)


def run(options: argparse.Namespace) -> None:
    from ..data.sources.generated.sample import sample

    sample(**given(options))
    show(f"Sample frames: {options.output}")
