"""From one recording to files of its frames: the steps, and what is kept of them."""

import json
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ....model.errors import InputError, missing_library
from ....model.modalities import MODALITIES, PHOTO
from ..timestamps import NANOSECONDS
from .cache import cached, key_of, reserve
from .finding import Take, files_of, first_path
from .origins import Origin, seconds
from .streams import Frames, RecordingError, Request, Stream
from .synchronising import synchronise, tolerance
from .unpacking import Unpacker

RECORD = "frames.json"


class Unpacked(NamedTuple):
    scenes: list[dict[str, str]]  # a path by modality
    report: list[str]
    warnings: list[str]


def unpack(takes: Sequence[Take], request: Request) -> Iterator[Unpacked | RecordingError]:
    """From the cache, if it has them. A take that holds nothing of use gives the reason."""
    takes = [
        _absolute(take) if isinstance(take, Path) else {m: _absolute(p) for m, p in take.items()} for take in takes
    ]
    # With this code, so that what another release unpacked is not used.
    settings = key_of(sorted(Path(__file__).parent.rglob("*.py")), (request, request.modalities or list(MODALITIES)))
    keys = [key_of(files_of(take), (take, settings)) for take in takes]
    reserve(keys)
    for take, key in zip(takes, keys, strict=True):
        try:
            entry = cached(key, partial(_fill, take, request))
        except RecordingError as error:
            if not error.is_empty:
                raise
            yield error
            continue
        name, scenes, report, warnings = json.loads((entry / RECORD).read_bytes())
        paths = [{m: os.path.join(entry, name, m, file) for m, file in views.items()} for views in scenes]
        yield Unpacked(paths, report, warnings)


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))


def _fill(take: Take, request: Request, entry: Path) -> None:
    with tempfile.TemporaryDirectory(dir=entry) as scratch:
        recording = _open(take, request, Path(scratch))
        chosen, colour, report = recording.choose(request)
        streams, is_lone = list(chosen.values()), next(iter(chosen), "") == request.lone
        if len(streams) < 2 and not is_lone:
            raise RecordingError(
                _no_second_view(take, chosen, request) + " It was cut off." * bool(recording.damaged),
                report,
                is_empty=True,
            )
        frames, warnings = synchronise(streams, is_lone)
        if request.time is not None:
            frames = _only_frame(streams[0], request.time)
        lay, note = (
            recording.calibration.projection(chosen["depth"], colour) if colour and "depth" in chosen else (None, "")
        )
        folder = entry / f"{Path(streams[0].recording).name[:50]}.frames"
        modified = max(file.stat().st_mtime_ns for file in files_of(take))
        unpacker = Unpacker(folder, {stream: name for name, stream in chosen.items()}, lay, modified)
        unpacker.unpack(recording.read(frames, unpacker.modalities), frames, request.thins)
    scenes = [views for _, views in sorted(unpacker.scenes.items()) if len(views) > 1 or request.lone in views]
    if not scenes:
        cause = unpacker.problems[0] if unpacker.problems else _nothing_pairs(streams, bool(recording.damaged))
        raise RecordingError(cause, report, is_empty=True)
    warnings += [f"{path} was cut off or is damaged. What it holds is used." for path in sorted(recording.damaged)]
    if problems := unpacker.problems:
        warnings.append(f"Left out {len(problems)} frame(s) that cannot be read, such as {problems[0]}")
    spare = [f"{count} of {name}" for name, stream in chosen.items() if (count := (frames[stream] < 0).sum())]
    report += [f"  {note}"] * bool(note)
    report += [f"  Frames with no partner near enough in time: {', '.join(spare)}."] * bool(spare and len(chosen) > 1)
    report += [f"  Thinned out {unpacker.thinned} that barely differ from the last."] * bool(unpacker.thinned)
    (entry / RECORD).write_text(json.dumps([folder.name, scenes, report, warnings]))


def _open(take: Take, request: Request, scratch: Path) -> Any:
    module, job, library = (".ros.bags", "a bag", "rosbags") if isinstance(take, Path) else (".videos", "a video", "av")
    try:
        reader = import_module(module, __package__)
    except ImportError as error:
        raise missing_library(f"reading {job}", library, "'omnivorous-hf[recordings]'") from error
    return reader.Bag(take, scratch) if isinstance(take, Path) else reader.Videos(take, request)


def _no_second_view(take: Take, chosen: Mapping[str, Stream], request: Request) -> str:
    found = "".join(f" It has {name}{f' in {s.topic}' * bool(s.topic)}." for name, s in chosen.items())
    absent = [name for name in (request.lone, *request.modalities) if name and name not in chosen]
    if isinstance(take, Path):
        other = "Name the topics with --columns rgb=TOPIC,thermal=TOPIC"
    else:
        other = "Give a video per modality, as in rgb=a.mp4,thermal=b.mp4"
    derive = ", or make up partners with --derive thermal,seg" * (PHOTO in chosen)
    return f"{first_path(take)}: found no {absent[0] if absent else 'second view'}.{found} {other}{derive}."


def _nothing_pairs(streams: list[Stream], is_damaged: bool) -> str:
    if len(streams) == 1:
        return f"{streams[0].recording}: no frame can be decoded. Replace it."
    spans = " and ".join(f"{s.name} runs from {seconds(min(s.times))} to {seconds(max(s.times))} s" for s in streams)
    limit = tolerance(*(np.unique(stream.times) for stream in streams[:2])) / 1e6
    cause = "It was cut off too early." if is_damaged else "Record the cameras together, with one clock."
    return f"{streams[0].recording}: no two frames are within {limit:.3g} ms of each other, as {spans}. {cause}"


def _only_frame(stream: Stream, time: int) -> Frames:
    """The nearest, as a time may have been rounded."""
    times = np.asarray(stream.times)
    if not min(stream.times) - NANOSECONDS <= time <= max(stream.times) + NANOSECONDS:
        span = f"{seconds(min(stream.times))} to {seconds(max(stream.times))}"
        raise InputError(f"{Origin(stream.recording, stream.topic, time)}: no such frame. The times run from {span}.")
    return {stream: np.where(np.arange(len(times)) == np.abs(times - time).argmin(), 0, -1)}
