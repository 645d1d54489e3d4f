"""A table that names the class numbers of masks."""

import json
import re
from collections.abc import Collection
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path

from ..model.errors import InputError, printable
from ..utils.text import read_tables, read_text
from .labelled import MAX_CLASSES
from .sources.listing import refuse_special_file
from .sources.names import words

MAX_BYTES = 2**22
_ID_WORDS = {"id", "idx", "index", "trainid", "value", "number", "no", "label", "class"}
_NAME_WORDS = ({"name", "names"}, {"label", "labels", "class", "classes", "category"})  # the first is the plainer
_COLOUR_WORDS = {"r", "g", "b", "red", "green", "blue", "rgb", "color", "colour"}
_VOID_WORDS = {"void", "background", "unlabelled", "unlabeled", "unknown", "ignore", "ignored", "none"}
_INTEGER = re.compile(r"[+-]?\d{1,9}(?:[.,]0*)?")

type Column = tuple[str, ...]


def read_names(
    table: str | Path, ignored: Collection[int], column: str | None = None, highest: int | None = None
) -> dict[int, str]:
    """From columns of ids and names, a list of names, or JSON. `highest` is the highest id that the masks hold."""
    refuse_special_file(path := Path(table).expanduser())
    if not path.is_file() or path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is no file of up to 4 MB. Give a table of class numbers and names.")
    ids, names = _from_json(path) if path.suffix.lower() == ".json" else _from_table(path, column)
    names = [printable(" ".join(name.replace("\0", " ").split())) for name in names]
    is_only_ids = ids is None and 2 * sum(map(_is_name, names)) < sum(map(bool, names))
    if not any(names) or is_only_ids:
        raise InputError(f"{path} names no class. Give a column of class numbers, and one of names.")
    if ids is None:
        first = _first_id(path, names, ignored, highest)
        ids = list(range(first, first + len(names)))
    named: dict[int, str] = {}
    for number, name in zip(ids, names, strict=True):
        if name and 0 <= number < MAX_CLASSES and named.setdefault(number, name) != name and number not in ignored:
            raise InputError(f"{path}: {number} is both {named[number]} and {name}. Name each class number once.")
    return named


def _first_id(path: Path, names: list[str], ignored: Collection[int], highest: int | None) -> int:
    """Where 0 means unlabelled, a list may start with that or leave it out."""
    if highest is None or ((0 not in ignored or _VOID_WORDS & {*words(names[0])}) and highest < len(names)):
        return 0
    if 0 in ignored and highest == len(names):
        return 1
    raise InputError(f"{path} lists {len(names)} names, and the masks' ids go up to {highest}. Add a column of ids.")


def _from_json(path: Path) -> tuple[list[int] | None, list[str]]:
    """A list of names, names by id, or ids by name; perhaps as the `id2label` of a config."""
    with suppress(ValueError, RecursionError):
        content = json.loads(read_text(path))
        content = content.get("id2label", content) if isinstance(content, dict) else content
        if isinstance(content, list) and all(isinstance(name, str) for name in content):
            return None, content
        for ids, names in (
            ((content, content.values()), (content.values(), content)) if isinstance(content, dict) else ()
        ):
            if all(_INTEGER.fullmatch(str(number)) for number in ids) and all(isinstance(n, str) for n in names):
                return [_integer(str(number)) for number in ids], list(names)
    raise InputError(f'{path} is no JSON of class names. Write it as {{"0": "wall", "1": "floor"}}.')


def _from_table(path: Path, column: str | None) -> tuple[list[int] | None, list[str]]:
    def numbered(table: list[list[str]]) -> list[int]:
        return [n for n, row in enumerate(table) if any(map(_is_name, row)) and any(map(_INTEGER.fullmatch, row))]

    lines = [line.strip() for line in read_text(path).strip().splitlines() if not line.startswith("#")]
    # As in `1 dining table` or `1: wall`, where a separator would cut the name.
    plain = [re.split(r"\s*[:=]\s*|\s+", line, maxsplit=1) if line[:1].isdigit() else [line] for line in lines]
    *separated, _ = ([[cell.strip() for cell in row] for row in table] for table in read_tables(path))
    table = max([*separated, plain], key=lambda table: len(numbered(table)))
    if 2 * len(rows := numbered(table)) < sum(map(any, table)) - 4 or not rows:
        has_header = lines and {*words(lines[0])} <= set.union(*_NAME_WORDS)
        return None, [line.strip(',;"') for line in lines[bool(has_header) :]]
    header = next((row for row in reversed(table[: rows[0]]) if sum(map(bool, row)) > 1), [])
    columns = [
        (words(name), tuple(cells)) for name, *cells in zip_longest(header, *(table[n] for n in rows), fillvalue="")
    ]
    texts = [(title, cells) for title, cells in columns if any(map(_is_name, cells)) and not _COLOUR_WORDS & {*title}]
    numbers = [(title, cells) for title, cells in columns if all(map(_INTEGER.fullmatch, cells))]
    numbers = [(title, cells) for title, cells in numbers if not _COLOUR_WORDS & {*title}]
    if column:
        texts = [(title, cells) for title, cells in texts if title == words(column)]
    names = _only(path, texts, _NAME_WORDS, "names. Call it name, or choose it with --label-column")
    if header and not numbers:  # names and colours, as CamVid has them
        return None, list(names)
    if not header and len(numbers) == 4:  # an id, then its colour
        numbers = numbers[:1]
    return list(map(_integer, _only(path, numbers, [_ID_WORDS], "class numbers. Keep one, called id"))), list(names)


def _only(path: Path, columns: list[tuple[Column, Column]], titles: Collection[set[str]], what: str) -> Column:
    """The cells of the one column, or of the one with a telling title."""
    for found in (columns, *([column for column in columns if telling & {*column[0]}] for telling in titles)):
        if len({cells for _, cells in found}) == 1:
            return found[0][1]
    raise InputError(f"{path} has no column, or several, that could hold the {what}.")


def _is_name(cell: str) -> bool:
    return any(map(str.isalpha, cell)) and not cell.startswith("#")


def _integer(cell: str) -> int:
    return int(re.split("[.,]", cell)[0])
