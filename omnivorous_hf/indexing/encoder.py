"""Images to vectors, on the fast path."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from functools import partial
from os import PathLike
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from ..data.file_pictures import file_pictures
from ..data.skips import UnreadableFiles
from ..model.errors import InputError
from ..model.files import ImageLike, describe
from ..model.modalities import PHOTO
from ..model.modeling_omnivorous import POOLINGS, load_model, pool
from ..model.precision import to_low_precision
from ..model.sizes import PATCH_SIZE, checked_size
from ..model.transfer import to_device
from ..utils.devices import Device, get_device, in_batches
from ..utils.fused_int8 import FusedInt8, repays_int8
from .layouts import layouts_of
from .ranking import Query

BLANK_DEVIATION = 1.5 / 255  # the noise of a covered lens


class Batch(NamedTuple):
    numbers: list[int]  # of the images
    pictures: list[Tensor]
    vectors: Tensor
    layouts: Tensor


class Encoder:
    """Call it on images of any one modality, for a unit vector each: (images, width).

    `size` is the shorter side, and `crop=False` keeps the whole frame.
    """

    def __init__(
        self,
        model: str | PathLike,
        *,
        pooling: str = POOLINGS[0],
        size: int = 224,
        crop: bool = True,
        precision: str = "auto",
        revision: str | None = None,
        device: Device = None,
    ) -> None:
        self.model = load_model(model, revision).to(get_device(device))
        self.processor, self.pooling, self.size = self.model.processor, pooling, size
        self.processor.size, self.processor.do_center_crop = checked_size(size), crop
        to_low_precision(self.model.encoder, self.model.tokens, precision)
        self.precision, self._load = precision, partial(load_model, model, revision)

    def __call__(self, images: Sequence[ImageLike], modality: str = PHOTO, encoding: str | None = None) -> Tensor:
        batches = [batch.vectors for batch in self.stream(images, modality, encoding)]
        return torch.cat([torch.empty(0, self.model.config.hidden_size), *batches])

    def stream(
        self,
        images: Sequence[ImageLike],
        modality: str,
        encoding: str | None,
        unreadable: UnreadableFiles | None = None,
    ) -> Generator[Batch]:
        device = self.model.device
        self.model.warn_if_untrained(modality)
        is_long = self.precision == "auto" and repays_int8(self.model, len(images) * (self.size // PATCH_SIZE) ** 2)
        run = FusedInt8(self.model, self._load) if is_long else self.model.tokens
        drawn = file_pictures(images, modality, encoding, self.processor, device, unreadable)
        with closing(drawn):
            for batch in in_batches(drawn, lambda item: item.picture[None], device):
                pictures = [item.picture for item in batch]
                yield Batch([item.number for item in batch], pictures, *self._encode(pictures, run))

    def queries(
        self,
        images: Sequence[ImageLike],
        modality: str = PHOTO,
        encoding: str | None = None,
        unreadable: UnreadableFiles | None = None,
    ) -> Generator[dict[int, Query]]:
        """Batch by batch, by each image's number. A blank one is refused: its hits would mean nothing."""
        for batch in self.stream(images, modality, encoding, unreadable):
            queries = {}
            for number, picture, vector, layout in zip(*batch, strict=True):
                problem = f"{describe(images[number])}: is blank, so nothing can be found by it. Give another frame."
                if picture.std((1, 2)).max() >= BLANK_DEVIATION:
                    query = queries[number] = vector.as_subclass(Query)
                    query.cells, query.modality = layout, self.processor.modality(modality).name
                elif unreadable is None:
                    raise InputError(problem)
                else:
                    unreadable.add(problem)
            yield queries

    def query(self, image: ImageLike, modality: str = PHOTO, encoding: str | None = None) -> Query:
        """One image to search with."""
        [batch] = self.queries([image], modality, encoding)
        return batch[0]

    @torch.no_grad()
    def _encode(self, pictures: list[Tensor], run: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
        pixels = self.processor.standardize(torch.stack([to_device(one, self.model.device) for one in pictures]))
        tokens = run(pixels)
        patches = tokens[:, 1:].unflatten(1, (pixels.shape[2] // self.model.config.patch_size, -1))
        return F.normalize(pool(tokens, self.pooling), dim=1).cpu(), layouts_of(patches).cpu()
