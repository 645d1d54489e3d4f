"""A run's sources, and this process's share of each batch, drawn from a seeded mix of them and read ahead."""

import logging
import math
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace
from itertools import count, islice

import numpy as np

from ..data.scenes import Scenes
from ..data.sources import Data, Location, Source, as_sources, load_scenes
from ..model.errors import InputError
from ..utils.prefetching import count_processes, count_threads, prefetch
from .batches import MicroBatch, MicroBatchLoader, MicroBatchSpec, RawMicroBatch, SampleIndex, count_views
from .schedule import Schedule, micro_batch_size
from .trainer import Trainer

MAX_PREFETCHED, STREAM_BUFFER = 64, 256
SOURCE_RUN = 8  # scenes of other sources are too easy as negatives


def load_batches(
    trainer: Trainer, sources: list[Scenes], schedule: Schedule, batch: int, is_long: bool
) -> Generator[list[MicroBatch]]:
    """Only a run that `is_long` repays starting processes."""
    recipe, world, device = trainer.recipe, trainer.world, trainer.device
    share, slots, first_step = batch // world.size, count_views(sources, recipe), schedule.progress.steps
    largest = max(recipe.final_size or 0, *(stage.size for stage in recipe.stages))
    # A stage can end by the clock. With equal micro-batches and workers, all processes plan a step at the same moment.
    room = min(world.exchange(trainer.activation_bytes))

    def scenes_at(size: int) -> int:
        return min(share, micro_batch_size(trainer.network, size, slots, room))

    def specs() -> Iterator[MicroBatchSpec]:
        samples = islice(
            sample_scenes(sources, recipe.seed, SOURCE_RUN if recipe.group_by_source else 1), first_step * batch, None
        )
        for step in count(first_step) if schedule.steps is None else range(first_step, schedule.steps):
            size, ours = schedule.plan(step), list(islice(samples, batch))[world.rank * share :][:share]
            scenes = scenes_at(size)
            for row in range(0, share, scenes):
                yield MicroBatchSpec(step, size, world.rank * share + row, ours[row : row + scenes])

    ahead = min(MAX_PREFETCHED, math.ceil(share / scenes_at(largest)))
    batch_bytes = scenes_at(largest) * slots * 3 * largest**2 * 4
    processes = min(world.exchange(count_processes(device, batch_bytes, ahead) if is_long else 0))
    loader, threads = MicroBatchLoader(sources, recipe), min(world.exchange(count_threads()))

    def load(spec: MicroBatchSpec) -> MicroBatch | RawMicroBatch:
        return loader(spec).render(device) if device.type == "cpu" else loader(spec)

    with closing(prefetch(load, specs(), device, ahead, processes, threads)) as made:
        micro_batches: list[MicroBatch] = []
        for part in made:
            if isinstance(part, str):
                raise InputError(part)
            micro_batches.append(part.render(device) if isinstance(part, RawMicroBatch) else part)
            if sum(len(part.infos) for part in micro_batches) == share:
                yield micro_batches
                micro_batches = []


def sample_scenes(sources: list[Scenes], seed: int, run: int) -> Iterator[SampleIndex]:
    """Each source gets its weight's share of the draws, `run` in a row, and shows all its scenes before any repeats."""
    epochs = [_epochs(number, scenes, np.random.default_rng([seed, number])) for number, scenes in enumerate(sources)]
    weights, drawn = np.array([scenes.weight for scenes in sources]), np.zeros(len(sources))
    while True:
        behind = int(np.argmin((drawn + 0.5) / weights))
        drawn[behind] += 1
        yield from islice(epochs[behind], run)


def _epochs(source: int, scenes: Scenes, random: np.random.Generator) -> Iterator[SampleIndex]:
    samples: Iterator[SampleIndex]
    for done in count():
        if scenes.count is not None:
            samples = (SampleIndex(source, index, index) for index in map(int, random.permutation(scenes.count)))
        else:
            samples = _shuffled_stream(source, scenes, random)
        yield from (sample._replace(is_repeat=done > 0) for sample in samples)


def _shuffled_stream(source: int, scenes: Scenes, random: np.random.Generator) -> Iterator[SampleIndex]:
    """Shards in a random order, and rows through a buffer. Rows are numbered first, to know their neighbours."""
    buffer: list[SampleIndex] = []
    for shard in map(int, random.permutation(scenes.rows.num_shards)):
        for index, row in enumerate(scenes.stream(shard), shard << 24):
            buffer.append(SampleIndex(source, index, row))
            if len(buffer) == STREAM_BUFFER:
                yield buffer.pop(random.integers(len(buffer)))
    if not buffer:
        raise InputError(f"{scenes.name}: found no scene with two views. Check the data set's columns.")
    yield from (buffer[index] for index in random.permutation(len(buffer)))


logger = logging.getLogger(__name__)


def load_sources(data: Data, hold_out: bool) -> list[Scenes]:
    sources = [load_scenes(replace(source, hold_out=hold_out and source.hold_out)) for source in as_sources(data)]
    if len(sources) == 1 and sources[0].count == 1:
        raise InputError(f"{sources[0].name} has one scene, and training needs others to tell it from. Add scenes.")
    return sources


def load_validation(data: Source | Location, sources: list[Scenes]) -> Scenes:
    """Of a source with no split: its held-back tenth if it is trained on too, and otherwise all."""
    [source] = as_sources(data)
    scenes = load_scenes(source, "validation")
    if scenes.held_back and scenes.identity not in [source.identity for source in sources]:
        return load_scenes(replace(source, hold_out=False), "validation")
    return scenes


def log_sources(sources: list[Scenes]) -> None:
    for scenes in sources:
        logger.info("%s: %s scenes of %s", scenes.name, scenes.count or "streamed", ", ".join(scenes.modalities))
        if scenes.held_back:
            logger.info("A tenth of the source is held back for `evaluate`; --no-hold-out trains on it too")
        if lone := scenes.unpaired:
            logger.warning("Left out %d frame(s) with no partner, such as %s", len(lone), lone[0].path)
