"""Running a saved head on any modality."""

import heapq
import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm.auto import tqdm

from ..data.cameras.calibration import same_aspect
from ..data.file_pictures import FilePicture, file_pictures
from ..data.skips import UnreadableFiles
from ..data.sources import Source, encodings_of
from ..data.sources.frames import find_frames
from ..data.sources.recordings import origin_of
from ..data.views import find_views, split_modalities
from ..model.errors import InputError
from ..model.files import ImageLike, describe
from ..model.modalities import PHOTO
from ..model.precision import choose_precision, to_low_precision
from ..model.provenance import load_sensors, warn_if_untrained
from ..utils.devices import Device, get_device, in_batches
from ..utils.outputs import OutputFolder
from .extraction import stack_views
from .modeling_head import head_outputs
from .storage import class_names, load_head
from .values import coloured, values_at

CLASSES_FILE, NAMES_FILE, CLASSES_SHOWN = "predictions.json", "classes.json", 5

Prediction = np.ndarray | dict[str, float]
type Encoding = str | Mapping[str, str] | None


class Predictor:
    """A head from `probe`. Call it on images of any one modality, or on tuples of several.

    Gives depth (height, width), ids (height, width) or normals (height, width, 3) at each input's size, or the
    probability of each class. `classes` has the ids' names, if it was given any.
    """

    def __init__(self, head: str | PathLike, precision: str = "auto", device: Device = None) -> None:
        device = get_device(device)
        model = load_head(head).to(device)
        self._take(model, model.processor, precision)

    @classmethod
    def around(cls, model: Any, processor: Any, precision: str) -> Predictor:
        """For a head in memory, whose precision it changes."""
        (predictor := cls.__new__(cls))._take(model, processor, precision)
        return predictor

    def _take(self, model: Any, processor: Any, precision: str) -> None:
        self.model, self.processor, self.classes = model, processor, class_names(model)
        self.task: str = model.config.omnivorous["task"]
        if precision == "auto" and self.task == "segmentation" and choose_precision(precision, model.device) == "int8":
            precision = "float32"  # 8 bits change the class of up to one pixel in twenty, and save a fifth of the time
        to_low_precision(self.model.base_model.encoder, lambda pixels: self.model.base_model(pixels)[0], precision)

    def __call__(
        self, images: Sequence[Any], modality: str | Sequence[str] = PHOTO, encoding: Encoding = None
    ) -> list[Prediction]:
        """With `modality="rgb,depth"`, each image is a tuple of a scene's views, with None for a missing one."""
        found = dict(self.stream(images, modality, encoding))
        return [found[number] for number in range(len(images))]

    @torch.no_grad()
    def stream(
        self,
        images: Sequence[Any],
        modality: str | Sequence[str],
        encoding: Encoding,
        unreadable: UnreadableFiles | None = None,
    ) -> Iterator[tuple[int, Prediction]]:
        """Scenes that have the same views come together."""
        names = split_modalities(modality)
        encodings = encodings_of(Source(encoding=encoding))
        groups: dict[tuple[str, ...], dict[int, list[ImageLike]]] = {}
        for number, scene in enumerate(images):
            views = _present(scene, names)
            groups.setdefault(tuple(views), {})[number] = list(views.values())
        for present, scenes in groups.items():
            drawn = self._draw(scenes, present, encodings, unreadable)
            for batch in in_batches(drawn, lambda item: item.picture, self.model.device):
                outputs = self.outputs(torch.stack([item.picture for item in batch]), present)
                for item, coarse in zip(batch, outputs, strict=True):
                    yield item.number, self._finish(coarse, item.size)

    @torch.no_grad()
    def outputs(self, pictures: torch.Tensor, modalities: Sequence[str]) -> torch.Tensor:
        """Coarse, with a channel axis, for pictures (scenes, views, 3, height, width)."""
        for name in modalities:
            warn_if_untrained(self.model, name)
        outputs = head_outputs(self.model, self.processor.standardize(pictures.to(self.model.device)), modalities).cpu()
        return outputs[:, None] if self.task == "depth" else outputs

    def _draw(
        self,
        scenes: dict[int, list[ImageLike]],
        names: Sequence[str],
        encodings: dict[str, str],
        unreadable: UnreadableFiles | None,
    ) -> Iterator[FilePicture]:
        """Each scene whose views can all be read, with the size of its first."""
        numbers, device = list(scenes), self.model.device
        streams = [
            file_pictures(images, name, encodings.get(name), self.processor, device, unreadable)
            for name, images in zip(names, zip(*scenes.values(), strict=True), strict=True)
        ]
        for place, group in groupby(heapq.merge(*streams, key=lambda view: view.number), lambda view: view.number):
            if len(views := list(group)) < len(names):
                continue
            if all(same_aspect(view.size, views[0].size) for view in views):
                yield FilePicture(numbers[place], stack_views([view.picture for view in views]), views[0].size)
                continue
            problem = f"{describe(scenes[numbers[place]][0])}: its views differ in shape. Register them to one camera."
            if unreadable is None:
                raise InputError(problem)
            unreadable.add(problem)

    def _finish(self, coarse: torch.Tensor, size: tuple[int, int]) -> Prediction:
        if self.task == "classification":
            shares, order = coarse.softmax(0).sort(descending=True)
            return {
                self.model.config.id2label[i]: share for i, share in zip(order.tolist(), shares.tolist(), strict=True)
            }
        values = values_at(self.task, coarse, size)
        values = values.short() if self.task == "segmentation" else values
        return values.permute(1, 2, 0).squeeze(2).contiguous().numpy()


def predict(
    head: str | PathLike,
    files: str | PathLike | Iterable[str | PathLike],
    output: str | PathLike,
    modality: str | None = None,
    *,
    encoding: Encoding = None,
    precision: str = "auto",
    device: Device = None,
    overwrite: bool = False,
) -> None:
    """Write each file's values and picture, or the classes of all. Unreadable files are an error at the end."""
    load_sensors(head)
    if len(modalities := split_modalities(modality or PHOTO)) > 1:
        scenes: Sequence[Any] = find_views(files, modalities)
        paths = [next(filter(None, views)) for views in scenes]
    else:
        scenes = paths = find_frames(files, modality and modalities[0])[0]
    predictor, unreadable = Predictor(head, precision, device), UnreadableFiles()
    stems = _stems([origin.as_path() if (origin := origin_of(path)) else path for path in paths])
    names = [f"{stem}.prediction.{suffix}" for stem in stems for suffix in ("npy", "png")]
    is_dense, has_names = predictor.task != "classification", bool(predictor.classes)
    written = names + [CLASSES_FILE, NAMES_FILE] * has_names if is_dense else [CLASSES_FILE]
    folder = OutputFolder(Path(output).expanduser(), "predictions", written, overwrite)
    classes: dict[str, Any] = {}
    with folder.writing() as staging:
        predictions, number = predictor.stream(scenes, modalities, encoding, unreadable), None
        for number, values in tqdm(predictions, "Predicting", len(paths), unit="file", disable=len(paths) == 1):
            if has_names:
                classes[str(origin_of(paths[number]) or paths[number])] = _shares(values, predictor.classes)
            if not isinstance(values, dict):
                np.save(staging / names[2 * number], values)
                picture = coloured(predictor.task, values, predictor.classes)
                picture.save(staging / names[2 * number + 1], compress_level=1)
        if number is None:
            raise InputError(unreadable.problems[0])
        for name, content in ((CLASSES_FILE, classes), (NAMES_FILE, dict(enumerate(predictor.classes)))):
            if name in written:
                (staging / name).write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")
    unreadable.report(f"The other predictions are in {folder.path}.")


def _present(scene: Any, names: list[str]) -> dict[str, ImageLike]:
    if len(names) == 1:
        return {names[0]: scene}
    if not isinstance(scene, list | tuple) or len(scene) != len(names) or all(view is None for view in scene):
        raise InputError(f"give a list with a tuple of views for each scene: ({', '.join(names)}).")
    return {name: view for name, view in zip(names, scene, strict=True) if view is not None}


def _shares(values: Prediction, names: list[str]) -> dict[str, float]:
    """The likeliest classes, or each class's share of the pixels."""
    if isinstance(values, dict):
        return dict(list(values.items())[:CLASSES_SHOWN])
    shares = Counter[str]()
    for name, area in zip(names, np.bincount(values.ravel()).tolist(), strict=False):
        shares[name] += area
    return {name: area / values.size for name, area in (+shares).most_common()}


def _stems(paths: list[Path]) -> list[str]:
    """Each file's own stem or, where two would clash, as much of the path as differs."""
    whole = [os.path.abspath(path) for path in paths]
    root = os.path.commonpath(whole)
    for stems in ([path.stem for path in paths], [os.path.relpath(path, root).replace(os.sep, "-") for path in whole]):
        if len({stem.casefold() for stem in stems}) == len(stems):
            return stems
    return [f"{number}-{path.stem}" for number, path in enumerate(paths)]
