"""The messages of a ROS 2 bag in SQLite, whole or not. Format: https://www.sqlite.org/fileformat.html."""

import io
import os
import sqlite3
import struct
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import BinaryIO

from ..finding import SIDE_FILES
from .containers import DAMAGE, MAX_RECORD, Incomplete, Message, Topic

SQLITE_MAGIC = b"SQLite format 3\0"
TABLE_LEAF = 13
INTEGER_BYTES = (0, 1, 2, 3, 4, 6, 8)  # by serial type


def database_messages(path: Path, file: BinaryIO) -> Iterator[Message]:
    file.seek(16)
    page_size, page_count = struct.unpack(">H10xI", file.read(16))
    page_size = 2**16 if page_size == 1 else page_size
    has_log, has_journal = (os.path.isfile(side := f"{path}{end}") and os.path.getsize(side) > 0 for end in SIDE_FILES)
    is_whole = has_log or (not has_journal and path.stat().st_size >= page_size * page_count)
    topics: dict[int, Topic] = {}
    last = 0
    # Unless it is immutable, even reading leaves files beside it. But then its write-ahead log is not read.
    address = f"{path.absolute().as_uri()}?{'mode=ro' if has_log else 'immutable=1'}"
    with suppress(sqlite3.DatabaseError), closing(sqlite3.connect(address, uri=True)) as database:
        database.execute("PRAGMA writable_schema = ON")  # which lets it open a file that is too short
        if database.execute("SELECT 1 FROM sqlite_master WHERE type = 'view'").fetchone():
            raise Incomplete  # no recorder writes one, and it may never end
        for number, *topic in database.execute("SELECT id, name, type, serialization_format FROM topics"):
            topics[number] = Topic(*map(str, topic))
        if is_whole:
            rows = database.execute("SELECT id, topic_id, timestamp, data FROM messages ORDER BY id")
            for last, topic_id, arrival, data in rows:  # noqa: B007
                if topic_id in topics and isinstance(data, bytes):
                    yield Message(topics[topic_id], int(arrival), data)
            return
    for row, topic_id, arrival, data in _salvaged_rows(file, page_size) if topics else ():
        if row > last and topic_id in topics:
            yield Message(topics[topic_id], arrival, data)
    raise Incomplete


def _salvaged_rows(file: BinaryIO, page_size: int) -> Iterator[tuple[int, int, int, bytes]]:
    """The messages in every leaf page. SQLite finds leaves through upper pages, which may lie past the cut."""

    def page(number: int) -> bytes:
        file.seek(max(0, number - 1) * page_size)
        if not number or len(content := file.read(page_size)) < page_size:
            raise Incomplete
        return content

    def row_at(leaf: bytes, offset: int) -> tuple[int, int, int, bytes]:
        (cell := io.BytesIO(leaf)).seek(offset)
        length, row = _varint(cell), _varint(cell)
        least, most = (page_size - 12) * 32 // 255 - 23, page_size - 35
        local = length if length <= most else least + (length - least) % (page_size - 4)
        payload = bytearray(cell.read(local if local <= most else least))
        following = cell.read(4)
        while len(payload) < length <= MAX_RECORD:
            overflow = page(int.from_bytes(following))
            following = overflow[:4]
            payload += overflow[4:]
        record = io.BytesIO(payload)
        header_length, own_id, *integers, blob = (_varint(record) for _ in range(5))
        if header_length != record.tell() or own_id or blob < 12 or blob % 2 or not all(0 < n < 10 for n in integers):
            raise Incomplete  # a row of another table
        topic_id, arrival = (
            int.from_bytes(record.read(INTEGER_BYTES[kind]), signed=True) if kind < 7 else kind - 8 for kind in integers
        )
        return row, topic_id, arrival, record.read((blob - 12) // 2)

    for number in range(2, file.seek(0, io.SEEK_END) // page_size + 1):
        if (leaf := page(number))[0] == TABLE_LEAF:
            for offset in struct.unpack_from(f">{min(int.from_bytes(leaf[3:5]), page_size // 4)}H", leaf, 8):
                with suppress(*DAMAGE):
                    yield row_at(leaf, offset)


def _varint(stream: BinaryIO) -> int:
    value = 0
    for _ in range(8):
        [byte] = struct.unpack("B", stream.read(1))
        value = value << 7 | byte & 127
        if byte < 128:
            break
    return value
