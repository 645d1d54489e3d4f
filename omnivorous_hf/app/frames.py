"""A file that a visitor gave, and what is wrong with it in the page's own words."""

import re
from concurrent.futures import Future, ThreadPoolExecutor
from functools import lru_cache
from typing import NamedTuple

from ..matching.views import View
from ..model.errors import InputError
from ..model.modalities import PHOTO

FRAMES_KEPT = 3  # so that a change of one slot reads one file
# The remedies that the package words for the command line.
REMEDIES = {
    r"looks like a photo, not (\S+)\. Give the map itself, or the modality rgb\.": (
        r"This looks like a photo, not \1. Set its Modality to rgb, or give the map itself."
    ),
    r"its channels differ, so its values are packed\. Pass an encoding \(.*?\),": (
        "Its channels differ. If this is a photo, set its Modality to rgb. If its values are packed, set its Encoding,"
    ),
    r"pass the encoding (\w+)": r"set its Encoding to \1",
    r"Check the modality": "Check its Modality",
    r"Check the encoding": "Check its Encoding",
    r"^is ": "It is ",
    r"^(has|holds) ": r"It \1 ",
}

_readers = ThreadPoolExecutor(FRAMES_KEPT)


class Frame(NamedTuple):
    slot: int
    label: str  # the slot's
    name: str  # the file's, on the visitor's machine
    path: str
    modality: str
    encoding: str | None

    def read(self) -> Future[View]:
        """Several files are read at once."""
        return _read(self.path, self.modality, self.encoding)

    @property
    def view(self) -> View:
        return self.read().result()


class Problem(NamedTuple):
    message: str
    frame: Frame | None = None  # the one at fault
    may_be_photo: bool = False

    @classmethod
    def of(cls, error: InputError, frames: list[Frame]) -> Problem:
        message = str(error)
        named = [frame for frame in frames if message.startswith(f"{frame.path}: ")]
        if not named:
            return cls(message)
        frame = next((frame for frame in named if frame.read().exception()), named[0])  # a file may fill two slots
        message = message.removeprefix(f"{frame.path}: ").replace(frame.path, frame.name)
        for ours, theirs in REMEDIES.items():
            message = re.sub(ours, theirs, message)
        return cls(message[:1].upper() + message[1:], frame, f"Modality to {PHOTO}" in message)


@lru_cache(FRAMES_KEPT)
def _read(path: str, modality: str, encoding: str | None) -> Future[View]:
    return _readers.submit(View.read, path, modality, encoding)
