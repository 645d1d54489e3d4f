"""Writing a folder of results whole or not at all, and never over a finished one unasked."""

import shutil
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .model.errors import InputError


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
        staging = self._nearest_folder() / f".partial-{uuid.uuid4().hex[:8]}"
        staging.mkdir()
        try:
            yield staging
        except BaseException:
            shutil.rmtree(staging)
            raise
        self._refuse_clash(f" The new result is in {staging}.")
        if not self.path.exists():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            staging.rename(self.path)
            return
        for file in sorted(staging.iterdir(), key=lambda file: file.name == self.names[0]):
            file.replace(self.path / file.name)
        staging.rmdir()

    def _nearest_folder(self) -> Path:
        path = self.path.absolute()
        return next(folder for folder in (path, *path.parents) if folder.exists())

    def _refuse_clash(self, note: str = "") -> None:
        clashes = [name for name in self.names if (self.path / name).exists()]
        if clashes and not self.overwrite:
            held = f"{self.holds} ({clashes[0]})" if clashes[0] in self.names[:2] else clashes[0]
            raise InputError(f"{self.path} already holds {held}. Choose another --output, or pass --overwrite.{note}")
