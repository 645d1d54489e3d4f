"""Files of one modality, which need no partner: for embedding, predicting and labels."""

import os
from collections.abc import Iterable
from os import PathLike
from pathlib import Path

from ..model.errors import InputError
from ..model.files import SUFFIXES
from ..model.modalities import PHOTO, find_modality, get_modality
from .listing import list_files, suffix_of
from .names import modality_in, split_in, words

FrameKey = tuple[str, ...]


def find_frames(places: str | PathLike | Iterable[str | PathLike], modality: str | None) -> tuple[list[Path], str]:
    """The given files, and those in the given folders that are not named as another modality; and the modality.

    Without a modality they are photos, unless their names say otherwise: a map read as a photo is a wrong result.
    """
    name = get_modality(modality or PHOTO).name
    frames = []
    for place in map(Path, [places] if isinstance(places, str | PathLike) else places):
        place = place.expanduser()
        if not place.exists():
            raise InputError(f"{place}: no such file or folder. Check the path.")
        found = images_in(place, name) if place.is_dir() else [place]
        if not found:
            raise InputError(f"{place} holds no {name} file. Check the path and --modality.")
        frames += found
    for frame in frames if modality is None else ():
        if (named := _named_modality(frame.absolute().parts[-2:])) not in (None, PHOTO):
            raise InputError(f"{frame} is named as {named}. Say what it is: --modality {named}, or --modality rgb.")
    return list(dict.fromkeys(frames)), name


def images_in(folder: Path, modality: str, folders_are_classes: bool = False) -> list[Path]:
    """All below it, but those that are another modality of the same frames, or in a folder named as one."""
    files = [(*parts, name) for parts, name in list_files(folder) if suffix_of(name) in SUFFIXES]
    kinds, keys = [_named_modality(parts) or PHOTO for parts in files], list(map(frame_key, files))
    # One holiday photo called `mask.jpg` has no partner, and is a photo.
    if len(set(zip(kinds, keys, strict=True))) == len(set(keys)):
        kinds = [modality if folders_are_classes else modality_in(_whole_names(p[:-1])) or modality for p in files]
    return [folder.joinpath(*parts) for parts, kind in zip(files, kinds, strict=True) if kind == modality]


def frame_key(parts: Iterable[str]) -> FrameKey:
    """What a path says of its frame, whatever its modality, split, padding and suffix."""
    *folders, name = parts
    stem = os.path.splitext(name)[0] if suffix_of(name) in SUFFIXES else name
    kept = [word for part in (*folders, stem) if not split_in([part]) for word in words(part)]
    return tuple(word for word in kept if not (word.isalpha() and find_modality(word)))


def _whole_names(folders: Iterable[str]) -> list[str]:
    return [folder.casefold() for folder in folders if find_modality(folder)]


def _named_modality(parts: tuple[str, ...]) -> str | None:
    return modality_in(_whole_names(parts[:-1])) or modality_in(words(os.path.splitext(parts[-1])[0]))
