"""The image processor: any view to pixels."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from transformers.image_processing_utils import BaseImageProcessor, BatchFeature
from transformers.processing_utils import ImagesKwargs

from .array_files import MAX_CHANNELS
from .errors import InputError
from .files import ImageLike, describe, load, reduced_jpeg
from .modalities import PHOTO, Modality, get_modality
from .painting import natural_colors
from .reading import channels_first, read_map
from .resizing import Size, resize_bicubic, resize_nearest, upsample, upsampled_argmax
from .sizes import checked_shape, checked_size, fixed_shape, resized_shape
from .transfer import to_device

if TYPE_CHECKING:
    # transformers copies what a file imports. So a processor saved beside a stock model, whose config still names our
    # model class and pipeline, brings their code along.
    from .pipeline_omnivorous import OmnivorousPipeline  # noqa: F401

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
BYTE_SCALE = 1 / 255
IGNORED_LABEL = 255
NEAREST, BILINEAR, BICUBIC = 0, 2, 3  # as Pillow numbers them
_LAYOUTS = CHANNELS_FIRST, CHANNELS_LAST = "channels_first", "channels_last"

# transformers' usual settings, in the constructor or a call. The model needs three channels whatever do_convert_rgb is.
_DEFAULTS: dict[str, Any] = {
    "do_resize": True,
    "default_to_square": False,
    "crop_size": None,
    "resample": BILINEAR,
    "do_rescale": True,
    "rescale_factor": BYTE_SCALE,
    "do_normalize": True,
    "do_convert_rgb": True,
    "do_pad": False,
    "pad_size": None,
    "do_reduce_labels": False,
    "data_format": CHANNELS_FIRST,
    "input_data_format": None,
    "device": None,
    "return_tensors": None,
    "disable_grouping": None,
}
_SETTINGS = ("size", "do_center_crop", "image_mean", "image_std", "sensors", *_DEFAULTS)

Images = ImageLike | Sequence[ImageLike]


class OmnivorousImageProcessorKwargs(ImagesKwargs, total=False):  # type: ignore[call-arg]
    do_reduce_labels: bool


class OmnivorousImageProcessor(BaseImageProcessor):
    """Turns photos, depth, masks and other views into `pixel_values`. A map needs no photo.

    >>> depth = torch.rand(480, 640) + 1
    >>> OmnivorousImageProcessor()(images=[depth], modality="depth", return_tensors="pt").pixel_values.shape
    torch.Size([1, 3, 224, 224])
    """

    _auto_class = "AutoImageProcessor"
    valid_kwargs = OmnivorousImageProcessorKwargs
    modality_ids: dict[str, int] | None = None  # of a head with weights per modality; any other gets 0

    def __init__(
        self,
        size: int | dict[str, int] = 224,
        do_center_crop: bool = True,
        image_mean: float | Sequence[float] = IMAGENET_MEAN,
        image_std: float | Sequence[float] = IMAGENET_STD,
        sensors: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**_DEFAULTS | {key: value for key, value in kwargs.items() if value is not None})
        self.sensors = dict(sensors or {})
        for name in self.sensors:
            self.modality(name)  # refuses a damaged description
        self.size, self.do_center_crop = checked_size(size, self.default_to_square), do_center_crop
        self.crop_size: Any = self.crop_size and checked_size(self.crop_size, square=True)
        self.pad_size: Any = self.pad_size and checked_size(self.pad_size, square=True)
        self.image_mean, self.image_std = (np.full(3, value, float).tolist() for value in (image_mean, image_std))
        if not np.isfinite(self.image_mean + self.image_std).all() or 0 in self.image_std:
            raise InputError("image_mean and image_std must be numbers, and image_std above zero.")
        if self.resample not in (NEAREST, BILINEAR, BICUBIC):
            raise InputError(f"cannot use resample={self.resample!r}. Choose nearest (0), bilinear (2) or bicubic (3).")
        if self.data_format not in _LAYOUTS or self.input_data_format not in (None, *_LAYOUTS):
            raise InputError(f"a data format is {CHANNELS_FIRST} or {CHANNELS_LAST}.")

    def preprocess(  # type: ignore[override]
        self,
        images: Images,
        modality: str = PHOTO,
        *,
        encoding: str | dict[str, str] | None = None,
        photos: Images | None = None,
        segmentation_maps: Images | None = None,
        **settings: Any,
    ) -> BatchFeature:
        """Render `images`, all of one modality. `settings` are the constructor's, for this call.

        `size` is the shorter side, or {"height": ..., "width": ...}; sides are rounded to whole patches.
        `do_center_crop=False` keeps the whole frame. With `photos`, each map is painted in its photo's colours.
        `segmentation_maps` are cropped and resized like their images, into `labels`.
        For a head on several sensors, `modality` is such as "rgb,depth" and each image a tuple of a scene's views;
        `pixel_values` is then (scenes, views, 3, height, width), and `encoding` may be by modality.
        """
        if unknown := settings.keys() - {*_SETTINGS}:
            raise TypeError(f"the processor has no argument {min(unknown)!r}.")
        if not isinstance(modality, str):  # transformers' own processors take the labels second
            modality, segmentation_maps = PHOTO, modality
        given = {key: value for key, value in settings.items() if value is not None}
        processor = type(self)(**{key: getattr(self, key) for key in _SETTINGS} | given) if given else self
        kinds = [processor.modality(name) for name in modality.split(",")]
        encodings = encoding if isinstance(encoding, dict) else {kind.name: encoding for kind in kinds}
        parts = [
            processor._batch(views, kind, encodings.get(kind.name), photos, segmentation_maps)
            for views, kind in zip(_by_modality(images, kinds), kinds, strict=True)
        ]
        data, pixels = parts[0], [part["pixel_values"] for part in parts]
        if len({view.shape for view in pixels}) > 1:
            raise InputError("the views differ in aspect ratio. Register them to one camera.")
        if len(kinds) > 1:
            data["pixel_values"] = torch.stack(pixels, 1)
        if self.modality_ids:
            data["modality_ids"] = torch.tensor(
                [[self.modality_ids.get(kind.name, 0) for kind in kinds]] * len(pixels[0])
            )
        device = None if processor.return_tensors == "np" else processor.device
        return BatchFeature(
            {key: value.to(device) for key, value in data.items()}, tensor_type=processor.return_tensors
        )

    def modality(self, name: str) -> Modality:
        """One of the checkpoint's own `sensors`, or of the table."""
        return get_modality(name, self.sensors)

    def picture(self, values: Tensor, modality: str, photo: Tensor | None = None) -> Tensor:
        """A view that has been read, (channels, height, width), as the model will see it before standardising.

        With its `photo`, a map is painted in that photo's colours.
        """
        kind = self.modality(modality)
        if kind.name == PHOTO:
            view = self._fit(values, self._photo, fill=0)
            return view if self._own_scale else kind.picture(view)
        view = self._fit(values, kind)
        if photo is None:
            return kind.picture(view)
        colours = self._fit(photo, self._photo, (view.shape[1], view.shape[2]), fill=0)
        return natural_colors(kind.levels(view)[None], colours[None])[0]

    def quick_picture(self, image: ImageLike, modality: str, encoding: str | None) -> tuple[Tensor, Size]:
        """`picture` of a file, and its size. A large JPEG photo is read at no less than twice the size needed."""
        kind = self.modality(modality)
        reduced = reduced_jpeg(image, 2 * max(self.size.values())) if kind.name == PHOTO and self.do_resize else None
        values = channels_first(read_map(reduced[0] if reduced else image, kind, encoding))
        return self.picture(values, modality), reduced[1] if reduced else (values.shape[1], values.shape[2])

    def standardize(self, pictures: Tensor) -> Tensor:
        """From [0, 1] to what the model takes."""
        if not self.do_normalize:
            return pictures
        mean, std = to_device(torch.tensor([self.image_mean, self.image_std]), pictures.device)
        return (pictures - mean[:, None, None]) / std[:, None, None]

    def post_process_depth_estimation(
        self, outputs: Any, target_sizes: Sequence[Size] | None = None
    ) -> list[dict[str, Tensor]]:
        """For a depth head: each picture's depth at its (height, width)."""
        pairs = _with_sizes(outputs["predicted_depth"], target_sizes)
        return [{"predicted_depth": upsample(depth[None], size)[0]} for depth, size in pairs]

    def post_process_semantic_segmentation(
        self, outputs: Any, target_sizes: Sequence[Size] | None = None
    ) -> list[Tensor]:
        """For a segmentation head: each picture's ids at its (height, width)."""
        return [upsampled_argmax(logits, size) for logits, size in _with_sizes(outputs["logits"], target_sizes)]

    def to_dict(self) -> dict[str, Any]:
        # Without remote code, these make transformers' own processor treat photos as this one does.
        stock = {"image_processor_type": "BitImageProcessor", "crop_size": self.crop_size or fixed_shape(self.size)}
        left_out = ("device",) if self.sensors else ("device", "sensors")
        return {key: value for key, value in (super().to_dict() | stock).items() if key not in left_out}

    @classmethod
    def from_dict(cls, image_processor_dict: dict[str, Any], **kwargs: Any) -> Self:
        stored = dict(image_processor_dict)
        if stored.get("crop_size") == fixed_shape(checked_size(stored.get("size", 224))):
            stored.pop("crop_size", None)  # so that the crop follows another size
        return super().from_dict(stored, **kwargs)

    @property
    def _own_scale(self) -> float | None:
        """The caller's factor for a photo's stored values. By default their range is found, be it 1, 255 or 65535."""
        scale = self.rescale_factor if self.do_rescale else 1
        return None if scale == BYTE_SCALE else scale

    def _batch(
        self, images: Images, kind: Modality, encoding: str | None, photos: Images | None, labels: Images | None
    ) -> dict[str, Tensor]:
        has_bands = kind.sensor and (kind.sensor.channels or 0) > MAX_CHANNELS
        frames = _as_list(images, CHANNELS_LAST if has_bands else self.input_data_format)
        partners = [None] * len(frames) if photos is None else _as_list(photos, self.input_data_format)
        masks = [None] * len(frames) if labels is None else _as_list(labels, planes=len(frames))
        if not 0 < len(frames) == len(partners) == len(masks):
            raise InputError("give at least one image, and one photo or segmentation map for each, or none.")
        pictures, ids = [], []
        for frame, photo, mask in zip(frames, partners, masks, strict=True):
            values = self._read(frame, kind.name, encoding)
            try:
                pictures.append(self.picture(values, kind.name, None if photo is None else self._read(photo, PHOTO)))
            except InputError as error:
                raise InputError(f"{describe(frame)}: {error}") from None
            if mask is not None:
                ids.append(self._labels(mask, (pictures[-1].shape[1], pictures[-1].shape[2])))
        pixels = self._stack([self.standardize(picture) for picture in pictures], 0)
        data = {"pixel_values": pixels.permute(0, 2, 3, 1) if self.data_format == CHANNELS_LAST else pixels}
        return data | ({"labels": self._stack(ids, IGNORED_LABEL)} if ids else {})

    def _read(self, image: Any, modality: str, encoding: str | None = None) -> Tensor:
        if self.input_data_format == CHANNELS_FIRST and getattr(image, "ndim", 0) == 3:
            image = image.swapaxes(0, 1).swapaxes(1, 2)
        if modality != PHOTO or not self._own_scale:  # a map is drawn the same in any unit
            return channels_first(read_map(image, self.modality(modality), encoding))
        stored = load(image)
        values = stored.values if stored.palette is None else stored.palette[stored.values[..., 0]]
        return self._own_scale * channels_first(values[..., :3] if values.shape[2] >= 3 else values[..., [0, 0, 0]])

    def _labels(self, mask: ImageLike, shape: Size) -> Tensor:
        ids = self._fit(channels_first(read_map(mask, "seg")), get_modality("seg"), shape)[0]
        if self.do_reduce_labels:  # 0 is the background, and the classes start at 1
            ids = torch.where((ids == 0) | (ids == IGNORED_LABEL), torch.nan, ids - 1)
        return ids.nan_to_num(IGNORED_LABEL).long()

    def _fit(self, values: Tensor, kind: Modality, shape: Size | None = None, fill: float = torch.nan) -> Tensor:
        """Resized and cropped. `shape` is what that gave another view of the scene."""
        frame = (values.shape[1], values.shape[2])
        window = (self.crop_size or fixed_shape(self.size)) if self.do_center_crop else None
        if window is None:
            return kind.resize(
                values, shape or (resized_shape(frame, self.size) if self.do_resize else checked_shape(frame))
            )
        height, width = resized_shape(frame, window)
        if self.do_resize and not self.crop_size:
            return kind.fit(values, (height, width))
        if self.do_resize:
            values = kind.resize(values, resized_shape(frame, self.size, multiple=1))
        rows, columns = height - values.shape[1], width - values.shape[2]
        top, left = int(rows / 2), int(columns / 2)
        return F.pad(values, (left, columns - left, top, rows - top), value=fill)  # a negative margin crops

    @property
    def _photo(self) -> Modality:
        resize = {NEAREST: resize_nearest, BICUBIC: resize_bicubic}.get(self.resample)
        return replace(get_modality(PHOTO), resize=resize) if resize else get_modality(PHOTO)

    def _stack(self, tensors: list[Tensor], fill: int) -> Tensor:
        if self.do_pad:
            height, width = (max(tensor.shape[axis] for tensor in tensors) for axis in (-2, -1))
            if self.pad_size and (height > self.pad_size["height"] or width > self.pad_size["width"]):
                raise InputError(f"pad_size is smaller than a picture of {width} x {height} px.")
            height, width = (self.pad_size["height"], self.pad_size["width"]) if self.pad_size else (height, width)
            tensors = [F.pad(t, (0, width - t.shape[-1], 0, height - t.shape[-2]), value=fill) for t in tensors]
        if len({tensor.shape for tensor in tensors}) > 1:
            raise InputError("without the centre crop, give one aspect ratio per call, or pass do_pad=True.")
        return torch.stack(tensors)


def _as_list(images: Any, layout: str | None = None, planes: int | None = None) -> list[Any]:
    """Three axes are one image if it has a `layout`, and a batch if there are as many as the `planes` expected."""
    shape: tuple[int, ...] = getattr(images, "shape", ())
    is_stack = len(shape) == 3 and shape[2] > MAX_CHANNELS and (shape[0] > MAX_CHANNELS or shape[0] == planes)
    is_batch = len(shape) == 4 or (is_stack and not layout)
    return list(images) if is_batch or isinstance(images, list | tuple) else [images]


def _by_modality(images: Any, kinds: list[Modality]) -> list[Any]:
    if len(kinds) == 1:
        return [images]
    if not all(isinstance(scene, list | tuple) and len(scene) == len(kinds) for scene in _as_list(images)):
        raise InputError(f"give a list with a tuple of views for each scene: ({', '.join(k.name for k in kinds)}).")
    return [[scene[place] for scene in images] for place in range(len(kinds))]


def _with_sizes(maps: Tensor, sizes: Sequence[Size] | None) -> zip:
    return zip(maps, [maps.shape[-2:]] * len(maps) if sizes is None else sizes, strict=True)
