"""Files of one modality, which need no partner: for embedding, predicting and labels."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import groupby
from os import PathLike
from pathlib import Path

import numpy as np

from ...model.errors import InputError
from ...model.files import PICTURE_SUFFIXES
from ...model.modalities import MODALITIES, PHOTO, get_modality
from ..scenes import Scenes
from .folders import from_folder
from .listing import list_files, refuse_special_file, suffix_of
from .names import OTHER, OTHER_WORDS, Vocabulary
from .pairing import best_versions, from_views
from .paths import Frame, content_of, parse_folder
from .recordings.finding import is_recording
from .recordings.sources import recorded_frames
from .split_lists import with_listed_splits
from .splits import choose_split, tenth_in_blocks

JPEG = (".jpg", ".jpeg")

logger = logging.getLogger(__name__)


def find_frames(
    places: str | PathLike | Iterable[str | PathLike], modality: str | None, thin: bool = False
) -> tuple[list[Path], str]:
    """The given files, and those in the given folders that are not another modality; and the modality.

    Without a modality they are photos, unless their names or contents say otherwise: a map read as a photo is a
    wrong result. A recording's frames are unpacked to files; with `thin`, not those that barely differ from the last.
    """
    name, vocabulary = get_modality(modality or PHOTO).name, Vocabulary()
    given: dict[str, Path] = {}
    for place in map(Path, [places] if isinstance(places, str | PathLike) else places):
        place = place.expanduser()
        # A shell's `runs/*` lists `latest` too.
        real = os.path.realpath(place) if os.path.isdir(place) else str(place)
        given[real] = place if real not in given or given[real].is_symlink() else given[real]
    frames = []
    for place in given.values():
        refuse_special_file(place)
        is_recorded = is_recording(place)
        if not (place.exists() or is_recorded):
            raise InputError(f"{place}: no such file or folder. Check the path.")
        found = frames_in(place, name) if place.is_dir() and not is_recorded else None
        if (is_recorded or found == []) and (recorded := recorded_frames(place, modality and name, thin)):
            frames += recorded
            continue
        if modality is None:
            _require_photos(place, found, vocabulary)
        if found == []:
            raise InputError(f"{place} holds no {name} file. Check the path and --modality.")
        frames += [Path(frame.path) for frame in found] if found else [place]
    return list(dict.fromkeys(frames)), name


def _require_photos(place: Path, found: list[Frame] | None, vocabulary: Vocabulary) -> None:
    """`found` holds the frames of a folder, and is None for a file."""

    def refuse(path: Path | str, modality: str | None) -> None:
        if modality not in (None, PHOTO):
            what, option = ("a map", "NAME") if modality == OTHER else (modality, modality)
            raise InputError(f"{path} is named as {what}. Say what it is: --modality {option}, or --modality rgb.")

    folder = vocabulary.read(os.path.basename(os.path.abspath(place.parent if found is None else place)))
    if folder.is_plain and not any(frame.is_certain for frame in found or ()):
        refuse(place, folder.modality)
    if found is None and (stem := vocabulary.read(place.stem)).view:
        refuse(place, stem.modality)
    if found is None and content_of(str(place)) == "values":
        raise InputError(f"{place} has one channel of more than 8 bits, so it is no photo. Pass its --modality.")
    for frame in found or ():
        # Among photos, `mask.jpg` and `yoga_pose.png` are photos too, but `mask.png` and `thermal.jpg` need not be.
        is_photo = frame.modality == OTHER or (frame.modality != "thermal" and frame.path.lower().endswith(JPEG))
        if not is_photo or _is_numbered_view(frame):
            refuse(frame.path, frame.modality)


def frames_in(folder: Path, modality: str, folders_are_classes: bool = False) -> list[Frame]:
    """All below it, but those that their names or contents show to be another view."""
    files = list_files(folder)
    frames = with_listed_splits(folder, files, parse_folder(folder, files))
    views = defaultdict(set)
    for frame in frames:
        views[frame.sequence, _without_other_words(frame)].add(frame.modality)
    # One holiday photo called `mask.jpg` has no partner, and is a photo.
    partnered = {kind for kinds in views.values() if len(kinds) > 1 for kind in kinds}
    kinds = {frame.modality for frame in frames if frame.is_certain or _is_numbered_view(frame)}

    def kind_of(frame: Frame) -> str | None:
        by_name = frame.is_certain or (len(kinds) > 1 and _is_numbered_view(frame))
        return frame.modality if frame.modality in partnered or (by_name and not folders_are_classes) else None

    kinds_of = list(map(kind_of, frames))
    unnamed = [frame for frame, kind in zip(frames, kinds_of, strict=True) if kind is None]
    others = set() if folders_are_classes or not unnamed else _other_views(frames, kinds_of, modality)
    found = [f for f, kind in zip(frames, kinds_of, strict=True) if kind in (None, modality) and f.path not in others]
    return best_versions(_without_maps(found) if modality == PHOTO else found)[0]


def _other_views(frames: list[Frame], kinds: list[str | None], modality: str) -> set[str]:
    """Of the files that nothing names, those that are numbered like a view of the opposite kind: colour or grey."""
    streams: dict[tuple, list[Frame]] = defaultdict(list)
    named, photos, maps = set[tuple](), set[tuple](), set[tuple]()
    for frame, kind in zip(frames, kinds, strict=True):
        if kind is None:
            folder, file = os.path.split(frame.path)
            streams[folder, re.sub(r"\d+", "", file)].append(frame)
        else:
            (photos if kind == PHOTO else maps).add(frame.likeness)
            named |= {frame.likeness} if kind == modality else set()
    in_colour = {
        name: any(content_of(f.path) in ("colour", None) for f in found[:3]) for name, found in streams.items()
    }
    for name, found in streams.items():
        (photos if in_colour[name] else maps).update(frame.likeness for frame in found)

    def follows(found: list[Frame], numbers: set) -> bool:
        return 2 * sum(frame.likeness in numbers for frame in found) > len(found)

    if modality == PHOTO:
        others = [found for name, found in streams.items() if not in_colour[name] and follows(found, photos)]
    else:
        others = [f for name, f in streams.items() if follows(f, named) or (in_colour[name] and follows(f, maps))]
    if modality != PHOTO and not named and any(kinds):
        left_out = {id(found) for found in others}
        rivals: dict[tuple, Frame] = {}
        for frame in (found[0] for found in streams.values() if id(found) not in left_out):
            rival = rivals.setdefault((Path(frame.path).parent.parent, frame.likeness), frame)
            if rival != frame:
                raise InputError(
                    f"{rival.path} and {frame.path} could both be the {modality}. Give the right files or folder."
                )
    if others:
        logger.warning("Left out %s and its like as another view. To read them, give them alone.", others[0][0].path)
    return {frame.path for found in others for frame in found}


def _is_numbered_view(frame: Frame) -> bool:
    """As `depth_0001.png` is."""
    return frame.modality is not None and frame.key.replace(" ", "").replace(".", "").isdigit()


def _without_other_words(frame: Frame) -> str:
    return " ".join(w for w in frame.key.split() if w not in OTHER_WORDS) if frame.modality == OTHER else frame.key


def _without_maps(photos: list[Frame]) -> list[Frame]:
    arrays: dict[tuple[str, str], str | None] = {}  # these are slow to open, so one stands for its folder

    def content(path: str) -> str | None:
        if (suffix := suffix_of(path)) in PICTURE_SUFFIXES | {".tif", ".tiff"}:
            return content_of(path)
        kind = os.path.dirname(path), suffix
        return arrays[kind] if kind in arrays else arrays.setdefault(kind, content_of(path))

    maps = {frame.path for frame in photos if content(frame.path) == "values"}
    if maps:
        logger.warning(
            "Left out %d file(s) with one channel of more than 8 bits, such as %s. If they are photos, "
            "give the files themselves, with --modality rgb.",
            len(maps),
            min(maps),
        )
    return [frame for frame in photos if frame.path not in maps]


def from_frames(root: Path, purpose: str, modality: str, folders_are_classes: bool = False) -> Scenes | None:
    """A scene for each frame of this modality, with whatever partners it has. None if there is no such frame."""
    if not (frames := frames_in(root, modality, folders_are_classes)):
        return None
    paths, split = paths_of_split(root, frames, purpose)
    paired = from_folder(root, list_files(root), purpose, MODALITIES)
    rows = list(paired.rows) if modality in paired.modalities else []
    views = {row[modality]: {name: row[name] for name in paired.present(row)} for row in rows}
    scenes = from_views(str(root), [(os.path.dirname(path), views.get(path, {modality: path})) for path in paths])
    scenes.split = split
    if split is None and paired.held is not None:
        # Paired frames are held back as in training. Of the others, each folder gives its tenth, as it may be a class.
        held = dict(zip((row[modality] for row in rows), paired.held, strict=False))
        lone = [path for path in paths if path not in views]
        for group in (list(group) for _, group in groupby(lone, os.path.dirname)):
            held |= zip(group, tenth_in_blocks(len(group), len(paths)), strict=True)
        scenes.held = np.array([held[path] for path in paths])
    return scenes


def paths_of_split(root: Path, frames: list[Frame], purpose: str) -> tuple[list[str], str | None]:
    return choose_split([frame.path for frame in frames], [frame.split for frame in frames], purpose, str(root))
