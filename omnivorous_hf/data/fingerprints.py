"""Digests of frames: to notice that data has changed, and to know the scenes that a model was trained on."""

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers.utils import cached_file
from xxhash import xxh3_64

from ..model.errors import InputError
from ..model.modeling_omnivorous import OmnivorousDinov2Model
from ..utils.atomic import load_tensors, save_tensors
from .cells import MAX_BYTES, content_of, digest_of, frame_digest, unwrapped
from .labelled import LabelledScenes
from .scenes import Row, Scenes

TRAINED = "trained-frames.safetensors"
HOLDS, VERSION = "digests of frames", 1
MAX_FILES, STREAM_ROWS = 20_000, 8  # read before training starts

logger = logging.getLogger(__name__)


def scene_digests(scenes: Scenes, row: Row, modalities: Iterable[str]) -> list[int]:
    return [] if scenes.generated else [frame_digest(row[name]) for name in modalities if row.get(name) is not None]


def fingerprint(scenes: Scenes) -> tuple[str, set[int]]:
    """A digest of the source, and those of the frames read for it. Past a limit, files count by size and time."""
    whole, frames, room = xxh3_64(), set[int](), MAX_BYTES
    if scenes.rig:
        whole.update(scenes.rig.model_dump_json().encode())
    for number, cell in enumerate(() if scenes.generated else _cells(scenes)):
        if room > 0 and number < MAX_FILES:
            frames.add(digest := digest_of(content := content_of(cell)))
            whole.update(b"%d," % digest)
            room -= len(content)
        elif isinstance(cell := unwrapped(cell), str):
            with suppress(OSError):
                whole.update(b"%d:%d," % ((status := os.stat(cell)).st_size, status.st_mtime))
        else:
            break
    return whole.hexdigest(), frames


def as_tensor(digests: set[int]) -> Tensor:
    return torch.from_numpy(np.sort(np.fromiter(digests, np.int64)))


def save_trained(folder: Path, digests: set[int]) -> None:
    save_tensors(folder / TRAINED, HOLDS, VERSION, {"digests": as_tensor(digests)}, {})


def load_trained(model: OmnivorousDinov2Model) -> set[int]:
    """The frames of all its training, where they were recorded."""
    if not model.provenance.get("trained_frames"):
        return set()
    try:
        file = cached_file(model.origin["teacher"], TRAINED, revision=model.origin["teacher_revision"])
    except OSError:  # as after `save_pretrained`
        logger.warning("The model's %s is missing, so its training scenes cannot be told from others.", TRAINED)
        return set()
    return set(load_tensors(Path(file), HOLDS, VERSION)[0]["digests"].tolist()) - {0}


def unseen_examples(examples: LabelledScenes, trained: set[int]) -> tuple[LabelledScenes, bool]:
    """Those not trained on, and False; or, if there are none, all and True."""
    if not trained or examples.scenes.generated:
        return examples, False
    numbers = [number for number in examples.numbers if not _is_seen(examples.scenes, number, trained)]
    return replace(examples, numbers=numbers or examples.numbers), not numbers


def unseen_scenes(scenes: Scenes, trained: set[int], limit: int) -> tuple[Scenes, int, int]:
    """Up to `limit` scenes, less those trained on; the number of those that remain, and of those left out."""
    if not trained or scenes.generated:
        return scenes, min(limit, scenes.count or limit), 0
    chosen = [(scene, _is_seen(scenes, scene, trained)) for scene in scenes.spread(limit)]
    kept = [scene for scene, seen in chosen if not seen]
    if len(kept) == len(chosen):
        return scenes, len(kept), 0
    if scenes.count is None:
        keeps = scenes.keeps or (lambda *_: True)
        rest = replace(scenes, keeps=lambda *at: keeps(*at) and not _is_seen(scenes, at[-1], trained))
    else:
        rest = replace(scenes, rows=scenes.rows.select(kept, keep_in_memory=True, new_fingerprint="unseen"))
    return rest, len(kept), len(chosen) - len(kept)


def _is_seen(scenes: Scenes, scene: int | Row, trained: set[int]) -> bool:
    """By its first view, as two scenes may well have the same empty mask."""
    with suppress(InputError):  # it is named when it is read
        row = scenes.fetch(scene)
        return not trained.isdisjoint(scene_digests(scenes, row, scenes.present(row)[:1]))
    return False


def _cells(scenes: Scenes) -> Iterator[Any]:
    if scenes.count is None:
        batches = ({name: [cell] for name, cell in row.items()} for row in islice(scenes.stream(0), STREAM_ROWS))
    else:
        batches = scenes.rows.iter(batch_size=64)
    for batch in batches:
        for row in zip(*(batch[name] for name in scenes.modalities if name in batch), strict=True):
            yield from (cell for cell in row if cell is not None)
