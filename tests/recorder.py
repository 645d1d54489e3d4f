"""Writes bags and videos, as a robot would."""

import functools
import struct
from fractions import Fraction

import av
import cv2
import numpy as np
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

START, MS = 1_700_000_000 * 10**9, 10**6


def photo(number, size=(48, 64)):
    """Smooth, and unlike any other number's."""
    coarse = np.random.default_rng(number).integers(30, 226, (3, 4, 3), np.uint8)
    return cv2.resize(coarse, size[::-1], interpolation=cv2.INTER_LINEAR)


def depth(number, size=(48, 64)):
    return photo(10_000 + number, size)[..., 0].astype(np.uint16) * 9 + 500


@functools.cache
def typestore(is_ros1):
    store = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_HUMBLE)
    if is_ros1:
        store.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", "tf2_msgs/msg/TFMessage"))
    return store


class Recorder:
    """`kind` is bag, db3 or mcap, perhaps with a compression, as in bag-lz4. Times are in milliseconds."""

    def __init__(self, path, kind="bag"):
        storage, _, compression = kind.partition("-")
        self.is_ros1, self.connections = storage == "bag", {}
        self.path, self.store = path.with_suffix(".bag") if self.is_ros1 else path, typestore(self.is_ros1)
        path.parent.mkdir(parents=True, exist_ok=True)
        if self.is_ros1:
            self.writer = rosbag1.Writer(self.path)
            self.writer.chunk_threshold = 2**16
            if compression:
                self.writer.set_compression(rosbag1.Writer.CompressionFormat[compression.upper()])
        else:
            plugin = rosbag2.StoragePlugin["MCAP" if storage == "mcap" else "SQLITE3"]
            self.writer = rosbag2.Writer(self.path, version=9, storage_plugin=plugin)
            if compression:
                self.writer.set_compression(
                    rosbag2.CompressionMode[compression.upper()], rosbag2.CompressionFormat.ZSTD
                )

    def __enter__(self):
        self.writer.open()
        return self

    def __exit__(self, *_):
        self.writer.close()

    def new(self, kind, **fields):
        return self.store.types[kind.replace("/", "/msg/")](**fields)

    def header(self, time, frame=""):
        seconds, rest = (0, 0) if time is None else divmod(START + round(time * MS), 10**9)
        stamp = self.new("builtin_interfaces/Time", sec=seconds, nanosec=rest)
        return self.new("std_msgs/Header", stamp=stamp, frame_id=frame, **{"seq": 0} if self.is_ros1 else {})

    def write(self, topic, message, arrival=0, tail=b""):
        kind = message.__msgtype__
        if topic not in self.connections:
            self.connections[topic] = self.writer.add_connection(topic, kind, typestore=self.store)
        serialize = self.store.serialize_ros1 if self.is_ros1 else self.store.serialize_cdr
        self.writer.write(self.connections[topic], START + round(arrival * MS), bytes(serialize(message, kind)) + tail)

    def image(self, topic, time, values, encoding=None, *, arrival=None, frame="", padding=0, big=False, **more):
        encoding = encoding or {"u1": "rgb8", "u2": "16UC1", "f4": "32FC1"}[values.dtype.str[1:]]
        rows = values.astype(values.dtype.newbyteorder(">" if big else "<")).reshape(len(values), -1).view(np.uint8)
        rows = np.pad(rows, ((0, 0), (0, padding)), constant_values=171)
        fields = {"height": more.get("height", len(values)), "width": values.shape[1], "step": rows.shape[1]}
        fields |= {"encoding": encoding, "is_bigendian": int(big), "data": rows.ravel()[: more.get("length")]}
        message = self.new("sensor_msgs/Image", header=self.header(time, frame), **fields)
        self.write(topic, message, time if arrival is None else arrival, more.get("tail", b""))

    def compressed(self, topic, time, data, format):
        fields = {"header": self.header(time), "format": format, "data": np.frombuffer(data, np.uint8)}
        self.write(topic, self.new("sensor_msgs/CompressedImage", **fields), time)

    def camera(self, topic, frame, size, matrix, distortion=(0,) * 5):
        arrays = {"D": distortion, "K": matrix, "R": np.eye(3), "P": np.c_[matrix, np.zeros(3)]}
        fields = {n if self.is_ros1 else n.lower(): np.ravel(values).astype(float) for n, values in arrays.items()}
        roi = self.new("sensor_msgs/RegionOfInterest", x_offset=0, y_offset=0, height=0, width=0, do_rectify=False)
        fields |= {"height": size[0], "width": size[1], "binning_x": 0, "binning_y": 0, "roi": roi}
        header = self.header(0, frame)
        self.write(topic, self.new("sensor_msgs/CameraInfo", header=header, distortion_model="plumb_bob", **fields))

    def transform(self, turn, shift):
        """`turn` is a rotation vector."""
        angle = np.linalg.norm(turn)
        quaternion = [*np.multiply(turn, np.sin(angle / 2) / (angle or 1)), np.cos(angle / 2)]
        return self.new(
            "geometry_msgs/Transform",
            translation=self.new("geometry_msgs/Vector3", **dict(zip("xyz", shift, strict=True))),
            rotation=self.new("geometry_msgs/Quaternion", **dict(zip("xyzw", quaternion, strict=True))),
        )

    def link(self, parent, child, turn, shift, topic="/tf_static"):
        fields = {"header": self.header(0, parent), "child_frame_id": child, "transform": self.transform(turn, shift)}
        self.write(
            topic, self.new("tf2_msgs/TFMessage", transforms=[self.new("geometry_msgs/TransformStamped", **fields)])
        )


def write_bag(path, count, kind="bag", size=(48, 64), first=0):
    with Recorder(path, kind) as bag:
        for number in range(first, first + count):
            bag.image("/camera/color/image_raw", 100 * number, photo(number, size))
            bag.image("/camera/depth/image_raw", 100 * number + 7, depth(number, size))
    return bag.path


def write_video(path, frames, rate=10, codec="libx264", layout="yuv420p", numbers=None, rotation=0, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(path, "w", options=options) as file:
        stream = file.add_stream(codec, rate, {"crf": "10", "threads": "1"} if codec == "libx264" else {})
        (stream.cctx.height, stream.cctx.width), stream.cctx.pix_fmt = frames[0].shape[:2], layout
        if rotation:
            stream.set_display_rotation(rotation)
        for number, values in zip(numbers or range(len(frames)), frames, strict=True):
            frame = av.VideoFrame.from_ndarray(values, "rgb24" if values.ndim == 3 else layout)
            frame.pts, frame.time_base = number, Fraction(1, rate)
            file.mux(stream.encode(frame))
        file.mux(stream.encode())
    return path


def rvl(values):
    """After the listing in Wilson's paper, with the size in front as ROS has it."""
    numbers, previous, flat, place = [], 0, values.ravel().tolist(), 0
    while place < len(flat):
        start = next((i for i in range(place, len(flat)) if flat[i]), len(flat))
        end = next((i for i in range(start, len(flat)) if not flat[i]), len(flat))
        numbers += start - place, end - start
        for value in flat[start:end]:
            numbers.append(2 * (value - previous) if value >= previous else 2 * (previous - value) - 1)
            previous = value
        place = end
    digits = "".join(
        f"{int(digit) + 8 * (i < len(f'{number:o}') - 1):x}"
        for number in numbers
        for i, digit in enumerate(f"{number:o}"[::-1])
    )
    words = [int(digits[i : i + 8].ljust(8, "0"), 16) for i in range(0, len(digits), 8)]
    return struct.pack(f"<II{len(words)}I", *values.shape[::-1], *words)
