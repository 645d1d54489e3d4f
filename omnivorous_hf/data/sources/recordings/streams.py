"""What bags and videos have in common: streams of frames."""

from array import array
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np


class Picture(NamedTuple):
    values: np.ndarray  # (height, width) or (height, width, channels), with colours as RGB
    file: bytes | None = None  # the same as an image file, where the recording holds one
    lossy: bool = False


@dataclass(eq=False)
class Stream:
    """The frames of one topic or video, numbered in the order in which they are stored."""

    recording: str
    topic: str = ""
    encoding: str = ""
    size: tuple[int, int] = (0, 0)  # width, height
    pixel: str = ""  # "colour", "grey" or "values": one channel of more than 8 bits
    frame_id: str = ""
    problem: str = ""  # why no frame could be decoded
    stamps: array = field(default_factory=lambda: array("q"))  # by the sensor's clock
    arrivals: array = field(default_factory=lambda: array("q"))  # by the recorder's

    @property
    def name(self) -> str:
        return self.topic or self.recording

    @cached_property
    def is_stamped(self) -> bool:
        """Some drivers leave the header's time at 0, or never change it."""
        stamps, arrivals = np.asarray(self.stamps), np.asarray(self.arrivals)
        return bool(np.ptp(stamps) or (stamps.any() and not np.ptp(arrivals)))

    @property
    def times(self) -> array:
        return self.stamps if self.is_stamped else self.arrivals

    def describe(self, values: np.ndarray) -> None:
        height, width, channels = np.atleast_3d(values).shape
        self.size = width, height
        self.pixel = "colour" if channels > 2 else "grey" if values.itemsize == 1 else "values"


type Frames = dict[Stream, np.ndarray]  # each frame's scene, or -1 if it is not wanted
type Reading = tuple[Stream, int, Callable[[], Picture]]  # a frame's number, and its decoder
