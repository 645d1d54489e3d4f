"""The pixels of ROS's Image and CompressedImage messages."""

import re
import struct
from typing import Any

import cv2
import numpy as np

from .....model.errors import InputError
from .....model.files import load
from .....model.limits import frame_shape
from ..streams import Picture

_NAMED = re.compile(r"(mono|rgba?|bgra?|bayer_(?:rggb|bggr|gbrg|grbg))(8|16)")
_GENERIC = re.compile(r"(8|16|32|64)([usf])c(\d*)")
_PACKED_YUV = dict.fromkeys(("yuv422", "uyvy"), cv2.COLOR_YUV2RGB_UYVY)
_PACKED_YUV |= dict.fromkeys(("yuv422_yuy2", "yuyv", "yuy2"), cv2.COLOR_YUV2RGB_YUY2)
_PLANAR_YUV = {"nv12": cv2.COLOR_YUV2RGB_NV12, "nv21": cv2.COLOR_YUV2RGB_NV21}


def encoding_of(message: Any) -> str:
    return message.format if hasattr(message, "format") else message.encoding


def decode_image(message: Any, is_picture: bool = True) -> Picture:
    """If it `is_picture`, three channels with no name are in OpenCV's order."""
    encoding = encoding_of(message).strip().lower()
    try:
        if "compresseddepth" in encoding:
            return Picture(_compressed_depth(message.data.tobytes(), encoding))
        if hasattr(message, "format"):
            stored = load(file := message.data.tobytes())
            if encoding.startswith("bayer_") and stored.values.shape[2] == 1:
                return Picture(_demosaic(stored.values, encoding))
            return Picture(stored.values, file, stored.lossy)
        return Picture(
            _raw(message, {"8uc3": "bgr8", "8uc4": "bgra8"}.get(encoding, encoding) if is_picture else encoding)
        )
    except InputError:
        raise
    except (cv2.error, struct.error, ValueError, TypeError, IndexError, AttributeError) as error:
        raise InputError(f"its data is not what its size and its encoding, {encoding_of(message)}, say.") from error


def _raw(message: Any, encoding: str) -> np.ndarray:
    height, width = message.height, message.width
    frame_shape((height, width))

    def pixels(kind: str, channels: int, rows: int = height) -> np.ndarray:
        dtype = np.dtype(kind).newbyteorder(">" if message.is_bigendian else "<")
        frame_shape((height, width, channels), dtype)
        pixel = channels * dtype.itemsize
        step = message.step
        if step < width * pixel and len(message.data) == rows * width * pixel:  # a driver that leaves it unset
            step = width * pixel
        if step < width * pixel:
            raise ValueError(step)
        values = np.ndarray((rows, width, channels), dtype, message.data, strides=(step, pixel, dtype.itemsize))
        return values.astype(dtype.newbyteorder("="), copy=False)

    if generic := _GENERIC.fullmatch(encoding):
        return pixels(f"{generic[2].replace('s', 'i')}{int(generic[1]) // 8}", int(generic[3] or 1))
    if named := _NAMED.fullmatch(encoding):
        order, kind = named[1], f"u{int(named[2]) // 8}"
        if order.startswith(("rgb", "bgr")):
            conversion = {"bgr": cv2.COLOR_BGR2RGB, "bgra": cv2.COLOR_BGRA2RGB, "rgba": cv2.COLOR_RGBA2RGB}.get(order)
            return pixels(kind, 3) if conversion is None else cv2.cvtColor(pixels(kind, len(order)), conversion)
        return pixels(kind, 1) if order == "mono" else _demosaic(pixels(kind, 1), encoding)
    if encoding in _PACKED_YUV:
        return cv2.cvtColor(pixels("u1", 2), _PACKED_YUV[encoding])
    if encoding in _PLANAR_YUV:
        # Some drivers count the rows of colour in the height.
        has_more_rows = len(message.data) >= max(message.step, width) * height * 3 // 2
        if len(message.data) == message.step * height == width * height * 3 // 2:  # and others in the step
            return cv2.cvtColor(message.data.reshape(-1, width), _PLANAR_YUV[encoding])
        return cv2.cvtColor(pixels("u1", 1, height * 3 // 2 if has_more_rows else height), _PLANAR_YUV[encoding])
    if encoding == "nv24":
        planes = message.data.reshape(3 * height, -1)
        luma, chroma = planes[:height, :width], planes[height:].reshape(height, -1, 2)[:, :width]
        doubled = np.dstack([luma, chroma[..., 0], luma, chroma[..., 1]]).reshape(height, 2 * width, 2)
        return cv2.cvtColor(doubled, cv2.COLOR_YUV2RGB_YUY2)[:, ::2]
    raise InputError(f"its encoding {message.encoding!r} is unknown. Record it as rgb8, mono16, 32FC1 or the like.")


def _demosaic(mosaic: np.ndarray, encoding: str) -> np.ndarray:
    return cv2.cvtColor(mosaic, getattr(cv2, f"COLOR_Bayer{encoding[6:10].upper()}2RGB"))


def _compressed_depth(data: bytes, encoding: str) -> np.ndarray:
    """As compressed_depth_image_transport writes it: 12 bytes of settings, then PNG or RVL."""
    is_png = data.startswith(b"\x89PNG", 12)
    values = load(data[12:]).values if is_png else _rvl(data[12:])
    if not encoding.startswith("32f"):
        return values
    scale, offset = np.frombuffer(data, "<f4", 2, 4)  # floats are stored as quantised inverse depth
    with np.errstate(divide="ignore"):
        return np.where(values > 0, scale / (values - offset), np.float32("nan"))


def _rvl(data: bytes) -> np.ndarray:
    """Wilson, "Fast Lossless Depth Image Compression" (2017): runs of zeros, and of differences between the rest."""
    width, height = struct.unpack_from("<II", data)
    frame_shape((height, width))
    octets = np.frombuffer(data, "<u4", min((len(data) - 8) // 4, width * height + 2), 8).astype(">u4").view(np.uint8)
    nibbles = np.stack([octets >> 4, octets & 15], 1).ravel()
    # A number takes three bits from each nibble, lowest first. The fourth says that more follow.
    ends = np.flatnonzero(nibbles < 8)
    numbers, longer = nibbles[ends].astype(np.int32), np.arange(len(ends))
    lengths = np.diff(ends, prepend=-1)
    for back in range(1, 11):
        longer = longer[lengths[longer] > back]
        numbers[longer] = numbers[longer] << 3 | nibbles[ends[longer] - back] & 7
    runs: list[int] = []
    is_difference, place, left = np.ones(len(numbers), bool), 0, width * height
    while left:
        zeros, others = numbers[place : place + 2].tolist()
        if min(zeros, others) < 0 or not 0 < zeros + others <= left:
            raise ValueError(zeros, others)
        runs += zeros, others
        is_difference[place : place + 2] = False
        place, left = place + 2 + others, left - zeros - others
    zigzag, depth = numbers[:place][is_difference[:place]], np.zeros(width * height, np.uint16)
    depth[np.repeat(np.arange(len(runs)) % 2 == 1, runs)] = np.cumsum(zigzag >> 1 ^ -(zigzag & 1))
    return depth.reshape(height, width, 1)
