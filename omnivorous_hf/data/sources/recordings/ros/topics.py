"""Which modality a topic holds, and which topics to read."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from itertools import islice, product
from typing import NamedTuple

from .....model.modalities import PHOTO, in_table_order
from ...names import OTHER, Name, Vocabulary, words
from ..streams import Stream

# These tell versions of one camera's frames apart. Of two versions, the higher rank is read.
_RANKS = {"aligned": 8, "registered": 8, "rect": 2, "rectified": 2, "compressed": -1, "compresseddepth": -1}
_RANKS |= dict.fromkeys(("raw", "data", "mono", "gray", "grey", "hw", "sw"), 0)
_RANKS |= dict.fromkeys(("throttle", "throttled", "resized", "small"), -3)
_RANKS |= dict.fromkeys(("debug", "overlay", "annotated", "preview", "viz", "colorized", "colormap"), -32)
_DERIVED = -16  # at or below this rank, it is a picture made from a camera's frames
_INFRARED = {"ir", "infra", "infrared"}
_THERMAL_CAMERAS = {"flir", "boson", "lepton", "seek", "optris", "tau", "temperature"}
_REALSENSE = re.compile(r"/device_\d+(?=/sensor_)")
OPTIONS_SHOWN = 6


class Guess(NamedTuple):
    modality: str | None
    reason: str = ""  # why it has none
    camera: tuple[str, ...] = ()  # the words that tell one device from another
    rank: int = 0


def guess_modalities(streams: Collection[Stream]) -> dict[Stream, Guess]:
    vocabulary = Vocabulary()
    guesses = {stream: _guess(stream, vocabulary) for stream in streams}
    depth_cameras = {guess.camera for guess in guesses.values() if guess.modality == "depth"}
    for stream, guess in guesses.items():
        named = {*words(stream.topic)}
        is_infrared = guess.modality in (PHOTO, "thermal") and named & _INFRARED and not named & {"thermal", "lwir"}
        is_its_own = guess.camera in depth_cameras or _REALSENSE.match(stream.topic) or "infra" in named
        if is_infrared and is_its_own:
            guesses[stream] = guess._replace(modality=None, reason="a depth camera's infrared, which is not heat")
    return guesses


def _guess(stream: Stream, vocabulary: Vocabulary) -> Guess:
    """The innermost part of its name that names a modality decides, if the pixels agree."""
    if not stream.pixel:
        return Guess(None, stream.problem.removesuffix("."))
    topic = re.sub(r"(?<=mono)(8|16)", "", stream.topic.lower())
    names, everything = [vocabulary.read(part) for part in topic.split("/")], {*words(topic)}
    # image_proc calls its output `image_color`, whatever the camera.
    telling = [n for n in names if n.modality and (n.modality != PHOTO or n.view[0] not in ("image", "images", "img"))]
    if stream.pixel == "values":  # as in `depth/color_aligned`
        telling = [name for name in telling if name.modality != PHOTO] or telling
    named = telling[-1] if telling else Name((), (), None)
    modality, rank = named.modality, sum(_RANKS.get(word, 0) for word in everything)
    if modality in ("depth", "disparity") and stream.pixel != "values":
        if not (named.is_plain or "to" in everything or _RANKS.keys() >= {*named.rest}):
            modality = PHOTO  # as Gazebo's `depth_camera/image_raw`
        elif stream.pixel == "colour":
            return Guess(None, f"in colour, so no {modality}")
    if modality == OTHER:
        return Guess(None, "confidence, flow or the like")
    if modality is None and stream.pixel == "values":
        if stream.encoding.lower().startswith("mono") and not everything & _THERMAL_CAMERAS:
            return Guess(None, "its name does not say what it is")
        modality = "thermal" if everything & _THERMAL_CAMERAS else "depth"
    if any("to" in name.rest for name in names):  # as `aligned_depth_to_infra1`; `depth_to_color` reads as `aligned`
        rank = -4
    elif any("aligned" in name.view for name in names) and "aligned" not in everything:
        rank += _RANKS["aligned"]
    rank += 4 * (stream.pixel == ("colour" if modality in (None, PHOTO) else "values"))
    camera = [word for name in names if "to" not in name.rest for word in name.rest if word not in _RANKS]
    realsense = _REALSENSE.match(stream.topic)
    return Guess(modality or PHOTO, "", words(realsense[0]) if realsense else tuple(camera), rank)


def options_for(guesses: Mapping[Stream, Guess], wanted: Collection[str | None]) -> list[dict[str, Stream]]:
    """The best ways to take a topic for each modality that is wanted, or for all: those of one camera."""
    candidates = defaultdict(list)
    for stream, guess in guesses.items():
        if guess.modality and (not wanted or guess.modality in wanted):
            candidates[guess.modality].append(stream)
    for modality, streams in candidates.items():
        streams = [stream for stream in streams if guesses[stream].rank > _DERIVED] or streams
        best = {guesses[s].camera: guesses[s].rank for s in sorted(streams, key=lambda s: guesses[s].rank)}
        candidates[modality] = [stream for stream in streams if guesses[stream].rank == best[guesses[stream].camera]]

    def kinship(one: Stream, other: Stream) -> int:
        is_one_device = guesses[one].camera == guesses[other].camera != ()
        return 2 * is_one_device + (one.frame_id == other.frame_id != "")

    names, options = in_table_order(candidates), []
    for lead in candidates[names[0]] if names else ():
        closest = [max(kinship(lead, stream) for stream in candidates[name]) for name in names[1:]]
        partners = [
            [s for s in candidates[n] if kinship(lead, s) == c] for n, c in zip(names[1:], closest, strict=True)
        ]
        score = sum(closest), lead.pixel == "colour"
        for choice in islice(product([lead], *partners), OPTIONS_SHOWN):
            options.append((score, dict(zip(names, choice, strict=True))))
    top = max((score for score, _ in options), default=None)
    return [option for score, option in options if score == top]
