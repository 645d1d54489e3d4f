"""The folders that recordings are unpacked to. Each appears whole, and stays while a process uses it."""

import atexit
import errno
import math
import os
import re
import shutil
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from filelock import FileLock
from xxhash import xxh128

from ....model.errors import InputError
from ....utils.atomic import locked, staging_in

VARIABLE = "OMNIVOROUS_CACHE"
KEPT_BYTES, KEPT_SECONDS = 10 * 2**30, 7 * 24 * 3600  # of what no process is using
SPARE_BYTES = 2**28  # left free on the disk
END_BYTES = 2**16
SIZE = ".bytes"  # a file in each entry, whose time is that of the last use


def key_of(files: Iterable[Path], settings: object) -> str:
    """It changes with any of the files, even if its size and its time of modification are kept."""
    digest = xxh128(ascii(settings).encode())
    for path in files:
        status = path.stat()
        digest.update(ascii((str(path), status.st_size, status.st_mtime_ns, status.st_ctime_ns)).encode())
        with path.open("rb") as file:  # for file systems with coarse times
            for start in (0, status.st_size // 2, max(0, status.st_size - END_BYTES)):
                file.seek(start)
                digest.update(file.read(END_BYTES))
    return digest.hexdigest()


def reserve(keys: Sequence[str]) -> None:
    """Keep these entries for as long as this process runs. If any is yet to be made, idle ones make room first."""
    root = _root()
    root.mkdir(0o700, parents=True, exist_ok=True)
    with FileLock(root / "entries.lock"):
        with _own_list(root).open("a") as used:
            print(*keys, file=used)
        _evict(root, math.inf if all((root / key).exists() for key in keys) else KEPT_BYTES)


def cached(key: str, fill: Callable[[Path], None]) -> Path:
    """The folder for a reserved key. If it is missing or incomplete, one process fills it, and any others wait."""
    entry = (root := _root()) / key
    with locked(root / f"{key}.lock", -1, ""):
        if not 0 < _usage(entry)[1] == _bytes_in(entry):
            shutil.rmtree(entry, ignore_errors=True)
            try:
                with staging_in(root) as staging:
                    fill(staging)
                    (staging / SIZE).write_text(str(_bytes_in(staging)))
                    staging.rename(entry)
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                    raise
                raise InputError(f"no room to unpack frames in {root}. Set {VARIABLE} to a larger disk.") from None
        (entry / SIZE).touch()
    return entry


def require_room(folder: Path) -> None:
    if shutil.disk_usage(folder).free < SPARE_BYTES:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def _root() -> Path:
    return _writable_root(os.environ.get(VARIABLE), os.environ.get("XDG_CACHE_HOME"))


@cache
def _writable_root(chosen: str | None, caches: str | None) -> Path:
    root = Path(chosen or Path(caches or "~/.cache", "omnivorous-hf"), "recordings").expanduser().absolute()
    with suppress(OSError):
        root.mkdir(0o700, parents=True, exist_ok=True)
    if os.access(root, os.W_OK):
        return root
    if chosen:
        raise InputError(f"cannot write to {root}. Set {VARIABLE} to another folder.")
    temporary = tempfile.mkdtemp(prefix="omnivorous-")  # as in a container with no home
    atexit.register(shutil.rmtree, temporary, ignore_errors=True)
    return Path(temporary)


def _own_list(root: Path) -> Path:
    """Of the entries that this process uses. It counts while its lock is held, which is for as long as that runs."""
    return Path(_own_lock(root).lock_file).with_suffix("")


@cache
def _own_lock(root: Path) -> FileLock:
    lock = FileLock(root / f"{uuid.uuid4().hex}.used.lock", thread_local=False)
    lock.acquire()
    return lock


def _evict(root: Path, kept_bytes: float) -> None:
    used = set(_own_list(root).read_text().split())
    for listing in set(root.glob("*.used")) - {_own_list(root)}:
        try:
            with locked(listing.with_suffix(".used.lock"), 0, "in use"):
                listing.unlink()
        except InputError:
            used.update(listing.read_text().split())
    idle = [entry for entry in root.iterdir() if re.fullmatch("[0-9a-f]{32}", entry.name) and entry.name not in used]
    total = 0
    for last_use, size, entry in sorted(map(_usage, idle), reverse=True):
        if total + size > kept_bytes or time.time() - last_use > KEPT_SECONDS:
            shutil.rmtree(entry, ignore_errors=True)
        else:
            total += size


def _bytes_in(entry: Path) -> int:
    files = (os.path.join(folder, name) for folder, _, names in os.walk(entry) for name in names if name != SIZE)
    return sum(map(os.path.getsize, files))


def _usage(entry: Path) -> tuple[float, int, Path]:
    with suppress(OSError, ValueError):
        return (entry / SIZE).stat().st_mtime, int((entry / SIZE).read_text()), entry
    return 0, 0, entry
