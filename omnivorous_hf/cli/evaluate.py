"""Measure retrieval, alignment and fidelity beside the teacher, and write a report."""

import argparse
from pathlib import Path

from ..model.errors import InputError
from .options import add_overwrite, add_source_options, positive, sources_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a checkpoint, or a stock DINOv2")
    parser.add_argument("--output", required=True, help="the folder for report.json and report.html")
    parser.add_argument("--teacher", help="the model to compare with (default: the one that it was trained from)")
    parser.add_argument("--shifted", action="store_true", help="cut each map from its own random window")
    parser.add_argument("--max-scenes", type=positive(int), default=3072, help="(default: %(default)s, spread evenly)")
    add_overwrite(parser)
    add_source_options(parser)


def run(options: argparse.Namespace) -> None:
    from ..evaluation.run import PAGE, evaluate

    source, *others = sources_from(options)
    if others:
        raise InputError("evaluate takes one --data. Run it once for each source.")
    settings = {name: getattr(options, name) for name in ("teacher", "shifted", "max_scenes", "overwrite")}
    figures = evaluate(options.model, source, options.output, **settings)
    print(f"{figures['scenes']} scenes, {figures['protocol']}".ljust(30), "teacher  student")
    for label, pooling, name, digits in (
        ("R@1, patch mean", "patch_mean", "r1", 1),
        ("R@1, CLS", "cls", "r1", 1),
        ("Alignment", "patch_mean", "alignment", 3),
        ("Discernibility", "patch_mean", "discernibility", 3),
    ):
        teacher, student = (figures[model][pooling][name] for model in ("teacher", "student"))
        print(f"{label:30} {teacher:7.{digits}f}  {student:7.{digits}f}")
    if "fidelity" in figures:
        print(f"{'Fidelity on photos, CLS':39} {figures['fidelity']['cls']:7.3f}")
    print(f"Report: {Path(options.output) / PAGE}")
