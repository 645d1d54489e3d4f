"""Improving the refiner on a user's registered scenes, after the encoder's training."""

import logging
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count, takewhile, zip_longest

import cv2
import numpy as np
import torch

from ...data.scenes import Scenes
from ...model.errors import InputError
from ...model.modalities import in_table_order
from ...model.modeling_omnivorous import OmnivorousDinov2Model
from ..views import View
from .network import Refiner
from .storage import load_refiner
from .training import BATCH, CROP, Batch, Pair, draw_batch, fit, matching_loss

MIN_SECONDS, MIN_STEPS = 5, 50
MAX_SCENES, MIN_SCENES, READING_SHARE = 2048, 16, 0.25
HELD_OUT, CHECKED_BATCHES = 8, 4  # every eighth scene
PIXELS, RATE = 420 * 315, 1e-3

logger = logging.getLogger(__name__)

type Pictures = dict[str, np.ndarray]


def tune_refiner(
    model: OmnivorousDinov2Model, sources: Sequence[Scenes], *, seconds: float = 0, steps: int = 0, seed: int = 0
) -> Refiner | None:
    """Train the model's refiner for `seconds` or else for `steps`. None unless that helps on held-out scenes."""
    if seconds < MIN_SECONDS if seconds else steps < MIN_STEPS:
        return None
    began, random = time.monotonic(), np.random.default_rng(seed)

    def spent() -> float:
        return (time.monotonic() - began) / seconds if seconds else 0

    read = _read(
        [scenes for scenes in sources if not scenes.generated], min(2 * steps or MAX_SCENES, MAX_SCENES), random
    )
    scenes = list(takewhile(lambda _: spent() < READING_SHARE, read))
    if len(scenes) < MIN_SCENES:
        return None
    random.shuffle(scenes)
    held, rest = scenes[: len(scenes) // HELD_OUT], scenes[len(scenes) // HELD_OUT :]

    def draw(pool: list[Pictures]) -> Batch:
        pairs = [_pair(pool[index], random) for index in random.integers(len(pool), size=BATCH)]
        return draw_batch(pairs, random)

    refiner, checks = load_refiner(model).to(model.device), [draw(held) for _ in range(CHECKED_BATCHES)]

    @torch.no_grad()
    def held_out_loss() -> float:
        return sum(matching_loss(refiner, batch).item() for batch in checks) / len(checks)

    before, start = held_out_loss(), spent()
    shares = ((spent() - start) / max(1 - start, 1e-9) if seconds else step / steps for step in count())
    taken = len(list(fit(refiner, lambda: draw(rest), takewhile(lambda share: share < 1, shares), RATE)))
    after = held_out_loss()
    logger.info("Refiner of matches: %d steps took its held-out loss from %.2f to %.2f", taken, before, after)
    refiner.tuned_on = in_table_order(name for pictures in rest for name in pictures)
    return refiner if after < before else None


def _read(sources: list[Scenes], limit: int, random: np.random.Generator) -> Iterator[Pictures]:
    """From each source in turn, and in any order, as time may cut it short."""

    def scenes_of(scenes: Scenes) -> Iterator[Pictures]:
        chosen = scenes.spread(math.ceil(limit / len(sources)))
        for scene in random.permutation(np.array(list(chosen))).tolist() if scenes.count else chosen:
            with suppress(InputError):  # training has named these
                row = scenes.fetch(scene)
                views = scenes.read(row, [name for name in scenes.present(row) if row.get(name) is not None])
                drawn = {name: View(values, name).picture(PIXELS)[0] for name, values in views.items()}
                size = next(iter(drawn.values())).shape[1::-1]
                if min(size) >= CROP:
                    yield {name: cv2.resize(picture, size) for name, picture in drawn.items()}

    return (pictures for turn in zip_longest(*map(scenes_of, sources)) for pictures in turn if pictures)


def _pair(pictures: Pictures, random: np.random.Generator) -> Pair:
    first, *others = pictures.values()
    return first, others[random.integers(len(others))]
