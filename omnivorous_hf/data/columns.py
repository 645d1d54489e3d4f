"""Which columns of a manifest or a data set hold which modality."""

from collections.abc import Collection, Iterable

from ..model.errors import InputError
from ..model.modalities import MODALITIES, PHOTO, find_modality
from .names import modality_in, words

_SEQUENCE_NAMES = {(name, *rest) for name in ("sequence", "seq", "video") for rest in ((), ("id",), ("name",))}
_BARE_PHOTOS = ("jpg", "jpeg", "png", "webp")  # as WebDataset calls them


def modality_columns(source: str, columns: Iterable[str], wanted: Collection[str]) -> dict[str, str]:
    """For each modality, its column among those that hold images."""
    candidates: dict[str, list[str]] = {}
    for column in columns:
        modality = PHOTO if column in _BARE_PHOTOS else modality_in(words(column))
        if modality is None and not wanted:
            raise InputError(
                f"{source}: unknown modality in the column {column!r}. Rename it to one of {', '.join(MODALITIES)}, "
                "or list the ones to use with --modalities."
            )
        if modality and (not wanted or modality in wanted):
            candidates.setdefault(modality, []).append(column)
    chosen = {}
    for modality, names in candidates.items():
        best = [name for name in names if find_modality(name)] or names
        if len(best) > 1:
            raise InputError(f"{source}: the columns {best[0]!r} and {best[1]!r} are both {modality}. Keep one.")
        chosen[modality] = best[0]
    return chosen


def sequence_column(columns: Iterable[str]) -> str | None:
    return next((column for column in columns if words(column) in _SEQUENCE_NAMES), None)


def split_column(columns: Iterable[str]) -> str | None:
    return next((column for column in columns if words(column) == ("split",)), None)
