"""A ROS 1 or ROS 2 bag as streams of frames."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from compression import zstd
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, BinaryIO

import yaml
from rosbags.serde import SerdeError
from rosbags.typesys import Stores, get_types_from_msg, get_typestore
from rosbags.typesys.store import Typestore
from tqdm.auto import tqdm

from .....model.errors import InputError
from .....model.modalities import PHOTO
from ...timestamps import NANOSECONDS
from ..cache import require_room
from ..finding import METADATA, parts_of
from ..streams import Choice, Frames, Reading, RecordingError, Request, Stream
from .calibration import TF_TYPES, Calibration
from .choosing import choose_topics
from .containers import BAG_MAGIC, DAMAGE, MAX_RECORD, MCAP_MAGIC, Message, bag_messages, mcap_messages
from .databases import SQLITE_MAGIC, database_messages
from .images import decode_image, encoding_of

IMAGE_TYPES = ("sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage")
SERIALIZATIONS = ("ros1", "cdr")
ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
ZEROS = bytes(64)
FRAMES_TRIED = 20  # before a topic counts as unreadable


class Bag:
    """Opening it reads it once, for the times of its frames and its calibration. `scratch` is for temporary files."""

    def __init__(self, path: Path, scratch: Path) -> None:
        self.path, self.calibration = path, Calibration()
        self.damaged = set[str]() if path.is_file() or _has_all_parts(path) else {str(path)}
        self.parts = [_unzipped(part, scratch) if part.suffix == ".zstd" else part for part in parts_of(path)]
        self.other_topics: dict[str, str] = {}  # with their types
        self.streams: dict[str, Stream] = {}
        for message in tqdm(self._messages(), f"Reading {path.name}", unit=" messages", delay=2):
            name, kind, serialization = message.topic
            try:
                if _is_image(message):
                    self._note_frame(message)
                    continue
                self.other_topics[name] = kind
                if serialization in SERIALIZATIONS:
                    self.calibration.note(name, kind, partial(_deserialize, message))
            except InputError:
                self.damaged.add(str(self.path))

    def choose(self, request: Request) -> Choice:
        return choose_topics(str(self.path), self.streams, self.other_topics, request)

    def read(self, frames: Frames, modalities: Mapping[Stream, str]) -> Iterator[Reading]:
        """In the order of the file."""
        counts, left = Counter[Stream](), sum(int((scenes >= 0).sum()) for scenes in frames.values())
        for message in self._messages() if left else ():
            if (stream := self.streams.get(message.topic.name)) is None or stream not in frames:
                continue
            try:
                image = _deserialize(message) if _is_image(message) else None
            except InputError:  # so it was given no number
                continue
            number, counts[stream] = counts[stream], counts[stream] + bool(image)
            if image and number < len(frames[stream]) and frames[stream][number] >= 0:
                yield stream, number, partial(decode_image, image, modalities[stream] in (PHOTO, "thermal"))
                if not (left := left - 1):
                    return

    def _note_frame(self, message: Message) -> None:
        image, name = _deserialize(message), message.topic.name
        stream = self.streams.get(name) or self.streams.setdefault(name, Stream(str(self.path), name))
        stream.stamps.append(image.header.stamp.sec * NANOSECONDS + image.header.stamp.nanosec)
        stream.arrivals.append(message.arrival % 2**63)
        if not stream.pixel and len(stream.stamps) <= FRAMES_TRIED:
            stream.encoding, stream.frame_id = encoding_of(image), image.header.frame_id.lstrip("/")
            try:
                stream.describe(decode_image(image).values)
            except InputError as error:
                stream.problem = str(error)

    def _messages(self) -> Iterator[Message]:
        for part in self.parts:
            with part.open("rb") as file:
                start = file.read(len(SQLITE_MAGIC))
                readers: dict[bytes, Callable[[BinaryIO], Iterator[Message]]] = {
                    BAG_MAGIC: bag_messages,
                    MCAP_MAGIC: mcap_messages,
                    SQLITE_MAGIC: partial(database_messages, part),
                }
                magic = next((magic for magic in readers if magic.startswith(start[: len(magic)])), None)
                if magic is None and len(self.parts) == 1:
                    raise RecordingError(f"{part} is no ROS bag, MCAP file or database. Check the path.", is_empty=True)
                try:
                    file.seek(len(magic or b""))
                    yield from _without_torn_end(readers[magic or b""](file), file)
                except DAMAGE:
                    self.damaged.add(str(self.path))
                except InputError as error:
                    raise InputError(f"{part} {error}") from None


def _without_torn_end(messages: Iterator[Message], file: BinaryIO) -> Iterator[Message]:
    """After a loss of power, a file may end in zeros that begin within its last message."""
    last: list[Message] = []
    try:
        for message in messages:
            yield from last
            last = [message]
    except DAMAGE:
        file.seek(max(0, file.seek(0, os.SEEK_END) - len(ZEROS)))
        is_zeroed = file.read() == ZEROS
        yield from (message for message in last if not (is_zeroed and message.data.endswith(ZEROS[:4])))
        raise
    yield from last


@cache
def _types(serialization: str) -> Typestore:
    store = get_typestore(Stores.ROS1_NOETIC if serialization == "ros1" else Stores.LATEST)
    for name in set(TF_TYPES) - store.types.keys():
        store.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", name))
    return store


def _deserialize(message: Message) -> Any:
    (name, kind, serialization), data = message.topic, message.data
    store = _types(serialization)
    with suppress(SerdeError, zstd.ZstdError, IndexError):
        if serialization == "cdr":
            data = zstd.ZstdDecompressor().decompress(data, MAX_RECORD) if data.startswith(ZSTD_MAGIC) else data
            return store.deserialize_cdr(memoryview(data), kind)
        return store.deserialize_ros1(data, kind)
    with suppress(SerdeError, IndexError):
        if serialization == "ros1" and name.endswith("/image/data"):  # newer RealSense SDKs append the depth unit
            return store.deserialize_ros1(data[:-4], kind)
    raise InputError("its message is damaged.")


def _is_image(message: Message) -> bool:
    return message.topic.type in IMAGE_TYPES and message.topic.serialization in SERIALIZATIONS


def _has_all_parts(folder: Path) -> bool:
    """The recorder lists them as it ends. Without that list, only an MCAP file can show that it was finished."""
    with suppress(OSError, yaml.YAMLError, LookupError, TypeError, ValueError):
        information = yaml.safe_load((folder / METADATA).read_bytes())["rosbag2_bagfile_information"]
        return len(information["relative_file_paths"]) <= len(parts_of(folder))
    return all(".mcap" in part.suffixes for part in parts_of(folder))


def _unzipped(part: Path, scratch: Path) -> Path:
    copy = scratch / part.stem
    # If it was cut off, reading the copy shows that.
    with copy.open("wb") as plain, zstd.open(part) as packed, suppress(EOFError, zstd.ZstdError):
        while block := packed.read1(2**20):
            require_room(scratch)
            plain.write(block)
    return copy
