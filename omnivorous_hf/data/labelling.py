"""Finding each frame's label: among the data's own maps, in a folder or in a table."""

import dataclasses
import logging
import os
from collections.abc import Callable, Iterable
from pathlib import Path, PurePosixPath

from ..model.errors import InputError
from ..model.files import describe
from ..model.modalities import PHOTO
from .class_tables import read_classes
from .frames import FrameKey, frame_key, images_in
from .labelled import Labelled, Labels
from .names import choose_split, split_in
from .pairing import from_views
from .scenes import Scenes
from .sources import Source, find_scenes, require_usable

logger = logging.getLogger(__name__)


def load_labelled(source: Source, purpose: str, modality: str, label_modality: str | None, labels: Labels) -> Labelled:
    """Every frame must have a label, unless the source skips unpaired frames."""
    if label_modality and labels.location is None:
        wanted = [modality, label_modality, *source.modalities] if source.modalities else ()
        scenes = find_scenes(dataclasses.replace(source, modalities=wanted), purpose)
        if scenes.unpaired and label_modality in scenes.modalities and not source.skip_unpaired:
            raise _no_label(scenes.unpaired[0].path, len(scenes.unpaired), scenes.name)
        if label_modality not in scenes.modalities:
            raise InputError(f"{scenes.name} has no {label_modality} to learn from. Add it, or pass --labels.")
        require_usable(scenes, source)
    else:
        scenes = _find_frames(source, purpose, modality, folders_are_classes=labels.location is None)
    if scenes.count is None or modality not in scenes.modalities:
        raise InputError(f"{scenes.name} has no {modality} frames, or is a stream. Check --data and --modality.")
    has = dict(zip(scenes.modalities, scenes.presence().T, strict=True))
    numbers = [number for number in range(scenes.count) if has[modality][number]]

    def name_of(number: int) -> str:
        cell = scenes.fetch(number)[modality]
        return describe(cell) if isinstance(cell, str | dict) else f"row {number}"

    if label_modality and labels.location is None:
        given, labelled = {}, [number for number in numbers if has[label_modality][number]]
    else:
        given = _find_labels({n: name_of(n) for n in numbers}, purpose, scenes.split, label_modality, labels)
        labelled = [number for number in numbers if number in given]
    if lacking := sorted(set(numbers) - set(labelled)):
        if not (source.skip_unpaired and labelled):
            raise _no_label(name_of(lacking[0]), len(lacking), str(labels.location or scenes.name))
        logger.warning("Left out %d frame(s) with no label, such as %s", len(lacking), name_of(lacking[0]))
    return Labelled(scenes, label_modality, labels, labelled, given)


def _no_label(name: str, count: int, where: str) -> InputError:
    others = f", nor have {count - 1} more" if count > 1 else ""
    return InputError(f"{name} has no label in {where}{others}. Add the labels, or pass --skip-unpaired.")


def _find_frames(source: Source, purpose: str, modality: str, folders_are_classes: bool) -> Scenes:
    """In a folder, frames count whether they have a partner or not."""
    root = Path(source.location).expanduser() if isinstance(source.location, str | Path) else None
    paths = images_in(root, modality, folders_are_classes) if root and root.is_dir() and not source.layout else []
    if not (root and paths):
        return find_scenes(source, purpose)
    paths, split = _of_split(root, paths, purpose)
    paired = find_scenes(dataclasses.replace(source, modalities=()), purpose)
    by_path = {row[modality]: row for row in paired.rows} if modality in paired.modalities else {}
    views = [
        {name: cell for name in paired.modalities if (cell := by_path.get(str(path), {}).get(name))} for path in paths
    ]
    scenes = from_views(
        str(root), [("", others | {modality: str(path)}) for others, path in zip(views, paths, strict=True)]
    )
    scenes.split, scenes.encodings = split, paired.encodings
    return scenes


def _of_split(root: Path, paths: list[Path], purpose: str) -> tuple[list[Path], str | None]:
    return choose_split(paths, [split_in(path.relative_to(root).parts[:-1]) for path in paths], purpose, str(root))


def _find_labels(
    frames: dict[int, str], purpose: str, split: str | None, modality: str | None, labels: Labels
) -> dict[int, str]:
    if labels.location is None:
        return {number: Path(name).parent.name for number, name in frames.items()}
    place, find = Path(labels.location).expanduser(), _frame_finder(frames)
    if labels.is_table and modality is None:
        return read_classes(place, find, labels.column, split)
    if not place.is_dir():
        wanted = f"a folder of {modality} files" if modality else "a table, or a folder per class"
        raise InputError(f"{place}: --labels must be {wanted}.")
    given: dict[int, Path] = {}
    for path in _of_split(place, images_in(place, modality or PHOTO, modality is None), purpose)[0]:
        number = find(path.relative_to(place).as_posix() if modality else path.name)
        if number is not None and given.setdefault(number, path) != path:
            raise InputError(f"{given[number]} and {path} are both the label of {frames[number]}. Remove one.")
    return {number: str(path) if modality else path.parent.name for number, path in given.items()}


def _frame_finder(frames: dict[int, str]) -> Callable[[str], int | None]:
    """A frame is named by the end of its path, as far back as it takes to tell it from the others."""
    index: dict[FrameKey, set[int]] = {}
    for number, name in frames.items():
        for key in _endings(os.path.abspath(name)):
            index.setdefault(key, set()).add(number)

    def find(name: str) -> int | None:
        found = index.get(next(iter(_endings(name)), ()), set())
        return next(iter(found)) if len(found) == 1 else None

    return find


def _endings(name: str) -> Iterable[FrameKey]:
    """Longest first."""
    parts = PurePosixPath(name.replace("\\", "/")).parts
    return filter(None, (frame_key(parts[start:]) for start in range(len(parts))))
