"""Which columns of a manifest or a data set hold which modality, the sequence and the split."""

import shlex
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from ...model.errors import InputError
from ...model.modalities import MODALITIES, PHOTO, declare_sensor, in_table_order
from .names import OTHER, Vocabulary, same_camera, words
from .splits import place_split, split_of

_SEQUENCES = ("sequence", "seq", "video", "episode", "trajectory", "traj")
_SEQUENCE_NAMES = [(name, *rest) for name in _SEQUENCES for rest in ((), ("id",), ("name",), ("index",), ("idx",))]
_BARE_PHOTOS = ("jpg", "jpeg", "png", "webp", "file_name")  # as WebDataset and `imagefolder` call them
_NO_CAMERA = {"observation", "observations", "obs", "steps", "png", "jpg", "npy"}
_SPLIT_NAMES = {("split",), ("splits",), ("split", "name"), ("data", "split"), ("dataset", "split")}
_MAYBE_SPLIT_NAMES = {("set",), ("subset",), ("partition",), ("phase",), ("stage",), ("fold",), ("usage",)}


class Wanted(NamedTuple):
    modalities: Collection[str] = ()  # none stands for all
    columns: Mapping[str, str] | None = None  # by modality


def modality_columns(source: str, columns: Sequence[str], wanted: Wanted) -> dict[str, str]:
    """For each modality, its column among those that hold images. All are of one camera."""
    if wanted.columns:
        named = {declare_sensor(kind).name: _find(source, columns, name) for kind, name in wanted.columns.items()}
        return {name: column for name, column in named.items() if not wanted.modalities or name in wanted.modalities}
    vocabulary = Vocabulary()
    names = {column: vocabulary.read(PHOTO if column in _BARE_PHOTOS else column) for column in columns}
    candidates: dict[str, list[str]] = {}
    for column, (_, _, modality) in names.items():
        if modality is None and not wanted.modalities:
            raise InputError(
                f"{source}: unknown modality in the column {column!r}. Rename it to one of {', '.join(MODALITIES)}, "
                "list the ones to use with --modalities, or say what each is with --columns rgb=NAME,depth=NAME."
            )
        if modality and modality != OTHER and (not wanted.modalities or modality in wanted.modalities):
            candidates.setdefault(modality, []).append(column)
    camera = {column: frozenset(name.rest) - _NO_CAMERA for column, name in names.items()}

    def fit(column: str, own: frozenset[str]) -> tuple:
        return camera[column] == own, vocabulary.rank(names[column].view), len(words(column)) == 1

    def views_of(own: frozenset[str]) -> dict[str, list[str]]:
        near = {name: [c for c in candidates[name] if same_camera(camera[c], own)] for name in candidates}
        best = {name: max(fit(column, own) for column in found) for name, found in near.items() if found}
        return {name: [column for column in near[name] if fit(column, own) == best[name]] for name in best}

    cameras = sorted({camera[column] for found in candidates.values() for column in found}, key=sorted)
    options = [views for own in cameras if len(views := views_of(own)) >= min(2, len(candidates))]
    if not candidates:
        return {}
    if not options:
        first = {name: found[0] for name, found in candidates.items()}
        raise InputError(
            f"{source}: the columns {' and '.join(map(repr, first.values()))} are of different cameras, by their "
            f"names. If they are registered to one, pass {_option(first)}."
        )
    if not cameras[0] and options[0] == views_of(cameras[0]):  # a camera with no name is the main one
        options = options[:1]
    choices = dict.fromkeys(
        _option({name: found[end] for name, found in views.items()}) for views in options for end in (0, -1)
    )
    if len(choices) > 1:
        raise InputError(f"{source} has several columns of one modality. Choose with {', or '.join(choices)}.")
    return {name: found[0] for name, found in options[0].items()}


def sequence_column(columns: Iterable[str]) -> str | None:
    named = {words(column): column for column in columns}
    return next((named[name] for name in _SEQUENCE_NAMES if name in named), None)


def split_column(sample: Sequence[Mapping[str, object]]) -> str | None:
    """`split`; or one such as `subset` or `is_test`, if these rows show that it holds splits."""
    for column in dict.fromkeys(column for row in sample for column in row):
        name = words(column)
        if name in _SPLIT_NAMES or _flag(column):
            return column
        if name in _MAYBE_SPLIT_NAMES and any(split_of(words(str(row.get(column)))) for row in sample):
            return column
    return None


def split_of_cell(source: str, column: str, cell: object) -> str | None:
    if (flag := _flag(column)) and (answer := str(cell).lower()) in ("true", "1", "yes", "false", "0", "no"):
        return flag if answer in ("true", "1", "yes") else "test" if flag == "train" else "train"
    remedy = f"Write train, val or test in the column {column!r}, or rename that column to have it ignored."
    return place_split(cell, source, remedy)


def _flag(column: str) -> str | None:
    name = words(column)
    return (
        split.name
        if len(name) == 2 and name[0] == "is" and name[1] != "valid" and (split := split_of(name[1:]))
        else None
    )


def _find(source: str, columns: Sequence[str], name: str) -> str:
    for column in columns:
        if column.casefold() == name.strip().casefold():
            return column
    raise InputError(f"{source} has no column {name!r} of images. Choose from {', '.join(columns)}.")


def _option(columns: dict[str, str]) -> str:
    return "--columns " + shlex.quote(",".join(f"{name}={columns[name]}" for name in in_table_order(columns)))
