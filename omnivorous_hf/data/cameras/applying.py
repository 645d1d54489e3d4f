"""Writing registered frames out, with the values and the type that they were stored in."""

import json
import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
import tifffile
from PIL import Image
from tqdm.auto import tqdm

from ...model.errors import InputError
from ...model.files import GDAL_NODATA, ImageLike, Stored, describe, load
from ...model.modalities import PHOTO, get_modality
from ...utils.outputs import OutputFolder
from ..scenes import SEQUENCE, Row, Scenes, follow_photo, is_smooth
from ..skips import SkippedScenes
from ..sources.names import Vocabulary
from ..sources.recordings import origin_of
from .warping import size_of

ORIGINS = "origins.json"
PADDING = re.compile(r"(?<!\d)0{10,}(?=\d{4})")  # that the parser of paths gives numbers

logger = logging.getLogger(__name__)


def frame_name(image: ImageLike) -> str:
    """Its path or, if it was unpacked from a recording, its place there."""
    return str(origin_of(name := describe(image)) or name)


def frames_folder(path: Path, source: str, overwrite: bool) -> OutputFolder:
    """All the frames that are there count as in the way, as they would be read together with the new ones."""
    if os.path.isdir(source) and path.resolve().is_relative_to(Path(source).resolve()):
        raise InputError(f"{path} is in the data's folder, which would then hold each frame twice. Choose another.")
    files = (file.relative_to(path) for file in path.glob("*/**/*") if file.is_file())
    names = [file.as_posix() for file in files if not any(part.startswith(".") for part in file.parts)]
    return OutputFolder(path, "registered frames", [ORIGINS, *names], overwrite)


def write_registered(parts: Sequence[Scenes], folder: OutputFolder) -> int:
    """As `split/sequence/modality/name`, with the levels that the source has. Returns the number of scenes."""
    origins, taken, vocabulary = dict[str, str](), set[str](), Vocabulary()
    with folder.writing() as staging:
        for scenes in parts:
            skips = SkippedScenes(scenes.count)
            for number, scene in enumerate(tqdm(scenes.spread(), "Writing", scenes.count, False, disable=None)):
                try:
                    views = _registered(scenes, row := scenes.fetch(scene))
                except InputError as error:
                    skips.record(1, {str(number): str(error)})
                    continue
                skips.record(1, {})
                place = Path(scenes.split or "", _neutral(PADDING.sub("", str(row.get(SEQUENCE, ""))), vocabulary))
                # All views get the first's name, so that they pair again, however they were paired.
                first = row[next(iter(views))]
                path = first.get("path") if isinstance(first, dict) else first
                stem = (isinstance(path, str) and _neutral(Path(path).stem, vocabulary)) or f"{number:06}"
                while (key := f"{place} {vocabulary.read(stem).rest}".casefold()) in taken:
                    stem += f"-{number}"
                taken.add(key)
                for name, stored in views.items():
                    (staging / place / name).mkdir(parents=True, exist_ok=True)
                    file = _save(stored, staging / place / name, stem, describe(row[name]))
                    origins[file.relative_to(staging).as_posix()] = frame_name(row[name])
        (staging / ORIGINS).write_text(json.dumps(origins, indent=2) + "\n", encoding="utf-8")
    if encodings := ",".join(f"{name}={of}" for name, of in parts[0].encodings.items() if name in parts[0].modalities):
        logger.info("The values are as they were stored, so read them with --encoding %s", encodings)
    return len(taken)


def _registered(scenes: Scenes, row: Row) -> dict[str, Stored]:
    assert scenes.rig
    views = [scenes.stored_view(row, name) for name in scenes.present(row)]
    loaded = []
    for image, modality, encoding in views:
        kind = get_modality(modality)
        try:
            stored = load(image, kind.names)
            if stored.lossy and not encoding and not is_smooth(modality) and (mended := kind.decode(stored)).ndim == 2:
                # In a lossless file, what JPEG did to a map's edges would pass for values.
                stored = stored._replace(values=np.nan_to_num(mended)[..., None].astype(stored.values.dtype))
        except InputError as error:
            raise InputError(f"{describe(image)}: {error}") from None
        loaded.append(stored)
    upright = follow_photo(views, [(stored.values, stored.orientation) for stored in loaded])
    placements, box = scenes.rig.arrange([(*view[:2], size_of(x)) for view, x in zip(views, upright, strict=True)])
    registered = {}
    for view, stored, values, placement in zip(views, loaded, upright, placements, strict=True):
        is_blended = view.modality == PHOTO and stored.palette is None and values.dtype in (np.uint8, np.uint16)
        registered[view.modality] = stored._replace(values=placement.warp(values, box, is_blended))
    return registered


def _save(stored: Stored, folder: Path, stem: str, origin: str) -> Path:
    values = np.ascontiguousarray(stored.values[..., 0] if stored.values.shape[2] == 1 else stored.values)
    is_tiff = origin.lower().endswith((".tif", ".tiff")) and stored.palette is None
    if stored.is_array and not is_tiff:
        np.save(
            file := folder / f"{stem}.npy", np.moveaxis(stored.values, 2, 0) if stored.had_channels_first else values
        )
    elif is_tiff or values.dtype not in (bool, np.uint8, np.uint16):
        tags = [(GDAL_NODATA, "s", 0, str(stored.nodata), True)] * isinstance(stored.nodata, int | float)
        colours = "rgb" if stored.values.shape[2] in (3, 4) else "minisblack"
        tifffile.imwrite(
            file := folder / f"{stem}.tiff", values, photometric=colours, planarconfig="contig", extratags=tags
        )
    elif values.dtype == np.uint16 and values.ndim == 3:  # which Pillow cannot write
        (file := folder / f"{stem}.png").write_bytes(imagecodecs.png_encode(values))
    else:
        picture = Image.fromarray(values)
        if stored.palette is not None:
            picture.putpalette(stored.palette.tobytes())
        clear: dict[str, Any] = {} if stored.nodata in (None, -1) else {"transparency": stored.nodata}
        picture.save(file := folder / f"{stem}.png", compress_level=3, **clear)
    return file


def _neutral(name: str, vocabulary: Vocabulary) -> str:
    """A plain file name without any word for a modality, as all views will bear it."""
    pieces = re.findall(r"[^\W\d_]+|\d+|.", name)
    kept = "".join(piece for piece in pieces if vocabulary.read(piece).modality is None)
    return re.sub(r"[^\w.-]+", "-", kept).strip("._-")[-60:]
