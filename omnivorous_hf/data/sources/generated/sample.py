"""Generated frames as files, such as sensors write, to try every command on."""

from os import PathLike
from pathlib import Path
from random import Random

import numpy as np
from PIL import Image

from ....utils.outputs import OutputFolder
from . import sensors
from .geometry import Camera
from .rooms import lay_out_room
from .shading import shade
from .streets import lay_out_street
from .synthetic import SENSORS
from .things import Layout

SIZE, ROOMS, TURNS, STREETS = 224, 20, (-0.25, 0.0, 0.25), 16
FIRST_SEED = 1_000_000  # past those that the ready model trains on
ROOMS_IN_A_ROW, ROOM_METRES, QUERY_ROOM = 5, 12, 7
CLASSES = {
    "other": (),
    "wall": ("wall",),
    "floor": ("floor", "rug"),
    "ceiling": ("ceiling",),
    "storage": ("cabinet", "counter", "shelves", "books"),
    "table": ("table",),
    "seating": ("chair", "sofa", "bed", "pillow"),
}
POSES, CLASS_NAMES = "poses.csv", "classes.csv"


def sample(output: str | PathLike, *, overwrite: bool = False) -> None:
    """Write `rooms/` with photos, depth and masks, their poses and class names; `streets/` with photos and the frames
    of an unregistered thermal camera; and `depth.png`, a new view of one of the rooms."""
    rooms = [f"rooms/{name}/{n:04}.png" for name in ("rgb", "depth", "seg") for n in range(ROOMS * len(TURNS))]
    streets = [f"streets/{name}/{n:04}.png" for name in ("rgb", "thermal") for n in range(STREETS)]
    names = [POSES, CLASS_NAMES, "depth.png", *rooms, *streets]
    with OutputFolder(Path(output).expanduser(), "sample frames", names, overwrite).writing() as staging:
        poses = [["name", *(f"m{row}{column}" for row in range(3) for column in range(4))]]
        frames = {"depth.png": view_room(QUERY_ROOM, 0.1)[0]["depth"]}
        for number in range(ROOMS * len(TURNS)):
            views, pose = view_room(number // len(TURNS), TURNS[number % len(TURNS)])
            frames |= {f"rooms/{name}/{number:04}.png": values for name, values in views.items()}
            poses.append([f"{number:04}", *(f"{value:.5f}" for value in pose.flat)])
        for number in range(STREETS):
            frames |= {f"streets/{name}/{number:04}.png": values for name, values in view_street(number).items()}
        for name, values in frames.items():
            (staging / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(values).save(staging / name)
        (staging / POSES).write_text("".join(",".join(row) + "\n" for row in poses))
        (staging / CLASS_NAMES).write_text("id,name\n" + "".join(f"{n},{name}\n" for n, name in enumerate(CLASSES)))


def view_room(room: int, turn: float = 0.0, size: int = SIZE) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """A photo, depth in millimetres and the ids of `CLASSES`, from a camera that is turned by so many radians.

    Also its pose (3, 4), from camera to world with z ahead. The rooms stand apart, in rows.
    """
    layout = lay_out_room(Random(seed := FIRST_SEED + room))
    camera = layout.camera._replace(yaw=layout.camera.yaw + turn)
    surfaces = shade(layout._replace(camera=camera), size, random := np.random.default_rng(seed))
    ids = {label: number for number, labels in enumerate(CLASSES.values()) for label in labels}
    views = {
        "rgb": sensors.photo(surfaces, layout, random),
        "depth": sensors.depth(surfaces, layout, random),
        "seg": np.array([ids.get(label, 0) for label in layout.world.labels], np.uint8)[surfaces.instance],
    }
    place = ROOM_METRES * np.array([room % ROOMS_IN_A_ROW, 0, room // ROOMS_IN_A_ROW])
    return views, np.column_stack([camera.axes * [1, -1, -1], place + camera.eye])


def view_street(street: int, size: int = SIZE) -> dict[str, np.ndarray]:
    """A photo, and the frame of a thermal camera that has a longer lens and is mounted askew."""
    layout = lay_out_street(Random(seed := FIRST_SEED + street))
    eye, yaw, pitch, roll, focal = layout.camera
    second = layout._replace(camera=Camera(eye, yaw + 0.03, pitch - 0.02, roll + 0.04, 1.25 * focal))

    def record(name: str, seen: Layout) -> np.ndarray:
        random = np.random.default_rng(seed)  # so that both cameras see one light
        return SENSORS[name](shade(seen, size, random), seen, random)

    return {"rgb": record("rgb", layout), "thermal": record("thermal", second)}
