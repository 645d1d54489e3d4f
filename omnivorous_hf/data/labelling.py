"""Finding each frame's label: among the data's own maps, in a folder or in a table."""

import dataclasses
import logging
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from ..model.errors import InputError
from ..model.files import describe
from ..model.modalities import PHOTO
from .class_names import read_names
from .class_tables import read_classes
from .labelled import LabelledScenes, Labels
from .scenes import Scenes
from .sources import Source, encodings_of, find_scenes, hold_back, require_usable
from .sources.frames import frames_in, from_frames, paths_of_split
from .sources.listing import refuse_special_file
from .sources.names import Vocabulary
from .sources.paths import frame_words
from .sources.recordings.finding import is_recording
from .sources.splits import choose_split

logger = logging.getLogger(__name__)


def load_labelled(
    source: Source, purpose: str, inputs: str | Sequence[str], label_modality: str | None, labels: Labels
) -> LabelledScenes:
    """The scenes with any of these `inputs`. Each must have a label, unless the source skips unpaired frames."""
    inputs = [inputs] if isinstance(inputs, str) else inputs
    if label_modality and labels.is_table:  # that holds names, or a classifier's labels
        labels = dataclasses.replace(labels, location=None)
    if label_modality and labels.location is None:
        wanted = [*inputs, label_modality, *source.modalities] if source.modalities else ()
        scenes = find_scenes(dataclasses.replace(source, modalities=wanted), purpose)
        if scenes.unpaired and label_modality in scenes.modalities and not source.skip_unpaired:
            raise _no_label(scenes.unpaired[0].path, len(scenes.unpaired), scenes.name)
        if label_modality not in scenes.modalities:
            raise InputError(f"{scenes.name} has no {label_modality} to learn from. Add it, or pass --labels.")
        require_usable(scenes, source)
    else:
        whole = dataclasses.replace(source, hold_out=False)
        scenes = _find_frames(whole, purpose, inputs, folders_are_classes=labels.location is None)
    if absent := [name for name in inputs if scenes.count is None or name not in scenes.modalities]:
        raise InputError(f"{scenes.name} has no {absent[0]} frames, or is a stream. Check --data and --modality.")
    has = dict(zip(scenes.modalities, scenes.presence().T, strict=True))
    has_input = np.any([has[name] for name in inputs], axis=0)
    numbers = np.flatnonzero(has_input).tolist()

    def name_of(number: int) -> str:
        cell = next(cell for cell in map(scenes.fetch(number).get, inputs) if cell is not None)
        return describe(cell) if isinstance(cell, str | dict) else f"row {number}"

    given: dict[int, str] = {}
    if label_modality and labels.location is None:
        labelled = [number for number in numbers if has[label_modality][number]]
    else:
        given, splits = _find_labels({n: name_of(n) for n in numbers}, purpose, scenes.split, label_modality, labels)
        if scenes.split is None and len(set(splits.values())) > 1:
            chosen, scenes.split = choose_split(list(splits), list(splits.values()), purpose, str(labels.location))
            numbers = sorted(set(numbers) - splits.keys() | set(chosen))
        elif (kept := hold_back(scenes, source, purpose)) is not None:
            given = {new: given[old] for new, old in enumerate(kept) if old in given}
            numbers = [new for new, old in enumerate(kept) if has_input[old]]
        labelled = [number for number in numbers if number in given]
    if lacking := sorted(set(numbers) - set(labelled)):
        if not (source.skip_unpaired and labelled):
            raise _no_label(name_of(lacking[0]), len(lacking), str(labels.location or scenes.name))
        logger.warning("Left out %d frame(s) with no label, such as %s", len(lacking), name_of(lacking[0]))
    if labels.names and label_modality is None:
        names = {str(number): name for number, name in read_names(labels.names, labels.ignored).items()}
        given = {number: names.get(name, name) for number, name in given.items()}
    return LabelledScenes(scenes, label_modality, labels, labelled, given)


def _no_label(name: str, count: int, where: str) -> InputError:
    others = f", nor have {count - 1} more" if count > 1 else ""
    return InputError(f"{name} has no label in {where}{others}. Add the labels, or pass --skip-unpaired.")


def _find_frames(source: Source, purpose: str, inputs: Sequence[str], folders_are_classes: bool) -> Scenes:
    """In a folder, frames count whether they have a partner or not."""
    root = Path(source.location).expanduser() if isinstance(source.location, str | Path) else None
    if root and is_recording(root):  # which may be of a single camera
        return find_scenes(dataclasses.replace(source, modalities=source.modalities or inputs), purpose)
    scenes = root and root.is_dir() and not source.layout and from_frames(root, purpose, inputs[0], folders_are_classes)
    if not scenes:
        return find_scenes(source, purpose)
    scenes.encodings = encodings_of(source)
    scenes.mount(source.rig, source.registered)
    return scenes


def _find_labels(
    frames: dict[int, str], purpose: str, split: str | None, modality: str | None, labels: Labels
) -> tuple[dict[int, str], dict[int, str | None]]:
    """Each frame's label and, where the labels tell it, its split."""
    if labels.location is None:
        return {number: Path(name).parent.name for number, name in frames.items()}, {}
    place, find = Path(labels.location).expanduser(), _frame_finder(frames)
    refuse_special_file(place)
    if labels.is_table and modality is None:
        return read_classes(place, find, labels.column, split)
    if not place.is_dir():
        wanted = f"a folder of {modality} files" if modality else "a table, or a folder per class"
        raise InputError(f"{place}: --labels must be {wanted}.")
    given: dict[int, Path] = {}
    splits: dict[int, str | None] = {}
    found = frames_in(place, modality or PHOTO, modality is None)
    # Frames with no split take that of their labels.
    chosen = set(paths_of_split(place, found, purpose)[0]) if split else {frame.path for frame in found}
    for frame in (frame for frame in found if frame.path in chosen):
        path = Path(frame.path)
        if (number := find(path.relative_to(place).as_posix() if modality else path.name)) is None:
            continue
        # As in `--data nyu/test --labels masks`, where each split numbers its frames from 1.
        if number in given and frame.split != splits[number]:
            return _find_labels(frames, purpose, purpose, modality, labels)
        if given.setdefault(number, path) != path:
            raise InputError(f"{given[number]} and {path} are both the label of {frames[number]}. Remove one.")
        splits[number] = frame.split
    return {number: str(path) if modality else path.parent.name for number, path in given.items()}, splits


def _frame_finder(frames: dict[int, str]) -> Callable[[str], int | None]:
    """A frame is named by the end of its path, as far back as it takes to tell it from the others."""
    index: dict[tuple[str, ...], set[int]] = {}
    vocabulary = Vocabulary()
    for number, name in frames.items():
        for key in _endings(os.path.abspath(name), vocabulary):
            index.setdefault(key, set()).add(number)

    def find(name: str) -> int | None:
        found = index.get(next(iter(_endings(name, vocabulary)), ()), set())
        return next(iter(found)) if len(found) == 1 else None

    return find


def _endings(name: str, vocabulary: Vocabulary) -> Iterable[tuple[str, ...]]:
    """Longest first."""
    parts = PurePosixPath(name.replace("\\", "/")).parts
    return filter(None, (frame_words(parts[start:], vocabulary) for start in range(len(parts))))
