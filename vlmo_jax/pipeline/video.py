"""Evenly spaced frames of a video file. It seeks, and holds one frame at a time."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from itertools import islice, takewhile
from pathlib import Path
from typing import IO

import av
from av.container import InputContainer
from PIL import Image

from vlmo_jax.errors import UserError
from vlmo_jax.pipeline.clips import sample_indices
from vlmo_jax.pipeline.pictures import MAX_PIXELS

VIDEO_SUFFIXES = (
    *(".mp4", ".avi", ".webm", ".mov", ".mkv", ".m4v"),
    *(".mpg", ".mpeg", ".wmv", ".flv", ".3gp", ".ogv"),
)
# Containers only: FFmpeg also reads playlists, which would open other files and addresses.
DEMUXERS = "mov,avi,matroska,gif,mpeg,mpegts,asf,flv,ogg"
STORED_FRAMES = 32
SEEK_BEYOND, SEEK_MARGIN = 5.0, 0.5  # seconds; a frame is stored before it is shown


@dataclass(frozen=True)
class Video:
    file: str | os.PathLike | Callable[[], AbstractContextManager[IO[bytes]]]
    start: float = 0.0  # in seconds from the first frame
    end: float = math.inf


def read_frames(
    video: Video, most: int = STORED_FRAMES, choose: Callable[[int], Sequence[int]] = range
) -> Iterator[Image.Image]:
    """The upright frames on show at the middles of `most` equal spans; fewer in a short video.

    Given the number of spans, `choose` says which to decode, in order.
    """
    source = video.file
    try:
        with (
            source() if callable(source) else open(source, "rb") as file,
            av.open(file, "r", None, {"format_whitelist": DEMUXERS}, metadata_errors="ignore") as f,
        ):
            reader = _Reader(f)
            start, end = reader.window(video)
            spans = reader.count(start, end, most)
            for span in choose(spans):
                yield reader.on_show(start + (end - start) * (span + 0.5) / spans)
    except (OSError, ValueError, av.FFmpegError) as error:
        name = "" if callable(source) else f" {os.fspath(source)!r}"
        cause = getattr(error, "strerror", None) or error
        raise UserError(f"Cannot read the video{name}: {cause}.") from error


def read_clip(path: str | os.PathLike, count: int) -> list[Image.Image]:
    """The frames that evaluation would take of the same file in a prepared dataset."""
    if not isinstance(path, str | os.PathLike):
        raise UserError(f"A video must be a path, not {type(path).__name__}.")
    most = max(STORED_FRAMES, count)
    return list(read_frames(Video(path), most, lambda total: sample_indices(total, count)))


def is_video(path: str | os.PathLike) -> bool:
    """By its extension. A GIF is a video if it moves."""
    suffix = Path(path).suffix.lower()
    if suffix == ".gif":
        with suppress(OSError, Image.DecompressionBombError), Image.open(path) as image:
            return getattr(image, "is_animated", False)
    return suffix in VIDEO_SUFFIXES


class _Reader:
    """Times are in seconds, on the stream's own clock."""

    def __init__(self, container: InputContainer) -> None:
        if not container.streams.video:
            raise ValueError("it has no video stream")
        self.container, self.stream = container, container.streams.video[0]
        codec = self.stream.codec_context
        if not codec or not codec.width or not self.stream.time_base:
            raise ValueError("it has no frames that can be decoded")
        if codec.width * codec.height > MAX_PIXELS:
            raise ValueError(f"{codec.width} x {codec.height} is over {MAX_PIXELS:,} pixels")
        self.tick = float(self.stream.time_base)
        stretch = min(max(self.stream.sample_aspect_ratio or 1, 0.25), 4)
        self.size = max(round(codec.width * stretch), 1), codec.height
        self.first = min((time for time, _ in islice(self._packets(), 16)), default=math.nan)
        if math.isnan(self.first):
            raise ValueError("it has no frames")
        self.first = max(self.first, (self.stream.start_time or 0) * self.tick)  # after a trim
        self.frames: Iterator[av.VideoFrame] = iter(())
        self.shown: av.VideoFrame | None = None
        self.next: av.VideoFrame | None = None

    def window(self, video: Video) -> tuple[float, float]:
        """The last packets give the true end, which a header may lack or misstate."""
        self._seek(self.first + 1e7)
        last = max((time + duration for time, duration in self._packets()), default=None)
        if last is None:
            raise ValueError("its end is missing")
        if video.start and self.first + video.start >= last:
            raise ValueError(f"it ends at {last - self.first:.1f} s, before {video.start} s")
        return self.first + video.start, min(self.first + video.end, last)

    def count(self, start: float, end: float, most: int) -> int:
        self._seek(start)
        near = takewhile(lambda packet: packet[0] < end + SEEK_BEYOND, self._packets())
        inside = (time for time, _ in near if start - 1e-6 <= time < end - 1e-6)
        return max(1, len(list(islice(inside, most))))

    def on_show(self, moment: float) -> Image.Image:
        if self.shown is None or (self.next and moment > self._time(self.next) + SEEK_BEYOND):
            self._seek(moment)
            self.frames = self.container.decode(self.stream)
            self.shown, self.next = next(self.frames, None), next(self.frames, None)
        while self.next and self._time(self.next) <= moment + 1e-6:
            self.shown, self.next = self.next, next(self.frames, None)
        if self.shown is None:
            raise ValueError("its frames cannot be decoded")
        image = self.shown.to_image(width=self.size[0], height=self.size[1])
        return image.rotate(self.shown.rotation, expand=True)

    def _time(self, frame: av.VideoFrame) -> float:
        return (frame.pts or 0) * self.tick

    def _seek(self, moment: float) -> None:
        self.container.seek(
            int(max(moment - SEEK_MARGIN, self.first) / self.tick), stream=self.stream
        )

    def _packets(self) -> Iterator[tuple[float, float]]:
        """The start and the duration of each, from where the file stands."""
        for packet in self.container.demux(self.stream):
            if (time := packet.dts if packet.pts is None else packet.pts) is not None:
                yield time * self.tick, (packet.duration or 0) * self.tick
