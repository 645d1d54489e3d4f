"""Filling an index, and querying it."""

import logging
from collections.abc import Iterable
from contextlib import ExitStack, closing
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any

import torch
from tqdm.auto import tqdm

from ..data.skips import UnreadableFiles
from ..data.sources.frames import find_frames
from ..model.errors import Interrupted
from ..model.files import ImageLike
from ..model.modalities import PHOTO
from ..model.precision import inference_batch_size
from ..model.provenance import load_sensors
from ..model.sizes import PATCH_SIZE
from ..utils.devices import Device
from ..utils.distributed import DistributedContext
from ..utils.signals import deferred_signals
from .encoder import Encoder
from .index import Index, Match, Row
from .writer import IndexWriter

logger = logging.getLogger(__name__)


def embed(
    model: str | PathLike,
    files: str | PathLike | Iterable[str | PathLike],
    output: str | PathLike,
    modality: str | None = None,
    *,
    encoding: str | None = None,
    overwrite: bool = False,
    device: Device = None,
    **settings: Any,
) -> Index:
    """Add new and changed files to the index `output`. Unreadable files are an error once the rest are saved.

    `settings` are those of `Encoder`; an index that exists keeps its own. Launched processes share the files.
    """
    world, path = DistributedContext.join(device), Path(output).expanduser()
    load_sensors(model)
    paths, modality = find_frames(files, modality)
    with ExitStack() as stack:
        writer = IndexWriter(path)
        kept = world.on_main(lambda: stack.enter_context(writer.opened(overwrite)))
        encoder = Encoder(model, device=world.device, **kept | settings)
        rows = [Row.of(file, modality, encoding) for file in paths] if world.is_main else []
        new = world.on_main(lambda: writer.start(Index.empty(encoder), rows))
        signals = stack.enter_context(deferred_signals())
        unreadable, stop = _embed_rows(encoder, new, writer, world, signals)
        index = world.on_main(writer.finish)
    outcome = f"{path} holds {len(index.rows)} files; {writer.added} were embedded now."
    if stop:
        raise Interrupted(f"Stopped. {outcome} Run it again for the rest.", stop)
    if world.is_main:
        unreadable.report(outcome if index.rows else "Nothing was saved.")
        logger.info(outcome)
    return index


def _embed_rows(
    encoder: Encoder, rows: list[Row], writer: IndexWriter, world: DistributedContext, signals: list[int]
) -> tuple[UnreadableFiles, int | None]:
    """Gives the files that could not be read, and the signal that stopped the work."""
    # Whole batches go to each process in turn, so that they are those of a lone process.
    batch = inference_batch_size(world.device, round(encoder.size / PATCH_SIZE) ** 2 or 1)
    ours = [row for place, row in enumerate(rows) if place // batch % world.size == world.rank]
    modality, encoding = (rows[0].modality, rows[0].encoding or None) if rows else (PHOTO, None)
    unreadable, stop = UnreadableFiles(), None
    batches = encoder.stream([row.path for row in ours], modality, encoding, unreadable)
    quiet = len(rows) < 2 or not world.is_main
    with closing(batches), tqdm(desc="Embedding", total=len(rows), unit="file", disable=quiet) as bar:
        while not stop:
            numbers, vectors = next(batches, ([], torch.empty(0)))
            results = [result for result in world.all_gather_object(([ours[n] for n in numbers], vectors)) if result[0]]
            if not results:
                break
            for embedded, vectors in results if world.is_main else ():
                writer.add(embedded, vectors)
                bar.update(len(embedded))
            stop = next(chain.from_iterable(world.exchange(list(signals))), None)
    return UnreadableFiles(list(chain.from_iterable(world.all_gather_object(unreadable.problems)))), stop


def search(
    index: str | PathLike | Index,
    query: ImageLike,
    modality: str = PHOTO,
    *,
    top: int = 10,
    encoding: str | None = None,
    model: str | PathLike | None = None,
    precision: str = "auto",
    device: Device = None,
) -> list[Match]:
    """The files most like `query`, best first. For many queries, keep `Index.encoder()` for `Index.nearest`."""
    index = index if isinstance(index, Index) else Index.load(index)
    return index.nearest(index.encoder(model, precision, device).query(query, modality, encoding), top)
