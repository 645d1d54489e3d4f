"""Rows that are finished and not yet in the index. They are on disk at once, so that even a kill loses none."""

import base64
import json
from dataclasses import asdict
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from .index import Maker, Row


class Pending:
    """A line of JSON per row, below one that names the model."""

    def __init__(self, index: Path, maker: Maker, discard: bool) -> None:
        self.path = index.with_name(f".{index.name}.pending")
        self.rows: list[Row] = []
        self.vectors: list[bytes] = []
        # What follows the last line break was cut short.
        lines = self.path.read_bytes().split(b"\n")[:-1] if self.path.exists() and not discard else []
        if len(lines) > 1:
            Maker(**json.loads(lines[0])).require_same(maker, self.path)
            for *row, vector in map(json.loads, lines[1:]):
                self.rows.append(Row(*row))
                self.vectors.append(base64.b64decode(vector))
        self.file = self.path.open("ab")
        self.file.truncate(sum(len(line) + 1 for line in lines) if self.rows else 0)
        if not self.rows:
            self._write([asdict(maker)])

    def add(self, rows: list[Row], vectors: Tensor) -> None:
        raw = [vector.tobytes() for vector in vectors.numpy()]
        self._write([[*row, base64.b64encode(vector).decode()] for row, vector in zip(rows, raw, strict=True)])
        self.rows += rows
        self.vectors += raw

    def matrix(self) -> Tensor:
        return torch.from_numpy(np.frombuffer(bytearray().join(self.vectors), np.float32)).view(len(self.rows), -1)

    def close(self) -> None:
        self.file.close()

    def _write(self, entries: list[object]) -> None:
        self.file.write("".join(json.dumps(entry) + "\n" for entry in entries).encode())
        self.file.flush()
