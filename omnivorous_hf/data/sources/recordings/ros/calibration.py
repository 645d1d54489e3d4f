"""What a bag says of its cameras: CameraInfo, tf, and the RealSense SDK's own topics."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from .....model.errors import InputError
from ....cameras.calibration import Camera
from ...names import words
from ..streams import Stream
from .projection import projector

CAMERA_INFO, TRANSFORM, FLOAT = "sensor_msgs/msg/CameraInfo", "geometry_msgs/msg/Transform", "std_msgs/msg/Float32"
TF_TYPES = ("tf2_msgs/msg/TFMessage", "tf/msg/tfMessage")
MILLIMETRE = 0.001
MAX_METRES = 200  # floats that are mostly beyond it are millimetres
MAX_PLAY = 0.005  # of a link that counts as fixed, in metres and radians

_REALSENSE = re.compile(r"((/device_\d+)/sensor_\d+)/\w+")


class Calibration:
    def __init__(self) -> None:
        self.infos: dict[str, Any] = {}
        self.links: dict[str, tuple[str, np.ndarray]] = {}  # each frame's parent, and the motion from it to that
        self.moving: set[str] = set()
        self.units: dict[str, float] = {}  # by RealSense sensor

    def note(self, topic: str, kind: str, read: Callable[[], Any]) -> None:
        """Take what a message of this type has to say."""
        realsense = _REALSENSE.match(topic)
        if kind == CAMERA_INFO and topic not in self.infos and _field(info := read(), "K")[0]:
            self.infos[topic] = info
        elif kind in TF_TYPES:
            for link in read().transforms:
                child, motion = link.child_frame_id.lstrip("/"), _matrix(link.transform)
                _, first = self.links.setdefault(child, (link.header.frame_id.lstrip("/"), motion))
                if topic.endswith("static"):  # a later one corrects an earlier
                    self.links[child] = link.header.frame_id.lstrip("/"), motion
                elif np.abs(first - motion).max() > MAX_PLAY:
                    self.moving.add(child)
        elif realsense and kind == TRANSFORM:  # unlike tf's, it leads from the reference to the stream
            self.links[realsense[0]] = realsense[2] + topic[realsense.end() :], np.linalg.inv(_matrix(read()))
        elif realsense and kind == FLOAT and topic.replace("_", " ").endswith("Depth Units/value"):
            self.units[realsense[1]] = read().data

    def projection(self, depth: Stream, colour: Stream) -> tuple[Callable[[np.ndarray], np.ndarray] | None, str]:
        """What lays a depth frame on the photo, if anything need be done; and that in words."""
        infos = self._info_of(depth), self._info_of(colour)
        if infos[0] is None or infos[1] is None or infos[0] is infos[1]:
            return None, "Depth is taken as recorded: there is no CameraInfo for each of the two cameras."
        try:
            (source, start), (target, end) = _camera(depth, infos[0]), _camera(colour, infos[1])
        except ValueError:
            return None, "Depth is taken as recorded: a CameraInfo is invalid, or has an unknown lens model."
        motion = self._motion(start, end)
        is_alike = np.allclose(source.resized(target.size).matrix, target.matrix, rtol=0, atol=target.size[0] / 500)
        is_named_aligned = not {"aligned", "registered"}.isdisjoint(words(depth.topic))
        if is_alike and (is_named_aligned or motion is None or np.allclose(motion, np.eye(4), atol=1e-4)):
            return None, "Depth is taken as recorded: it has the colour camera's calibration."
        project = projector(source, target, np.eye(4) if motion is None else motion)
        realsense = _REALSENSE.match(depth.topic)
        unit = (realsense and self.units.get(realsense[1])) or MILLIMETRE

        def lay(values: np.ndarray) -> np.ndarray:
            if values.shape[1::-1] != source.size:
                raise InputError("has another size than the first frame, so the calibration does not hold for it.")
            sample = values[::8, ::8]
            in_metres = (
                values.dtype.kind == "f"
                and 2 * (sample > MAX_METRES).sum() <= (sample > 0).sum() + np.isinf(sample).sum()
            )
            return project(values, 1 if in_metres else unit)

        lacking = " by the lenses alone, as no fixed transform joins the two" if motion is None else ""
        return lay, f"Depth is projected into the colour camera{lacking}."

    def _info_of(self, stream: Stream) -> Any:
        """The one nearest to it among the topics, of those that do not name another frame."""
        parts = stream.topic.strip("/").split("/")

        def closeness(topic: str) -> tuple[int, bool]:
            own, frame = topic.strip("/").split("/"), self.infos[topic].header.frame_id.lstrip("/")
            namespace = own[: -2 if own[-2:-1] == ["info"] else -1]
            is_above = parts[: len(namespace)] == namespace and len(parts) - len(namespace) <= 2
            return len(namespace) + 1 if is_above else 0, bool(frame) and frame == stream.frame_id

        ranked = sorted(((closeness(topic), topic) for topic in self.infos), reverse=True)
        if not ranked or not any(ranked[0][0]):
            return None
        tied = [topic for rank, topic in ranked if rank == ranked[0][0]]  # as depth_info and color_info
        return self.infos[max(tied, key=lambda topic: len({*words(topic)} & {*words(stream.topic)}))]

    def _motion(self, start: str, end: str) -> np.ndarray | None:
        """From one frame's space to another's, through the nearest that both are fixed to."""

        def ancestors(frame: str) -> dict[str, np.ndarray]:
            found = {frame: np.eye(4)}
            while frame in self.links and frame not in self.moving and self.links[frame][0] not in found:
                parent, motion = self.links[frame]
                found[parent], frame = motion @ found[frame], parent
            return found

        first, second = ancestors(start), ancestors(end)
        motions = (np.linalg.inv(second[frame]) @ first[frame] for frame in first if frame in second)
        return next((motion for motion in motions if np.isfinite(motion).all()), None)


def _camera(stream: Stream, info: Any) -> tuple[Camera, str]:
    """The camera of this stream's frames, and the name of its space."""
    matrix, distortion = _field(info, "K").reshape(3, 3).copy(), _field(info, "D")
    if "rect" in words(stream.topic):
        rectified = _field(info, "P").reshape(3, 4)[:, :3].copy()
        matrix, distortion = rectified if rectified[0, 0] else matrix, distortion[:0]
    size = (info.width or stream.size[0], info.height or stream.size[1])
    if info.roi.width and info.roi.height and size != stream.size:
        matrix[:2, 2] -= info.roi.x_offset, info.roi.y_offset
        size = info.roi.width, info.roi.height
    # RealSense's "modified" and "inverse" kinds have coefficients near 0, and its SDK projects with them alike.
    model = "plumb_bob" if "conrady" in (name := info.distortion_model).lower() else name
    distortion = distortion[:4] if len(distortion) == 5 and not distortion[4] else distortion
    lens = {"distortion": list(distortion), "model": model} if any(distortion) else {}
    realsense = _REALSENSE.match(stream.topic)
    frame = realsense[0] if realsense else stream.frame_id or info.header.frame_id.lstrip("/")
    return Camera.model_validate({"size": size, "matrix": matrix, **lens}).resized(stream.size), frame


def _field(info: Any, name: str) -> np.ndarray:
    """ROS 2 spells them in lower case."""
    return getattr(info, name if hasattr(info, name) else name.lower())


def _matrix(transform: Any) -> np.ndarray:
    turn, shift = transform.rotation, transform.translation
    x, y, z, w = turn.x, turn.y, turn.z, turn.w
    scale, cross = 2 / (x * x + y * y + z * z + w * w or 1), np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    matrix = np.eye(4)
    matrix[:3, :3] += scale * (w * cross + cross @ cross)
    matrix[:3, 3] = shift.x, shift.y, shift.z
    return matrix
