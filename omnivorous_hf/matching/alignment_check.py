"""The check before training: views that do not line up would teach the model wrong pairs of patches.

It stops a run only on evidence that the views line up better elsewhere. Sensors that show nothing alike pass.
"""

import dataclasses
import logging
import shlex
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from os import PathLike

import numpy as np
import torch
from torch import Tensor

from ..data.scenes import Row, Scenes, ShapesDiffer
from ..data.sources import Data, Source, as_sources
from ..model.errors import InputError
from ..model.modeling_omnivorous import OmnivorousDinov2Model
from ..utils.prefetching import prefetch
from .edges import (
    CLEAR,
    PATCHES,
    SIGNIFICANT,
    Fields,
    best_shift,
    best_zoom,
    edge_field,
    lines_up,
    thumbnail,
    thumbnail_size,
)
from .matcher import Matcher
from .pairs import Pair

FIRST_SCENES, ALL_SCENES, FEWEST_SCENES, MATCHED_SCENES = 8, 48, 4, 6
SMALLEST_SIDE = 48
TOLERATED, TOLERATED_UNDER_RIG = 1 / 4, 1 / 2  # in patches
MARGIN = 1.4  # by which evidence must beat chance
NOT_FOR_REGISTER = ("location", "weight", "hold_out", "derive", "rig", "registered")

logger = logging.getLogger(__name__)


def require_registered(data: Data, sources: Sequence[Scenes], model: OmnivorousDinov2Model, name: str) -> None:
    """`sources` were loaded from `data`. `name` is the model's, for the command that the error gives."""
    for source, scenes in zip(as_sources(data), sources, strict=True):
        if not scenes.registered and (fault := _find_fault(scenes, model)):
            raise InputError(
                f"{scenes.name}: the views are not registered{' under this rig' if scenes.rig else ''}: {fault}. "
                f"Run\n  {_register_command(source, scenes, name)}\n"
                "and train with --rig rig.json. To train on them as they are, pass --registered."
            )


def _find_fault(scenes: Scenes, model: OmnivorousDinov2Model) -> str | None:
    read = list(_read(scenes, FIRST_SCENES))
    if 2 * sum(isinstance(views, ShapesDiffer) for views in read) > len(read):
        return "they differ in shape"
    if not (doubted := [pair for pair, fields in _fields(read).items() if not lines_up(fields)]):
        return None
    matcher = cache(lambda: Matcher(model))
    for (first, second), fields in _fields(_read(scenes, ALL_SCENES)).items():
        if (first, second) not in doubted:
            continue
        distance = _by_shifts(fields) or _by_zooms(fields)
        if distance is None and not scenes.rig:
            distance = _by_matching(scenes, first, second, matcher())
        if distance is None:
            logger.info(
                "%s: cannot tell whether %s lines up with %s; taking it that it does", scenes.name, second, first
            )
        elif distance > (TOLERATED_UNDER_RIG if scenes.rig else TOLERATED):
            return f"{second} lies about {distance / PATCHES:.0%} of the frame's shorter side off {first}"
    return None


def _read(scenes: Scenes, limit: int) -> Iterator[dict[str, Tensor] | InputError]:
    """The stored views: those that are derived line up anyway."""

    def read(scene: int | Row) -> dict[str, Tensor] | InputError:
        try:
            row = scenes.fetch(scene)
            return scenes.read(row, [name for name in scenes.present(row) if row.get(name) is not None])
        except InputError as error:  # training names and counts these
            return error

    results = prefetch(read, scenes.spread(limit), torch.device("cpu"), ahead=4)
    return (result for result in results if not isinstance(result, str))


def _fields(read: Iterable[dict[str, Tensor] | InputError]) -> dict[tuple[str, str], Fields]:
    """For each view that is large enough to judge, its edges and those of its scene's first view."""
    found, size = defaultdict(list), None
    for views in (views for views in read if isinstance(views, dict)):
        large = {name: values for name, values in views.items() if min(values.shape[1:]) >= SMALLEST_SIDE}
        if len(large) > 1:
            first, *others = large
            size = size or thumbnail_size(large[first])
            fields = {name: edge_field(thumbnail(values, name, size)) for name, values in large.items()}
            for name in others:
                found[first, name].append((fields[first], fields[name]))
    return {pair: fields for pair, fields in found.items() if len(fields) >= FEWEST_SCENES}


def _mismatched(fields: Fields) -> Fields:
    """Each view beside another scene's, to show what chance gives on this data."""
    return [(first, fields[number - len(fields) // 2][1]) for number, (first, _) in enumerate(fields)]


def _by_shifts(fields: Fields) -> float | None:
    """The mean distance, if most frames show theirs."""
    chance = np.quantile([best_shift(*pair).strength for pair in _mismatched(fields)], 0.75)
    peaks = [best_shift(*pair) for pair in fields]
    distances = [peak.distance for peak in peaks if peak.strength > max(CLEAR, MARGIN * chance)]
    return float(np.mean(distances)) if 2 * len(distances) > len(fields) else None


def _by_zooms(fields: Fields) -> float | None:
    """Evidence that is too faint in one frame adds up over the frames of a rigid rig."""
    peak, unmoved = best_zoom(fields)
    if peak.strength < SIGNIFICANT:
        return None
    if peak.strength < MARGIN * unmoved:
        return 0
    return peak.distance if peak.strength > MARGIN * best_zoom(_mismatched(fields))[0].strength else None


def _by_matching(scenes: Scenes, first: str, second: str, matcher: Matcher) -> float | None:
    """For turned, much enlarged or hand-held cameras. The edges must bear out the matcher, twice."""
    distances = []
    for views in _read(scenes, MATCHED_SCENES):
        if isinstance(views, dict) and views.keys() >= {first, second}:
            found, pair = (
                matcher.match_values(views[second], views[first], (second, first)),
                Pair.of(views, first, second),
            )
            if found.homography is not None:
                if pair.agreement(found.homography) > max(CLEAR, 2 * pair.agreement(pair.stretching)):
                    distances.append(pair.distance(found.homography, pair.stretching))
                if len(distances) == 2:
                    return min(distances)
    return None


def _register_command(source: Source, scenes: Scenes, model: str) -> str:
    is_named = isinstance(source.location, str | PathLike | Mapping)
    words = ["omnivorous", "register", model, "--data", scenes.name if is_named else "DATA"]
    for field in dataclasses.fields(source):
        if field.name not in NOT_FOR_REGISTER and (value := getattr(source, field.name)) and value != field.default:
            value = [f"{key}={item}" for key, item in value.items()] if isinstance(value, Mapping) else value
            text = (
                ",".join(item for item in value if item not in scenes.derived)
                if isinstance(value, list | tuple)
                else str(value)
            )
            words += [f"--{field.name.replace('_', '-')}", *([] if value is True else [text])]
    return shlex.join([*words, "--output", "rig.json"])
