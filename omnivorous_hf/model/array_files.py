"""The formats that Pillow does not read, each checked for its size before it is decoded."""

import math
from collections.abc import Callable
from importlib import import_module
from typing import IO

import numpy as np

from .errors import InputError

MAX_PIXELS = 80_000_000
MAX_CHANNELS = 4


def too_large() -> InputError:
    return InputError(f"larger than the limit of {MAX_PIXELS:,} pixels. Scale it down or cut it into tiles.")


def check_size(shape: tuple[int, ...]) -> None:
    if math.prod(sorted(shape)[-2:]) > MAX_PIXELS or math.prod(shape) > MAX_PIXELS * MAX_CHANNELS:
        raise too_large()


def read_tiff(file: IO[bytes]) -> np.ndarray:
    file.seek(0)
    with import_module("tifffile").TiffFile(file) as tiff:
        check_size(tiff.series[0].shape)
        return tiff.asarray()


def _choose(found: list[str], names: tuple[str, ...]) -> str:
    chosen = found if len(found) == 1 else [name for name in found if name.rsplit("/", 1)[-1].lower() in names]
    if len(chosen) != 1:
        raise InputError(f"holds the arrays {found}. Keep one, or name the right one {names[:1]}.")
    return chosen[0]


def _read_npy(file: IO[bytes], names: tuple[str, ...]) -> np.ndarray:
    formats = np.lib.format
    read_header = formats.read_array_header_1_0 if formats.read_magic(file) == (1, 0) else formats.read_array_header_2_0
    check_size(read_header(file)[0])
    file.seek(0)
    return formats.read_array(file, allow_pickle=False)


def _read_npz(file: IO[bytes], names: tuple[str, ...]) -> np.ndarray:
    with np.load(file, allow_pickle=False) as archive, archive.zip.open(f"{_choose(archive.files, names)}.npy") as npy:
        return _read_npy(npy, names)


def _read_hdf5(file: IO[bytes], names: tuple[str, ...]) -> np.ndarray:
    with import_module("h5py").File(file) as archive:
        paths: list[str] = []
        archive.visit(paths.append)
        array = archive[_choose([path for path in paths if getattr(archive[path], "ndim", 0) >= 2], names)]
        check_size(array.shape)
        return array[()]


def _read_exr(file: IO[bytes], names: tuple[str, ...]) -> np.ndarray:
    exr = import_module("OpenEXR")
    low, high = exr.File(file, header_only=True).header()["dataWindow"]
    check_size(tuple(int(side) + 1 for side in high - low))
    file.seek(0)
    channels = {name: channel.pixels for name, channel in exr.File(file, separate_channels=True).channels().items()}
    if "depth" in names and "Z" in channels and "X" not in channels:
        return channels["Z"]
    layers: dict[str, dict[str, np.ndarray]] = {}
    for name, pixels in channels.items():
        layer, _, channel = name.rpartition(".")
        layers.setdefault(layer.replace(".", "/"), {})[channel] = pixels
    planes = layers[_choose(list(layers), names)]
    return np.dstack([planes[name] for name in sorted(planes, key="RGBXYZA".find)])


def _read_colour_pfm(file: IO[bytes], names: tuple[str, ...]) -> np.ndarray:
    with import_module("netpbmfile").NetpbmFile(file) as pfm:
        check_size(pfm.shape)
        return pfm.asarray()[::-1]


ARRAY_READERS: dict[bytes, Callable[[IO[bytes], tuple[str, ...]], np.ndarray]] = {
    b"\x93NUMPY": _read_npy,
    b"PK": _read_npz,
    b"\x89HDF": _read_hdf5,
    b"v/1\x01": _read_exr,
    b"PF": _read_colour_pfm,
}
