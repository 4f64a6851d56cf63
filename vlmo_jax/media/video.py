"""Evenly spaced frames of a video file. It seeks, and holds only a few frames at a time."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from typing import IO, TypeGuard

import av
from PIL import Image

from vlmo_jax.errors import UserError
from vlmo_jax.media.animations import Animation, open_animation
from vlmo_jax.media.clips import sample_indices
from vlmo_jax.media.joined import JOINABLE, Joined, find_parts, parts_of_path
from vlmo_jax.media.recordings import Recording, open_container

VIDEO_SUFFIXES = (
    *(".mp4", ".avi", ".webm", ".mov", ".mkv", ".m4v"),
    *(".mpg", ".mpeg", ".wmv", ".flv", ".3gp", ".ogv", ".ts", ".mts", ".m2ts"),
)
MAY_MOVE = (".gif", ".webp", ".png", ".avif")
STORED_FRAMES = 32
PILLOW_ERRORS = (EOFError, RuntimeError, SyntaxError, Image.DecompressionBombError)

Reader = Recording | Joined | Animation


@dataclass(frozen=True)
class Video:
    """A video file, or the part of it between two times."""

    file: str | os.PathLike | Callable[[], AbstractContextManager[IO[bytes]]]
    start: float = 0.0  # in seconds from the first frame
    end: float = math.inf


def read_frames(
    video: Video,
    most: int = STORED_FRAMES,
    choose: Callable[[int], Sequence[int]] = range,
    least_side: int = 0,
) -> Iterator[Image.Image]:
    """The upright frames on show at the middles of `most` equal spans; fewer in a short video.

    Given the number of spans, `choose` says which to decode, in order. With `least_side`, a large
    frame is shrunk while it is converted, which is quicker, and each side keeps that many pixels.
    """
    with _reading(video) as reader:
        start, end = reader.window(video.start, video.end)
        spans = reader.count(start, end, most)
        for span in choose(spans):
            yield reader.on_show(start + (end - start) * (span + 0.5) / spans, least_side)


def read_clip(
    path: str | os.PathLike,
    count: int,
    start: float = 0.0,
    end: float = math.inf,
    least_side: int = 0,
) -> list[Image.Image]:
    """The frames that evaluation would take of the same file in a prepared dataset."""
    if not isinstance(path, str | os.PathLike):
        raise UserError(f"A video must be a path, not {type(path).__name__}.")
    video, most = Video(path, start, end), max(STORED_FRAMES, count)
    return list(read_frames(video, most, lambda total: sample_indices(total, count), least_side))


def duration(path: str | os.PathLike) -> float:
    """In seconds, from the first frame to the end of the last."""
    with _reading(Video(path)) as reader:
        start, end = reader.window(0.0, math.inf)
    return end - start


@contextmanager
def _reading(video: Video) -> Iterator[Reader]:
    source = video.file
    try:
        with source() if callable(source) else open(source, "rb") as file, ExitStack() as stack:
            yield open_animation(file) or _open_recordings(file, video, stack)
    except (*PILLOW_ERRORS, OSError, ValueError, av.FFmpegError) as error:
        name = "" if callable(source) else f" {os.fspath(source)!r}"
        cause = getattr(error, "strerror", None) or error
        if isinstance(error, av.InvalidDataError | av.ArgumentError):
            cause = "it is damaged, or in no known video format"
        raise UserError(f"Cannot read the video{name}: {cause}.") from error


def _open_recordings(file: IO[bytes], video: Video, stack: ExitStack) -> Recording | Joined:
    container = stack.enter_context(open_container(file))
    if container.format.name in JOINABLE:
        parts = find_parts(file) if callable(video.file) else parts_of_path(video.file)
        if len(parts) > 1:
            return stack.enter_context(closing(Joined(file, container.format.name, parts)))
    return Recording(container)


def is_video_file(item: object) -> TypeGuard[str | os.PathLike]:
    """For an item that may also be a picture in memory."""
    return isinstance(item, str | os.PathLike) and is_video(item)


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
