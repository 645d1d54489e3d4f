"""What a row holds for one view: a path, bytes or an array."""

import os
from contextlib import suppress
from os import PathLike
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

MAX_BYTES = 2**28


def frame_digest(cell: Any) -> int:
    """Of the stored bytes, so the same for a file, a copy of it and its bytes in a table. 0 if it cannot be read."""
    return digest_of(content_of(cell))


def unwrapped(cell: Any) -> Any:
    return cell["bytes"] or cell["path"] if isinstance(cell, dict) else cell


def content_of(cell: Any) -> bytes:
    if isinstance(cell := unwrapped(cell), str | PathLike):
        with suppress(OSError, ValueError):
            if os.path.isfile(cell):
                with open(cell, "rb") as file:
                    return file.read(min(MAX_BYTES, os.fstat(file.fileno()).st_size))
        return b""
    return cell if isinstance(cell, bytes) else np.asarray(cell, np.float32).tobytes()


def digest_of(content: bytes) -> int:
    return xxh3_64_intdigest(content) >> 1 if content else 0  # 63 bits fit a signed integer
