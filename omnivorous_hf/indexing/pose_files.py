"""Reading a file of camera poses: a table with a header, or a TUM or KITTI trajectory."""

import math
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..data.sources.listing import refuse_special_file
from ..model.errors import InputError
from ..utils.text import read_tables

MAX_BYTES = 64_000_000
FEWEST_NUMBERS = 7
NAMES = ("name", "filename", "file", "path", "filepath", "image", "imagename", "rgb", "frame", "frameid", "id", "index")
TIMES = ("timestamp", "time", "stamp", "t", "ts", "sec", "secs", "seconds")
_MATRIX = [f"m{row}{column}" for row in range(3) for column in range(4)]
_QUATERNION = ["x", "y", "z", "qx", "qy", "qz", "qw"]
_ROTATION = [name for row, axis in enumerate("xyz") for name in (f"r{row}0", f"r{row}1", f"r{row}2", axis)]
_POSE_COLUMNS = (_MATRIX, _QUATERNION, _ROTATION)
_MISSING = ("", "na", "n/a", "#n/a", "null", "none")
_UNHEADED = {7: _QUATERNION, 12: _MATRIX, 16: [*_MATRIX, "m30", "m31", "m32", "m33"]}
FORMS = "Give a TUM or KITTI file, or the columns name (or time) and m00 to m23 (or x, y, z, qx, qy, qz, qw)."


class PoseFile(NamedTuple):
    poses: np.ndarray  # (rows, 3, 4); not finite where tracking was lost
    names: list[str] | None
    times: np.ndarray | None  # in seconds


def read_poses(path: Path) -> PoseFile:
    above, rows = _table(path)
    columns, width = _columns(path, above, len(_trimmed(next(iter(rows.values())))))
    wanted = next(names for names in _POSE_COLUMNS if {*names} <= columns.keys())
    places, numbers = [columns[name] for name in (*wanted, "m30", "m31", "m32") if name in columns], []
    for line, row in rows.items():
        if len(row) <= max(places) or any(row[width:]):
            raise InputError(f"{path}, line {line}: has {len(_trimmed(row))} cells, not {width}. Mend or remove it.")
        row += [""] * (width - len(row))
        numbers.append([math.nan if row[place].lower() in _MISSING else _number(row[place]) for place in places])
        if None in numbers[-1]:
            raise InputError(
                f"{path}, line {line}: {row[places[numbers[-1].index(None)]]!r:.40} is no number. Mend it."
            )
    values, last_row = np.split(np.array(numbers, float), [len(wanted)], axis=1)
    if (np.abs(last_row[np.isfinite(last_row)]) > 1e-3).any():
        raise InputError(f"{path}: a matrix does not end in 0, 0, 0, 1. Write it row by row.")
    poses = _from_quaternions(values) if wanted is _QUATERNION else values.reshape(-1, 3, 4)
    name, time = (next((columns[key] for key in keys if key in columns), None) for keys in (NAMES, TIMES))
    times = None if time is None else np.array([_number(row[time]) for row in rows.values()], float)
    if times is not None and name is None and not (times % 1 > 0).any():  # frame numbers, or names
        name = time
    if times is not None:  # Unix time may count milli-, micro- or nanoseconds
        times = None if np.isnan(times).any() else times / 1000 ** int((np.median(times) > [1e11, 1e14, 1e17]).sum())
    return PoseFile(poses, None if name is None else [_name(row[name]) for row in rows.values()], times)


def _table(path: Path) -> tuple[list[list[str]], dict[int, list[str]]]:
    """What may be the header, from the bottom up; and the rows of poses by their lines."""
    refuse_special_file(path)
    if not path.is_file():
        raise InputError(f"{path}: no such file. Check the path.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES // 10**6} MB. Keep the poses of these frames.")
    for table in read_tables(path):
        first = next((line for line, row in enumerate(table[:100]) if _is_pose(row)), None)
        if first is None:
            continue
        above = [row for row in reversed(table[:first]) if sum(map(bool, row)) >= FEWEST_NUMBERS]
        # Not blank lines, comments, a note below the table or a repeated header.
        return above, {
            line: [cell.strip() for cell in row]
            for line, row in enumerate(table[first:], first + 1)
            if sum(map(bool, row)) > 2 and not row[0].startswith("#") and row not in above
        }
    raise InputError(f"{path} holds no poses. {FORMS}")


def _columns(path: Path, above: list[list[str]], width: int) -> tuple[dict[str, int], int]:
    """The place of each column, from a header or else from their number; and that number."""
    # A comment counts only right above the poses, as TUM's does.
    headers = [row[row[0] == "#" and len(_trimmed(row)) > width :] for row in above[:1]]
    titles = [_trimmed(row) for row in above if not row[0].startswith("#")]
    for header in headers + titles:
        columns = {_column_name(cell): place for place, cell in enumerate(header)}
        for letter in "mr":
            if f"{letter}11" in columns and f"{letter}00" not in columns:  # counted from 1
                is_entry = re.compile(rf"{letter}\d\d").fullmatch
                columns = {f"{letter}{int(k[1:]) - 11:02}" if is_entry(k) else k: v for k, v in columns.items()}
        if any({*names} <= columns.keys() for names in _POSE_COLUMNS):
            return columns, max(len(_trimmed(header)), width)
    names = _UNHEADED.get(width) or (width - 1 in _UNHEADED and ["time", *_UNHEADED[width - 1]])
    named = next((row for row in titles if len(row) >= width and not row[-1].isdigit()), None)
    if named or not names:
        found = f"the columns {', '.join(named)[:200]}" if named else f"{width} cells in a row"
        raise InputError(f"{path}: cannot tell a pose from {found}. {FORMS}")
    return {name: place for place, name in enumerate(names)}, width


def _column_name(cell: str) -> str:
    """Also as ROS and EuRoC write them: `field.pose.position.x`, `q_RS_w []`."""
    name = re.sub(r"[^a-z0-9]", "", re.sub(r"[\[(].*", "", cell.lower()))
    if found := re.fullmatch(r"(?:q|qrs|quat|quaternion|.*orientation)([xyzw])", name):
        return f"q{found[1]}"
    if found := re.fullmatch(r"(?:t|p|prs|pos|.*translation|.*position)([xyz])", name):
        return found[1]
    return "timestamp" if name.endswith("headerstamp") else name


def _from_quaternions(values: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        x, y, z, w = values[:, 3:].T / np.linalg.norm(values[:, 3:], axis=1)
    cross = np.array([[0 * x, -z, y], [z, 0 * x, -x], [-y, x, 0 * x]]).transpose(2, 0, 1)
    return np.dstack([np.eye(3) + 2 * (w[:, None, None] * cross + cross @ cross), values[:, :3]])


def _is_pose(row: list[str]) -> bool:
    numbers = sum(_number(cell) is not None for cell in row)
    is_count = [cell for cell in row if cell] == [str(number) for number in range(numbers)]  # pandas' own header
    return numbers >= FEWEST_NUMBERS and not row[0].lstrip().startswith("#") and not is_count


def _number(cell: str) -> float | None:
    try:
        return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return None


def _name(cell: str) -> str:
    """NumPy and spreadsheets write frame 5 as 5.0 or 5e+00."""
    number = _number(cell)
    return str(int(number)) if number is not None and math.fabs(number) < 1e15 and number.is_integer() else cell


def _trimmed(row: list[str]) -> list[str]:
    return row[: max((place + 1 for place, cell in enumerate(row) if cell), default=0)]
