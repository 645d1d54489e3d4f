"""An index: a vector, a layout and perhaps a pose per frame, and the model that made them, in one safetensors file."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..data.sources.recordings import Origin, origin_of
from ..model.errors import InputError
from ..model.loading import loading_model
from ..utils.atomic import load_tensors, save_tensors
from ..utils.devices import Device
from ..utils.digests import weights_digest
from .encoder import Encoder
from .layouts import CELLS, pack
from .ranking import Query, Ranking, rank_by_cosine, rank_by_layout

HOLDS, INDEX_VERSION = "an index", 2
MAPPED_FROM = 2**28  # bytes; a search reads few of the layouts


@dataclass(frozen=True)
class EncoderSpec:
    """What decides a file's vector."""

    model: str  # its name on the Hub, or its absolute path
    revision: str | None
    digest: str
    pooling: str
    size: int
    crop: bool

    @property
    def settings(self) -> dict[str, Any]:
        """For `Encoder`."""
        return {"pooling": self.pooling, "size": self.size, "crop": self.crop}

    def require_same(self, other: EncoderSpec, index: Path) -> None:
        if other.digest != self.digest:
            raise InputError(
                f"{index} was made with other weights than those in {other.model}: it names {self.model}. "
                "Use that model as it was, or embed into another --output."
            )
        for name in self.settings:
            if getattr(self, name) != getattr(other, name):
                raise InputError(
                    f"{index} was made with {name} {getattr(self, name)}. Keep that, or choose another --output."
                )


class Row(NamedTuple):
    path: str  # or the address of a frame in a recording
    modality: str
    encoding: str  # empty for none
    stamp: str  # the file's size and time

    @classmethod
    def of(cls, file: str | PathLike, modality: str, encoding: str | None) -> Row:
        status = os.stat(file) if os.path.exists(file) else None  # a broken link is reported when it is read
        stamp = f"{status.st_size}:{status.st_mtime_ns}" if status else ""
        return cls(address_of(file), modality, encoding or "", stamp)


class Match(NamedTuple):
    path: str
    score: float
    modality: str
    encoding: str | None
    pose: np.ndarray | None  # (3, 4), camera to world
    confidence: float  # the chance that it shows the query's place

    def to_dict(self) -> dict[str, Any]:
        """For JSON."""
        origin, pose = Origin.parse(self.path), None if self.pose is None else self.pose.tolist()
        recorded = {"recording": origin.recording, "time": origin.time / 1e9} if origin else {}
        return {"path": self.path, "score": self.score, "confidence": self.confidence, "pose": pose} | recorded


@dataclass
class Index:
    maker: EncoderSpec
    rows: list[Row]
    embeddings: Tensor  # (rows, width), unit vectors
    layouts: Tensor | None = None  # (rows, cells, width / 8), packed; format 1 has none
    poses: Tensor | None = None  # (rows, 3, 4), NaN where there is none

    @classmethod
    def empty(cls, encoder: Encoder) -> Index:
        width = encoder.model.config.hidden_size
        return cls(spec_of(encoder), [], torch.empty(0, width), pack(torch.empty(0, CELLS, width)))

    @classmethod
    def load(cls, path: str | PathLike) -> Index:
        tensors, notes = load_tensors(Path(path).expanduser(), HOLDS, INDEX_VERSION, MAPPED_FROM)
        try:
            columns = (os.fsdecode(tensors[name].numpy().tobytes()).split("\0")[:-1] for name in Row._fields)
            rows, (_, width) = list(map(Row, *columns, strict=True)), tensors["embeddings"].shape
            shapes = {"embeddings": (width,), "layouts": (CELLS, -(-width // 8)), "poses": (3, 4)}
            arrays = {name: tensors[name].view(len(rows), *shapes[name]) for name in shapes.keys() & tensors.keys()}
            return cls(EncoderSpec(**notes["maker"]), rows, **arrays)
        except KeyError, TypeError, ValueError, RuntimeError:
            raise InputError(f"{path} is a damaged index. Delete it, and embed again.") from None

    def save(self, path: Path) -> None:
        # Text goes in tensors, because the paths of a million files would not fit the header.
        tensors = {name: array for name, array in vars(self).items() if isinstance(array, Tensor)}
        version = INDEX_VERSION if len(tensors) > 1 else 1
        for name, column in zip(Row._fields, zip(*self.rows, strict=True), strict=True):
            tensors[name] = torch.frombuffer(bytearray(os.fsencode("\0".join(column) + "\0")), dtype=torch.uint8)
        save_tensors(path, HOLDS, version, tensors, {"maker": asdict(self.maker)})

    def put(self, rows: list[Row], vectors: Tensor, layouts: Tensor | None = None) -> None:
        """Add rows. One for a file that is there already takes its place, and keeps its pose."""
        joined = self.rows + rows
        kept = list({row.path: place for place, row in enumerate(joined)}.values())

        def join(old: Tensor, new: Tensor) -> Tensor:
            return torch.cat([old, new])[kept if len(kept) < len(joined) else ...]

        self.rows, self.embeddings = [joined[place] for place in kept], join(self.embeddings, vectors)
        self.layouts = None if self.layouts is None or layouts is None else join(self.layouts, layouts)
        if self.poses is not None:
            self.poses = F.pad(self.poses, (0, 0, 0, 0, 0, len(kept) - len(self.poses)), value=torch.nan)

    def set_poses(self, poses: Mapping[str, np.ndarray]) -> None:
        """By each row's path. The other rows keep theirs."""
        array = np.full((len(self.rows), 3, 4), np.nan) if self.poses is None else self.poses.numpy()
        for place, row in enumerate(self.rows):
            if row.path in poses:
                array[place] = poses[row.path]
        self.poses = torch.from_numpy(array)

    def encoder(self, model: str | PathLike | None = None, precision: str = "auto", device: Device = None) -> Encoder:
        """The one that made the index. `model` says where it is now, if it has moved."""
        name, revision = (str(model), None) if model else (self.maker.model, self.maker.revision)
        if not model and os.path.isabs(name) and not os.path.isdir(name):
            raise InputError(f"the index was made with {name}, which is gone. Say where it is now with --model.")
        encoder = Encoder(name, revision=revision, precision=precision, device=device, **self.maker.settings)
        self.maker.require_same(spec_of(encoder), Path("the index"))
        return encoder

    def nearest(self, vector: Tensor, top: int = 10) -> list[Match]:
        """Best first. A query from `Encoder.query` is reranked by its layout; a plain vector has its cosines alone."""
        return self.nearest_each([vector], top)[0]

    def nearest_each(self, vectors: Sequence[Tensor], top: int = 10) -> list[list[Match]]:
        """`nearest` for a batch, in one pass over the index. No query's answer depends on the others."""
        if not (self.rows and len(vectors)):
            return [[] for _ in vectors]
        found = []
        for vector, cosines in zip(vectors, torch.stack(list(vectors)) @ self.embeddings.T, strict=True):
            if self.layouts is None or not isinstance(vector, Query):
                found.append(rank_by_cosine(cosines, top))
            else:
                found.append(rank_by_layout(vector, cosines, top, self.layouts, lambda n: self.rows[n].modality))
        return [self._matches(ranking) for ranking in found]

    def _matches(self, ranking: Ranking) -> list[Match]:
        matches = []
        for place, score, confidence in zip(*(part.tolist() for part in ranking), strict=True):
            row, pose = self.rows[place], None if self.poses is None else self.poses[place].numpy().copy()
            pose = None if pose is None or np.isnan(pose).any() else pose
            matches.append(Match(row.path, score, row.modality, row.encoding or None, pose, confidence))
        return matches


def address_of(file: str | PathLike) -> str:
    """What an index calls a frame."""
    return str(origin_of(file) or os.path.abspath(file))


def spec_of(encoder: Encoder) -> EncoderSpec:
    name, revision = (encoder.model.origin[key] for key in ("teacher", "teacher_revision"))
    with loading_model(name):
        digest = weights_digest(name, revision)
    processor = encoder.processor
    return EncoderSpec(
        name, revision, digest, encoder.pooling, processor.size["shortest_edge"], processor.do_center_crop
    )
