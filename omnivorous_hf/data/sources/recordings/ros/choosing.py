"""The topics of a bag that answer a request; or an error that says how to choose them."""

import shlex
from collections.abc import Iterator, Mapping

from .....model.errors import InputError
from .....model.modalities import PHOTO
from ..streams import Choice, RecordingError, Request, Stream
from .topics import OPTIONS_SHOWN, Guess, guess_modalities, options_for


def choose_topics(bag: str, streams: Mapping[str, Stream], others: Mapping[str, str], request: Request) -> Choice:
    """`others` has the type of each topic that is not read."""
    guesses = guess_modalities(streams.values())
    named = {modality: _find(bag, streams, topic) for modality, topic in request.topics}
    for modality, stream in named.items():
        if not stream.pixel:
            raise InputError(f"{_address(stream)}: {stream.problem}")
        if request.is_assumed and (guess := guesses[stream].modality) != modality:
            raise InputError(f"{_address(stream)} does not look like photos. Pass --modality {guess or 'NAME'}.")
        guesses[stream] = guesses[stream]._replace(modality=modality)
    # A single topic that is named settles its modality, and the rest are found as usual.
    open_to = {s: g for s, g in guesses.items() if s in named.values() or (len(named) < 2 and g.modality not in named)}
    wanted = {*request.modalities, request.lone} if request.modalities else set()
    options, every = options_for(open_to, wanted), options_for(open_to, ())
    chosen = options[0] if len(options) == 1 else {}
    if request.is_scenes and PHOTO in chosen and len(every) == 1 and chosen.items() <= every[0].items():
        chosen = every[0]  # so that the same scenes are kept, and held back, whichever modalities are wanted
    report = [f"{bag}:", *_lines(guesses, chosen, others)]
    if len(options) > 1:
        raise RecordingError(f"{bag} has several cameras that fit. {_ways(options, request)}.", report)
    if not chosen:
        raise RecordingError(_nothing_fits(bag, guesses, request), report, is_empty=True)
    if list(chosen) != ["depth"]:
        return Choice(chosen, chosen.get(PHOTO), report)
    first, *rivals = options_for({s: g for s, g in guesses.items() if s is chosen["depth"] or g.modality == PHOTO}, ())
    return Choice(chosen, None if rivals else first.get(PHOTO), report)


def _find(bag: str, streams: Mapping[str, Stream], name: str) -> Stream:
    if found := [stream for topic, stream in streams.items() if topic.strip("/") == name.strip().strip("/")]:
        return found[0]
    raise InputError(f"{bag} has no image topic {name!r}. It has {', '.join(streams) or 'none'}.")


def _lines(guesses: Mapping[Stream, Guess], chosen: Mapping[str, Stream], others: Mapping[str, str]) -> Iterator[str]:
    for stream, (modality, reason, *_) in guesses.items():
        is_spare = bool(chosen) and stream not in chosen.values()
        yield stream.line(f"{modality}{', not used' * is_spare}" if modality else f"not used: {reason}")
    pictures = [name for name, kind in others.items() if any(word in kind for word in ("Image", "Video", "FFMPEG"))]
    yield from (f"  {name}  not used: {others[name]} cannot be read" for name in pictures)
    if rest := len(others) - len(pictures):
        yield f"  and {rest} topic(s) with no images"


def _ways(options: list[dict[str, Stream]], request: Request) -> str:
    if request.is_scenes and len(options[0]) == 1 and not request.lone:  # no one of them would give a scene
        [[first], [second]] = (option.values() for option in options[:2])
        return f"Say what each is, as in {_option({PHOTO: first, 'thermal': second}, request)}"
    return "Choose with " + ", or ".join(_option(option, request) for option in options[:OPTIONS_SHOWN])


def _option(streams: Mapping[str, Stream], request: Request) -> str:
    if not request.is_scenes:
        return _address(*streams.values())
    return "--columns " + shlex.quote(",".join(f"{modality}={stream.topic}" for modality, stream in streams.items()))


def _address(stream: Stream) -> str:
    return shlex.quote(f"{stream.recording}#{stream.topic}")


def _nothing_fits(bag: str, guesses: Mapping[Stream, Guess], request: Request) -> str:
    if not guesses:
        return f"{bag} holds no ROS Image or CompressedImage message, or was cut off before the first. Give another."
    held = "; ".join(f"{stream.topic}: {guess.modality or guess.reason}" for stream, guess in guesses.items())
    example = _option({(*request.modalities, PHOTO)[0]: next(iter(guesses))}, request)
    remedy = "Name a topic" if request.is_scenes else "Pass another --modality, or name a topic"
    wanted = " or ".join(request.modalities) or "a known modality"
    return f"{bag} has no topic of {wanted} ({held}). {remedy}, as in {example}."
