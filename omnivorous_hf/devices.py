"""What the machine at hand does best."""

import math
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import torch
from torch.utils.data import DataLoader, Dataset

Job = TypeVar("Job")
Result = TypeVar("Result")

MAX_WORKERS = 16
SHARED_MEMORY_NEEDED = 2**30


def has_bfloat16(device: torch.device) -> bool:
    """Only in hardware: emulated bfloat16 is many times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def autocast(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device))


class _Jobs(Dataset):
    def __init__(self, work: Callable[[Any], Any]) -> None:
        self.work = work

    def __getitem__(self, job: Any) -> Any:
        return self.work(job)


def _count_workers(device: torch.device) -> int:
    # Forking is safe only on Linux, and workers hand tensors over in shared memory, which Docker keeps small.
    if sys.platform != "linux" or shutil.disk_usage("/dev/shm").free < SHARED_MEMORY_NEEDED:
        return 0
    cores = len(os.sched_getaffinity(0))
    return min(MAX_WORKERS, math.ceil(cores / 4) if device.type == "cpu" else cores)


def prefetch(work: Callable[[Job], Result], jobs: Iterable[Job], device: torch.device) -> Iterator[Result]:
    """`map(work, jobs)`, run ahead in other processes, with tensors pinned for a GPU."""
    workers = _count_workers(device)
    loader = DataLoader(
        _Jobs(work),
        sampler=jobs,
        batch_size=None,
        collate_fn=lambda result: result,
        num_workers=workers,
        multiprocessing_context="fork" if workers else None,
        pin_memory=device.type == "cuda",
        generator=torch.Generator(),  # or the loader would draw from the run's own random numbers
    )
    return iter(loader)
