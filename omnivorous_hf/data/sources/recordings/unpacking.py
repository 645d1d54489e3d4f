"""Writing a recording's frames as files, without the scenes that barely differ from the last."""

import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import cv2
import numpy as np
from tqdm.auto import tqdm

from ....model.errors import InputError
from ....model.modalities import get_modality
from ....utils.prefetching import count_threads
from .cache import require_room
from .origins import ORIGIN, Origin, seconds
from .streams import Frames, Picture, Reading, Stream

LEAST_CHANGE = 0.08  # of a frame's contrast: about a shift by 2 pixels of 640, and twice a depth camera's noise
THUMBNAIL_SIDE, CELL = 32, 4
FRAMES_HELD = 8  # while they wait for their partners; any more wait on the disk
JPEG = [cv2.IMWRITE_JPEG_QUALITY, 95, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]


@dataclass
class Unpacker:
    """Makes a folder per modality in `folder`, with files that are named by their times."""

    folder: Path
    modalities: Mapping[Stream, str]
    lay: Callable[[np.ndarray], np.ndarray] | None  # what brings depth into the colour camera
    modified: int  # the time to give the files, so that they are the same whenever they are made
    scenes: dict[int, dict[str, str]] = field(default_factory=dict)  # a file by modality
    problems: list[str] = field(default_factory=list)
    thinned: int = 0

    def unpack(self, readings: Iterable[Reading], frames: Frames, thins: bool) -> None:
        for stream, modality in self.modalities.items():
            (self.folder / modality).mkdir(parents=True)
            (self.folder / modality / ORIGIN).write_text(json.dumps([stream.recording, stream.topic]))
        # Projecting and encoding take longer than reading.
        with ThreadPoolExecutor(threads := count_threads()) as pool:
            kept = self._kept(readings, frames, thins)
            for _ in pool.map(lambda frame: self._write(*frame), kept, buffersize=2 * threads):
                pass

    def _kept(self, readings: Iterable[Reading], frames: Frames, thins: bool) -> Iterator[tuple]:
        """Arguments for `_write`, as each scene is complete and found to be new."""
        awaited = np.bincount(np.concatenate([scenes[scenes >= 0] for scenes in frames.values()]))
        waiting: dict[int, dict[Stream, np.ndarray]] = defaultdict(dict)  # thumbnails, by scene
        held: dict[tuple[int, Stream], tuple[int, Picture]] = {}
        last: dict[Stream, np.ndarray] = {}
        total = int(awaited.sum())
        for stream, number, decode in tqdm(readings, f"Unpacking {self.folder.name}", total, unit="frame", delay=2):
            scene, time = int(frames[stream][number]), stream.times[number]
            try:
                held[scene, stream] = time, (picture := decode())
                if thins:
                    waiting[scene][stream] = thumbnail(picture.values, get_modality(self.modalities[stream]).has_holes)
            except InputError as error:
                self._note(stream, time, error)
            awaited[scene] -= 1
            if not awaited[scene]:
                small = waiting.pop(scene, {})
                if small and all(stream in last and is_alike(last[stream], small[stream]) for stream in small):
                    self._drop(scene, held)
                else:
                    last |= small
            for key in [key for key in held if not awaited[key[0]]]:
                yield *key, *held.pop(key)
            for key in list(held)[:-FRAMES_HELD]:  # at once, as it may have to be removed again
                self._write(*key, *held.pop(key))
        yield from ((*key, *frame) for key, frame in held.items())

    def _drop(self, scene: int, held: dict[tuple[int, Stream], tuple[int, Picture]]) -> None:
        self.thinned += 1
        for stream in self.modalities:
            held.pop((scene, stream), None)
        for modality, name in self.scenes.pop(scene, {}).items():
            (self.folder / modality / name).unlink()

    def _write(self, scene: int, stream: Stream, time: int, picture: Picture) -> None:
        (values, file, lossy), modality = picture, self.modalities[stream]
        if self.lay and modality == "depth":
            try:
                values, file = self.lay(values), None
            except InputError as error:
                self._note(stream, time, error)
                return
        elif lossy and file is None:
            file = cv2.imencode(".jpg", cv2.cvtColor(values, cv2.COLOR_RGB2BGR), JPEG)[1].tobytes()
        suffix = "npy" if file is None else "jpg" if lossy else "png"
        path = self.folder / modality / f"{seconds(time)}.{suffix}"
        require_room(self.folder)
        if file is None:
            np.save(path, values)
        else:
            path.write_bytes(file)
        os.utime(path, ns=(self.modified, self.modified))
        self.scenes.setdefault(scene, {})[modality] = path.name

    def _note(self, stream: Stream, time: int, error: InputError) -> None:
        self.problems.append(f"{Origin(stream.recording, stream.topic, time)}: {error}")


def thumbnail(values: np.ndarray, has_holes: bool) -> np.ndarray:
    """Means over cells, in which noise averages out. NaN for a cell that is all hole."""
    step = max(1, max(values.shape[:2]) // (THUMBNAIL_SIDE * CELL))
    sample = np.atleast_3d(values)[::step, ::step].astype(np.float32)
    is_valid = np.isfinite(sample) & ((sample > 0) | (not has_holes))
    with np.errstate(all="ignore"):
        sample = np.where(is_valid, 1 / sample if has_holes else sample, 0)  # far depth is noisy

        def sums(plane: np.ndarray) -> np.ndarray:
            for axis in (0, 1):
                plane = np.add.reduceat(plane, range(0, plane.shape[axis], CELL), axis, np.float32)
            return plane

        return sums(sample) / sums(is_valid)


def is_alike(one: np.ndarray, other: np.ndarray) -> bool:
    """Whether two thumbnails differ by little, for their contrast."""
    if one.shape != other.shape:
        return False
    is_known, is_other_known = np.isfinite(one).all(2), np.isfinite(other).all(2)
    both = is_known & is_other_known
    if 2 * both.sum() <= (is_known | is_other_known).sum():
        return not (is_known.any() or is_other_known.any())
    one, other = one[both].astype(float), other[both].astype(float)
    return bool(np.square(one - other).mean() <= LEAST_CHANGE**2 * one.var(0).mean())
