"""Files, PIL images and tensors to arrays, with every stored bit and no interpretation."""

import io
import itertools
import stat
from contextlib import suppress
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps, TiffImagePlugin, UnidentifiedImageError

from .array_files import ARRAY_READERS, read_bare_png, read_tiff
from .camera_files import read_flir_counts, read_realsense
from .errors import InputError, first_line, missing_library
from .limits import MAX_CHANNELS, check_chunks, frame_shape, has_channels_first, too_large

SIDEWAYS = (5, 6, 7, 8)  # EXIF orientations
PICTURE_SUFFIXES = {".png", ".jpg", ".jpeg", ".webp", ".bmp", ".ppm", ".pgm"}
SUFFIXES = PICTURE_SUFFIXES | {".tif", ".tiff", ".exr", ".pfm", ".npy", ".npz", ".h5", ".hdf5", ".raw"}
GDAL_NODATA = 42113
TIFF_TILE = (TiffImagePlugin.TILEWIDTH, TiffImagePlugin.TILELENGTH)
SAMPLES = TiffImagePlugin.SAMPLESPERPIXEL
THUMBNAIL_OR_MASK = 0b101  # in a TIFF page's NewSubfileType

# The dict is an undecoded `datasets.Image`: {"bytes": ..., "path": ...}.
ImageLike = str | PathLike | bytes | dict | Image.Image | np.ndarray | torch.Tensor


class Stored(NamedTuple):
    """Values as they were stored, turned upright."""

    values: np.ndarray  # (height, width, channels)
    palette: np.ndarray | None = None  # (colours, 3), when the values are indices into it
    orientation: int = 1  # the EXIF orientation that was applied
    lossy: bool = False
    nodata: float | tuple[int, ...] | None = None  # the value or colour that the file declares to be missing
    path: Path | None = None
    modality: str = ""  # that it was asked for as
    is_array: bool = False  # so that nothing says what its channels are
    had_channels_first: bool = False
    literal: bool = False  # an encoding has said what the values mean, so they are neither doubted nor repaired


def load(image: ImageLike, names: tuple[str, ...] = (), most: int = MAX_CHANNELS) -> Stored:
    """Read anything image-like, of `most` channels at most. `names` picks the array from a file that holds several."""
    if isinstance(image, dict):
        image = image["bytes"] or image["path"]
    if isinstance(image, torch.Tensor):
        image = (image.float() if image.dtype == torch.bfloat16 else image).numpy(force=True)
    try:
        stored = _load(image, names, most)
        shape = frame_shape(stored.values.shape, stored.values.dtype, most)
    except InputError:
        raise
    except FileNotFoundError as error:
        raise InputError("no such file. Check the path.") from error
    except ImportError as error:
        raise missing_library("this format", str(error.name)) from error
    except Image.DecompressionBombError as error:
        raise too_large() from error
    except Exception as error:  # each decoder has exceptions of its own for a damaged file
        raise InputError(f"cannot be read ({first_line(error)}). Replace or remove it.") from error
    first = has_channels_first(stored.values.shape)
    values = (np.moveaxis(stored.values, -3, -1) if first else stored.values).reshape(shape)
    return stored._replace(
        values=values.astype(values.dtype.newbyteorder("="), copy=False),
        path=Path(image) if isinstance(image, str | PathLike) else None,
        modality=names[0] if names else "",
        had_channels_first=first,
    )


def reduced_jpeg(image: ImageLike, least_side: int) -> tuple[Image.Image, tuple[int, int]] | None:
    """A large JPEG file decoded at a fraction of its size, which is many times faster, and its upright full size."""
    if not isinstance(image, str | PathLike | bytes):
        return None
    # Whatever is wrong with the file, `load` explains it.
    with suppress(OSError, ValueError, Image.DecompressionBombError):
        with _open(image) as file, Image.open(file, formats=["JPEG"]) as jpeg:
            height, width, _ = frame_shape(jpeg.size[::-1])
            if min(width, height) < 2 * least_side:
                return None
            jpeg.draft(None, (least_side, least_side))
            jpeg.load()
        is_sideways = jpeg.getexif().get(ExifTags.Base.Orientation) in SIDEWAYS
        return jpeg, (width, height) if is_sideways else (height, width)
    return None


def describe(image: ImageLike) -> str:
    """What an error message calls this input."""
    if isinstance(image, dict):
        return image.get("path") or "an embedded image"
    if isinstance(image, str | PathLike):
        return str(image)
    return getattr(image, "filename", "") or f"the given {type(image).__name__}"


def _open(image: str | PathLike | bytes) -> IO[bytes]:
    if isinstance(image, bytes):
        return io.BytesIO(image)
    if not stat.S_ISREG(Path(image).stat().st_mode):  # opening a pipe would wait for ever
        raise InputError("is a folder, a pipe or a device. Save the frame as a file, and give that.")
    return Path(image).open("rb")


def _load(image: ImageLike, names: tuple[str, ...], most: int) -> Stored:
    if isinstance(image, Image.Image):
        return _from_pillow(image, names)
    if not isinstance(image, str | PathLike | bytes):
        return Stored(np.asarray(image), is_array=True)
    with _open(image) as file:
        if not isinstance(image, bytes) and Path(image).suffix.lower() == ".raw":
            return Stored(read_realsense(Path(image)))
        start = file.read(8)
        file.seek(0)
        # By signature, because bytes from Parquet or WebDataset have no suffix.
        for signature, reader in ARRAY_READERS.items():
            if start.startswith(signature):
                return Stored(reader(file, names, most), is_array=signature != b"v/1\x01")
        if start.startswith(b"\x89PNG") and (values := read_bare_png(file)) is not None:
            return Stored(values)
        if start[:4] in TiffImagePlugin.PREFIXES:
            return _from_tiff(file, names, most)
        try:
            picture = Image.open(file)
        except UnidentifiedImageError:
            raise InputError("not an image or an array. Replace or remove it.") from None
        # The further pictures in a phone's JPEG are previews and gain maps.
        if picture.format != "MPO" and getattr(picture, "is_animated", False):
            raise _several_frames()
        stored = _from_pillow(picture, names)
        if picture.format == "WEBP":  # Pillow does not say which of the two codecs it met
            file.seek(0)
            return stored._replace(lossy=b"VP8L" not in file.read())
        return stored


def _several_frames() -> InputError:
    return InputError("holds several frames. Save each in its own file.")


def _from_tiff(file: IO[bytes], names: tuple[str, ...], most: int) -> Stored:
    try:
        picture: Any = Image.open(file)
    except UnidentifiedImageError:  # float64, float16 and multi-channel float
        picture = None
    takes_bands = most > MAX_CHANNELS
    if takes_bands and picture and (picture.is_animated or picture.tag_v2.get(SAMPLES, 1) > len(picture.getbands())):
        picture = None  # Pillow would drop some
    if picture is None or picture.is_animated:
        file.seek(0)
        with import_module("tifffile").TiffFile(file) as tiff:
            first, *others = itertools.islice(tiff.pages, 2)
            is_stack = any(page.shape == first.shape and not page.subfiletype & THUMBNAIL_OR_MASK for page in others)
            if is_stack and not takes_bands:
                raise _several_frames()
            nodata = first.tags.valueof(GDAL_NODATA)
        if picture is None:
            return Stored(read_tiff(file, most), nodata=_number(nodata), is_array=True)
    if tile := tuple(picture.tag_v2[tag] for tag in TIFF_TILE if tag in picture.tag_v2):
        check_chunks(picture.size, tile)
    return _from_pillow(picture, names)


def _number(text: str | None) -> float | None:
    with suppress(ValueError):
        return float(text.replace(",", ".")) if text else None
    return None


def _from_pillow(image: Image.Image, names: tuple[str, ...]) -> Stored:
    frame_shape(image.size[::-1])
    nodata = _number(getattr(image, "tag_v2", {}).get(GDAL_NODATA))
    if image.mode != "P":
        nodata = image.info.get("transparency", nodata)
    counts = read_flir_counts(image) if "thermal" in names else None
    exact = _read_past_pillow(image) if counts is None else counts
    lossy = image.format in ("JPEG", "MPO") or image.info.get("compression") == "jpeg"
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    if exact is not None:
        if orientation != 1:
            exact = turn_upright(np.moveaxis(exact, 0, -1) if has_channels_first(exact.shape) else exact, orientation)
        return Stored(exact, orientation=orientation, nodata=nodata)
    if orientation != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode in ("CMYK", "YCbCr", "HSV", "LAB", "PA"):
        image = image.convert("RGB")
    palette = None
    if image.mode == "P":
        palette = np.array([*(image.getpalette() or []), *[0] * 768][:768], np.uint8).reshape(-1, 3)
        clear = image.info.get("transparency")  # an index, or each index's opacity
        nodata = clear.find(0) if isinstance(clear, bytes) else clear
    return Stored(np.asarray(image), palette, orientation, lossy, nodata)


def turn_upright(values: np.ndarray, orientation: int) -> np.ndarray:
    """Apply an EXIF orientation to an array whose first two axes are rows and columns."""
    if orientation in SIDEWAYS:
        values = values.swapaxes(0, 1)
    return np.flip(values, {2: (1,), 3: (0, 1), 4: (0,), 6: (1,), 7: (0, 1), 8: (0,)}.get(orientation, ()))


def _read_past_pillow(image: Any) -> np.ndarray | None:
    """Pillow cuts several channels of 16 bits down to 8, and garbles compressed big-endian TIFFs of 32 bits."""
    if image.format not in ("PNG", "TIFF") or not image.tile:
        return None
    if image.format == "TIFF":
        bits = np.max(image.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, 1))
        wide_colour = bits > 8 and image.tag_v2.get(SAMPLES, 1) > 1
        garbled = image.mode in ("F", "I") and image.tag_v2.prefix == b"MM"
        return read_tiff(image.fp) if wide_colour or garbled else None
    if ";16" in str(image.tile[0].args) and len(image.getbands()) > 1:
        image.fp.seek(0)
        return import_module("imagecodecs").png_decode(image.fp.read())
    return None
