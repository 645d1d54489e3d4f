"""What bags and videos have in common: streams of frames."""

from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ....model.errors import InputError
from ..timestamps import NANOSECONDS


class Request(NamedTuple):
    """What to unpack of a recording."""

    modalities: tuple[str, ...] = ()  # none stands for all
    topics: tuple[tuple[str, str], ...] = ()  # by modality
    lone: str | None = None  # the modality whose frames need no partner
    is_scenes: bool = True  # or else the frames of one modality, whose commands have no --columns
    thins: bool = True
    time: int | None = None  # of the only frame that is wanted
    is_assumed: bool = False  # the user named no modality


class RecordingError(InputError):
    """With a `report` of what the recording holds. One that `is_empty` of what is wanted may be passed over."""

    def __init__(self, message: str, report: Sequence[str] = (), is_empty: bool = False) -> None:
        super().__init__(message)
        self.report, self.is_empty = report, is_empty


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
        return bool(np.ptp(stamps) or (not np.ptp(arrivals) and (stamps.any() or not arrivals.any())))

    @property
    def times(self) -> array:
        return self.stamps if self.is_stamped else self.arrivals

    def line(self, use: str) -> str:
        count, length = len(self.times), (max(self.times) - min(self.times)) / NANOSECONDS
        frames = f"{count} frames at {(count - 1) / length:.3g} Hz" if length else f"{count} frame(s)"
        size = f"{self.size[0]} x {self.size[1]}, " * bool(self.pixel)
        return f"  {self.name}  {use}  ({frames}, {size}{self.encoding})"

    def describe(self, values: np.ndarray) -> None:
        height, width, channels = np.atleast_3d(values).shape
        self.size = width, height
        self.pixel = "colour" if channels > 2 else "grey" if values.itemsize == 1 else "values"


class Choice(NamedTuple):
    streams: dict[str, Stream]  # by modality
    colour: Stream | None  # the camera that goes with them, even if it is not read
    report: list[str]  # a line on each topic or video


type Frames = dict[Stream, np.ndarray]  # each frame's scene, or -1 if it is not wanted
type Reading = tuple[Stream, int, Callable[[], Picture]]  # a frame's number, and its decoder
