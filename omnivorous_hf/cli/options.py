"""Options that several commands share."""

import argparse
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..model.errors import InputError
from ..training.recipe import meaning_of

if TYPE_CHECKING:
    from ..data.labelled import Labels
    from ..data.sources import Source

DATA_HELP = (
    "a folder, a CSV, JSONL or association file, 'rgb=GLOB,depth=GLOB', Parquet or WebDataset files, "
    "a ROS bag or MCAP file, 'rgb=a.mp4,thermal=b.mp4', or org/name[@revision] on the Hub"
)
ENCODING_HELP = (
    "what the values mean: tartanair, sunrgbd, nocs, coco-panoptic, hypersim, movi, dynamic-replica, inverse-depth, "
    "black-hot, fourth-channel, 10-bit, 12-bit, 14-bit, 16-bit or plain"
)
LABELS = "labels_"


def positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    def positive_number(text: str) -> float:
        if not 0 < (value := kind(text)) < math.inf:
            raise ValueError(text)
        return value

    return positive_number


class _SourceOption(argparse.Action):
    """Belongs to the --data before it or, before any, to all."""

    def __call__(self, parser: Any, options: argparse.Namespace, values: Any, option: str | None = None) -> None:
        if self.dest == "data":
            options.sources.append({"location": values})
        else:
            (options.sources[-1] if options.sources else options.common)[self.dest] = values or self.const


def add_source_options(parser: argparse.ArgumentParser, data: bool = True) -> argparse._ArgumentGroup:
    parser.set_defaults(sources=[], common={})
    group = parser.add_argument_group("data")
    if data:
        add_source_option(group, "--data", help=f"{DATA_HELP} (default: generated scenes)")
    add_source_option(
        group,
        "--encoding",
        help=f"{ENCODING_HELP}; or one per modality, as in depth=sunrgbd,seg=coco-panoptic",
    )
    add_source_option(
        group, "--layout", help="scannet, tartanair, hypersim, sunrgbd, movi, pointodyssey or dynamic-replica"
    )
    add_source_option(
        group,
        "--modalities",
        help="the ones to use, as in rgb,depth, or sensors of your own, as in mri,ct (default: all that are found)",
    )
    add_source_option(group, "--streaming", nargs=0, const=True, help="read a data set as a stream, without a copy")
    add_source_option(group, "--skip-unpaired", nargs=0, const=True, help="go on however many frames lack a partner")
    add_source_option(
        group, "--columns", help="a table's columns or a bag's topics to use, as in rgb=wrist_image,depth=wrist_depth"
    )
    add_source_option(group, "--rig", help="a rig.json from `omnivorous register`, for views from several cameras")
    add_source_option(group, "--registered", nargs=0, const=True, help="the views line up: train without checking that")
    add_source_option(
        group, "--no-hold-out", dest="hold_out", nargs=0, const=False, help="use all of a source that has no split"
    )
    return group


def add_source_option(group: argparse._ArgumentGroup, flag: str, **settings: Any) -> None:
    group.add_argument(flag, action=_SourceOption, default=argparse.SUPPRESS, **settings)


def add_derive(group: argparse._ArgumentGroup) -> None:
    add_source_option(group, "--derive", help="make up partners from the photos: thermal, seg or thermal,seg")


def add_overwrite(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--overwrite", action="store_true", help="replace a finished result in the output folder")


def add_precision(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--precision",
        choices=("auto", "float32", "bfloat16", "float16", "int8"),
        help="(default: the fastest for the device)",
    )


def add_public(parser: argparse.ArgumentParser | argparse._ArgumentGroup) -> None:
    parser.add_argument("--public", action="store_true", help="let anyone see the repository")


def add_reading(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--modality",
        help="rgb (the default), depth, disparity, seg, normals, nocs, thermal, or a sensor that the model knows",
    )
    parser.add_argument("--encoding", help=ENCODING_HELP)


def add_files(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files", nargs="+", metavar="FILE_OR_DIR", help="files, folders (searched to any depth), bags or videos"
    )
    add_reading(parser)


def add_run_options(parser: argparse.ArgumentParser, default_recipe: str) -> None:
    parser.add_argument("--model", help="a DINOv2 on the Hub or on disk (default: facebook/dinov2-base)")
    parser.add_argument("--recipe", help=f"fast, paper, or a YAML file of differences (default: {default_recipe})")
    add_recipe_options(parser, "max_steps", "max_seconds", "batch_size", "seed")


def add_recipe_options(parser: argparse.ArgumentParser | argparse._ArgumentGroup, *settings: str) -> None:
    for name in settings:
        kinds: dict[str, dict[str, Any]] = {
            "max_seconds": {"type": positive(float)},
            "cold_start": {"action": "store_const", "const": True},
        }
        parser.add_argument(f"--{name.replace('_', '-')}", help=meaning_of(name), **kinds.get(name, {"type": int}))


def add_labelled_data_options(parser: argparse.ArgumentParser) -> None:
    add_precision(parser)
    add_overwrite(parser)
    add_source_options(parser)
    group = parser.add_argument_group("labels")
    for flag, field, settings in (
        (
            "--labels",
            "location",
            {"help": "a folder of maps, or a table of classes or of their names (default: the data's own)"},
        ),
        ("--class-names", "names", {"help": "a table of the classes' numbers and names"}),
        ("--label-column", "column", {"help": "the table's column of classes, if there are several"}),
        (
            "--ignore",
            "ignore",
            {
                "type": int,
                "nargs": "*",
                "help": "mask ids that mean unlabelled (default: 255, or what a head was fitted with)",
            },
        ),
        ("--classes", "classes", {"type": positive(int), "help": "mask ids must be below this"}),
    ):
        group.add_argument(flag, dest=f"{LABELS}{field}", metavar=field.upper(), **settings)  # type: ignore[arg-type]
    group.add_argument("--resize-labels", dest=f"{LABELS}resize", action="store_true", help="allow another resolution")


def labels_from(options: argparse.Namespace) -> Labels:
    from ..data.labelled import Labels

    ours = {name.removeprefix(LABELS): value for name, value in vars(options).items() if name.startswith(LABELS)}
    return Labels(**{name: value for name, value in ours.items() if value is not None})


def one_source(options: argparse.Namespace) -> Source:
    source, *others = sources_from(options)
    if others:
        raise InputError(f"{options.command} takes one --data. Run it once for each source.")
    return source


def given(options: argparse.Namespace, *but: str) -> dict[str, Any]:
    """The options that the user set, as arguments for the Python call, which holds the defaults."""
    left_out = ("command", "sources", "common", *but)
    settings = {name: value for name, value in vars(options).items() if value is not None}
    return {name: value for name, value in settings.items() if name not in left_out and not name.startswith(LABELS)}


def sources_from(options: argparse.Namespace) -> list[Source]:
    from ..data.sources import Source
    from ..data.sources.globs import parse_assignments

    sources = []
    for own in options.sources or [{}]:
        settings = options.common | own
        if "=" in (settings.get("encoding") or ""):
            settings["encoding"] = parse_assignments(settings["encoding"])
        if settings.get("columns"):
            settings["columns"] = parse_assignments(settings["columns"])
        if "location" in settings and not settings["location"]:
            raise InputError("--data is empty. Give a path, or leave the option out for generated scenes.")
        settings["modalities"] = (settings.get("modalities") or "").replace(",", " ").split()
        settings["derive"] = (settings.get("derive") or "").replace(",", " ").split()
        sources.append(Source(**settings))
    return sources
