"""Measure an encoder beside its teacher, on retrieval or other tasks; or score a head on any modality."""

import argparse
from pathlib import Path
from typing import Any

from .options import add_labelled_data_options, given, labels_from, one_source, positive
from .terminal import show

TASKS = (
    "retrieval (the default), depth, segmentation, normals, classification, transfer, correspondence, matching or all"
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", help="a checkpoint, a stock DINOv2, or a head")
    parser.add_argument("--output", required=True, help="the folder for report.json and report.html")
    parser.add_argument("--tasks", nargs="+", help=TASKS)
    parser.add_argument("--modality", help="to give a head: one, or several as in rgb,depth (default: its own)")
    parser.add_argument("--poses", help="a CSV, TUM or KITTI file: report recall by place, and search's calibration")
    parser.add_argument("--radius", type=positive(float), help="with --poses: how near a right place is (default: 0.6)")
    parser.add_argument("--head", choices=("linear", "dpt"), help="of the dense probes (default: linear)")
    parser.add_argument("--teacher", help="the model to compare with (default: the one that it was trained from)")
    parser.add_argument(
        "--shifted", action="store_true", help="the headline protocol: cut each map from its own 75-90%% window"
    )
    parser.add_argument("--max-scenes", type=positive(int), help="of each split, spread evenly (default: 3072)")
    add_labelled_data_options(parser)


def run(options: argparse.Namespace) -> None:
    from ..evaluation.matching import matching_lines
    from ..evaluation.places import summary_lines
    from ..evaluation.run import PAGE, evaluate

    metrics = evaluate(data=one_source(options), labels=labels_from(options), **given(options))
    for line in summary_lines(metrics) if "places" in metrics else ():
        show(line)
    if "student" in metrics:
        _print_retrieval(metrics)
    for name, (low, high) in metrics.get("intervals", {}).items():
        print(
            f"{name} from {','.join(metrics['modalities'])}: {metrics[name]:.4g} (95% interval {low:.4g} to {high:.4g})"
        )
    if metrics.get("tasks"):
        print(f"{'':52} teacher  student  95% interval of the change")
    for row in metrics.get("tasks", ()):
        name, (low, high) = "{task}, {head}, from {input}: {metric}".format(**row), row["change_interval"]
        print(f"{name:52} {row['teacher']:7.4g}  {row['student']:7.4g}  {low:+.3g} to {high:+.3g}")
    for line in matching_lines(metrics.get("matching", [])):
        print(line)
    show(f"Report: {Path(options.output) / PAGE}")


def _print_retrieval(metrics: dict[str, Any]) -> None:
    print(
        f"{metrics['scenes']} {'training ' * metrics['trained_on']}scenes, {metrics['protocol']}".ljust(30),
        "teacher  student",
    )
    for label, pooling, name, digits in (
        ("R@1, patch mean", "patch_mean", "r1", 1),
        ("R@1, patch mean, centred", "patch_mean", "r1_centred", 1),
        ("R@1, CLS", "cls", "r1", 1),
        ("Alignment", "patch_mean", "alignment", 3),
        ("Discernibility", "patch_mean", "discernibility", 3),
    ):
        teacher, student = (metrics[model][pooling][name] for model in ("teacher", "student"))
        print(f"{label:30} {teacher:7.{digits}f}  {student:7.{digits}f}")
    if "fidelity" in metrics:
        print(f"{'Fidelity on photos, CLS':39} {metrics['fidelity']['cls']:7.3f}")
