"""What a source holds, in words and as a contact sheet."""

import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import torch
from PIL import Image, ImageDraw
from torch import Tensor
from torchvision.transforms.v2.functional import to_pil_image

from ..model.errors import InputError
from ..utils.outputs import OutputFolder
from .previews import pictures_of
from .scenes import SEQUENCE, Scenes
from .sensors import describe_sensors
from .sources import Source, find_scenes, hold_back, require_usable
from .sources.recordings.sources import RecordedScenes
from .sources.recordings.streams import RecordingError

SHEET = "contact_sheet.png"
SCENES_READ, SCENES_SHOWN, FILES_NAMED = 200, 8, 5
SIZE, GAP, LABEL_HEIGHT = 224, 4, 26


def inspect(source: Source, purpose: str, output: str | None, everything: bool, overwrite: bool) -> Iterator[str]:
    """The lines of the summary. It ends in an error if the source has a fault to mend."""
    folder = OutputFolder(Path(output or tempfile.mkdtemp(prefix="omnivorous-")), "a contact sheet", [SHEET], overwrite)
    # Both parts of a source that we divide are looked at, unless the test part is asked for.
    try:
        scenes = find_scenes(replace(source, hold_out=source.hold_out and purpose == "test"), purpose)
    except RecordingError as error:
        yield from error.report
        raise
    yield from scenes.report if isinstance(scenes, RecordedScenes) else ()
    describe_sensors([scenes], {})
    test = replace(scenes)
    hold_back(test, source, "test")
    named = sys.maxsize if everything else FILES_NAMED
    yield from _found(scenes, test)
    for reason in dict.fromkeys(left.reason for left in scenes.left_out):
        yield from _listing("Left out", [f"{x.path} {reason}" for x in scenes.left_out if x.reason == reason], named)

    limit = sys.maxsize if everything else SCENES_READ
    stride = max(1, min(scenes.count or 0, limit) // SCENES_SHOWN)
    shown: list[dict[str, Tensor]] = []
    problems, read = [], 0
    for read, pictures in enumerate(
        pictures_of(scenes, limit, SIZE, torch.device("cpu")) if scenes.modalities else (), 1
    ):
        if isinstance(pictures, str):
            problems.append(pictures)
        elif len(shown) < SCENES_SHOWN and read > stride * len(shown):
            shown.append(pictures)
    yield f"Read {read} scenes" + ("." if everything or read == scenes.count else "; --all reads every one.")
    yield from _listing("Unusable", problems, named)
    if shown:
        with folder.writing() as staging:
            contact_sheet(shown, scenes.modalities).save(staging / SHEET)
        yield f"Contact sheet: {folder.path / SHEET}"
    require_usable(scenes, source)
    if problems:
        raise InputError(f"{len(problems)} of the {read} scenes read are unusable. They are listed above.")


def contact_sheet(scenes: list[dict[str, Tensor]], modalities: list[str]) -> Image.Image:
    """A row per modality and a column per scene."""
    width, height = SIZE + GAP, SIZE + LABEL_HEIGHT
    sheet = Image.new("RGB", (len(scenes) * width + GAP, len(modalities) * height + GAP), "white")
    for row, modality in enumerate(modalities):
        ImageDraw.Draw(sheet).text((GAP, row * height + GAP), modality, "black", font_size=17)
        for column, pictures in enumerate(scenes):
            if modality in pictures:
                sheet.paste(to_pil_image(pictures[modality]), (column * width + GAP, row * height + LABEL_HEIGHT))
    return sheet


def _found(scenes: Scenes, test: Scenes) -> Iterator[str]:
    size = "a stream of scenes" if scenes.count is None else f"{scenes.total or scenes.count} scenes"
    if scenes.count and SEQUENCE in scenes.rows.column_names and not scenes.held_back:
        sequences = len(set(scenes.rows.select_columns([SEQUENCE])[:][SEQUENCE]))
        size += f" in {sequences} sequences" * (sequences > 1)
    yield f"{scenes.name}: {size}" + (f" ({scenes.split} split)" if scenes.split and not scenes.held_back else "")
    if test.held_back:
        yield f"It has no split, so {test.count or 'a tenth'} are held back for testing."
    counts = scenes.presence().sum(0) if scenes.count else [""] * len(scenes.modalities)
    yield from (f"  {modality:10} {count}" for modality, count in zip(scenes.modalities, counts, strict=True))


def _listing(title: str, lines: list[str], limit: int) -> Iterator[str]:
    if lines:
        yield f"{title}: {len(lines)}"
        yield from (f"  {line}" for line in lines[:limit])
    if len(lines) > limit:
        yield f"  and {len(lines) - limit} more"
