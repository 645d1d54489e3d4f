"""Options that several commands share."""

import argparse
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..model.errors import InputError

if TYPE_CHECKING:
    from ..data.sources import Source

DATA_HELP = (
    "a folder, a CSV or JSONL manifest, 'rgb=GLOB,depth=GLOB', Parquet or WebDataset files, or a data set on the Hub"
)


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
        help="how values are packed: tartanair, sunrgbd, nocs, coco-panoptic, hypersim or dynamic-replica; "
        "or one per modality, as in depth=sunrgbd,seg=coco-panoptic",
    )
    add_source_option(group, "--layout", help="scannet, tartanair, hypersim, movi, pointodyssey or dynamic-replica")
    add_source_option(group, "--modalities", help="the ones to use, as in rgb,depth (default: all that are found)")
    add_source_option(group, "--streaming", nargs=0, const=True, help="read a data set as a stream, without a copy")
    add_source_option(group, "--skip-unpaired", nargs=0, const=True, help="go on however many frames lack a partner")
    return group


def add_source_option(group: argparse._ArgumentGroup, flag: str, **settings: Any) -> None:
    group.add_argument(flag, action=_SourceOption, **settings)


def add_overwrite(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--overwrite", action="store_true", help="replace a finished result in the output folder")


def sources_from(options: argparse.Namespace) -> "list[Source]":
    from ..data.globs import parse_assignments
    from ..data.sources import Source

    sources = []
    for given in options.sources or [{}]:
        settings = options.common | given
        if "=" in (settings.get("encoding") or ""):
            settings["encoding"] = parse_assignments(settings["encoding"])
        if "location" in settings and not settings["location"]:
            raise InputError("--data is empty. Give a path, or leave the option out for generated scenes.")
        settings["modalities"] = (settings.get("modalities") or "").replace(",", " ").split()
        sources.append(Source(**settings))
    return sources
