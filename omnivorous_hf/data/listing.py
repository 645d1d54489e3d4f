"""The files below a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

Listing = list[tuple[tuple[str, ...], str]]  # each file's folders below the root, and its name


def list_files(root: Path) -> Listing:
    """Every file that is not hidden. Links are followed, unless they lead back up."""

    def walk(folder: Path, parts: tuple[str, ...], above: frozenset[Path]) -> Iterator[tuple[tuple[str, ...], str]]:
        if (real := folder.resolve()) in above:
            return
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            if entry.name.startswith(".") or entry.name == "__MACOSX":
                continue
            if entry.is_dir():
                yield from walk(folder / entry.name, (*parts, entry.name), above | {real})
            else:
                yield parts, entry.name

    return list(walk(root, (), frozenset()))


def suffix_of(name: str) -> str:
    return os.path.splitext(name)[1].lower()
