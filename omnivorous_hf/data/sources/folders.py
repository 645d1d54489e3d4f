"""Finding scenes in a folder from the usual names."""

import os
import re
from collections.abc import Collection
from pathlib import Path

from ...model.errors import InputError
from ...model.files import SUFFIXES
from ...model.modalities import MODALITIES, PHOTO
from ..scenes import LeftOut, Scenes
from .listing import Listing, suffix_of
from .names import OTHER
from .pairing import Clash, pair
from .paths import Frame, content_of, parse_folder
from .split_lists import with_listed_splits
from .suggestions import suggest_globs


def from_folder(root: Path, files: Listing, purpose: str, wanted: Collection[str]) -> Scenes:
    """Pair files whose paths are the same once the words that name a modality are taken out."""
    frames = with_listed_splits(root, files, parse_folder(root, files))
    try:
        scenes = pair(str(root), frames, purpose, wanted)
    except Clash as error:
        raise InputError(f"{error} Remove one{suggest_globs(root, frames, purpose, ', or choose with')}.") from None
    chosen = [frame for frame in frames if frame.split == scenes.split] or frames
    if not wanted and (unknown := _unknown_view(chosen)):
        remedy = f", or leave it out with --modalities {','.join(scenes.modalities)}"
        remedy = remedy if scenes.count else suggest_globs(root, chosen, purpose, ", or use", unknown[0])
        named = scenes.modalities or sorted({str(f.modality) for f in chosen if f.modality not in (None, OTHER)})
        own = ",".join([*named, re.sub(r" (?=\d)", "", unknown[1]).replace(" ", "_")])
        raise InputError(
            f"{unknown[0].path}: unknown modality {unknown[1]!r}. Rename it to one of {', '.join(MODALITIES)}{remedy}. "
            f"If it is a sensor of your own, pass --modalities {own}."
        )
    if PHOTO in scenes.modalities:
        _refuse_maps_as_photos(root, chosen, purpose)
    if not scenes.count:
        scenes.remedy = suggest_globs(root, chosen, purpose, ", or use")
    reasons = {None: "names no modality", OTHER: "is no view, but confidence, validity, flow or the like"}
    scenes.left_out += [LeftOut(frame.path, reasons[frame.modality]) for frame in chosen if frame.modality in reasons]
    if len(frames) < len(files):
        strays = (os.path.join(root, *parts, name) for parts, name in files if suffix_of(name) not in SUFFIXES)
        scenes.left_out += [LeftOut(path, "is not an image or an array") for path in strays]
    return scenes


def _refuse_maps_as_photos(root: Path, frames: list[Frame], purpose: str) -> None:
    """One file of each folder is looked at."""
    photos = {frame.path.rpartition(os.sep)[0]: frame for frame in frames if frame.modality == PHOTO}
    for frame in list(photos.values())[:: 1 + len(photos) // 200]:
        if content_of(frame.path) == "values":
            raise InputError(
                f"{frame.path} is named as a photo, but has one channel of more than 8 bits. Rename it for what it is"
                f"{suggest_globs(root, frames, purpose, ', or if it is a photo, use')}."
            )


def _unknown_view(frames: list[Frame]) -> tuple[Frame, str] | None:
    """Files that differ from most known frames by one word are a view that would be dropped unnoticed."""
    unnamed = [frame for frame in frames if frame.modality is None]
    known = {frame[:2] for frame in frames if frame.modality not in (None, OTHER)} if unnamed else set()
    matches: dict[str, list[Frame]] = {}
    for frame in unnamed if known else ():
        folders, stem = frame.sequence.split("/"), frame.key.split()
        options = [(folder, "/".join(f for f in folders if f != folder), frame.key) for folder in folders]
        options += [(word, frame.sequence, " ".join(w for w in stem if w != word)) for word in stem if word.isalpha()]
        for word, sequence, key in options:
            if word and (sequence, key) in known:
                matches.setdefault(word, []).append(frame)
    for word, found in matches.items():
        if 2 * len(found) > len(known):
            return found[0], " ".join(part.lstrip("0") or "0" for part in word.split())
    return None
