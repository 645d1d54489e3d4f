"""Every setting of a run. The defaults are the `fast` recipe; a recipe file holds its differences from them."""

import dataclasses
import difflib
import reprlib
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import ConfigDict, Field, ValidationError
from pydantic.dataclasses import dataclass

from ..model.errors import InputError
from ..utils.bundled import RECIPES
from ..utils.text import read_utf8

Count = Annotated[int, Field(gt=0)]
Positive = Annotated[float, Field(gt=0)]
Weight = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Decay = Annotated[float, Field(ge=0, lt=1)]
Size = Annotated[int, Field(ge=28, le=1036, multiple_of=14)]

MAX_BYTES = 100_000
_STRICT = ConfigDict(extra="forbid", allow_inf_nan=False)
_OTHER_SPELLINGS = {"learning_rate": "lr", "steps": "max_steps"}


@dataclass(frozen=True, config=_STRICT)
class Stage:
    """Training at one picture size, until a share of the run or a step, whichever comes first."""

    size: Size
    until_share: Share = 1.0
    until_step: Count | None = None


def _setting(default: Any, meaning: str, **bounds: Any) -> Any:
    return Field(default, description=meaning, **bounds)


_STAGES = (Stage(98, until_share=0.55, until_step=600), Stage(168, until_step=1200), Stage(224))


@dataclass(frozen=True, config=_STRICT)
class Recipe:
    # Length
    max_steps: int | None = _setting(None, "train this many steps; a seed then repeats the run", gt=0, le=10**9)
    max_seconds: Positive | None = _setting(None, "fit the run, reading included, into this time")
    batch_size: int | None = _setting(None, "scenes per step, over all processes", ge=2, le=16_384)
    stages: tuple[Stage, ...] = _setting(
        _STAGES, "the picture sizes, each until a share of the run or a step", min_length=1
    )
    final_size: Size | None = _setting(None, "train the last tenth at this size, such as 448")
    refiner_share: float = _setting(0.04, "the share of the run that tunes the refiner of matches", ge=0, le=0.9)
    group_by_source: bool = _setting(True, "draw each source in runs, and compare its scenes among themselves")
    seed: int = _setting(0, "of every random choice", ge=0, lt=2**32)

    # What learns
    cold_start: bool = _setting(False, "start from the stock weights, not from the ready model")
    frozen_share: Decay = _setting(1 / 3, "the share of the blocks in the frozen trunk")
    frozen_blocks: int | None = _setting(None, "the number of blocks in the trunk, in place of their share", ge=0)
    new_blocks: int = _setting(0, "freeze the whole backbone, and train this many new blocks on top", ge=0, le=48)
    trained_layers: Literal["attention", "all"] = _setting("attention", "the weight matrices that learn")
    lora_rank: int | None = _setting(None, "train the adapter through LoRA of this rank", gt=0, le=1024)

    # Views
    max_views: int | None = _setting(3, "per scene and step: the first, and a random choice of the rest", ge=2)
    random_crop: bool = _setting(True, "take a random square of the frame, not the centre one")
    smallest_crop: float = _setting(0.65, "all views zoom into a square of at least this side", ge=0.2, le=1)
    flip: bool = _setting(True, "mirror half of the scenes")
    warp: float = _setting(0.17, "in a small source, the most that a scene is turned or sheared", ge=0, le=0.4)
    night: Share = _setting(0.4, "in a small source, the share of photos that are darkened and given lamps")
    smallest_window: float = _setting(0.7, "each map has its own window, of at least this side", ge=0.55, le=1)
    whole_maps: Share = _setting(0.3, "the share of maps that keep the whole square")
    holes: Share = _setting(0.35, "the share of depth maps that lose blobs of their area")
    map_gamma: Share = _setting(0.3, "a map's picture is raised to a power between exp(-this) and exp(this)")
    brightness: Share = _setting(0.15, "the most that is added to a photo, or taken from it")
    saturation: Share = _setting(0.5, "the most by which a photo's saturation is scaled, either way")
    hue: float = _setting(0.05, "the largest turn of a photo's hue, either way", ge=0, le=0.5)
    contrast: Share = _setting(0.3, "the most by which a photo's contrast is scaled, either way")
    plain_first_pass: bool = _setting(True, "colour changes, gamma, warps and nights start with the second epoch")
    natural_colors: bool = _setting(False, "paint maps with their photo's colours")
    mixup: Share = _setting(0.0, "blend up to this much of the photo into a painted map")

    # Objective
    map_target: Literal["photo", "itself"] = _setting("photo", "whose teacher features a map is anchored to")
    photo_anchor_weight: Weight = _setting(120.0, "of the anchor loss on photos; raise it to keep more of DINOv2")
    map_anchor_weight: Weight = _setting(6.0, "of the anchor loss on maps")
    photo_cls_emphasis: Weight = _setting(3.0, "the weight of CLS against the patches in a photo's anchor loss")
    target_smoothing: Share = _setting(0.7, "blend the teacher's patches this far with their 3 x 3 neighbourhood")
    distort_every: Count | None = _setting(8, "one photo in this many is also anchored in a strongly augmented copy")
    cls_weight: Weight = _setting(1.0, "of InfoNCE on CLS")
    patch_weight: Weight = _setting(1.0, "of InfoNCE on the sampled patches")
    mean_weight: Weight = _setting(2.5, "of InfoNCE on the patch mean")
    gap_weight: Weight = _setting(25.0, "of the loss on the gap between the means of maps and of photos")
    gap_shrinkage: Share = _setting(0.0, "the maps' mean leaves out this share of what all photos have in common")
    patches: Count = _setting(64, "sampled from each view, for both losses")
    patch_negatives: Count | None = _setting(4096, "about the most negatives that a patch meets in a large batch")
    queue: int = _setting(256, "earlier scenes kept as negatives for CLS and the patch mean", ge=0, le=65_536)
    temperature: float = _setting(0.04, "of InfoNCE", gt=0, le=100)
    patch_temperature_factor: Positive = _setting(1.75, "patches use this multiple of the temperature")
    learn_temperature: bool = _setting(False, "train the temperature too, clipped at 100")

    # Optimiser
    lr: Positive = _setting(7e-5, "AdamW's learning rate")
    betas: tuple[Decay, Decay] = _setting((0.5, 0.95), "AdamW's decay rates of its two moments")
    weight_decay: Weight = _setting(0.0, "AdamW's weight decay")
    warmup_steps: int = _setting(3, "the learning rate rises over this many steps", ge=0)
    linear_decay: bool = _setting(True, "the learning rate falls to 0 at the end of the run")
    bfloat16: bool = _setting(True, "mixed precision where the device is fast in it: bfloat16, or else float16")

    def count_frozen(self, blocks: int) -> int:
        """Of a backbone with this many blocks."""
        return min(blocks - 1, round(self.frozen_share * blocks)) if self.frozen_blocks is None else self.frozen_blocks


# The ready model has already moved from the teacher, so a run from it holds photos more firmly, unless told otherwise.
# It has also learnt what the smallest pictures can teach.
WARM_DEFAULTS: dict[str, Any] = {
    "photo_cls_emphasis": 7.0,
    "distort_every": 4,
    "warmup_steps": 6,
    "stages": (Stage(140, until_share=0.7, until_step=800), Stage(196, until_step=1600), Stage(224)),
}


def meaning_of(setting: str) -> str:
    return Recipe.__pydantic_fields__[setting].description  # type: ignore[attr-defined]


def load_recipe(recipe: str | PathLike | Recipe = "fast", **changes: Any) -> Recipe:
    """A recipe by name or from a YAML file, with `changes` on top. A file may start from `base: paper`.

    >>> load_recipe("paper", max_steps=100).photo_anchor_weight
    10.0
    """
    return dataclasses.replace(Recipe(), **chosen_settings(recipe, **changes))


def chosen_settings(recipe: str | PathLike | Recipe, **changes: Any) -> dict[str, Any]:
    """Those that the user asked for, and that are not merely defaults."""
    if isinstance(recipe, Recipe):
        defaults = dataclasses.asdict(Recipe())
        settings = {key: value for key, value in dataclasses.asdict(recipe).items() if value != defaults[key]}
        return settings | _checked(changes, "the settings")
    bundled = RECIPES / f"{str(recipe).lower()}.yaml"
    path = bundled if str(recipe).isalpha() and bundled.is_file() else Path(recipe).expanduser()
    if not path.is_file():
        raise InputError(f"no recipe {recipe}. Choose fast, paper or ready, or give a YAML file.")
    settings = _read_settings(path)
    if (base := settings.pop("base", None)) not in (None, "fast", "paper"):
        raise InputError(f"{path}: base is {reprlib.repr(base)}. Choose fast or paper.")
    return (chosen_settings(base) if base else {}) | _checked(settings, str(path)) | _checked(changes, "the settings")


def _checked(changes: Mapping[str, Any], where: str) -> dict[str, Any]:
    known = [field.name for field in dataclasses.fields(Recipe)]
    for key in changes:
        if key not in known:
            close = difflib.get_close_matches(key, known, 1)
            remedy = f"Did you mean {close[0]!r}?" if close else f"The keys are {', '.join(known)}."
            raise InputError(f"{where}: unknown recipe key {key!r}. {remedy}")
    try:
        return {key: value for key, value in dataclasses.asdict(Recipe(**changes)).items() if key in changes}
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(map(str, fault["loc"]))
        raise InputError(f"{where}: {key} is {reprlib.repr(fault['input'])}. {fault['msg']}.") from None


class _Loader(yaml.BaseLoader):
    """Scalars stay text for the recipe's types to read: YAML itself takes `1e-4` for a word and `010` for eight."""

    def construct_scalar(self, node: Any) -> Any:
        text = super().construct_scalar(node).strip().lower()
        return None if text in ("null", "none", "~") else text

    def construct_mapping(self, node: Any, deep: bool = False) -> dict:
        settings = {}
        for place, (name, value) in zip(node.value, self.construct_pairs(node, deep), strict=True):
            key = "_".join(name.replace("-", " ").split()) if isinstance(name, str) else reprlib.repr(name)
            if (key := _OTHER_SPELLINGS.get(key, key)) in settings:  # YAML would keep the last in silence
                raise yaml.MarkedYAMLError(problem=f"{key} is set twice", problem_mark=place[0].start_mark)
            settings[key] = value
        return settings


def _read_settings(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES:,} bytes, and no recipe. Check the path.")
    try:
        settings = yaml.load(read_utf8(path).replace("\xa0", " ").expandtabs(2), _Loader) or {}
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{path}, line {line}: {error.problem}. That is not YAML that we can use; mend it.") from None
    except yaml.YAMLError, RecursionError:
        raise InputError(f"{path}: not YAML, or nested too deeply. Write one `key: value` per line.") from None
    if not isinstance(settings, dict):
        raise InputError(f"{path}: not a recipe. Write one `key: value` per line, with a space after the colon.")
    return settings
