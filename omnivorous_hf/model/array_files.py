"""The formats that Pillow reads slowly or not at all, each checked for its size before it is decoded."""

import io
import math
import struct
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from typing import IO, Any

import numpy as np

from .errors import InputError
from .limits import MAX_ARRAYS, MAX_CHANNELS, MAX_CHUNKS, MAX_PIXELS, check_chunks, frame_shape

HAS_IMAGECODECS = find_spec("imagecodecs") is not None  # a checkpoint's users may lack it
LONGEST_NPY_HEADER = 2**16
# What renderers call their passes. The unnamed layer of an EXR file is its picture.
RENDER_PASSES = {"rgb": ("combined", "beauty", ""), "depth": ("z",), "seg": ("indexob", "object index")}


def read_tiff(file: IO[bytes], most: int = MAX_CHANNELS) -> np.ndarray:
    """The first page. Where many channels are allowed, further pages are those."""
    file.seek(0)
    with import_module("tifffile").TiffFile(file) as tiff:
        page = tiff.pages.first
        pages = tiff.series[0] if most > MAX_CHANNELS and tiff.pages.is_multipage else page
        frame_shape(pages.shape, pages.dtype, most)
        check_chunks(page.shape, page.chunks)
        return pages.asarray()


def read_bare_png(file: IO[bytes]) -> np.ndarray | None:
    """A PNG that holds nothing but pixels, as sensors write them. libpng takes two thirds of Pillow's time."""
    header = file.read(33)
    if not HAS_IMAGECODECS or len(header) < 33:
        return None
    width, height, bits, colour_type, interlaced = struct.unpack_from(">IIBB2xB", header, 16)
    height, width, _ = frame_shape((height, width))
    for _ in range(MAX_CHUNKS):
        length, kind = struct.unpack(">I4s", file.read(8).ljust(8))
        if kind not in (b"IDAT", b"pHYs"):
            break
        file.seek(length + 4, io.SEEK_CUR)
    if kind != b"IEND" or bits < 8 or colour_type == 3 or interlaced or min(height, width) <= MAX_CHANNELS:
        return None
    end = file.tell() + 4
    file.seek(0)
    return import_module("imagecodecs").png_decode(file.read(end))


def _choose(found: list[str], names: tuple[str, ...]) -> str:
    if len(found) == 1:
        return found[0]
    for wanted in (names, RENDER_PASSES.get(names[0], ()) if names else ()):
        if len(chosen := [name for name in found if name.rsplit("/", 1)[-1].lower() in wanted]) == 1:
            return chosen[0]
    more = f" and {len(found) - 10} more" if len(found) > 10 else ""
    raise InputError(f"holds the arrays {found[:10]}{more}. Keep one, or name the right one {names[:1]}.")


def _read_npy(file: IO[bytes], names: tuple[str, ...], most: int) -> np.ndarray:
    formats, start = np.lib.format, io.BytesIO(file.read(LONGEST_NPY_HEADER))
    is_first_version = formats.read_magic(start) == (1, 0)
    shape, _, dtype = (formats.read_array_header_1_0 if is_first_version else formats.read_array_header_2_0)(start)
    frame_shape(shape, dtype, most)
    file.seek(0)
    return formats.read_array(file, allow_pickle=False)


def _read_npz(file: IO[bytes], names: tuple[str, ...], most: int) -> np.ndarray:
    with np.load(file, allow_pickle=False) as archive, archive.zip.open(f"{_choose(archive.files, names)}.npy") as npy:
        return _read_npy(npy, names, most)


def _read_hdf5(file: IO[bytes], names: tuple[str, ...], most: int) -> np.ndarray:
    h5py = import_module("h5py")
    links: dict[str, Any] = {}

    def note(path: str, link: Any) -> bool | None:
        links[path] = link
        return len(links) > MAX_ARRAYS or None  # anything but None ends the visit

    with h5py.File(file) as archive:
        if archive.visititems_links(note):
            raise InputError(f"holds more than the limit of {MAX_ARRAYS:,} arrays. Save each frame in its own file.")
        own = [path for path, link in links.items() if isinstance(link, h5py.HardLink)]
        found = [path for path in own if getattr(archive[path], "ndim", 0) >= 2]
        external = [path for path, link in links.items() if isinstance(link, h5py.ExternalLink)]
        chosen = _choose(found + external, names)
        if chosen in external or (array := archive[chosen]).external or array.is_virtual:
            raise InputError("its values are in other files, which are not followed. Save them in the file itself.")
        frame_shape(array.shape, array.dtype, most)
        check_chunks(array.shape, array.chunks or array.shape)
        return array[()]


def _read_exr(file: IO[bytes], names: tuple[str, ...], most: int) -> np.ndarray:
    exr = import_module("OpenEXR")
    layers: dict[str, dict[str, tuple[int, str]]] = {}  # by layer and channel: the part and the full name
    values, parts = 0, exr.File(file, header_only=True).parts
    for index, part in enumerate(parts):
        if part.header.get("type") in (exr.deepscanline, exr.deeptile):
            raise InputError("holds deep pixels. Flatten it.")
        low, high = (corner.tolist() for corner in part.header["dataWindow"])
        shape = frame_shape((high[1] - low[1] + 1, high[0] - low[0] + 1))
        values += math.prod(shape) * len(part.header["channels"])
        for channel in part.header["channels"]:
            layer, _, letter = channel.name.rpartition(".")
            layer = layer or (part.name() if len(parts) > 1 else "")
            layers.setdefault(layer.replace(".", "/"), {})[letter.upper()] = index, channel.name
    if values > MAX_PIXELS * MAX_CHANNELS:  # the library decodes every layer
        raise InputError(
            f"its layers hold more than the limit of {MAX_PIXELS * MAX_CHANNELS:,} values. Save fewer in one file."
        )
    for layer, planes in list(layers.items()):
        if "Z" in planes and "R" in planes:  # a depth buffer beside the colours
            layers[f"{layer}/Z"] = {"Z": planes.pop("Z")}
    planes = layers[_choose(list(layers), names)]
    if len(planes) > most:
        raise InputError(f"has {len(planes)} channels in one layer, and the limit is {most}. Save fewer.")
    file.seek(0)
    parts = exr.File(file, separate_channels=True).parts
    in_order = [planes[letter] for letter in sorted(planes, key="RGBXYZA".find)]
    return np.dstack([parts[index].channels[name].pixels for index, name in in_order])


def _read_colour_pfm(file: IO[bytes], names: tuple[str, ...], most: int) -> np.ndarray:
    with import_module("netpbmfile").NetpbmFile(file) as pfm:
        frame_shape(pfm.shape)
        return pfm.asarray()[::-1]


ARRAY_READERS: dict[bytes, Callable[[IO[bytes], tuple[str, ...], int], np.ndarray]] = {
    b"\x93NUMPY": _read_npy,
    b"PK": _read_npz,
    b"\x89HDF": _read_hdf5,
    b"v/1\x01": _read_exr,
    b"PF": _read_colour_pfm,
}
