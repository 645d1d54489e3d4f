"""Finding scenes in a folder from the usual names."""

import os
from collections.abc import Collection
from functools import cache
from pathlib import Path

from ..model.errors import InputError
from ..model.files import PICTURE_SUFFIXES, SUFFIXES
from ..model.modalities import MODALITIES, PHOTO, find_modality
from .listing import Listing, suffix_of
from .names import choose_split, modality_in, split_in, words
from .pairing import Frame, pair
from .scenes import LeftOut, Scenes


def from_folder(root: Path, files: Listing, purpose: str, wanted: Collection[str]) -> Scenes:
    """Pair files whose paths are the same once the words that name a modality are taken out."""
    is_modality = cache(lambda word: word.isalpha() and find_modality(word) is not None)
    prefix = cache(lambda parts: os.path.join(root, *parts, ""))

    def rest(name_words: tuple[str, ...]) -> str:
        return " ".join(word for word in name_words if not is_modality(word))

    @cache
    def read_folders(parts: tuple[str, ...]) -> tuple[str | None, str]:
        named = [words(part) for part in parts]
        # A folder called `depth` outranks a sequence called `mask_factory`.
        exact = [name for name in named if not rest(name)]
        modality = modality_in(sum(exact, ())) or next(filter(None, map(modality_in, reversed(named))), None)
        return modality, "/".join(filter(None, map(rest, named)))

    strays = [(parts, name) for parts, name in files if suffix_of(name) not in SUFFIXES]
    images = [(parts, name) for parts, name in files if suffix_of(name) in SUFFIXES]
    split_of = cache(split_in)
    chosen, split = choose_split(images, [split_of(parts) for parts, _ in images], purpose, str(root))
    frames: list[Frame] = []
    unnamed: list[Frame] = []
    for parts, name in chosen:
        in_folder, sequence = read_folders(parts)
        stem = words(os.path.splitext(name)[0])
        in_name = modality_in(filter(is_modality, stem))
        modality = in_folder if in_name in (None, PHOTO) and _outranks(in_folder, in_name, parts) else in_name
        frame = Frame(sequence, rest(stem), modality or PHOTO, prefix(parts) + name)
        (frames if modality else unnamed).append(frame)

    photos, unknown = _find_bare_photos(frames, unnamed)
    if not wanted:
        _refuse_unknown_modality(frames + photos, unknown)
    scenes = pair(str(root), frames + photos, wanted)
    scenes.split = split
    scenes.left_out += [LeftOut(frame.path, "names no modality") for frame in unknown]
    scenes.left_out += [LeftOut(prefix(parts) + name, "is not an image or an array") for parts, name in strays]
    if split:
        outside = [(parts, name) for parts, name in images if split_of(parts) is None]
        scenes.left_out += [LeftOut(prefix(parts) + name, "belongs to no split") for parts, name in outside]
    return scenes


def _outranks(in_folder: str | None, in_name: str | None, parts: tuple[str, ...]) -> bool:
    """`depth/img_1.png` is depth, and `depth_run/1_rgb.png` is a photo."""
    return in_name is None or (in_folder is not None and any(map(find_modality, parts)))


def _find_bare_photos(named: list[Frame], unnamed: list[Frame]) -> tuple[list[Frame], list[Frame]]:
    """`0001.jpg` beside `0001_depth.png` is its photo. Returns those, and the rest."""
    if not unnamed:
        return [], []
    lacking = {frame[:2] for frame in named} - {frame[:2] for frame in named if frame.modality == PHOTO}
    photos = {frame for frame in unnamed if frame[:2] in lacking and suffix_of(frame.path) in PICTURE_SUFFIXES}
    return sorted(photos), [frame for frame in unnamed if frame not in photos]


def _refuse_unknown_modality(named: list[Frame], unnamed: list[Frame]) -> None:
    """Files that differ from most known frames by one word are a view that would be dropped unnoticed."""
    if not unnamed:
        return
    known = {frame[:2] for frame in named}
    matches: dict[str, list[Frame]] = {}
    for frame in unnamed:
        folders, stem = frame.sequence.split("/"), frame.key.split()
        options = [(folder, "/".join(f for f in folders if f != folder), frame.key) for folder in folders]
        options += [(word, frame.sequence, " ".join(w for w in stem if w != word)) for word in stem if word.isalpha()]
        for word, sequence, key in options:
            if word and (sequence, key) in known:
                matches.setdefault(word, []).append(frame)
    for word, found in matches.items():
        if 2 * len(found) > len(known):
            raise InputError(
                f"{found[0].path}: unknown modality {word!r}. Rename it to one of {', '.join(MODALITIES)}, "
                "or list the ones to use with --modalities."
            )
