"""The files below a folder, each once, without those that our own commands wrote."""

import os
import stat
from collections import deque
from collections.abc import Callable
from pathlib import Path

from ...model.errors import InputError
from ...model.files import SUFFIXES
from .names import Vocabulary, words
from .splits import split_of

Folder = tuple[str, ...]  # the names on the way down from the root
Listing = list[tuple[Folder, str]]  # each file's folder and name

_RUN_FOLDERS = {"widget", "trackers"}
# What we write beside each of these files. Only that is passed over, as the output may be the data's own folder.
_WRITTEN_BESIDE = {
    **dict.fromkeys(("model.safetensors", "training-state.safetensors", "training-log.jsonl"), _RUN_FOLDERS),
    "sweep.json": {"anchor.png", "mixup.png", "frozen.png"},
}
_NEVER_DATA = {"__MACOSX", "@eaDir", "lost+found", "contact_sheet.png", "wandb"}
_ALIASES = {"latest", "current", "last", "newest", "best"}
_OUR_ENDINGS = (".prediction.npy", ".prediction.png", ".overlays.png")


def list_files(root: Path, enters: Callable[[Folder], bool] = lambda _: True) -> Listing:
    """Every file that is not hidden, in order of their paths, in the folders that `enters` accepts.

    A link to a folder that is listed anyway, such as `latest`, is followed only if its path says what the folder is.
    """
    read, top = Vocabulary().read, root.resolve()
    folders: deque[tuple[Folder, Path, bool]] = deque([((), top, False)])
    links: deque[tuple[Folder, Path]] = deque()
    names: dict[Folder, list[str]] = {}
    seen: dict[Path, Folder] = {}
    followed: set[Path] = set()
    renamed: set[Folder] = set()

    def says(parts: Folder) -> set[str | None]:
        splits = {split.name for part in parts if (split := split_of(read(part).rest))}
        return {read(part).modality for part in parts if read(part).is_plain} | splits

    while folders or links:
        if not folders:  # links come last, so that a folder is listed under its own name
            parts, link = links.popleft()
            real = link.resolve()
            if link not in followed and not top.is_relative_to(real) and not link.is_relative_to(real):
                followed.add(link)
                old = seen.get(real, parts)
                is_telling = bool(says(parts) - says(old)) or read(link.name).is_plain
                folders.append((parts, real, is_telling and _ALIASES.isdisjoint(parts)))
                renamed |= {old} if says(old) < says(parts) and _ALIASES.isdisjoint(parts) else set()
            continue
        parts, real, again = folders.popleft()
        if seen.setdefault(real, parts) != parts and not again:
            continue
        files, subfolders = _scan(real, root.joinpath(*parts))
        names[parts] = files
        for entry in subfolders:
            if enters(below := (*parts, entry.name)) and entry.is_symlink():
                links.append((below, real / entry.name))
            elif enters(below):
                folders.append((below, real / entry.name, again))
    kept = (parts for parts in names if renamed.isdisjoint(parts[:end] for end in range(1, len(parts) + 1)))
    return sorted(
        ((parts, name) for parts in kept for name in names[parts]), key=lambda file: "\0".join((*file[0], file[1]))
    )


def _scan(folder: Path, shown: Path) -> tuple[list[str], list[os.DirEntry]]:
    """The names of its files, and its folders."""
    entries = {entry.name: entry for entry in os.scandir(folder) if entry.name[0] != "."}
    ours = _NEVER_DATA.union(*(names for mark, names in _WRITTEN_BESIDE.items() if mark in entries))
    files, folders = [], []
    for name in sorted(entries.keys() - ours):
        if (entry := entries[name]).is_file(follow_symlinks=False):
            files.append(name)
        elif os.path.isdir(entry):
            folders.append(entry)
        elif not _is_second_name(entry, shown):
            if suffix_of(name) in SUFFIXES:
                refuse_special_file(shown / name)
            files.append(name)
    folders.sort(key=lambda entry: entry.name in _ALIASES)
    return [name for name in files if not name.endswith(_OUR_ENDINGS)], folders


def refuse_special_file(path: str | os.PathLike) -> None:
    """Opening a pipe would wait for ever."""
    try:
        mode = os.stat(path).st_mode
    except OSError, ValueError:  # reading it will say what is wrong
        return
    if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
        raise InputError(f"{path} is a pipe or a device, not a file. Remove it, or save its contents as a file.")


def suffix_of(name: str) -> str:
    return os.path.splitext(name)[1].lower()


def _is_second_name(entry: os.DirEntry, folder: Path) -> bool:
    """A link such as `latest.png` or `latest/rgb.png`, to a frame that has a name of its own."""
    return (
        entry.is_symlink()
        and not _ALIASES.isdisjoint((folder.name, *words(entry.name)))
        and not any(map(str.isdigit, entry.name))
    )
