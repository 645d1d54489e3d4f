"""What the app shows where it is given nothing: the ready model, and examples, an index and a head of generated scenes.

Each is made once, and kept in the cache that recordings use.
"""

import logging
from collections.abc import Callable
from os import PathLike
from pathlib import Path

from PIL import Image

from ..checkpoints.adapters import SHIPPED
from ..data.labelled import Labels
from ..data.sources import Source, generated
from ..data.sources.generated.sample import CLASS_NAMES, POSES, sample, view_room, view_street
from ..data.sources.recordings.cache import cached, key_of, reserve
from ..indexing.index import Index
from ..indexing.run import embed
from ..model.modalities import PHOTO
from ..training.probe import probe
from ..training.ready import ready
from ..utils.devices import Device

SIZE = 336
# The rooms are the index's, from other angles.
SCENES = {
    "room": lambda: view_room(4, 0.06, SIZE)[0],
    "room-turned": lambda: view_room(4, -0.08, SIZE)[0],
    "other-room": lambda: view_room(17, -0.18, SIZE)[0],
    "street": lambda: view_street(9, SIZE),
}
# By tab and title: a scene and a modality for each view.
EXAMPLES = {
    "compare": {
        "Room": [("room", PHOTO), ("room", "depth"), ("room", "seg")],
        "Street": [("street", PHOTO), ("street", "thermal")],
        "Two different rooms": [("room", PHOTO), ("other-room", "depth")],
    },
    "match": {
        "Thermal on a photo": [("street", "thermal"), ("street", PHOTO)],
        "Depth on a photo": [("room-turned", "depth"), ("room", PHOTO)],
        "Two different scenes": [("street", "thermal"), ("room", PHOTO)],
    },
    "search": {
        "Depth of a room": [("room", "depth")],
        "Another room": [("other-room", "depth")],
        "A place that it lacks": [("street", "thermal")],
    },
    "heads": {
        "Room": [("room", PHOTO), ("room", "depth")],
        "Another room": [("other-room", PHOTO), ("other-room", "depth")],
    },
}

logger = logging.getLogger(__name__)


def ready_model(device: Device) -> Path:
    return _kept("the ready model", [*SHIPPED.iterdir()], None, lambda folder: ready(folder, device=device))


def example_name(scene: str, modality: str) -> str:
    return f"{scene}-{modality}.png"


def example_files() -> dict[str, Path]:
    """By name. They are as sensors write them, with depth and thermal in 16 bits."""

    def write(folder: Path) -> None:
        folder.mkdir()
        for scene, draw in SCENES.items():
            for modality, values in draw().items():
                Image.fromarray(values).save(folder / example_name(scene, modality))

    return {path.name: path for path in _kept_scenes("examples", write).iterdir()}


def generated_index(model: str | PathLike, digest: str, precision: str, device: Device) -> Index:
    """Of the sample's photos of rooms, with their poses. `digest` is that of the model's weights."""

    def fill(path: Path) -> None:
        embed(model, frames / "rooms" / PHOTO, path, PHOTO, poses=frames / POSES, precision=precision, device=device)

    frames = _sample()
    return Index.load(_kept("their index", [], (str(frames), digest), fill))


def generated_head(model: str | PathLike, digest: str, precision: str, device: Device) -> Path:
    """For segmentation, fitted on those photos alone."""

    def fit(folder: Path) -> None:
        data, labels = Source(frames / "rooms", modalities=[PHOTO, "seg"]), Labels(names=frames / CLASS_NAMES)
        probe(model, "segmentation", data, folder, labels=labels, max_scenes=40, precision=precision, device=device)

    frames = _sample()
    return _kept("a head", [], (str(frames), digest), fit)


def _sample() -> Path:
    return _kept_scenes("sample frames", sample)


def _kept_scenes(what: str, make: Callable[[Path], object]) -> Path:
    return _kept(what, [Path(__file__), *Path(generated.__file__).parent.glob("*.py")], None, make)


def _kept(what: str, sources: list[Path], settings: object, make: Callable[[Path], object]) -> Path:
    """The file or folder that `make` writes. It is made again if `sources` or `settings` change."""

    def fill(entry: Path) -> None:
        logger.info("Making %s, once.", what)
        make(entry / "demo")

    reserve([key := key_of(sorted(sources), (what, settings))])
    return cached(key, fill) / "demo"
