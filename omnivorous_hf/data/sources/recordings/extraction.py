"""From one recording to files of its frames: the steps, and what is kept of them."""

import json
import os
import shlex
import tempfile
from collections.abc import Iterator, Mapping
from functools import partial
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ....model.errors import InputError, missing_library
from ....model.modalities import MODALITIES, PHOTO, in_table_order
from ..timestamps import NANOSECONDS
from .cache import cached, key_of
from .finding import METADATA, SIDE_FILES, Take, first_path, parts_of
from .origins import Origin, seconds
from .streams import Frames, Stream
from .synchronising import synchronise, tolerance
from .topics import OPTIONS_SHOWN, Guess, columns_option, find_topic, guess_modalities, options_for
from .unpacking import Unpacker

if TYPE_CHECKING:
    from .bags import Bag

VERSION = 1  # of what is unpacked
RECORD = "frames.json"


class Request(NamedTuple):
    modalities: tuple[str, ...] = ()  # none stands for all
    topics: tuple[tuple[str, str], ...] = ()  # by modality
    lone: str | None = None  # the modality whose frames need no partner
    is_scenes: bool = True  # or else the frames of one modality, which has no --columns to choose it
    thins: bool = True
    time: int | None = None  # of the only frame that is wanted
    is_assumed: bool = False  # the user named no modality


class Unpacked(NamedTuple):
    scenes: list[dict[str, str]]  # a path by modality
    report: list[str]
    warnings: list[str]


class RecordingError(InputError):
    """With the `report` of what the recording holds."""

    def __init__(self, message: str, report: list[str] | None = None, is_empty: bool = False) -> None:
        super().__init__(message)
        self.report, self.is_empty = report or [], is_empty


def unpack(take: Take, request: Request) -> Unpacked:
    if isinstance(take, Path):
        take = Path(os.path.abspath(take))
        files = [part.with_name(part.name + side) for part in parts_of(take) for side in ("", *SIDE_FILES)]
        files = [file for file in (*files, take / METADATA) if file.is_file()]
    else:
        take = {modality: Path(os.path.abspath(path)) for modality, path in take.items()}
        files = list(take.values())
    try:
        key = key_of(files, (VERSION, version("omnivorous-hf"), take, request, request.modalities or list(MODALITIES)))
    except OSError as error:
        raise InputError(f"{error.filename}: cannot be read ({error.strerror}). Check the path.") from None
    entry = cached(key, partial(_fill, take, request, max(file.stat().st_mtime_ns for file in files)))
    record = json.loads((entry / RECORD).read_bytes())
    folder = entry / record["folder"]
    scenes = [{name: os.path.join(folder, name, file) for name, file in views.items()} for views in record["scenes"]]
    return Unpacked(scenes, record["report"], record["warnings"])


def _fill(take: Take, request: Request, modified: int, entry: Path) -> None:
    with tempfile.TemporaryDirectory(dir=entry) as scratch:
        lays, notes = {}, []
        if isinstance(take, Path):
            recording = _reader("bags").Bag(take, Path(scratch))
            chosen, colour, report = _choose(recording, request)
            if colour and "depth" in chosen:
                lay, note = recording.calibration.projection(chosen["depth"], colour)
                lays, notes = {chosen["depth"]: lay} if lay else {}, [note]
        else:
            names = in_table_order(
                name for name in take if name in (request.modalities or take) or name == request.lone
            )
            recording = _reader("videos").Videos({name: take[name] for name in names})
            chosen = recording.streams
            report = [_line(stream, name) for name, stream in chosen.items()]
        streams, is_lone = list(chosen.values()), next(iter(chosen), "") == request.lone
        if len(streams) < 2 and not is_lone:
            raise RecordingError(_no_second_view(take, chosen, request), report, is_empty=True)
        if request.is_assumed and streams[0].pixel == "values" and not streams[0].topic:
            raise InputError(f"{streams[0].name} has one channel of more than 8 bits. Pass its --modality.")
        frames, warnings = synchronise(streams, is_lone)
        if request.time is not None:
            frames = _only_frame(streams[0], request.time)
        folder = entry / f"{Path(streams[0].recording).name[:100]}.frames"
        unpacker = Unpacker(folder, {stream: name for name, stream in chosen.items()}, lays, modified)
        unpacker.unpack(recording.read(frames, unpacker.modalities), frames, request.thins)
    scenes = [views for _, views in sorted(unpacker.scenes.items())]
    scenes = [views for views in scenes if len(views) > 1 or request.lone in views]
    problems = [f"{address}: {problem}" for address, problem in unpacker.problems.items()]
    if not scenes:
        raise RecordingError(problems[0] if problems else _nothing_pairs(streams, bool(recording.damaged)), report)
    warnings += [
        f"{path} was cut off or is damaged. What it still holds is used." for path in sorted(recording.damaged)
    ]
    if problems:
        warnings.append(f"Left out {len(problems)} frame(s) that cannot be read, such as {problems[0]}")
    spare = [f"{count} of {name}" for name, stream in chosen.items() if (count := (frames[stream] < 0).sum())]
    notes += [f"Frames with no partner near enough in time: {', '.join(spare)}."] * bool(spare and len(chosen) > 1)
    notes += [f"Thinned out {unpacker.thinned} that barely differ from the last."] * bool(unpacker.thinned)
    record = {"folder": folder.name, "scenes": scenes, "report": report + [f"  {note}" for note in notes]}
    (entry / RECORD).write_text(json.dumps(record | {"warnings": warnings}))


def _reader(module: str) -> Any:
    try:
        return import_module(f".{module}", __package__)
    except ModuleNotFoundError as error:
        library = "rosbags" if module == "bags" else "av"
        raise missing_library(f"reading {module}", library, "'omnivorous-hf[recordings]'") from error


def _choose(bag: Bag, request: Request) -> tuple[dict[str, Stream], Stream | None, list[str]]:
    """A topic for each modality; the colour camera that goes with them; and a line on each topic."""
    guesses = guess_modalities(bag.streams.values())
    named = {modality: find_topic(bag.streams, topic, bag.path) for modality, topic in request.topics}
    for stream in named.values() if request.is_assumed else ():
        if (guess := guesses[stream].modality) != PHOTO and stream.pixel:
            raise InputError(f"{_address(stream)} does not look like photos. Pass --modality {guess or 'NAME'}.")
    wanted = [*request.modalities, *filter(None, [request.lone])] if request.modalities else []
    guesses |= {stream: guesses[stream]._replace(modality=name) for name, stream in named.items() if stream.pixel}
    # A single topic that is named settles its modality, and the rest are found as usual.
    open_to = {s: g for s, g in guesses.items() if s in named.values() or (len(named) < 2 and g.modality not in named)}
    options = options_for(open_to, wanted)
    if request.is_scenes and PHOTO in wanted and len(options) == 1 and len(every := options_for(open_to, ())) == 1:
        options = every  # so that the same scenes are kept, and held back, whichever modalities are wanted
    chosen = options[0] if len(options) == 1 else {}
    report = [f"{bag.path}:", *_topic_lines(bag, guesses, chosen)]
    if unreadable := [stream for stream in named.values() if not stream.pixel]:
        raise RecordingError(f"{bag.path}#{unreadable[0].topic}: {unreadable[0].problem}", report)
    if len(options) > 1:
        ways = map(columns_option, options) if request.is_scenes else (_address(*o.values()) for o in options)
        ways_shown = ", or ".join(list(ways)[:OPTIONS_SHOWN])
        raise RecordingError(f"{bag.path} has several cameras that fit. Choose with {ways_shown}.", report)
    if not chosen:
        raise RecordingError(_nothing_fits(bag, guesses, request), report, is_empty=True)
    if list(chosen) != ["depth"]:
        return chosen, chosen.get(PHOTO), report
    partners = {s: g for s, g in guesses.items() if s is chosen["depth"] or g.modality == PHOTO}
    [first, *others] = options_for(partners, ())
    return chosen, None if others else first.get(PHOTO), report


def _topic_lines(bag: Bag, guesses: Mapping[Stream, Guess], chosen: Mapping[str, Stream]) -> Iterator[str]:
    for stream, guess in guesses.items():
        is_spare = chosen and stream not in chosen.values()
        yield _line(
            stream,
            f"{guess.modality}{', not used' * bool(is_spare)}" if guess.modality else f"not used: {guess.reason}",
        )
    pictures = {
        name: kind for name, kind in bag.other_topics.items() if any(w in kind for w in ("Image", "Video", "FFMPEG"))
    }
    yield from (f"  {name}  not used: {kind} is not read" for name, kind in pictures.items())
    if others := len(bag.other_topics) - len(pictures):
        yield f"  and {others} topic(s) with no images"


def _line(stream: Stream, use: str) -> str:
    count, length = len(stream.times), (max(stream.times) - min(stream.times)) / NANOSECONDS
    rate = f" at {(count - 1) / length:.3g} Hz" if length else ""
    return f"  {stream.name}  {use}  ({count} frames{rate}, {stream.size[0]} x {stream.size[1]}, {stream.encoding})"


def _address(stream: Stream) -> str:
    return shlex.quote(f"{stream.recording}#{stream.topic}")


def _nothing_fits(bag: Bag, guesses: Mapping[Stream, Guess], request: Request) -> str:
    if not guesses:
        cause = "It was cut off before the first." if bag.damaged else "Record the cameras' image topics."
        return f"{bag.path} holds no ROS Image or CompressedImage message. {cause}"
    held = "; ".join(f"{stream.topic}: {guess.modality or guess.reason}" for stream, guess in guesses.items())
    example = next(iter(guesses))
    remedy = columns_option({(*request.modalities, PHOTO)[0]: example}) if request.is_scenes else _address(example)
    wanted = " or ".join(request.modalities) or "a known modality"
    other = "" if request.is_scenes else "Pass its --modality. "
    return f"{bag.path} has no topic of {wanted} ({held}). {other}To choose a topic, write as in {remedy}."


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
