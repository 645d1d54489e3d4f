"""A glob per modality, and the globs of well-known data sets. Files pair when their wildcards match the same text."""

import glob
import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ..model.errors import InputError
from ..model.files import SUFFIXES
from ..model.modalities import get_modality
from .listing import suffix_of
from .names import choose_split, split_in, words
from .pairing import Frame, pair
from .scenes import Scenes


class Layout(NamedTuple):
    globs: dict[str, list[str]]
    encoding: str | None = None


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
    ),
    "movi": Layout({"rgb": ["**/rgba_*.png"], "depth": ["**/depth_*.tiff"], "seg": ["**/segmentation_*.png"]}),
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
    ),
}

_WILDCARD = re.compile(r"(\*\*/|\*|\?|\[[^/]+?\])")
_CAPTURES = {"**/": "((?:.*/)?)", "*": "([^/]*)"}


def get_layout(name: str) -> Layout:
    if found := [layout for key, layout in LAYOUTS.items() if "".join(words(key)) == "".join(words(name))]:
        return found[0]
    raise InputError(f"unknown layout {name!r}. Choose from {', '.join(LAYOUTS)}.")


def parse_assignments(text: str) -> dict[str, str]:
    """`rgb=a/*.jpg,depth=b/*.png` as a mapping."""
    pairs = (part.partition("=") for part in re.split(r"[,;\s]\s*(?=\w+=)", text.strip()))
    return {modality: pattern for modality, _, pattern in pairs}


def from_globs(
    name: str, root: Path, globs: Mapping[str, Sequence[str]], purpose: str, wanted: Collection[str]
) -> Scenes:
    found = [
        match
        for modality, patterns in globs.items()
        for pattern in patterns
        for match in _matches(root, Path(pattern).expanduser().as_posix(), get_modality(modality).name)
    ]
    frames, split = choose_split([frame for frame, _ in found], [split for _, split in found], purpose, name)
    scenes = pair(name, frames, wanted)
    scenes.split = split
    return scenes


def _matches(root: Path, pattern: str, modality: str) -> Iterator[tuple[Frame, str | None]]:
    """Each matching file, and the split that its wildcards name."""
    pieces = _WILDCARD.split(pattern)
    regex = re.compile("".join(_CAPTURES.get(p, "(.)") if i % 2 else re.escape(p) for i, p in enumerate(pieces)), re.S)
    for path in glob.iglob(pattern, root_dir=root, recursive=True):
        posix = path.replace(os.sep, "/")
        if suffix_of(path) not in SUFFIXES or not (match := regex.fullmatch(posix)):
            continue
        name_start, stem_end = posix.rfind("/") + 1, posix.rfind(".")
        spans = [match.span(group) for group in range(1, regex.groups + 1)]
        folders = "/".join(posix[start:end] for start, end in spans if start < name_start)
        key = " ".join(posix[start : min(end, stem_end)] for start, end in spans if start >= name_start)
        frame = Frame(" ".join(words(folders)), " ".join(words(key)), modality, os.path.join(root, path))
        yield frame, split_in(folders.split("/"))
