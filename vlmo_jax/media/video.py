"""Evenly spaced frames of a video file. It seeks, and holds one frame at a time."""

import math
import os
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import IO, Any

import av
from av.container import InputContainer
from av.stream import Disposition, Stream
from PIL import Image, ImageOps

from vlmo_jax.errors import UserError
from vlmo_jax.media import hdr
from vlmo_jax.media.animations import Animation, open_animation
from vlmo_jax.media.clips import sample_indices
from vlmo_jax.media.pictures import MAX_PIXELS

VIDEO_SUFFIXES = (
    *(".mp4", ".avi", ".webm", ".mov", ".mkv", ".m4v"),
    *(".mpg", ".mpeg", ".wmv", ".flv", ".3gp", ".ogv", ".ts", ".mts", ".m2ts"),
)
# Containers only: FFmpeg also reads playlists, which would open other files and addresses.
DEMUXERS = "mov,avi,matroska,gif,mpeg,mpegts,asf,flv,ogg"
# PyAV 18 needs this to open a file whose title is not UTF-8. PyAV 19 has no such option.
LENIENT_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__ < "19" else {}
MAY_MOVE = (".gif", ".webp", ".png", ".avif")
STORED_FRAMES = 32
BAD_PACKETS = 10  # a video may lose this many, and one more for every ten that decode
PILLOW_ERRORS = (EOFError, RuntimeError, SyntaxError, Image.DecompressionBombError)
SEEK_BEYOND, SEEK_MARGIN = 5.0, 0.5  # seconds; a frame is stored before it is shown


@dataclass(frozen=True)
class Video:
    """A video file, or the part of it between two times."""

    file: str | os.PathLike | Callable[[], AbstractContextManager[IO[bytes]]]
    start: float = 0.0  # in seconds from the first frame
    end: float = math.inf


def read_frames(
    video: Video, most: int = STORED_FRAMES, choose: Callable[[int], Sequence[int]] = range
) -> Iterator[Image.Image]:
    """The upright frames on show at the middles of `most` equal spans; fewer in a short video.

    Given the number of spans, `choose` says which to decode, in order.
    """
    with _reading(video) as reader:
        start, end = reader.window(video.start, video.end)
        spans = reader.count(start, end, most)
        for span in choose(spans):
            yield reader.on_show(start + (end - start) * (span + 0.5) / spans)


def duration(path: str | os.PathLike) -> float:
    """In seconds, from the first frame to the end of the last."""
    with _reading(Video(path)) as reader:
        start, end = reader.window(0.0, math.inf)
    return end - start


@contextmanager
def _reading(video: Video) -> Iterator["_Reader | Animation"]:
    source = video.file
    try:
        with source() if callable(source) else open(source, "rb") as file:
            if animation := open_animation(file):
                yield animation
                return
            options = {"format_whitelist": DEMUXERS}
            with av.open(file, "r", None, options, **LENIENT_TAGS) as container:
                yield _Reader(container)
    except (*PILLOW_ERRORS, OSError, ValueError, av.FFmpegError) as error:
        name = "" if callable(source) else f" {os.fspath(source)!r}"
        cause = getattr(error, "strerror", None) or error
        if isinstance(error, av.InvalidDataError | av.ArgumentError):
            cause = "it is damaged, or in no known video format"
        raise UserError(f"Cannot read the video{name}: {cause}.") from error


def read_clip(
    path: str | os.PathLike, count: int, start: float = 0.0, end: float = math.inf
) -> list[Image.Image]:
    """The frames that evaluation would take of the same file in a prepared dataset."""
    if not isinstance(path, str | os.PathLike):
        raise UserError(f"A video must be a path, not {type(path).__name__}.")
    video, most = Video(path, start, end), max(STORED_FRAMES, count)
    return list(read_frames(video, most, lambda total: sample_indices(total, count)))


def is_video(path: str | os.PathLike) -> bool:
    """By its extension. A GIF, WebP, PNG or AVIF file is a video if it moves."""
    suffix = os.path.splitext(path)[1].lower()
    return is_animated(path) if suffix in MAY_MOVE else suffix in VIDEO_SUFFIXES


def is_animated(file: str | os.PathLike | IO[bytes]) -> bool:
    # Pillow calls a JPEG with a depth map animated, and a JPEG may have any extension.
    formats = [suffix[1:].upper() for suffix in MAY_MOVE]
    with suppress(Exception), Image.open(file, formats=formats) as image:
        return getattr(image, "is_animated", False)
    return False  # the builder reports a broken one


class _Reader:
    """A video that FFmpeg decodes. Times are in seconds, on the stream's own clock."""

    def __init__(self, container: InputContainer) -> None:
        if not container.streams.video:
            raise ValueError("it has no video stream")
        self.container, self.stream = container, min(container.streams.video, key=_thumbnail_signs)
        codec = self.stream.codec_context
        if not codec or not codec.width or not self.stream.time_base:
            raise ValueError("it has no frames that can be decoded")
        if codec.width * codec.height > MAX_PIXELS:
            raise ValueError(f"{codec.width} x {codec.height} is over {MAX_PIXELS:,} pixels")
        self.tick = float(self.stream.time_base)
        stretch = min(max(self.stream.sample_aspect_ratio or 1, 0.25), 4)
        self.size = max(round(codec.width * stretch), 1), codec.height
        early = [p for p in islice(container.demux(self.stream), 16) if _shown_at(p) < math.inf]
        if not early:
            raise ValueError("it has no frames")
        # Frames are stored in the order of decoding, which may start before any is shown.
        self.opening = min(t for t in (early[0].dts, early[0].pts) if t is not None) * self.tick
        self.first = max(min(map(_shown_at, early)), (self.stream.start_time or 0) * self.tick)
        self.frames: Iterator[av.VideoFrame] = iter(())
        self.shown: av.VideoFrame | None = None
        self.next: av.VideoFrame | None = None

    def window(self, start: float, end: float) -> tuple[float, float]:
        """The last packets give the true end, which a header may lack or misstate."""
        stated = max((self.container.duration or 0) / av.time_base, self.stream.frames * self.tick)

        def end_of(*streams: Stream) -> float:
            self._seek(self.first + (stated or 1e7))
            return max((time + duration for time, duration in self._packets(*streams)), default=0)

        last, whole = end_of(self.stream), 0.9 * stated - 1  # headers are a little off
        sound = self.container.streams.audio  # which may go on after the last frame
        if last < min(whole, self.first + end) and end_of(self.stream, *sound) < whole:
            raise ValueError(f"it is cut off after {last:.1f} of {stated:.1f} s")
        if start and self.first + start >= last:
            raise ValueError(f"it ends at {last - self.first:.1f} s, before {start} s")
        return self.first + start, min(self.first + end, last)

    def count(self, start: float, end: float, most: int) -> int:
        self._seek(start)
        near = takewhile(lambda packet: packet[0] < end + SEEK_BEYOND, self._packets(self.stream))
        inside = (time for time, _ in near if start - 1e-6 <= time < end - 1e-6)
        return max(1, len(list(islice(inside, most))))

    def on_show(self, moment: float) -> Image.Image:
        if self.shown is None or (self.next and moment > self._time(self.next) + SEEK_BEYOND):
            self._seek(moment)
            self.frames = self._decoded()
            self.shown, self.next = next(self.frames, None), next(self.frames, None)
        while self.next and self._time(self.next) <= moment + 1e-6:
            self.shown, self.next = self.next, next(self.frames, None)
        if self.shown is None:
            raise ValueError("its frames cannot be decoded")
        image = _as_image(self.shown, *self.size)
        if matrix := self.shown.side_data.get("DISPLAYMATRIX"):
            a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))
            image = ImageOps.flip(image) if a * d < b * c else image
        return image.rotate(self.shown.rotation, expand=True)

    def _decoded(self) -> Iterator[av.VideoFrame]:
        """The frames from where the file stands. As in a player, a bad packet is passed over."""
        good = bad = 0
        for packet in self.container.demux(self.stream):
            try:
                frames = self.stream.decode(packet)
            except av.FFmpegError:
                bad += 1
                if bad > BAD_PACKETS + good / 10:
                    raise ValueError("too many of its frames are damaged") from None
            else:
                good += 1
                yield from frames

    def _time(self, frame: av.VideoFrame) -> float:
        return (frame.pts or 0) * self.tick

    def _seek(self, moment: float) -> None:
        """Goes to before the key frame of `moment`. MPEG and FLV files may land after it."""
        margin = SEEK_MARGIN
        while moment - margin > self.first:
            self._jump(moment - margin)
            keys = (each for each in self.container.demux(self.stream) if each.is_keyframe)
            if next(map(_shown_at, keys), math.inf) <= moment:
                return self._jump(moment - margin)
            margin *= 2
        self._jump(self.opening)

    def _jump(self, moment: float) -> None:
        self.container.seek(round(moment / self.tick), stream=self.stream)

    def _packets(self, *streams: Stream) -> Iterator[tuple[float, float]]:
        """The start and the duration of each, from where the file stands."""
        for packet in self.container.demux(*streams):
            if (time := _shown_at(packet)) < math.inf:
                yield time, float((packet.duration or 0) * packet.time_base)


def _thumbnail_signs(stream: av.VideoStream) -> tuple[bool, bool, bool]:
    """The surest first. Not every container marks a thumbnail, or counts a stream's frames."""
    codec = stream.codec_context.name if stream.codec_context else ""
    is_marked = bool(stream.disposition & Disposition.attached_pic)
    return is_marked, stream.frames == 1, codec in ("mjpeg", "png", "")


def _as_image(frame: av.VideoFrame, width: int, height: int) -> Image.Image:
    if frame.color_trc not in (hdr.PQ, hdr.HLG):
        return frame.to_image(width=width, height=height)
    pixels = frame.to_ndarray(width=width, height=height, format="rgb48le")
    return Image.fromarray(hdr.tone_map(pixels, frame.color_trc, frame.color_primaries))


def _shown_at(packet: av.Packet) -> float:
    time = packet.dts if packet.pts is None else packet.pts
    return math.inf if time is None else float(time * packet.time_base)
