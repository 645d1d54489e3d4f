"""Adding rows to an index. Each goes to a log on disk at once, so that even a kill loses none."""

import base64
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..model.errors import InputError
from ..utils.atomic import locked
from .index import EncoderSpec, Index, Row
from .layouts import CELLS


class IndexWriter:
    """The log has a line of JSON per row, below one that names the model. A row's bytes are its vector and layout."""

    def __init__(self, path: Path) -> None:
        self.path, self.log_path, self.files = path, path.with_name(f".{path.name}.pending"), ExitStack()
        self.vectors: dict[Row, bytes] = {}

    @property
    def added(self) -> int:
        return len(self.vectors)

    @contextmanager
    def opened(self, overwrite: bool) -> Iterator[dict[str, Any]]:
        """Locks the index, and yields the encoder's settings that it holds."""
        if self.path.is_dir():
            raise InputError(
                f"{self.path} is a folder. Name the index file, such as {self.path / 'index.safetensors'}."
            )
        lock = self.path.with_name(f".{self.path.name}.lock")
        with locked(lock, 1, f"another `embed` is writing {self.path}. Wait for it to end."), self.files:
            old = Index.load(self.path) if os.path.lexists(self.path) else None  # any other file is refused
            self.old, self.overwrite = None if overwrite else old, overwrite
            yield self.old.maker.settings if self.old else {}

    def start(self, empty: Index, rows: list[Row]) -> list[Row]:
        """Gives the rows that are neither in the index nor in the log."""
        self.index, self.order = self.old or empty, {row: place for place, row in enumerate(rows)}
        self.index.maker.require_same(empty.maker, self.path)
        self.index.maker = empty.maker
        # What follows the last line break was cut short.
        lines = self.log_path.read_bytes().split(b"\n")[:-1] if self.log_path.exists() and not self.overwrite else []
        if len(lines) > 1:
            EncoderSpec(**json.loads(lines[0])).require_same(empty.maker, self.log_path)
            self.vectors = {Row(*row): base64.b64decode(vector) for *row, vector in map(json.loads, lines[1:])}
        # A format 1 index stays without layouts, and an older release's log has none.
        self.vector_bytes = 4 * self.index.embeddings.shape[1]
        self.row_bytes = self.vector_bytes + (0 if self.index.layouts is None else self.index.layouts.shape[1:].numel())
        self.vectors = {
            row: data[: self.row_bytes] for row, data in self.vectors.items() if len(data) >= self.row_bytes
        }
        self.log = self.files.enter_context(self.log_path.open("ab"))
        self.log.truncate(sum(len(line) + 1 for line in lines) if self.vectors else 0)
        if not self.vectors:
            self._write([asdict(empty.maker)])
        done = {row.path: row for row in (*self.index.rows, *self.vectors)}
        return [row for row in self.order if done.get(row.path) != row]

    def add(self, rows: list[Row], vectors: Tensor, layouts: Tensor) -> None:
        joined = torch.cat([vectors.view(torch.uint8), layouts.flatten(1)], 1)[:, : self.row_bytes]
        new = {row: data.tobytes() for row, data in zip(rows, joined.numpy(), strict=True)}
        self._write([[*row, base64.b64encode(vector).decode()] for row, vector in new.items()])
        self.vectors |= new

    def finish(self, poses: Mapping[str, np.ndarray]) -> Index:
        self.log.close()  # Windows deletes no open file
        if rows := sorted(self.vectors, key=lambda row: self.order.get(row, -1)):
            data = torch.frombuffer(bytearray().join(map(self.vectors.__getitem__, rows)), dtype=torch.uint8)
            vectors, layouts = data.view(len(rows), -1).tensor_split([self.vector_bytes], 1)
            self.index.put(rows, vectors.contiguous().view(torch.float32), layouts.unflatten(1, (CELLS, -1)))
        if poses:
            self.index.set_poses(poses)
        if rows or (poses and self.index.rows):
            self.index.save(self.path)
        self.log_path.unlink()
        return self.index

    def _write(self, entries: list[object]) -> None:
        self.log.write("".join(json.dumps(entry) + "\n" for entry in entries).encode())
        self.log.flush()
