"""Whatever a user calls data, to paired scenes."""

import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ...model.encodings import unpacker
from ...model.errors import InputError
from ...model.modalities import MODALITIES, PHOTO, get_modality, in_table_order
from ..cameras.rig import Rig
from ..scenes import Row, Scenes
from ..sensors import with_own_sensors
from ..skips import TOLERATED_SHARE
from ..transforms.derived import DERIVED
from .columns import Wanted
from .folders import from_folder
from .frames import from_frames
from .globs import from_globs, get_layout, parse_assignments, recognise_layout
from .listing import list_files, refuse_special_file, suffix_of
from .manifests import MANIFEST_SUFFIXES, from_manifest
from .names import Vocabulary
from .pairing import Clash
from .recordings.finding import recordings_in, take_at, takes_by_globs
from .recordings.origins import is_recording_file
from .recordings.sources import from_recordings
from .splits import is_held_in_shard, is_named_for_split

if TYPE_CHECKING:
    from .tables import Table

type Location = str | PathLike | Mapping[str, str] | Table | Scenes | None


@dataclass
class Source:
    """Where scenes are, and how to read them.

    `location` is a folder, a manifest, a glob or a video per modality, a ROS bag, Parquet or WebDataset files, a
    `datasets` data set or its name on the Hub; None stands for generated scenes. `encoding` is a name, or a name per
    modality. `columns` names a table's column or a bag's topic for each modality. With `hold_out`, a tenth of a source
    that has no split of its own is kept for testing. `derive` names views to make up from the photos: thermal, seg or
    both.
    `rig` is a file from `register`, for views from several cameras. With `registered`, training trusts that the views
    line up.
    """

    location: Location = None
    weight: float = 1.0
    encoding: str | Mapping[str, str] | None = None
    layout: str | None = None
    modalities: Sequence[str] = ()
    streaming: bool = False
    skip_unpaired: bool = False
    hold_out: bool = True
    columns: Mapping[str, str] | None = None
    derive: Sequence[str] = ()
    rig: str | PathLike | Rig | None = None
    registered: bool = False


type Data = Source | Location | Sequence[Source | Location]


def as_sources(data: Data) -> list[Source]:
    listed = data if isinstance(data, list | tuple) else [data]
    return [item if isinstance(item, Source) else Source(item) for item in listed]


def load_scenes(data: Source | Location, purpose: str = "train") -> Scenes:
    """The scenes for "train", "validation" or "test". Stops if there are none, or many frames lack a partner."""
    [source] = as_sources(data)
    scenes = find_scenes(source, purpose)
    require_usable(scenes, source)
    return scenes


def require_usable(scenes: Scenes, source: Source) -> None:
    lone = scenes.unpaired
    if len(scenes.modalities) < 2 or scenes.count == 0:
        example = next((f" {left.path} {left.reason}." for left in lone or scenes.left_out), "")
        raise InputError(
            f"{scenes.name}: found no scene with two views.{example} List any sensors of your own, as in --modalities "
            "mri,ct. Give the views of a scene one name, in folders or columns called "
            f"{', '.join(MODALITIES)}{scenes.remedy}."
        )
    if len(lone) > TOLERATED_SHARE * (scenes.total or scenes.count or 0) and not source.skip_unpaired:
        others = f", nor have {len(lone) - 1} more" if len(lone) > 1 else ""
        raise InputError(f"{lone[0].path} {lone[0].reason}{others}. Add the other views, or pass --skip-unpaired.")


def find_scenes(source: Source, purpose: str) -> Scenes:
    """What there is, usable or not."""
    listed = [Vocabulary().modalities.get(name.strip().casefold(), name) for name in source.modalities]
    return with_own_sensors(listed, lambda: _find_scenes(replace(source, modalities=listed), purpose))


def _find_scenes(source: Source, purpose: str) -> Scenes:
    if not 0 < source.weight < math.inf:
        raise InputError(f"a source's weight must be above 0, not {source.weight}.")
    encodings = encodings_of(source)
    wanted = [get_modality(name).name for name in source.modalities]
    names = source.derive.replace(",", " ").split() if isinstance(source.derive, str) else source.derive
    derived = in_table_order(get_modality(name).name for name in names)
    if unknown := [name for name in derived if name not in DERIVED]:
        raise InputError(f"{unknown[0]} cannot be derived from a photo. Choose from {', '.join(DERIVED)}.")
    try:
        scenes = _locate(source, purpose, Wanted(wanted, source.columns))
    except Clash as error:
        raise InputError(f"{error} Remove one, or narrow the glob.") from None
    if scenes.modalities and (absent := [name for name in wanted if name not in (*scenes.modalities, *derived)]):
        raise InputError(f"{scenes.name} has no paired {absent[0]}. It has {', '.join(scenes.modalities)}.")
    if derived:
        _add_derived(scenes, derived, wanted)
    scenes.encodings, scenes.weight = scenes.encodings | encodings, source.weight
    hold_back(scenes, source, purpose)
    if scenes.count is None:
        modalities, held_back, is_test = scenes.modalities, scenes.held_back, purpose != "train"
        fewest = 2 - bool(derived) if source.skip_unpaired else 0

        def keeps(shard: int, place: int, row: Row) -> bool:
            is_ours = not held_back or is_held_in_shard(shard, place) == is_test
            return is_ours and sum(row.get(name) is not None for name in modalities) >= fewest

        scenes.keeps = keeps
    scenes.mount(source.rig, source.registered)
    return scenes


def _add_derived(scenes: Scenes, derived: list[str], wanted: list[str]) -> None:
    if PHOTO not in scenes.modalities:
        raise InputError(f"{scenes.name}: found no photos to derive views from. Give a folder or a data set of them.")
    stored = [name for name in scenes.modalities if not wanted or name in (PHOTO, *wanted)]
    scenes.rows = scenes.rows.remove_columns([name for name in scenes.modalities if name not in stored])
    scenes.modalities, scenes.derived = in_table_order([*stored, *derived]), derived


def encodings_of(source: Source) -> dict[str, str]:
    """By modality."""
    encoding = source.encoding or (get_layout(source.layout).encoding if source.layout else None)
    encodings = dict.fromkeys(MODALITIES, encoding) if isinstance(encoding, str) else encoding or {}
    encodings = {get_modality(modality).name: name for modality, name in encodings.items()}
    for modality, name in encodings.items():
        unpacker(name, modality)
    return encodings


def hold_back(scenes: Scenes, source: Source, purpose: str) -> list[int] | None:
    """Of a source with no split, leave the part that is for `purpose`. Returns the former numbers of its rows."""
    held, location = scenes.held, source.location
    if held is None or not source.hold_out or (scenes.count is not None and not 0 < held.sum() < len(held)):
        return None
    path = Path(location).expanduser() if isinstance(location, str | PathLike) else None
    if path and os.path.exists(path) and is_named_for_split(path):
        return None
    scenes.split, scenes.held_back, scenes.total = "train" if purpose == "train" else "test", True, scenes.count
    if scenes.count is None:
        return None
    kept = np.flatnonzero(held == (purpose != "train"))
    scenes.rows, scenes.held = scenes.rows.select(kept, keep_in_memory=True, new_fingerprint=scenes.split), None
    return kept.tolist()


def _locate(source: Source, purpose: str, wanted: Wanted) -> Scenes:
    # These import `datasets`, which is slow, and which finding lone frames does not need.
    from .generated.solids import generated_scenes
    from .matlab import from_matlab
    from .tables import BUILDERS, HUB_NAME, Table, from_hub, from_shards, from_table

    location = source.location
    if location is None:
        return generated_scenes(purpose, wanted.modalities)
    if isinstance(location, Scenes):
        return replace(location)
    if isinstance(location, Table.__value__):
        return from_table("the given data set", location, purpose, wanted)
    if isinstance(location, str) and re.match(r"\s*\w+=", location) and not os.path.exists(location):
        location = parse_assignments(location)
    if isinstance(location, Mapping):
        name = ",".join(f"{modality}={pattern}" for modality, pattern in location.items())
        if any(map(is_recording_file, location.values())):
            scenes = from_recordings(name, *takes_by_globs(location), purpose, wanted, bool(source.derive))
            is_one_split = any(is_named_for_split(Path(video).expanduser()) for video in location.values())
            return replace(scenes, held=None) if is_one_split else scenes
        globs = {modality: [glob] for modality, glob in location.items()}
        return from_globs(name, Path(), globs, purpose, wanted.modalities)
    path = Path(location).expanduser()
    refuse_special_file(path)
    if take := take_at(path):
        return from_recordings(str(path), [take], [None], purpose, wanted, bool(source.derive))
    if path.is_dir():
        return _locate_in_folder(path, source, purpose, wanted)
    if path.is_file() and path.suffix.lower() in MANIFEST_SUFFIXES:
        return from_manifest(path, purpose, wanted)
    if path.is_file() and path.suffix.lower() in BUILDERS:
        return from_shards(path.parent, [path], source.streaming, purpose, wanted)
    if path.is_file() and path.suffix.lower() == ".mat":
        return from_matlab(path, wanted)
    if path.is_file():
        raise InputError(f"{path} is no folder, CSV or JSONL manifest, Parquet file, WebDataset archive, bag or video.")
    # A mistyped path below a local folder must not fetch a stranger's data set of that name.
    if isinstance(location, str) and (on_hub := HUB_NAME.fullmatch(location)) and not os.path.exists(path.parts[0]):
        return from_hub(on_hub, source.streaming, purpose, wanted)
    raise InputError(f"{path}: no such folder or file. Check the path.")


def _locate_in_folder(root: Path, source: Source, purpose: str, wanted: Wanted) -> Scenes:
    from .tables import BUILDERS, from_disk, from_shards

    if source.layout:
        return from_globs(str(root), root, get_layout(source.layout).globs, purpose, wanted.modalities)
    if (root / "dataset_dict.json").exists() or ((root / "state.json").exists() and any(root.glob("*.arrow"))):
        return from_disk(root, purpose, wanted)
    files = list_files(root)
    layout = recognise_layout(files)
    scenes = from_globs(str(root), root, layout.globs, purpose, wanted.modalities) if layout else None
    if source.derive and not layout:
        scenes = from_frames(root, purpose, PHOTO)
    if not (scenes and scenes.count):  # CO3D has Dynamic Replica's encoding, under other names
        scenes = from_folder(root, files, purpose, wanted.modalities)
    scenes.encodings = encodings_of(Source(encoding=layout.encoding if layout else None))
    if scenes.count:
        return scenes
    # LeRobot keeps tables about its episodes in `meta`.
    shards = [root.joinpath(*p, name) for p, name in files if suffix_of(name) in BUILDERS and "meta" not in p]
    if shards:
        return from_shards(root, shards, source.streaming, purpose, wanted)
    takes, splits = recordings_in(root, files)
    # A stray video must not hide why the frames beside it do not pair.
    if takes and not (scenes.unpaired and all(isinstance(take, dict) and len(take) == 1 for take in takes)):
        return from_recordings(str(root), takes, splits, purpose, wanted, bool(source.derive))
    return scenes
