"""Recordings as scenes, and as frames of one modality."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ....model.errors import InputError
from ....model.modalities import PHOTO, declare_sensor
from ...scenes import LeftOut, Scenes
from ..columns import Wanted
from ..listing import list_files
from ..pairing import from_views
from ..splits import choose_split, tenth_in_blocks
from .extraction import Unpacked, unpack
from .finding import Take, bags_in, first_path, take_at, videos_in
from .origins import split_address
from .streams import Request

logger = logging.getLogger(__name__)


@dataclass
class RecordedScenes(Scenes):
    report: list[str] = field(default_factory=list)  # each topic, and what was made of it


def from_recordings(
    name: str, takes: Sequence[Take], splits: Sequence[str | None], purpose: str, wanted: Wanted, derives: bool
) -> RecordedScenes:
    """Each recording is a sequence."""
    takes, split = choose_split(takes, splits, purpose, name)
    topics = tuple((declare_sensor(modality).name, topic) for modality, topic in (wanted.columns or {}).items())
    modalities = tuple(wanted.modalities)
    lone = PHOTO if derives else modalities[0] if len(modalities) == 1 else None
    unpacked, left_out = _unpack_all(takes, Request(modalities, topics, lone))
    listed = [
        (str(number), {m: path for m, path in views.items() if m in (*modalities, lone) or not modalities})
        for number, one in enumerate(unpacked)
        for views in one.scenes
    ]
    usable = [number for number, (_, views) in enumerate(listed) if len(views) > 1 or lone in views]
    scenes = from_views(name, [listed[number] for number in usable], is_video=True)
    held = None if split else tenth_in_blocks(len(listed))[usable]
    report = [line for one in unpacked for line in one.report]
    return RecordedScenes(name, scenes.rows, scenes.modalities, split, left_out=left_out, held=held, report=report)


def recorded_frames(place: Path, modality: str | None, thins: bool) -> list[Path]:
    """Of a recording, an address in one, or a folder of them. Without a modality, they must be photos."""
    recording, topic, time = (str(place), "", None) if place.exists() else split_address(str(place))
    name, take = modality or PHOTO, take_at(Path(recording), not place.exists())
    takes: list[Take]
    if isinstance(take, dict):
        [(named, path)] = take.items()
        if modality is None and named != PHOTO:
            raise InputError(f"{path} is named as {named}. Say what it is: --modality {named}, or --modality rgb.")
        takes = [{name: path}]
    elif take:
        takes = [take]
    elif not (takes := [*bags_in(place, files := list_files(place))]):
        videos = videos_in(place, files)
        is_sure = name != PHOTO and any(video.modality == name for video in videos)  # so the unnamed are photos
        videos = [video for video in videos if video.modality == name or not (video.modality or is_sure)]
        takes = [{name: Path(video.path)} for video in videos]
    request = Request((name,), ((name, topic),) if topic else (), name, False, thins, time, modality is None)
    unpacked = _unpack_all(takes, request)[0] if takes else []
    return [Path(views[name]) for one in unpacked for views in one.scenes]


def _unpack_all(takes: Sequence[Take], request: Request) -> tuple[list[Unpacked], list[LeftOut]]:
    """Among several, a recording that lacks the cameras is left out."""
    results = list(unpack(takes, request))
    unpacked = [result for result in results if isinstance(result, Unpacked)]
    empty = {str(first_path(t)): r for t, r in zip(takes, results, strict=True) if not isinstance(r, Unpacked)}
    if not unpacked:
        raise next(iter(empty.values()))
    for warning in (
        *(warning for one in unpacked for warning in one.warnings),
        *(f"Left out {error}" for error in empty.values()),
    ):
        logger.warning("%s", warning)
    return unpacked, [LeftOut(path, "has no frames to use") for path in empty]
