"""rig.json: where each camera's frames lie in the first camera's."""

import json
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator, BaseModel, PositiveInt, ValidationError

from ...model.errors import InputError, first_line
from ...model.files import ImageLike, describe
from ...model.modalities import PHOTO, find_modality
from ...utils.text import read_text
from ..cells import frame_digest
from .calibration import Camera, Matrix, Size, as_matrix, same_aspect, scaling
from .calibration_files import first_fault, require_small_file
from .warping import Box, Placement, common_box, corners, transformed

VERSION, MAX_BYTES = 1, 2**26
LARGEST_CANVAS = 8192


def _invertible(matrix: Matrix) -> Matrix:
    if np.linalg.matrix_rank(matrix) < 3:
        raise ValueError("a homography must be invertible")
    return matrix


def _own_name(alias: str) -> str:
    return kind.name if (kind := find_modality(alias)) else alias


type Homography = Annotated[Matrix, AfterValidator(_invertible)]
type ModalityName = Annotated[str, AfterValidator(_own_name)]


class Fit(BaseModel, frozen=True):
    """How well a camera was registered. The error is a median over matched points, in the first camera's pixels."""

    error: float
    tried: int
    matched: int
    agreeing: int  # of those matched, with the one transform
    parallax: bool


class FrameTransform(BaseModel, frozen=True):
    name: str = ""
    homography: Homography | None  # None for a frame that could not be registered


class Rig(BaseModel, frozen=True):
    """docs/rigs.md describes the fields."""

    format_version: int = VERSION
    reference: ModalityName = PHOTO
    homographies: dict[ModalityName, Homography]
    sizes: dict[ModalityName, tuple[PositiveInt, PositiveInt]] = {}
    lenses: dict[ModalityName, Camera] = {}
    fits: dict[ModalityName, Fit] = {}
    follows: dict[ModalityName, ModalityName] = {}  # a record of the camera that masks were drawn for
    frames: dict[ModalityName, dict[str, FrameTransform]] = {}
    moving: list[ModalityName] = []  # the cameras for which only `frames` counts

    def leaves_out(self, row: Mapping[str, Any]) -> bool:
        listed = (self.frames[name].get(frame_key(row[name])) for name in self.frames if row.get(name) is not None)
        return any(frame and frame.homography is None for frame in listed)

    def arrange(self, views: list[tuple[ImageLike, str, Size]]) -> tuple[list[Placement], Box]:
        """Where the views of a scene lie, and the box that they all fill. A view is its image, modality and size."""
        cameras = {name: (image, name, size) for image, name, size in views if self._has(name)}
        # A view that the rig does not list, such as a folder of labels, was made from a listed one.
        made_from = [cameras.get(view[1]) or self._camera_of(view, cameras) for view in views]
        first = next((size for _, name, size in made_from if name == self.reference), None)
        placements = [self._place(*camera, view[2], first) for camera, view in zip(made_from, views, strict=True)]
        reach = np.max([transformed(place.homography, corners(place.size)) for place in placements], axis=(0, 1))
        canvas = first or self.sizes.get(self.reference) or tuple(int(n) + 1 for n in reach.clip(0, LARGEST_CANVAS))
        if not (box := common_box(tuple(placements), canvas)):
            raise InputError(f"{describe(views[0][0])}: under the rig, its views do not overlap. Check --rig.")
        return placements, box

    def _has(self, modality: str) -> bool:
        return modality == self.reference or modality in self.homographies

    def _camera_of(
        self, view: tuple[ImageLike, str, Size], cameras: dict[str, tuple[ImageLike, str, Size]]
    ) -> tuple[ImageLike, str, Size]:
        image, modality, size = view
        first = cameras.get(self.reference)
        first_size = first[2] if first else self.sizes.get(self.reference, size)
        alike = [camera for camera in cameras.values() if camera[2] == size]
        if first in alike or (not alike and same_aspect(size, first_size)):
            return first or (image, self.reference, size)
        if len(alike) == 1 and (first or first_size != size):
            return alike[0]
        raise InputError(
            f"{describe(image)}: the rig has no {modality}, and its size does not tell which camera it belongs to. "
            "Put it with the data, and run `omnivorous register` again."
        )

    def _place(self, image: ImageLike, camera: str, size: Size, own_size: Size, first: Size | None) -> Placement:
        """`image` and `size` are of the camera's frame; `own_size` is of the view that was made from it."""
        frame = self.frames[camera].get(frame_key(image)) if camera in self.frames else None
        if camera == self.reference:
            homography = np.eye(3)
        elif frame and frame.homography:
            homography = np.array(frame.homography)
        elif camera in self.moving:
            raise InputError(
                f"{describe(image)}: the rig has a transform for each frame, and none for this one. "
                "Run `omnivorous register` on this data."
            )
        else:
            homography = np.array(self.homographies[camera]) @ self._to_fitted(image, camera, size)
            homography = np.linalg.inv(self._to_fitted(image, self.reference, first)) @ homography
        homography = homography @ scaling(own_size, size)
        if lens := self.lenses.get(camera):
            _require_shape(image, camera, size, lens.size, "its calibration")
        # Points in front of the camera must keep a positive third coordinate.
        scale = homography[2] @ [own_size[0] / 2, own_size[1] / 2, 1] or 1
        return Placement(own_size, as_matrix(homography / scale), lens and lens.resized(own_size))

    def _to_fitted(self, image: ImageLike, camera: str, size: Size | None) -> np.ndarray:
        """A rig holds for frames that have been resized since."""
        if not size or camera not in self.sizes:
            return np.eye(3)
        _require_shape(image, camera, size, self.sizes[camera], "the rig")
        return scaling(size, self.sizes[camera])


def frame_key(image: ImageLike) -> str:
    return f"{frame_digest(image):016x}"


def load_rig(rig: str | PathLike | Rig) -> Rig:
    if isinstance(rig, Rig):
        return rig
    require_small_file(path := Path(rig).expanduser(), MAX_BYTES)
    text = read_text(path)
    try:
        fields = json.loads(text)
        if not (isinstance(fields, dict) and isinstance(new := fields.get("format_version"), int) and new > VERSION):
            return Rig.model_validate(fields)
    except (ValueError, RecursionError) as error:
        cause = first_fault(error) if isinstance(error, ValidationError) else first_line(error)
        raise InputError(f"{path} is not a rig ({cause}). Make one with `omnivorous register`.") from None
    raise InputError(f"{path} was written by a newer omnivorous-hf. Upgrade the package.")


def _require_shape(image: ImageLike, camera: str, size: Size, fitted: Size, what: str) -> None:
    if not same_aspect(size, fitted):
        raise InputError(
            f"{describe(image)}: the scene's {camera} is {size[0]} x {size[1]}, and {what} is for {fitted[0]} x "
            f"{fitted[1]}. Run `omnivorous register` on this data, with --per-frame if its frames vary in shape."
        )
