"""Which files are recordings, and the address of a frame in one."""

import json
import os
import re
from decimal import Decimal
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from ..timestamps import NANOSECONDS

BAG_SUFFIXES = (".bag", ".bag.active", ".mcap", ".db3", ".mcap.zstd", ".db3.zstd")
VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".wmv", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts"),
    *(".h264", ".h265", ".hevc", ".mjpeg", ".mjpg", ".ogv", ".flv", ".nut", ".y4m"),
)
ORIGIN = ".origin.json"  # beside unpacked frames, which are named by their times
TIME = r"-?\d+(?:\.\d+)?"

_UNPACKED = re.compile(r"(.*[\\/][0-9a-f]{32}[\\/][^\\/]+[\\/][^\\/]+)[\\/](-?\d+\.\d{9})\.\w+", re.S)


class Origin(NamedTuple):
    """Where a frame was recorded. As text, this is the frame's address.

    >>> print(Origin.parse("run.mcap#/camera/depth@12.5"))
    run.mcap#/camera/depth@12.500000000
    """

    recording: str
    topic: str  # empty for a video
    time: int  # in nanoseconds

    def __str__(self) -> str:
        return f"{self.recording}{'#' * bool(self.topic)}{self.topic}@{seconds(self.time)}"

    def as_path(self) -> Path:
        """A name for what is made from the frame."""
        path = Path(self.recording)
        return path.with_name(f"{path.stem}-{seconds(self.time)}.frame")

    @classmethod
    def parse(cls, text: str) -> Origin | None:
        recording, topic, time = split_address(text)
        return cls(recording, topic, time) if time is not None and (topic or is_video(recording)) else None


def split_address(text: str) -> tuple[str, str, int | None]:
    """The parts of `recording#topic@time`, of which the last two may be missing."""
    place, _, time = text.rpartition("@")
    place, moment = (place, _nanoseconds(time)) if place and re.fullmatch(TIME, time) else (text, None)
    recording, _, topic = place.rpartition("#")
    return (recording, topic, moment) if recording and not is_video(place) else (place, "", moment)


def origin_of(frame: str | os.PathLike) -> Origin | None:
    """None for a file that was not unpacked from a recording."""
    found = _UNPACKED.fullmatch(os.fspath(frame))
    stream = found and _stream_in(found[1])
    return Origin(stream[0], stream[1], _nanoseconds(found[2])) if found and stream else None


@lru_cache(256)
def _stream_in(folder: str) -> list[str] | None:
    record = Path(folder, ORIGIN)
    return json.loads(record.read_bytes()) if record.is_file() else None


def is_video(name: str | os.PathLike) -> bool:
    return os.fspath(name).lower().endswith(VIDEO_SUFFIXES)


def is_bag_file(name: str | os.PathLike) -> bool:
    return os.fspath(name).lower().endswith(BAG_SUFFIXES)


def is_recording_file(name: str | os.PathLike) -> bool:
    return is_video(name) or is_bag_file(name)


def seconds(time: int) -> str:
    return f"{Decimal(time) / NANOSECONDS:.9f}"


def _nanoseconds(text: str) -> int:
    return round(Decimal(text) * NANOSECONDS)
