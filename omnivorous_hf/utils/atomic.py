"""Files that appear whole or not at all, and the locks that keep writers apart."""

import json
import math
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from ..model.errors import InputError, first_line

PARTIAL = ".partial-omnivorous-"


@contextmanager
def locked(path: Path, seconds: float, refusal: str) -> Iterator[None]:
    """The lock's file, and the folders made for it if they are still empty, go away afterwards."""
    new_folders, lock = [folder for folder in path.absolute().parents if not folder.exists()], FileLock(path)
    try:
        lock.acquire(seconds)
    except Timeout:
        raise InputError(refusal) from None
    try:
        yield
    finally:
        with suppress(OSError):  # Windows deletes it on release
            path.unlink()
        lock.release()
        with suppress(OSError):
            for folder in new_folders:
                folder.rmdir()


@contextmanager
def staging_in(parent: Path) -> Iterator[Path]:
    """An empty folder on the disk of `parent`. Those that killed processes left there are cleared first."""
    for old in parent.glob(f"{PARTIAL}*"):
        with suppress(InputError, OSError), locked(old / "lock", 0, "in use"):
            shutil.rmtree(old)
    folder = parent / f"{PARTIAL}{uuid.uuid4().hex[:8]}"
    with locked(folder / "lock", 60, f"cannot lock {folder}. Choose another --output."):
        (files := folder / "files").mkdir()
        try:
            yield files
        finally:
            shutil.rmtree(files, ignore_errors=True)


def follow_umask(file: Path) -> None:
    """safetensors writes files that only their owner can read. The file's new folder shows what the umask allows."""
    with suppress(OSError):  # FAT has no modes
        file.chmod(file.parent.stat().st_mode & 0o666)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write to. That file takes the place of `path` once it is on the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with staging_in(path.parent) as staging:
        yield (new := staging / path.name)
        with new.open("r+b") as file:
            os.fsync(file.fileno())
        follow_umask(new)
        new.replace(path)


def save_tensors(path: Path, holds: str, version: int, tensors: dict[str, Tensor], notes: dict[str, Any]) -> None:
    """A safetensors file that says what it holds, with each note as JSON in its metadata."""
    metadata = {key: json.dumps(note) for key, note in ({"holds": holds, "format_version": version} | notes).items()}
    try:
        with replacing(path) as file:
            save_file({name: tensor.cpu().contiguous() for name, tensor in tensors.items()}, file, metadata)
    except (SafetensorError, OSError) as error:
        raise InputError(f"cannot write {path}: {error}. Make room; any earlier version is whole.") from error


def load_tensors(
    path: Path, holds: str, version: int, mapped_from: float = math.inf
) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """A file of `mapped_from` bytes or more is read as it is used, except on Windows, which could not replace it."""
    if not path.is_file():
        raise InputError(f"{path}: no such file. Check the path.")
    is_mapped = os.name != "nt" and path.stat().st_size >= mapped_from
    try:
        with safe_open(path, "pt", backend="mmap" if is_mapped else "pread") as file:
            metadata = file.metadata() or {}
            notes = {key: json.loads(note) for key, note in metadata.items()} if "holds" in metadata else {}
            is_ours = notes.get("holds") == holds
            tensors = file.get_tensors() if is_ours and notes["format_version"] <= version else None
    except (SafetensorError, ValueError, TypeError, KeyError, RecursionError) as error:
        raise InputError(f"{path} is not {holds}, or is damaged ({first_line(error)}). Choose another path.") from error
    if not is_ours:
        raise InputError(f"{path} is not {holds}. Choose another path.")
    if tensors is None:
        raise InputError(f"{path} was written by a newer omnivorous-hf. Upgrade the package.")
    return tensors, notes
