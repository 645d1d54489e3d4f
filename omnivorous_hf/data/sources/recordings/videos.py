"""Videos that were taken together, as streams of frames."""

import heapq
import os
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import cast

import av
import numpy as np
from av.container import InputContainer
from av.rational import AVRational
from av.video.reformatter import VideoReformatter

from ....model.errors import InputError
from ....model.limits import MAX_PIXELS, frame_shape
from ....model.modalities import PHOTO, in_table_order
from ..timestamps import NANOSECONDS
from .streams import Choice, Frames, Picture, Reading, RecordingError, Request, Stream

# By content, a file may be a playlist that names other files and hosts.
FORMATS = "mov,matroska,avi,asf,mpeg,mpegvideo,mpegts,h264,hevc,mjpeg,jpeg_pipe,ogg,flv,nut,yuv4mpegpipe"
UNORDERED = ("avi", "asf")  # which time their frames in the order of decoding
OUTER_PARTS = (b"mdat", b"moof", b"moov", bytes(4), b"RIFF", b"\x18\x53\x80\x67")  # the last is Matroska's segment
USUAL_RATE = 25


class Videos:
    """Opening them reads the times of their frames, and decodes none."""

    def __init__(self, paths: Mapping[str, Path], request: Request) -> None:
        wanted = in_table_order(name for name in paths if name in (*(request.modalities or paths), request.lone))
        self.streams = {modality: Stream(str(paths[modality])) for modality in wanted}
        self.damaged: set[str] = set()
        self.ticks = {stream: self._survey(stream) for stream in self.streams.values()}

    def choose(self, request: Request) -> Choice:
        for stream in self.streams.values():
            if request.is_assumed and stream.pixel == "values":
                raise InputError(f"{stream.name} has one channel of more than 8 bits. Pass its --modality.")
        return Choice(self.streams, None, [stream.line(modality) for modality, stream in self.streams.items()])

    def read(self, frames: Frames, modalities: Mapping[Stream, str]) -> Iterator[Reading]:
        """In step with each other."""
        readers = [self._frames(stream, scenes >= 0, modalities[stream] == PHOTO) for stream, scenes in frames.items()]
        return heapq.merge(*readers, key=lambda reading: frames[reading[0]][reading[1]])

    def _survey(self, stream: Stream) -> np.ndarray | None:
        """Gives each frame's timestamp in the container's unit, or None if frames can only be counted."""
        with _opened(stream.recording) as video:
            kind, stamps = video.container.format, []
            is_unordered = kind.name in UNORDERED
            try:
                for packet in _packets(video):
                    if packet.is_corrupt:
                        self.damaged.add(stream.recording)
                    elif packet.size and not packet.is_discard:
                        stamps.append(packet.dts if is_unordered else packet.pts)
            except av.FFmpegError:
                self.damaged.add(stream.recording)
            if not stamps:
                raise RecordingError(f"{stream.recording} ends before its first frame. Give another.", is_empty=True)
            period, unit = 1 / _ratio(video.guessed_rate, USUAL_RATE), _ratio(video.time_base, 1)
            ticks = None if None in stamps else np.unique(np.array(stamps))
            places, step = (range(len(stamps)), period) if ticks is None else (ticks.tolist(), unit)
            # Broadcast formats start their clocks anywhere.
            start = places[0] if kind.flags & av.format.Flags.ts_discont.value else 0
            stream.stamps.extend(round((place - start) * step * NANOSECONDS) for place in places)
            stream.arrivals.extend(stamp - stream.stamps[0] for stamp in stream.stamps)
            codec, layout = video.cctx, video.cctx.format
            stream.encoding, stream.size = codec.codec.canonical_name, (codec.width, codec.height)
            stream.pixel = "values" if layout and _is_grey(layout) and _is_deep(layout) else "colour"
            if _ends_early(stream.recording, kind.name.split(",")):
                self.damaged.add(stream.recording)
        return None if is_unordered else ticks

    def _frames(self, stream: Stream, is_wanted: np.ndarray, is_photo: bool) -> Iterator[Reading]:
        ticks, left = self.ticks[stream], is_wanted.sum()
        with _opened(stream.recording) as video:
            convert = partial(_picture, VideoReformatter(), _ratio(video.sample_aspect_ratio, 1), is_photo)
            for count, frame in enumerate(_decoded(video) if left else ()):
                number = count if ticks is None or frame.pts is None else int(ticks.searchsorted(frame.pts))
                if number < len(is_wanted) and is_wanted[number] and not frame.is_corrupt:
                    is_wanted[number] = False
                    yield stream, number, partial(convert, frame, video.cctx.codec.lossy)
                    if not (left := left - 1):
                        return
        self.damaged |= {stream.recording} if left else set()


@contextmanager
def _opened(path: str) -> Iterator[av.VideoStream]:
    limits = {"format_whitelist": FORMATS, "protocol_whitelist": "file", "max_pixels": str(MAX_PIXELS)}
    try:
        container = av.open(f"file:{path}", options=limits)
    except av.FFmpegError as error:
        raise RecordingError(
            f"{path} is no video, or was cut off before its index was written. "
            "An MP4 or MOV file cannot be read without that: restore it with a tool such as untrunc.",
            is_empty=True,
        ) from error
    with container:
        if not isinstance(video := container.streams.best("video"), av.VideoStream) or video.cctx is None:
            raise InputError(f"{path} holds no video that can be decoded. Check the path.")
        try:
            frame_shape((video.cctx.height or 1, video.cctx.width or 1))
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        video.cctx.thread_type = "AUTO"
        yield video


def _ratio(value: AVRational, otherwise: int) -> Fraction:
    return Fraction(value.numerator, value.denominator) if value else Fraction(otherwise)


def _ends_early(path: str, formats: list[str]) -> bool:
    """Whether the file's outer parts say that it is longer, or were never finished. FFmpeg passes over that."""
    with open(path, "rb") as file:
        size, place = file.seek(0, os.SEEK_END), 0
        while place < size and not {"mov", "avi", "matroska"}.isdisjoint(formats):
            file.seek(place)
            start = file.read(16).ljust(16, b"\0")
            if "mov" in formats:
                length, name, long_length = struct.unpack(">I4sQ", start)
                length = {0: size - place, 1: long_length}.get(length, length)
            elif "avi" in formats:
                name, length = start[:4], 8 + int.from_bytes(start[4:8], "little")
            else:  # a length starts with as many zeros as it has further bytes; all ones stand for unknown
                name, width = start[:4], 9 - start[4].bit_length()
                length = 4 + width + int.from_bytes(start[4 : 4 + width]) % 2 ** (7 * width)
            place += max(8, length)
            if place > size or (name == b"moof" and place == size) or (name == b"RIFF" and length == 8):
                return name in OUTER_PARTS  # some cameras append data of their own
    return False


def _packets(video: av.VideoStream) -> Iterator[av.Packet]:
    return cast(InputContainer, video.container).demux(video)


def _decoded(video: av.VideoStream) -> Iterator[av.VideoFrame]:
    with suppress(av.FFmpegError):
        for packet in _packets(video):
            with suppress(av.FFmpegError):
                yield from packet.decode() if packet.size and not packet.is_corrupt else ()
    with suppress(av.FFmpegError):
        yield from video.decode(None)


def _is_grey(layout: av.VideoFormat) -> bool:
    return len(layout.components) == 1 and not layout.has_palette


def _is_deep(layout: av.VideoFormat) -> bool:
    return layout.components[0].bits > 8


def _picture(
    converter: VideoReformatter, stretch: Fraction, is_photo: bool, frame: av.VideoFrame, is_lossy: bool
) -> Picture:
    layout = frame.format
    if _is_grey(layout) and layout.name in av.video.frame.supported_np_pix_fmts:
        name = layout.name
    else:
        name = "rgb24" if is_photo or not _is_deep(layout) else "rgb48le" if layout.is_rgb else "gray16le"
    values = converter.reformat(frame, round(frame.width * stretch), format=name, threads=1).to_ndarray()
    is_subsampled = layout.chroma_width(2) < 2
    return Picture(np.rot90(values, round(frame.rotation / 90)), lossy=is_lossy and is_subsampled and name == "rgb24")
