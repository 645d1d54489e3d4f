"""A glob per modality, and the globs of well-known data sets. Files pair when their wildcards match the same text."""

import fnmatch
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ...model.errors import InputError
from ...model.files import SUFFIXES
from ...model.modalities import declare_sensor
from ..scenes import Scenes
from .listing import Folder, Listing, list_files, suffix_of
from .names import Vocabulary, words
from .pairing import pair
from .paths import Frame
from .splits import Split, is_named_for_split, settle, split_in


class Layout(NamedTuple):
    globs: dict[str, list[str]]
    encoding: str | None = None
    mark: str | None = None  # a part of a path that only this data set has


LAYOUTS = {
    "scannet": Layout({"rgb": ["**/color/*.jpg"], "depth": ["**/depth/*.png"], "seg": ["**/label-filt/*.png"]}),
    "tartanair": Layout(
        {
            "rgb": ["**/image_left/*_left.png", "**/image_lcam_front/*_lcam_front.png"],
            "depth": ["**/depth_left/*_left_depth.npy", "**/depth_lcam_front/*_lcam_front_depth.png"],
            "seg": ["**/seg_left/*_left_seg.npy", "**/seg_lcam_front/*_lcam_front_seg.png"],
        },
        "tartanair",
    ),
    "hypersim": Layout(
        {
            "rgb": ["**/scene_cam_*_final_hdf5/frame.*.color.hdf5"],
            "depth": ["**/scene_cam_*_geometry_hdf5/frame.*.depth_meters.hdf5"],
            "seg": ["**/scene_cam_*_geometry_hdf5/frame.*.semantic.hdf5"],
            "normals": ["**/scene_cam_*_geometry_hdf5/frame.*.normal_cam.hdf5"],
        },
        "hypersim",
        "_geometry_hdf5/",
    ),
    "sunrgbd": Layout({"rgb": ["**/image/*.jpg"], "depth": ["**/depth/*.png"]}, "sunrgbd", "depth_bfx/"),
    "movi": Layout({"rgb": ["**/rgba_*.png"], "depth": ["**/depth_*.tiff"], "seg": ["**/segmentation_*.png"]}, "movi"),
    "pointodyssey": Layout(
        {"rgb": ["**/rgbs/rgb_*.jpg"], "depth": ["**/depths/depth_*.png"], "seg": ["**/masks/mask_*.png"]}
    ),
    "dynamic-replica": Layout(
        {
            "rgb": ["**/images/*_source_left-*.png"],
            "depth": ["**/depths/*_source_left_*.geometric.png"],
            "seg": ["**/instance_id_maps/*_source_left_*.png"],
        },
        "dynamic-replica",
        ".geometric.png",
    ),
}

_WILDCARD = re.compile(r"(\*\*/|\*|\?|\[[^/]+?\])")
_CAPTURES = {"**/": "((?:.*/)?)", "*": "([^/]*)"}


def get_layout(name: str) -> Layout:
    if found := [layout for key, layout in LAYOUTS.items() if "".join(words(key)) == "".join(words(name))]:
        return found[0]
    raise InputError(f"unknown layout {name!r}. Choose from {', '.join(LAYOUTS)}.")


def recognise_layout(files: Listing) -> Layout | None:
    """Data sets whose values would be misread without their encoding."""
    text = "\n".join([*{parts[-1] + "/" for parts, _ in files if parts}, *(name for _, name in files)])
    return next((layout for layout in LAYOUTS.values() if layout.mark and layout.mark in text), None)


def parse_assignments(text: str) -> dict[str, str]:
    """`rgb=a/*.jpg,depth=b/*.png` as a mapping."""
    pairs = (part.partition("=") for part in re.split(r"[,;\s]\s*(?=\w+=)", text.strip()))
    return {modality: pattern for modality, _, pattern in pairs}


def from_globs(
    name: str, root: Path, globs: Mapping[str, Sequence[str]], purpose: str, wanted: Collection[str]
) -> Scenes:
    patterns = [(modality, Path(text).expanduser().as_posix()) for modality, texts in globs.items() for text in texts]
    found = [match for modality, text in patterns for match in matches(root, text, declare_sensor(modality).name)]
    splits = settle([split for _, split in found])
    frames = [Frame(*frame[:4], split) if split else frame for (frame, _), split in zip(found, splits, strict=True)]
    scenes = pair(name, frames, purpose, wanted)
    if any(is_named_for_split(root / _fixed_folder(text)) for _, text in patterns):
        scenes.held = None
    return scenes


def _fixed_folder(pattern: str) -> str:
    """Its start, up to the last slash before any wildcard."""
    return "".join(_WILDCARD.split(pattern)[0].rpartition("/")[:2])


def matches(
    root: Path, pattern: str, modality: str, suffixes: Collection[str] = SUFFIXES
) -> Iterator[tuple[Frame, Split | None]]:
    """Each matching file, and the split that its wildcards name."""
    pieces, fixed, read = _WILDCARD.split(pattern), _fixed_folder(pattern), Vocabulary(valid_is_split=True).read
    regex = re.compile(
        "".join(
            _CAPTURES.get(piece) or f"({fnmatch.translate(piece)[:-2]})" if i % 2 else re.escape(piece)
            for i, piece in enumerate(pieces)
        ),
        re.S,
    )
    steps = pattern[len(fixed) :].split("/")[:-1]

    def enters(parts: Folder) -> bool:
        is_deep = "**" in steps[: len(parts)]
        return is_deep or (len(parts) <= len(steps) and fnmatch.fnmatchcase(parts[-1], steps[len(parts) - 1]))

    @cache
    def read_folders(folders: str) -> tuple[str, Split | None]:
        return " ".join(words(folders)), split_in(read(folder).rest for folder in folders.split("/"))

    # Our own listing, as `glob` follows links in circles, and finds our outputs.
    for parts, name in list_files(root / fixed, enters) if (root / fixed).is_dir() else ():
        path = fixed + "/".join((*parts, name))
        if not (match := regex.fullmatch(path)) or suffix_of(path) not in suffixes:
            continue
        name_start, stem_end = path.rfind("/") + 1, path.rfind(".")
        spans = [match.span(group) for group in range(1, regex.groups + 1)]
        folders = "/".join(path[start:end] for start, end in spans if start < name_start)
        key = " ".join(path[start : min(end, stem_end)] for start, end in spans if start >= name_start)
        sequence, split = read_folders(folders)
        yield Frame(sequence, " ".join(words(key)), modality, os.path.join(root, path)), split
