"""Filling an index, and querying it."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from tqdm.auto import tqdm

from ..data.frames import find_frames
from ..data.skips import Unreadable
from ..model.errors import InputError, Interrupted
from ..model.files import ImageLike
from ..model.modalities import PHOTO
from ..signals import deferred_signals
from .encoder import Encoder
from .index import Index, Match, Row
from .pending import Pending

logger = logging.getLogger(__name__)


def embed(
    model: str | PathLike,
    files: str | PathLike | Iterable[str | PathLike],
    output: str | PathLike,
    modality: str | None = None,
    *,
    encoding: str | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> Index:
    """Add new and changed files to the index `output`. Unreadable files are an error once the rest are saved.

    `settings` are those of `Encoder`; an index that exists keeps its own.
    """
    paths, modality = find_frames(files, modality)
    path, unreadable = Path(output).expanduser(), Unreadable()
    with _alone(path):
        old = Index.load(path) if path.exists() and not overwrite else None
        kept = {key: getattr(old.maker, key) for key in ("pooling", "size", "crop") if old}
        encoder = Encoder(model, **kept | settings)
        fresh = Index.empty(encoder)
        index = old or fresh
        index.maker.require_same(fresh.maker, path)
        index.maker = fresh.maker
        with closing(Pending(path, index.maker, discard=overwrite)) as pending, deferred_signals() as signals:
            done = {row.path: row for row in index.rows + pending.rows}
            rows = dict.fromkeys(Row.of(file, modality, encoding) for file in paths)
            new = [row for row in rows if done.get(row.path) != row]
            batches = encoder.stream([row.path for row in new], modality, encoding, unreadable)
            with closing(batches), tqdm(desc="Embedding", total=len(new), unit="file", disable=len(new) < 2) as bar:
                for numbers, vectors in batches:
                    pending.add([new[number] for number in numbers], vectors)
                    bar.update(len(numbers))
                    if signals:
                        break
            if pending.rows:
                index.put(pending.rows, pending.matrix())
                index.save(path)
        pending.path.unlink()
    outcome = f"{path} holds {len(index.rows)} files; {len(pending.rows)} were embedded now."
    if signals:
        raise Interrupted(f"Stopped. {outcome} Run it again for the rest.", signals[0])
    unreadable.report(outcome if index.rows else "Nothing was saved.")
    logger.info(outcome)
    return index


def search(
    index: str | PathLike | Index,
    query: ImageLike,
    modality: str = PHOTO,
    *,
    top: int = 10,
    encoding: str | None = None,
    model: str | PathLike | None = None,
    precision: str = "auto",
) -> list[Match]:
    """The files most like `query`, best first. For many queries, keep `Index.encoder()` and call `Index.nearest`."""
    index = index if isinstance(index, Index) else Index.load(index)
    return index.nearest(index.encoder(model, precision)([query], modality, encoding)[0], top)


@contextmanager
def _alone(index: Path) -> Iterator[None]:
    if index.is_dir():
        raise InputError(f"{index} is a folder. Name the index file, such as {index / 'index.safetensors'}.")
    lock = index.with_name(f".{index.name}.lock")
    try:
        with FileLock(lock, timeout=10):  # the workers of a killed run hold it for a few seconds
            yield
    except Timeout:
        raise InputError(f"another `embed` is writing {index}. Wait for it to end.") from None
