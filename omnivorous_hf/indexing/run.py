"""Filling an index, and querying it."""

import logging
import os
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, closing
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

from ..data.skips import UnreadableFiles
from ..data.sources.frames import find_frames
from ..data.sources.recordings import origin_of
from ..model.errors import Interrupted
from ..model.files import ImageLike, describe
from ..model.modalities import PHOTO
from ..model.precision import inference_batch_size
from ..model.provenance import load_sensors
from ..model.sizes import PATCH_SIZE
from ..utils.devices import Device
from ..utils.distributed import DistributedContext
from ..utils.signals import deferred_signals
from .encoder import Encoder
from .index import Index, Match, Row, address_of
from .layouts import pack
from .poses import poses_of
from .writer import IndexWriter

logger = logging.getLogger(__name__)


def embed(
    model: str | PathLike,
    files: str | PathLike | Iterable[str | PathLike],
    output: str | PathLike,
    modality: str | None = None,
    *,
    encoding: str | None = None,
    poses: str | PathLike | None = None,
    overwrite: bool = False,
    device: Device = None,
    **settings: Any,
) -> Index:
    """Add new and changed files to the index `output`. Unreadable files are an error once the rest are saved.

    `poses` is a CSV, TUM or KITTI file. `settings` are those of `Encoder`; an index that exists keeps its own.
    Launched processes share the files.
    """
    world, path = DistributedContext.join(device), Path(output).expanduser()
    load_sensors(model)
    paths, modality = find_frames(files, modality, thin=True)
    placed = {address_of(file): pose for file, pose in poses_of(paths, modality, poses).items()} if poses else {}
    with ExitStack() as stack:
        writer = IndexWriter(path)
        kept = world.on_main(lambda: stack.enter_context(writer.opened(overwrite)))
        encoder = Encoder(model, device=world.device, **kept | settings)
        rows = {Row.of(file, modality, encoding): file for file in paths} if world.is_main else {}
        new = world.on_main(lambda: {row: rows[row] for row in writer.start(Index.empty(encoder), list(rows))})
        signals = stack.enter_context(deferred_signals())
        unreadable, stop = _embed_rows(encoder, new, writer, world, signals)
        index = world.on_main(lambda: writer.finish(placed))
    outcome = f"{path} holds {len(index.rows)} files; {writer.added} were embedded now."
    if stop:
        raise Interrupted(f"Stopped. {outcome} Run it again for the rest.", stop)
    if world.is_main:
        unreadable.report(outcome if index.rows else "Nothing was saved.")
        logger.info(outcome)
    return index


def _embed_rows(
    encoder: Encoder, files: Mapping[Row, Path], writer: IndexWriter, world: DistributedContext, signals: list[int]
) -> tuple[UnreadableFiles, int | None]:
    """Gives the files that could not be read, and the signal that stopped the work."""
    # Whole batches go to each process in turn, so that they are those of a lone process.
    batch = inference_batch_size(world.device, round(encoder.size / PATCH_SIZE) ** 2 or 1)
    rows = list(files)
    ours = [row for place, row in enumerate(rows) if place // batch % world.size == world.rank]
    modality, encoding = (rows[0].modality, rows[0].encoding or None) if rows else (PHOTO, None)
    unreadable, stop = UnreadableFiles(), None
    batches = encoder.stream([files[row] for row in ours], modality, encoding, unreadable)
    quiet = len(rows) < 2 or not world.is_main
    with closing(batches), tqdm(desc="Embedding", total=len(rows), unit="file", disable=quiet) as bar:
        while not stop:
            done = next(batches, None)
            own = ([ours[number] for number in done.numbers], done.vectors, pack(done.layouts)) if done else None
            if not (results := list(filter(None, world.all_gather_object(own)))):
                break
            for embedded, vectors, layouts in results if world.is_main else ():
                writer.add(embedded, vectors, layouts)
                bar.update(len(embedded))
            stop = next(chain.from_iterable(world.exchange(list(signals))), None)
    return UnreadableFiles(list(chain.from_iterable(world.all_gather_object(unreadable.problems)))), stop


class Hits(list[Match]):
    """One query's hits, best first. There are none if it was unreadable or blank."""

    def __init__(self, query: str) -> None:
        self.query = query


def search(
    index: str | PathLike | Index,
    query: ImageLike | list[ImageLike] | tuple[ImageLike, ...],
    modality: str | None = PHOTO,
    *,
    top: int = 10,
    encoding: str | None = None,
    model: str | PathLike | None = None,
    precision: str = "auto",
    device: Device = None,
) -> Any:
    """The `Hits` of one frame; or a list of them, in order, for a list of queries, a folder or a recording.

    Among several frames, a bad one is logged and gets no hits. With `modality=None`, files must be named as photos.
    """
    index = index if isinstance(index, Index) else Index.load(index)
    load_sensors(model or index.maker.model)
    given = query if isinstance(query, list | tuple) else [query]
    frames: list[Any] = []
    for item in given:
        frames += find_frames(item, modality)[0] if isinstance(item, str | PathLike) else [item]
    encoder, is_lone = index.encoder(model, precision, device), len(frames) == 1
    found = [Hits(str(origin_of(frame) or frame) if isinstance(frame, Path) else describe(frame)) for frame in frames]
    with tqdm(desc="Searching", total=len(frames), unit="frame", disable=len(frames) < 2 or None) as bar:
        for batch in encoder.queries(frames, modality or PHOTO, encoding, None if is_lone else UnreadableFiles()):
            for number, hits in zip(batch, index.nearest_each(list(batch.values()), top), strict=True):
                found[number] += hits
            bar.update(len(batch))
    is_container = given is query or (isinstance(query, str | PathLike) and os.path.isdir(query))
    return found[0] if is_lone and not is_container else found
