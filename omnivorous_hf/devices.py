"""What the machine at hand does best."""

import math
import os
import shutil
import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from typing import Any, TypeVar

import torch
from torch.utils.data import DataLoader, Dataset

from .model.image_processing_omnivorous import PATCH_SIZE
from .model.precision import has_bfloat16, pictures_at_once
from .signals import shield_worker

Job = TypeVar("Job")
Result = TypeVar("Result")

MAX_WORKERS = 16
SPARE_SHARED_MEMORY = 2**29


def best_device() -> torch.device:
    return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")


def in_batches(
    items: Iterable[Job], pictures: Callable[[Job], torch.Tensor], device: torch.device
) -> Iterator[list[Job]]:
    """Runs of items whose `pictures` (count, 3, height, width) have one size, as many as the device likes at once."""
    batch: list[Job] = []
    size, held = (0, 0), 0
    for item in items:
        count, _, height, width = pictures(item).shape
        room = pictures_at_once(device, height * width // PATCH_SIZE**2)
        if batch and ((height, width) != size or held + count > room):
            yield batch
            batch, held = [], 0
        batch.append(item)
        size, held = (height, width), held + count
    if batch:
        yield batch


def autocast(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device))


class _Jobs(Dataset):
    def __init__(self, work: Callable[[Any], Any]) -> None:
        self.work = work

    def __getitem__(self, job: Any) -> Any:
        return self.work(job)


def count_workers(device: torch.device, result_bytes: int = 2**22, ahead: int = 1) -> int:
    """For `prefetch`. Workers hand their results over in shared memory, which Docker keeps small."""
    if sys.platform != "linux":  # forking is safe only there
        return 0
    neighbours = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    fitting = (shutil.disk_usage("/dev/shm").free - SPARE_SHARED_MEMORY) // neighbours // result_bytes - 2 * ahead
    cores = math.ceil(len(os.sched_getaffinity(0)) / neighbours)
    return max(0, min(MAX_WORKERS, fitting // 2, math.ceil(cores / 4) if device.type == "cpu" else cores))


def prefetch(
    work: Callable[[Job], Result],
    jobs: Iterable[Job],
    device: torch.device,
    workers: int | None = None,
    ahead: int = 1,
) -> Generator[Result, None, None]:
    """`map(work, jobs)`, at least `ahead` jobs ahead in other processes, with tensors pinned for a GPU."""
    if workers is None:  # on two cores, a worker stalls the model's threads for longer than it saves them
        workers = 0 if device.type == "cpu" and torch.get_num_threads() <= 2 else count_workers(device)
    yield from DataLoader(
        _Jobs(work),
        sampler=jobs,
        batch_size=None,
        collate_fn=lambda result: result,
        num_workers=workers,
        prefetch_factor=max(2, math.ceil(ahead / workers)) if workers else None,
        multiprocessing_context="fork" if workers else None,
        worker_init_fn=shield_worker,
        pin_memory=device.type == "cuda",
        generator=torch.Generator(),  # or the loader would draw from the run's own random numbers
    )
