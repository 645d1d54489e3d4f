"""A camera from the file that OpenCV, ROS or `rostopic echo` writes: YAML, JSON or XML."""

import re
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import yaml
from pydantic import ValidationError

from ...model.errors import InputError, first_line
from ...utils.text import read_text
from .calibration import Camera, Size

MAX_BYTES = 2**20
# Without letter case and underscores. OpenCV fixes no names, so these are those of its samples and tutorials.
MATRIX = ("cameramatrix", "k", "mtx", "intrinsicmatrix", "intrinsics")
DISTORTION = ("distortioncoefficients", "distortioncoeffs", "distcoeffs", "distcoeff", "distortion", "dist", "d")
SIZES = (("imagewidth", "imageheight"), ("width", "height"), ("imagesize",), ("cameraresolution",), ("resolution",))


def read_calibration(path: Path, frame: Size) -> Camera:
    """`frame` is the size of the camera's frames, which a file need not state."""
    require_small_file(path, MAX_BYTES)
    try:
        fields = {str(key).lower().replace("_", ""): value for key, value in _parse(read_text(path)).items()}
        matrix, distortion = (
            next((_numbers(fields[k]) for k in ks if k in fields), None) for ks in (MATRIX, DISTORTION)
        )
        stated = next(([n for k in ks for n in _numbers(fields[k])] for ks in SIZES if fields.keys() >= {*ks}), None)
        is_fisheye = any(fields.get(key) in ("1", "true") for key in ("fisheyemodel", "fisheye"))
        model = "fisheye" if is_fisheye else fields.get("distortionmodel", "")
    except InputError:
        raise
    except (yaml.YAMLError, ElementTree.ParseError, ValueError, TypeError, AttributeError, RecursionError) as error:
        raise InputError(
            f"{path} is no calibration file of OpenCV or ROS ({first_line(error)}). Give their YAML, JSON or XML."
        ) from None
    if matrix is None or distortion is None or len(matrix) != 9:
        raise InputError(f"{path} needs camera_matrix, with 9 numbers, and distortion_coefficients, of one camera.")
    if len(distortion) == 4 and any(distortion) and not model and "fisheyemodel" not in fields:
        raise InputError(
            f"{path} has 4 coefficients, as either lens model may. "
            "Add distortion_model: equidistant for a fisheye, or distortion_model: plumb_bob."
        )
    try:
        camera = Camera.model_validate(
            {"size": stated or frame, "matrix": matrix, "distortion": distortion, "model": model}
        )
    except ValidationError as error:
        raise InputError(f"{path}: {first_fault(error)}. Calibrate the camera again.") from None
    (_, _, x), (_, _, y), _ = camera.matrix
    if not stated and max(abs(x / frame[0] - 0.5), abs(y / frame[1] - 0.5)) > 0.1:
        raise InputError(
            f"{path} has its centre at {x:.0f}, {y:.0f}, and the frames are {frame[0]} x {frame[1]}. "
            "Add the image_width and image_height that it was made for."
        )
    return camera


def require_small_file(path: Path, limit: int) -> None:
    if not path.is_file():
        raise InputError(f"{path}: no such file. Check the path.")
    if path.stat().st_size > limit:
        raise InputError(f"{path} is larger than the limit of {limit >> 20} MB. Check that it is the right file.")


def first_fault(error: ValidationError) -> str:
    fault = error.errors()[0]
    place, message = ".".join(map(str, fault["loc"])), fault["msg"].removeprefix("Value error, ")
    return f"{place}: {message}" if place else message


def _parse(text: str) -> dict[str, Any]:
    """Every value stays text. `cv2.FileStorage` fails on ROS's block lists, so one parser reads both kinds."""
    if text.lstrip().startswith("<"):
        return {node.tag: node.findtext("data", node.text) for node in ElementTree.fromstring(text.lstrip())}
    # OpenCV writes `%YAML:1.0`, which is not YAML, and comments in JSON.
    plain = re.sub(r"^[ \t]*(%YAML|//).*", "", text.replace("\xa0", " ").expandtabs(2), flags=re.M)
    return next(yaml.load_all(plain, yaml.BaseLoader), {})


def _numbers(value: Any) -> list[float]:
    value = value.get("data") if isinstance(value, dict) else value
    rows = value.split() if isinstance(value, str) else value
    # Nothing that is read has over 14 numbers, and YAML's aliases can make a small file's list huge.
    return [float(number) for row in rows[:16] for number in (row[:16] if isinstance(row, list) else [row])]
