"""`register`: a rig from a user's frames. It is here because a stock model gets the ready model's adapter."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path

from ..checkpoints.matchers import load_matcher
from ..data.cameras.applying import frames_folder, write_registered
from ..data.cameras.rig import Rig, load_rig
from ..data.scenes import Scenes
from ..data.sources import Location, Source, as_sources, find_scenes, require_usable
from ..matching.contact_sheet import draw_sheet
from ..matching.registration import Registration
from ..model.errors import InputError
from ..model.modalities import get_modality
from ..model.provenance import load_sensors
from ..utils.devices import Device
from ..utils.outputs import OutputFolder

logger = logging.getLogger(__name__)


def register(
    model: str | PathLike,
    data: Source | Location,
    output: str | PathLike = "rig.json",
    *,
    calibration: Mapping[str, str | PathLike] | None = None,
    apply: str | PathLike | None = None,
    per_frame: bool = False,
    max_scenes: int = 48,
    precision: str = "auto",
    device: Device = None,
    overwrite: bool = False,
) -> Rig:
    """Fit a transform for each camera, and write them to `output`, with a contact sheet beside it.

    `calibration` has a file per modality. `apply` is a folder for the registered frames; if `data` has a rig
    already, that one is applied, and nothing is fitted. docs/rigs.md explains the rest.
    """
    [source], path = as_sources(data), Path(output).expanduser()
    if source.location is None:
        raise InputError("register needs --data: generated scenes are registered already.")
    if source.rig and (not apply or calibration or per_frame):
        raise InputError(
            "with --rig, register only writes frames to the folder of --apply. Leave --rig out to fit anew."
        )
    load_sensors(model)
    parts = _splits(replace(source, rig=None, hold_out=False, derive=()))
    frames = frames_folder(Path(apply).expanduser(), parts[0].name, overwrite) if apply else None
    if source.rig:
        rig = load_rig(source.rig)
    else:
        files = {get_modality(name).name: Path(file).expanduser() for name, file in (calibration or {}).items()}
        if absent := [name for name in files if name not in parts[0].modalities]:
            raise InputError(
                f"{parts[0].name} has no {absent[0]} to calibrate. It has {', '.join(parts[0].modalities)}."
            )
        if path.is_dir():
            raise InputError(f"{path} is a folder. Give a file's name as --output, such as rig.json.")
        sheet = path.with_suffix(".overlays.png")
        folder = OutputFolder(path.parent, "a rig", [path.name, sheet.name], overwrite)
        matcher = load_matcher(model, precision=precision, device=device)
        rig = Registration(matcher, parts, files, max_scenes, per_frame).fit()
        _report(rig)
    for scenes in parts:
        scenes.mount(rig)
    if not source.rig:
        with folder.writing() as staging:
            (staging / path.name).write_text(rig.model_dump_json(indent=2) + "\n", encoding="utf-8")
            draw_sheet(parts[0]).save(staging / sheet.name)
        logger.info("Check the overlays in %s, and then add --rig %s to --data", sheet, path)
    if frames:
        logger.info("Wrote %d registered scenes to %s", write_registered(parts, frames), frames.path)
    return rig


def _splits(source: Source) -> list[Scenes]:
    """Each once, and the one for training first."""
    parts = [find_scenes(source, "test")]
    for purpose in ("validation", "train") if parts[0].split else ():
        with suppress(InputError):  # the source may have no such part
            if (scenes := find_scenes(source, purpose)).split not in [part.split for part in parts]:
                parts.insert(0, scenes)
    for scenes in parts:
        require_usable(scenes, source)
    return parts


def _report(rig: Rig) -> None:
    for name, camera in rig.follows.items():
        logger.info("%s lines up with %s, and moves with it", name, camera)
    for name, fit in rig.fits.items():
        logger.info(
            "%s: matched %d of %d frames, of which %d agree on one transform; points fit %s to %.1f px",
            *(name, fit.matched, fit.tried, fit.agreeing, rig.reference, fit.error),
        )
        if own := sum(frame.homography is not None for frame in rig.frames.get(name, {}).values()):
            causes = "as when the cameras are hand-held or out of step, or parallax is large"
            logger.info("%s: frames disagree, %s, so %d have a transform of their own", name, causes, own)
        if lost := len(rig.frames.get(name, {})) - own:
            logger.info("%s: %d frames could not be registered, and will be left out", name, lost)
        if fit.parallax:
            logger.warning(
                "%s: the parallax is too large for a homography: parts of the frames stay over a third of a patch "
                "apart. Use distant scenes, or reproject by depth. If a lens bends lines, pass --calibration.",
                name,
            )
