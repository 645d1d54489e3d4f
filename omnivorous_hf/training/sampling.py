"""Which scenes come next: a seeded, endless mix of the sources."""

from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import numpy as np

from ..data.scenes import Row, Scenes
from ..model.errors import InputError

STREAM_BUFFER = 256


class Draw(NamedTuple):
    source: int
    position: int  # in the source's own order
    scene: int | Row  # for `Scenes.fetch`
    is_repeat: bool = False


def draw_scenes(sources: list[Scenes], seed: int) -> Iterator[Draw]:
    """Each source gets its weight's share of the draws, and shows all its scenes before it repeats one."""
    passes = [_passes(number, scenes, np.random.default_rng([seed, number])) for number, scenes in enumerate(sources)]
    weights, drawn = np.array([scenes.weight for scenes in sources]), np.zeros(len(sources))
    while True:
        behind = int(np.argmin((drawn + 0.5) / weights))
        drawn[behind] += 1
        yield next(passes[behind])


def _passes(source: int, scenes: Scenes, random: np.random.Generator) -> Iterator[Draw]:
    draws: Iterator[Draw]
    for done in count():
        if scenes.count is not None:
            draws = (Draw(source, index, index) for index in map(int, random.permutation(scenes.count)))
        else:
            draws = _shuffled_stream(source, scenes, random)
        yield from (draw._replace(is_repeat=done > 0) for draw in draws)


def _shuffled_stream(source: int, scenes: Scenes, random: np.random.Generator) -> Iterator[Draw]:
    """Shards in a random order, and rows through a buffer. Rows are numbered first, to know their neighbours."""
    buffer: list[Draw] = []
    for shard in map(int, random.permutation(scenes.rows.num_shards)):
        for index, row in enumerate(scenes.stream(shard), shard << 24):
            buffer.append(Draw(source, index, row))
            if len(buffer) == STREAM_BUFFER:
                yield buffer.pop(random.integers(len(buffer)))
    if not buffer:
        raise InputError(f"{scenes.name}: found no scene with two views. Check the data set's columns.")
    yield from (buffer[index] for index in random.permutation(len(buffer)))
