"""From scenes to pictures. The loader reads, crops and resizes; the training device renders, a batch at a time.

Frames differ in size and are larger than the result, so sending them to the device whole would cost more than it saves.
"""

import math
import zlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..data.fingerprints import scene_digests
from ..data.scenes import SEQUENCE, Row, Scenes
from ..data.transforms.distortion import affine_warp, simulate_night, strong_augmentation
from ..data.transforms.holes import with_holes
from ..data.transforms.photometric import mixup, photometric
from ..data.transforms.windows import Window
from ..model.errors import InputError
from ..model.modalities import PHOTO, get_modality
from ..model.painting import natural_colors
from ..model.resizing import crop_to_aspect, resize_smooth
from ..model.transfer import to_device
from .recipe import Recipe

# Small maps are drawn at twice their size, up to this, and then shrunk, so that thin parts do not alias.
RENDER_SIZE = 224
HOLE_SHARES = (0.1, 0.35)
PHOTOMETRIC_CHANGES = 4
FEW_SCENES = 400  # fewer get learnt by heart unless they are changed much; on more, that only slows learning
DISTORT_FROM_STEP = 100  # until then, distorted photos would only cost time


class SampleIndex(NamedTuple):
    source: int
    position: int  # in the source's own order
    scene: int | Row  # for `Scenes.fetch`
    is_repeat: bool = False


class MicroBatchSpec(NamedTuple):
    """Some consecutive scenes of a step's batch."""

    step: int
    size: int
    first_row: int
    samples: list[SampleIndex]


class SampleInfo(NamedTuple):
    """What training knows of a scene besides its pictures. Slots hold a scene's views in table order."""

    present: list[bool]  # per slot; none for an unusable scene
    windows: list[Window]  # per slot, within the first view
    uniforms: list[float]  # in [0, 1): one per photometric change, then one per slot for mixup
    has_photo: bool = False  # if so, and the recipe paints maps, they hold levels
    place: tuple[int, int, int] = (-1, 0, 0)  # sequence, position and reach, to tell neighbours in a video
    group: int = 0  # its source, where the recipe tells sources apart
    digests: Sequence[int] = ()  # of the frames that were read


class MicroBatch(NamedTuple):
    pictures: Tensor  # (slots, scenes, 3, size, size) in [0, 1]
    distorted: Tensor  # (any, 3, size, size): copies of a few first views, which only the anchor sees
    infos: list[SampleInfo]
    problems: dict[str, str]

    def field(self, name: str) -> Tensor:
        """One field of the infos, on the device of the pictures."""
        return to_device(torch.tensor([getattr(info, name) for info in self.infos]), self.pictures.device)


class Crops(NamedTuple):
    """Views of one modality and size that are not rendered yet."""

    modality: str
    painted: bool  # if so, they give their levels and no picture
    values: Tensor  # (views, channels, side, side)
    places: Tensor  # (views, 2): slot and scene
    gammas: Tensor


class RawMicroBatch(NamedTuple):
    crops: list[Crops]
    distorted: Tensor
    infos: list[SampleInfo]
    problems: dict[str, str]

    def render(self, device: torch.device) -> MicroBatch:
        size = self.distorted.shape[-1]
        pictures = torch.zeros(len(self.infos[0].present), len(self.infos), 3, size, size, device=device)
        for modality, painted, *parts in self.crops:
            kind, (values, places, gammas) = get_modality(modality), (to_device(part, device) for part in parts)
            drawn = kind.levels(values)[:, None] if painted else resize_smooth(kind.picture(values), (size, size))
            if (parts[-1] != 1).any():
                drawn = drawn ** gammas[:, None, None, None]
            pictures[places[:, 0], places[:, 1]] = drawn
        return MicroBatch(pictures, to_device(self.distorted, device), self.infos, self.problems)


class _Crop(NamedTuple):
    modality: str
    painted: bool
    values: Tensor
    gamma: float


def count_views(sources: list[Scenes], recipe: Recipe) -> int:
    views = max(len(source.modalities) for source in sources)
    return min(views, recipe.max_views or views)


@dataclass
class MicroBatchLoader:
    sources: list[Scenes]
    recipe: Recipe

    def __call__(self, spec: MicroBatchSpec) -> RawMicroBatch:
        slots, every = count_views(self.sources, self.recipe), self.recipe.distort_every
        copies, infos, problems = [torch.empty(0, 3, spec.size, spec.size)], [], {}
        groups: dict[tuple[str, bool, torch.Size], list[tuple[Tensor, tuple[int, int], float]]] = defaultdict(list)
        for row, sample in enumerate(spec.samples):
            random = np.random.default_rng([self.recipe.seed, spec.step, 1, spec.first_row + row])
            uniforms = random.random(PHOTOMETRIC_CHANGES + slots).tolist()
            if self.recipe.plain_first_pass and not sample.is_repeat:
                uniforms[:PHOTOMETRIC_CHANGES] = [0.5] * PHOTOMETRIC_CHANGES
            info = SampleInfo([False] * slots, [Window()] * slots, uniforms)
            try:
                crops, info = self._crop(info, sample, spec.size, random)
            except InputError as error:
                crops, problems[f"{sample.source}:{sample.position}"] = [], str(error)
            for slot, (name, painted, values, gamma) in enumerate(crops):
                groups[name, painted, values.shape].append((values, (slot, row), gamma))
            infos.append(info)
            is_due = every and (spec.step + spec.first_row + row) % every == 0
            if is_due and info.has_photo and spec.step >= DISTORT_FROM_STEP:
                copies.append(strong_augmentation(crops[0].values, random)[None])
        stacked = [
            Crops(name, painted, torch.stack(values), torch.tensor(places), torch.tensor(gammas))
            for (name, painted, _), group in groups.items()
            for values, places, gammas in [zip(*group, strict=True)]
        ]
        return RawMicroBatch(stacked, torch.cat(copies), infos, problems)

    def _crop(
        self, info: SampleInfo, sample: SampleIndex, size: int, random: np.random.Generator
    ) -> tuple[list[_Crop], SampleInfo]:
        recipe, source, slots = self.recipe, self.sources[sample.source], len(info.present)
        row = source.fetch(sample.scene)
        names = source.present(row)
        if len(names) > slots:
            names = [names[0], *map(str, random.choice(names[1:], slots - 1, replace=False))]
        views, has_photo = source.read(row, names, random), names[0] == PHOTO
        position = random.random() if recipe.random_crop else 0.5
        crop = Window.draw(random, recipe.smallest_crop)
        flip = recipe.flip and random.random() < 0.5
        varied = sample.is_repeat or not recipe.plain_first_pass
        painted = recipe.natural_colors and has_photo
        is_small_source = varied and (source.count or math.inf) < FEW_SCENES
        shear = torch.from_numpy(random.uniform(-recipe.warp, recipe.warp, (2, 2))).float() if is_small_source else None
        crops = []
        for slot, (name, values) in enumerate(views.items()):
            # Painting takes its colours pixel by pixel, so it needs the photo's own window.
            is_whole = not slot or painted or random.random() < recipe.whole_maps
            window = Window() if is_whole else Window.draw(random, recipe.smallest_window)
            kind, square = get_modality(name), crop.cut(crop_to_aspect(values, position=position))
            side = size if painted or name == PHOTO else max(size, min(2 * size, RENDER_SIZE))
            square = kind.flip(square) if flip else square
            if shear is not None and recipe.warp:  # at a size where picking the nearest pixel does not show
                square = affine_warp(kind.resize(square, (2 * max(side, RENDER_SIZE),) * 2), shear, kind)
            values = kind.fit(window.cut(square), (side, side))
            if kind.has_holes and random.random() < recipe.holes:
                values = with_holes(values, random.uniform(*HOLE_SHARES), random)
            gamma = math.exp(recipe.map_gamma * random.uniform(-1, 1)) if slot and varied and not painted else 1.0
            crops.append(_Crop(name, painted and slot > 0, values, gamma))
            info.present[slot], info.windows[slot] = True, window
        if is_small_source and has_photo and random.random() < recipe.night:
            crops[0] = crops[0]._replace(values=simulate_night(crops[0].values, random))
        sequence = zlib.crc32(repr((sample.source, str(row.get(SEQUENCE)))).encode())
        return crops, info._replace(
            has_photo=has_photo,
            place=(sequence, sample.position, source.reach),
            group=sample.source if recipe.group_by_source else 0,
            digests=scene_digests(source, row, names),
        )


def augment_colours(batch: MicroBatch, recipe: Recipe) -> Tensor:
    """The pictures as the model should see them. Scenes without a photo stay as they are."""
    first, *others = batch.pictures
    has_photo, uniforms = batch.field("has_photo")[:, None, None, None], batch.field("uniforms").T
    if recipe.brightness or recipe.saturation or recipe.hue or recipe.contrast:
        brightness, saturation, hue, contrast = 2 * uniforms[:PHOTOMETRIC_CHANGES] - 1
        changed = photometric(
            first,
            brightness=recipe.brightness * brightness,
            saturation=1 + recipe.saturation * saturation,
            hue=recipe.hue * hue,
            contrast=1 + recipe.contrast * contrast,
        )
        first = torch.where(has_photo, changed, first)
    if recipe.natural_colors:
        others = [
            torch.where(has_photo, mixup(natural_colors(maps[:, 0], first), first, recipe.mixup * uniform), maps)
            for maps, uniform in zip(others, uniforms[PHOTOMETRIC_CHANGES + 1 :], strict=True)
        ]
    return torch.stack([first, *others])
