"""Files of several sensors that are used together, with no labels or splits: for predicting."""

import os
from collections.abc import Iterable, Sequence
from itertools import compress
from os import PathLike
from pathlib import Path

from ..model.errors import InputError
from ..model.modalities import PHOTO, get_modality
from .sources.frames import find_frames
from .sources.names import Vocabulary
from .sources.pairing import pair
from .sources.paths import Frame, content_of, parse_paths
from .sources.recordings import origin_of


def split_modalities(names: str | Sequence[str]) -> list[str]:
    """Each once, under its own name.

    >>> split_modalities("Color, depth")
    ['rgb', 'depth']
    """
    listed = (names.replace(",", " ").split() if isinstance(names, str) else names) or [""]
    return list(dict.fromkeys(get_modality(name).name for name in listed))


def find_views(places: str | PathLike | Iterable[str | PathLike], modalities: list[str]) -> list[list[Path | None]]:
    """Each scene's files in the order of `modalities`, with None for one that it lacks. They pair as in `--data`."""
    given = [Path(place).expanduser() for place in ([places] if isinstance(places, str | PathLike) else places)]
    found = [_views_in(place, modalities) for place in given]
    sources = [[origin_of(path) or path for paths in views.values() for path in paths] for views in found]
    is_clear = [len(set(own)) == len(own) for own in sources]
    unclaimed = [name for name in modalities if not any(name in views for views in compress(found, is_clear))]
    files: dict[str, list[Path]] = {name: [] for name in modalities}
    for place, views, clear in zip(given, found, is_clear, strict=True):
        if not clear and is_clear.count(False) != len(unclaimed):
            raise InputError(f"{place}: which sensor's is it? Give one file or folder for each, in their order.")
        if not clear:
            name = unclaimed[is_clear[: given.index(place)].count(False)]
            views = {name: find_frames(place, name)[0]}
        for name, paths in views.items():
            files[name] += paths
    if all(len(paths) < 2 for paths in files.values()):
        return [[paths[0] if paths else None for paths in files.values()]]
    everything = [path for paths in files.values() for path in paths]
    for apart in (False, True):  # with a folder for each sensor, the folders' own names need not agree
        frames = [f for name, own in files.items() if own for f in _frames(own, name, own if apart else everything)]
        if rows := [[row.get(name) for name in modalities] for row in pair("the files", frames, "test", ()).rows]:
            break
    if not rows and sum(map(bool, files.values())) > 1:
        raise InputError(f"{frames[0].path} has no partner, nor has any other file. Give a scene's views one name.")
    paired = {path for row in rows for path in row}
    rows += [[f.path if f.modality == name else None for name in modalities] for f in frames if f.path not in paired]
    return [[Path(path) if path else None for path in row] for row in rows]


def _views_in(place: Path, modalities: list[str]) -> dict[str, list[Path]]:
    """Its files for each modality that they could be."""
    read, is_file = Vocabulary().read, place.is_file()
    folder, stem = read(os.path.basename(os.path.abspath(place.parent if is_file else place))), read(place.stem)
    named = folder.modality if folder.is_plain and folder.modality else stem.modality if is_file else None
    possible = [named] if named in modalities else modalities
    if len(possible) > 1 and is_file and content_of(str(place)) == "values":
        possible = [name for name in possible if name != PHOTO]
    views, problems = {}, []
    for name in possible:
        try:
            views[name] = find_frames(place, name)[0]
        except InputError as error:  # a sensor may be missing
            problems.append(error)
    if not views:
        raise problems[0]
    return views


def _source(path: Path) -> Path:
    """A recording stands as a folder of its frames."""
    if origin := origin_of(path):
        return Path(os.path.splitext(origin.recording)[0], path.name)
    return Path(os.path.abspath(path))


def _frames(paths: list[Path], modality: str, among: list[Path]) -> list[Frame]:
    """Read from the folder down that holds all of `among`."""
    root, given = os.path.commonpath([_source(path).parent for path in among]), {_source(path): path for path in paths}
    files = [(path.parent.relative_to(root).parts, path.name) for path in given]
    parsed = parse_paths(files, lambda parts: os.path.join(root, *parts, ""))
    return [Frame(f"{f.split}/{f.sequence}", f.key, modality, str(given[Path(f.path)])) for f in parsed]
