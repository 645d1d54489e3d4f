"""A command's output folder. Nothing in it is replaced unasked, and never a file that the command did not write."""

import json
import os
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from safetensors import SafetensorError

from ..model.errors import InputError
from .atomic import follow_umask, locked, replacing, staging_in
from .digests import file_digest

LEDGER = ".omnivorous-files.json"  # by kind of result and file name, the digests of what was written
# Where the ledger is missing, as in a download, a result is told by a key of its record.
_RECORDS = {
    "a model": ("training.json", "recipe"),
    "a head": ("training.json", "task"),
    "a report": ("report.json", "teacher_name"),
    "an export": ("export.json", "int8_share"),
}
_SIGNATURES = {"README.md": b"omnivorous-hf", "handler.py": b"omnivorous", "requirements.txt": b"netpbmfile"}


@dataclass(frozen=True)
class OutputFolder:
    """Made before the work starts, so that a folder that cannot take the result stops it early."""

    path: Path
    holds: str  # as in "already holds a model"
    names: Sequence[str]  # the files to be written; the first marks a finished result
    overwrite: bool = False

    def __post_init__(self) -> None:
        self._refuse_clash()
        try:
            tempfile.TemporaryFile(dir=self._nearest_folder()).close()
        except OSError as error:
            raise InputError(f"cannot write to {self.path}: {error.strerror}. Choose another --output.") from error

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yields an empty folder, whose files appear in the output once all are written."""
        with staging_in(self._nearest_folder()) as staging:
            try:
                yield staging
            except SafetensorError as error:
                raise InputError(f"cannot write to {self.path}: {error}. Make room.") from error
            try:
                with locked(self.path / ".omnivorous.lock", 600, f"another command is writing to {self.path}."):
                    self._refuse_clash()
                    self._move_in(staging)
            except (InputError, PermissionError) as error:  # the folder changed meanwhile, or Windows has a file open
                kept = staging.rename(self._nearest_folder() / f"new-result-{uuid.uuid4().hex[:8]}")
                raise InputError(f"{error} The new result is in {kept}.") from None

    def _move_in(self, staging: Path) -> None:
        written = {file.relative_to(staging).as_posix(): file for file in staging.rglob("*") if file.is_file()}
        old = [name for name in self.names if (self.path / name).exists()]
        # The ledger comes first and keeps the old files, so that a kill halfway leaves none unlisted.
        ledger = _read_json(self.path / LEDGER)
        ledger[self.holds] = self._listed() | {
            name: [file_digest(file) for file in (self.path / name, staging / name) if file.exists()]
            for name in (*old, *written)
        }
        with replacing(self.path / LEDGER) as file:
            file.write_text(json.dumps(ledger), encoding="utf-8")
        # The mark of a finished result goes first and comes last, so that a mix of old and new never passes for one.
        for name in old:
            (self.path / name).unlink()
        for name in sorted(written, key=lambda name: name == self.names[0]):
            follow_umask(written[name])
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            written[name].replace(self.path / name)

    def _nearest_folder(self) -> Path:
        path = self.path.absolute()
        return next(folder for folder in (path, *path.parents) if folder.exists())

    def _listed(self) -> dict[str, list[str]]:
        listed = _read_json(self.path / LEDGER).get(self.holds)
        return listed if isinstance(listed, dict) else {}

    def _refuse_clash(self) -> None:
        clashes, listed = [name for name in self.names if os.path.lexists(self.path / name)], self._listed()
        record, key = _RECORDS.get(self.holds, ("", ""))
        by_record = not listed and key in _read_json(self.path / record)

        def is_ours(name: str) -> bool:
            if not (file := self.path / name).is_file():
                return False
            if by_record:
                return name not in _SIGNATURES or _SIGNATURES[name] in file.read_bytes()
            return file_digest(file) in listed.get(name, ())

        if foreign := next((name for name in clashes if not is_ours(name)), None):
            raise InputError(
                f"{self.path / foreign} is in the way: this command did not write it, or it has been changed since. "
                "Move it, or choose another --output."
            )
        if clashes and not self.overwrite:
            raise InputError(
                f"{self.path} already holds {self.holds} ({clashes[0]}). Choose another --output, or pass --overwrite."
            )


def _read_json(path: Path) -> dict:
    with suppress(OSError, ValueError, RecursionError):
        if path.is_file() and isinstance(content := json.loads(path.read_bytes()), dict):
            return content
    return {}
