"""Every setting of a run. The defaults are the `fast` recipe; a recipe file holds its differences from them."""

import dataclasses
import difflib
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from pydantic import ConfigDict, Field, ValidationError
from pydantic.dataclasses import dataclass

from ..bundled import RECIPES
from ..model.errors import InputError
from ..text import read_text

Count = Annotated[int, Field(gt=0)]
Positive = Annotated[float, Field(gt=0)]
Weight = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Decay = Annotated[float, Field(ge=0, lt=1)]
Size = Annotated[int, Field(ge=28, le=1036, multiple_of=14)]

_STRICT = ConfigDict(extra="forbid", allow_inf_nan=False)
_OTHER_SPELLINGS = {"learning_rate": "lr", "steps": "max_steps"}


@dataclass(frozen=True, config=_STRICT)
class Stage:
    """Training at one picture size, until a share of the run or a step, whichever comes first."""

    size: Size
    until_share: Share = 1.0
    until_step: Count | None = None


@dataclass(frozen=True, config=_STRICT)
class Recipe:
    """docs/training.md explains each setting."""

    # Length
    max_steps: Count | None = None
    max_seconds: Positive | None = None
    batch_size: Annotated[int, Field(ge=2, le=16_384)] | None = None
    stages: Annotated[tuple[Stage, ...], Field(min_length=1)] = (
        Stage(98, until_share=0.55, until_step=600),
        Stage(168, until_step=1200),
        Stage(224),
    )
    final_size: Size | None = None
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0

    # What learns
    frozen_share: Decay = 1 / 3
    frozen_blocks: Annotated[int, Field(ge=0)] | None = None
    new_blocks: Annotated[int, Field(ge=0, le=48)] = 0
    trained_layers: Literal["attention", "all"] = "attention"
    lora_rank: Count | None = None

    # Views
    max_views: Annotated[int, Field(ge=2)] | None = 3
    random_crop: bool = True
    smallest_crop: Annotated[float, Field(ge=0.2, le=1)] = 0.65
    flip: bool = True
    warp: Annotated[float, Field(ge=0, le=0.4)] = 0.17
    night: Share = 0.4
    smallest_window: Annotated[float, Field(ge=0.55, le=1)] = 0.7
    whole_maps: Share = 0.3
    holes: Share = 0.35
    map_gamma: Share = 0.3
    brightness: Share = 0.15
    saturation: Share = 0.5
    hue: Annotated[float, Field(ge=0, le=0.5)] = 0.05
    contrast: Share = 0.3
    plain_first_pass: bool = True
    natural_colors: bool = False
    mixup: Share = 0.0

    # Objective
    map_target: Literal["photo", "itself"] = "photo"
    photo_anchor_weight: Weight = 120.0
    map_anchor_weight: Weight = 6.0
    photo_cls_emphasis: Weight = 3.0
    target_smoothing: Share = 0.7
    distort_every: Count | None = 8
    cls_weight: Weight = 1.0
    patch_weight: Weight = 1.0
    mean_weight: Weight = 2.5
    gap_weight: Weight = 25.0
    patches: Count = 64
    patch_negatives: Count | None = 4096
    queue: Annotated[int, Field(ge=0, le=65_536)] = 256
    temperature: Annotated[float, Field(gt=0, le=100)] = 0.04
    patch_temperature_factor: Positive = 1.75
    learn_temperature: bool = False

    # Optimiser
    lr: Positive = 7e-5
    betas: tuple[Decay, Decay] = (0.5, 0.95)
    weight_decay: Weight = 0.0
    warmup_steps: Annotated[int, Field(ge=0)] = 3
    linear_decay: bool = True
    bfloat16: bool = True

    def count_frozen(self, blocks: int) -> int:
        """Of a backbone with this many blocks."""
        return min(blocks - 1, round(self.frozen_share * blocks)) if self.frozen_blocks is None else self.frozen_blocks


def load_recipe(recipe: str | PathLike | Recipe = "fast", **changes: Any) -> Recipe:
    """A recipe by name or from a YAML file, with `changes` on top. A file may start from `base: paper`.

    >>> load_recipe("paper", max_steps=100).photo_anchor_weight
    10.0
    """
    if isinstance(recipe, Recipe):
        return _changed(recipe, changes, "the settings")
    bundled = RECIPES / f"{str(recipe).lower()}.yaml"
    path = bundled if str(recipe).isalpha() and bundled.is_file() else Path(recipe).expanduser()
    if not path.is_file():
        raise InputError(f"no recipe {recipe}. Choose fast or paper, or give a YAML file.")
    settings = _read_settings(path)
    base = settings.pop("base", None)
    if base not in (None, "fast", "paper"):
        raise InputError(f"{path}: base is {base!r}. Choose fast or paper.")
    return _changed(_changed(load_recipe(base) if base else Recipe(), settings, str(path)), changes, "the settings")


def _changed(recipe: Recipe, changes: Mapping[str, Any], where: str) -> Recipe:
    known = [field.name for field in dataclasses.fields(recipe)]
    for key in changes:
        if key not in known:
            close = difflib.get_close_matches(key, known, 1)
            remedy = f"Did you mean {close[0]!r}?" if close else f"The keys are {', '.join(known)}."
            raise InputError(f"{where}: unknown recipe key {key!r}. {remedy}")
    try:
        return dataclasses.replace(recipe, **changes)
    except ValidationError as error:
        fault = error.errors()[0]
        key = ".".join(map(str, fault["loc"]))
        raise InputError(f"{where}: {key} is {fault['input']!r}. {fault['msg']}.") from None


def _read_settings(path: Path) -> dict[str, Any]:
    try:
        document = yaml.compose(read_text(path).replace("\xa0", " ").expandtabs(2), yaml.BaseLoader)
    except yaml.YAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if getattr(error, "problem_mark", None) else ""  # type: ignore[attr-defined]
        raise InputError(f"{path}{line}: not YAML ({getattr(error, 'problem', 'bad character')}).") from None
    if document is not None and not isinstance(document, yaml.MappingNode):
        raise InputError(f"{path}: not a recipe. Write one `key: value` per line, with a space after the colon.")
    try:
        return _plain(document, path) if document else {}
    except RecursionError:
        raise InputError(f"{path}: an alias refers to itself. Write the values out.") from None


def _plain(node: yaml.Node, path: Path) -> Any:
    """Scalars stay text for the recipe's types to read: YAML itself takes `1e-4` for a word and `010` for eight."""
    if isinstance(node, yaml.SequenceNode):
        return [_plain(item, path) for item in node.value]
    if isinstance(node, yaml.ScalarNode):
        text = node.value.strip().lower()
        return None if text in ("null", "none", "~") else text
    settings = {}
    for key_node, value in node.value:
        key = "_".join(str(key_node.value).lower().replace("-", " ").split())
        if (key := _OTHER_SPELLINGS.get(key, key)) in settings:
            raise InputError(f"{path}, line {key_node.start_mark.line + 1}: {key} is set twice. Keep one.")
        settings[key] = _plain(value, path)
    return settings
