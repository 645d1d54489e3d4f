"""The messages of ROS 1 bags and MCAP files, from front to back.

The readers of rosbags start from the index at a file's end, which a recording that was cut off lacks.
Formats: https://wiki.ros.org/Bags/Format/2.0 and https://mcap.dev/spec.
"""

import bz2
import io
import struct
import zlib
from collections.abc import Iterator
from compression import zstd
from typing import BinaryIO, NamedTuple

from lz4.frame import LZ4FrameDecompressor
from rosbags.rosbag1.reader import Header, ReaderError, RecordType, read_uint32
from rosbags.rosbag2 import ReaderError as McapError
from rosbags.rosbag2.storage_mcap import read_string
from rosbags.typesys.msg import normalize_msgtype

from .....model.errors import InputError

BAG_MAGIC, MCAP_MAGIC = b"#ROSBAG V2.0\n", b"\x89MCAP0\r\n"
MAX_RECORD, MAX_HEADER, OPEN_CHUNK = 2**29, 2**20, 2**26
FOOTER, SCHEMA, CHANNEL, MESSAGE, CHUNK = 2, 3, 4, 5, 6  # MCAP's opcodes
DECOMPRESSORS = {"bz2": bz2.BZ2Decompressor, "lz4": LZ4FrameDecompressor, "zstd": zstd.ZstdDecompressor}


class Topic(NamedTuple):
    name: str
    type: str
    serialization: str  # "ros1" or "cdr"


class Message(NamedTuple):
    topic: Topic
    arrival: int
    data: bytes


class Incomplete(Exception):
    """Raised after the last message that could be read."""


DAMAGE = (Incomplete, ReaderError, McapError, struct.error, KeyError, UnicodeDecodeError)


def bag_messages(file: BinaryIO) -> Iterator[Message]:
    """`file` stands after its magic."""
    topics: dict[int, Topic] = {}
    unlisted, is_whole = None, True  # chunks that the index at the end has yet to list

    def records(stream: BinaryIO) -> Iterator[Message]:
        nonlocal unlisted, is_whole
        while start := stream.read(4):
            header = Header.read(io.BytesIO(start + _read(stream, struct.unpack("<I", start)[0], MAX_HEADER)))
            kind, length = header.get_uint8("op"), read_uint32(stream)
            if kind == RecordType.CHUNK and stream is file:
                # A plain chunk's records follow as any others do. The chunk being written has no length yet.
                if (compression := header.get_string("compression")) != "none":
                    size = header.get_uint32("size") if length else OPEN_CHUNK
                    chunk = _decompressed(file, length or OPEN_CHUNK, compression, size)
                    is_whole &= len(chunk) == size
                    try:
                        yield from records(io.BytesIO(chunk))
                    except DAMAGE:
                        is_whole = False
                continue
            data = _read(stream, length)
            if kind == RecordType.MSGDATA and header.get_uint32("conn") in topics:
                yield Message(topics[header.get_uint32("conn")], header.get_time("time"), data)
            elif kind == RecordType.CONNECTION:
                type_name = Header.read(io.BytesIO(struct.pack("<I", length) + data)).get_string("type")
                topics[header.get_uint32("conn")] = _topic(header.get_string("topic"), type_name, "ros1")
            elif kind == RecordType.BAGHEADER and header.get("encryptor"):
                raise InputError("is encrypted. Run `rosbag decrypt` on it.")
            elif kind == RecordType.BAGHEADER and header.get_uint64("index_pos"):
                unlisted = header.get_uint32("chunk_count")
            elif kind == RecordType.CHUNK_INFO and unlisted:
                unlisted -= 1

    yield from records(file)
    if unlisted != 0 or not is_whole:
        raise Incomplete


def mcap_messages(file: BinaryIO) -> Iterator[Message]:
    """`file` stands after its magic."""
    types: dict[int, str] = {}
    topics: dict[int, Topic] = {}
    has_footer, is_whole = False, True

    def records(stream: BinaryIO) -> Iterator[Message]:
        nonlocal has_footer, is_whole
        while not has_footer and (start := stream.read(9)):
            kind, length = struct.unpack("<BQ", start)
            if kind == MESSAGE:
                channel, _, arrival, _ = struct.unpack("<HIQQ", stream.read(22))
                data = _read(stream, length - 22)
                if channel in topics:
                    yield Message(topics[channel], arrival, data)
            elif kind == CHUNK and stream is file:
                size, checksum, name_length = struct.unpack("<16xQII", file.read(32))
                compression, [length] = _read(file, name_length, MAX_HEADER).decode(), struct.unpack("<Q", file.read(8))
                if not compression and size > OPEN_CHUNK:  # its records follow as any others do
                    continue
                chunk = _decompressed(file, length, compression, size)
                is_garbled = len(chunk) == size and checksum not in (0, zlib.crc32(chunk) if checksum else 0)
                is_whole &= len(chunk) == size and not is_garbled
                try:
                    yield from () if is_garbled else records(io.BytesIO(chunk))
                except DAMAGE:
                    is_whole = False
            elif kind == SCHEMA:
                record = io.BytesIO(_read(stream, length))
                [number] = struct.unpack("<H", record.read(2))
                types[number] = read_string(record)
            elif kind == CHANNEL:
                record = io.BytesIO(_read(stream, length))
                number, schema = struct.unpack("<HH", record.read(4))
                topics[number] = _topic(read_string(record), types.get(schema, ""), read_string(record))
            elif kind == 0 or length >= 2**44:  # zeros, as after a loss of power, or noise
                raise Incomplete
            else:
                stream.seek(length, io.SEEK_CUR)
                has_footer = kind == FOOTER and stream.read(len(MCAP_MAGIC)) == MCAP_MAGIC

    yield from records(file)
    if not (has_footer and is_whole):
        raise Incomplete


def _topic(name: str, type_name: str, serialization: str) -> Topic:
    return Topic(name, normalize_msgtype(type_name) if "/" in type_name else type_name, serialization)


def _read(stream: BinaryIO, length: int, limit: int = MAX_RECORD) -> bytes:
    if not 0 <= length <= limit or len(data := stream.read(length)) < length:
        raise Incomplete
    return data


def _decompressed(file: BinaryIO, length: int, compression: str, size: int) -> bytes:
    """As much of a chunk as there is."""
    if max(length, size) > MAX_RECORD:
        raise InputError(f"has a chunk past the limit of {MAX_RECORD >> 20} MiB. Convert it with smaller chunks.")
    if not compression:
        return file.read(length)
    try:
        return DECOMPRESSORS[compression]().decompress(file.read(length), size)
    except OSError, RuntimeError, zstd.ZstdError:  # each library has its own
        return b""
