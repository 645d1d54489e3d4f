"""Which scenes come next: a seeded, endless mix of the sources."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..data.scenes import Row, Scenes
from ..model.errors import InputError

STREAM_BUFFER = 256


class Draw(NamedTuple):
    source: int
    position: int  # in the source's own order
    scene: int | Row  # for `Scenes.fetch`


def draw_scenes(sources: list[Scenes], seed: int) -> Iterator[Draw]:
    """Each source gets its weight's share of the draws, and shows all its scenes before it repeats one."""
    passes = [_passes(number, scenes, np.random.default_rng([seed, number])) for number, scenes in enumerate(sources)]
    weights, drawn = np.array([scenes.weight for scenes in sources]), np.zeros(len(sources))
    while True:
        behind = int(np.argmin((drawn + 0.5) / weights))
        drawn[behind] += 1
        yield next(passes[behind])


def _passes(source: int, scenes: Scenes, random: np.random.Generator) -> Iterator[Draw]:
    while True:
        if scenes.count is not None:
            yield from (Draw(source, index, index) for index in map(int, random.permutation(scenes.count)))
        else:
            yield from _shuffled_stream(source, scenes, random)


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
