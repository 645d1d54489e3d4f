"""Embed files into an index. Run it again to add new and changed ones."""

import argparse

from .options import add_files, add_overwrite, add_precision, given, positive


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a checkpoint, or a stock DINOv2")
    add_files(parser)
    parser.add_argument("--output", required=True, help="the index, such as index.safetensors")
    parser.add_argument("--poses", help="each frame's pose, camera to world: a CSV file, or a TUM or KITTI trajectory")
    parser.add_argument("--pooling", choices=("patch_mean", "cls"), help="(default: patch_mean)")
    parser.add_argument("--size", type=positive(int), help="the shorter side in pixels (default: 224)")
    parser.add_argument("--no-crop", dest="crop", action="store_false", default=None, help="keep the whole frame")
    add_precision(parser)
    add_overwrite(parser)


def run(options: argparse.Namespace) -> None:
    from ..indexing.run import embed

    embed(**given(options))
