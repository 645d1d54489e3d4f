"""What one frame may be. Readers check a file's header against this before they decode it."""

import math

import numpy as np

from .errors import InputError

MAX_PIXELS = 80_000_000
MAX_CHANNELS = 4
MAX_BANDS = 512  # the channels of a sensor of a user's own
MAX_ASPECT = 64  # a lidar's range image is 2048 x 32
MAX_ARRAYS = 10_000  # in one file
MAX_CHUNKS = 100_000


def too_large() -> InputError:
    return InputError(f"larger than the limit of {MAX_PIXELS:,} pixels. Scale it down or cut it into tiles.")


def check_size(shape: tuple[int, ...]) -> None:
    if math.prod(sorted(shape)[-2:]) > MAX_PIXELS or math.prod(shape) > MAX_PIXELS * MAX_CHANNELS:
        raise too_large()


def has_channels_first(shape: tuple[int, ...]) -> bool:
    """Among many channels, theirs is the axis beside a square, or else the shorter of the outer two."""
    if len(shape) < 3:
        return False
    first, middle, last = shape[-3:]
    if min(first, last) <= MAX_CHANNELS:
        return last > MAX_CHANNELS
    return first != middle and (middle == last or first < last)


def frame_shape(
    shape: tuple[int, ...], dtype: np.dtype | type = np.uint8, most: int = MAX_CHANNELS
) -> tuple[int, int, int]:
    """The height, width and channels of an array that is one frame within the limits, of `most` channels at most."""
    dtype, frame = np.dtype(dtype), (1, 1, 0)
    if len(shape) == 2:
        frame = (shape[0], shape[1], 1)
    elif len(shape) > 2 and math.prod(shape[:-3]) == 1:
        frame = (shape[-2], shape[-1], shape[-3]) if has_channels_first(shape) else (shape[-3], shape[-2], shape[-1])
    height, width, channels = frame
    if min(frame) < 1 or channels > most or dtype.kind not in "biuf" or dtype.itemsize > 8:
        raise InputError(
            f"holds {dtype.name} of shape {shape}. Give one frame of numbers of up to 64 bits: "
            f"(height, width), with up to {most} channels first or last."
        )
    check_size(frame)
    if max(height, width) > MAX_ASPECT * min(height, width):
        raise InputError(f"is {width} x {height}, past the limit of {MAX_ASPECT} to 1. Crop it or cut it into tiles.")
    return frame


def check_chunks(shape: tuple[int, ...], chunk: tuple[int, ...]) -> None:
    """A decoder allocates whole chunks, however small the frame, and keeps a record of each."""
    if math.prod(chunk) > max(math.prod(shape), MAX_PIXELS) or math.prod(shape) > MAX_CHUNKS * math.prod(chunk):
        raise InputError(
            f"is stored in chunks of {chunk}, and the limit is {MAX_CHUNKS:,} chunks of {MAX_PIXELS:,} values. "
            "Save it again with the default chunks."
        )
