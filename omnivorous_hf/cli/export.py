"""Export an encoder or a head to ONNX or OpenVINO, checked against the source."""

import argparse

from .options import add_overwrite, add_source_options, given, one_source, positive
from .terminal import show


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a checkpoint, a head, or a stock DINOv2")
    parser.add_argument("--format", choices=("onnx", "openvino"), help="(default: onnx)")
    parser.add_argument("--output", required=True, help="the folder for the export")
    parser.add_argument("--raw", action="store_true", help="take a frame of --modality as the sensor stores it")
    parser.add_argument("--int8", action="store_true", help="8-bit layers, calibrated on --data")
    parser.add_argument(
        "--modality", help="what it will be given; for a head, also several (default: rgb, or the head's own)"
    )
    parser.add_argument(
        "--size", type=positive(int), help="the shorter side that the model sees (default: 224, or the head's own)"
    )
    parser.add_argument(
        "--no-crop", dest="crop", action="store_false", help="see the whole frame, not its centre square"
    )
    add_overwrite(parser)
    add_source_options(parser)


def run(options: argparse.Namespace) -> None:
    from ..exporting.run import export

    record = export(data=one_source(options), **given(options))
    measure, title = ("cosine", "Cosine to") if "cosine" in record else ("agreement", "Agreement with")
    for modality, found in record[measure].items():
        print(f"{title} the source on {modality}:", ", ".join(f"{name} {value:.4f}" for name, value in found.items()))
    show(f"Export: {options.output}")
