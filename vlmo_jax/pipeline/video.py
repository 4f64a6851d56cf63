"""Evenly spaced frames of a video file."""

import os
from collections.abc import Iterator

import av
from PIL import Image

from vlmo_jax.errors import UserError


def sample_frames(path: str | os.PathLike, count: int) -> list[Image.Image]:
    """The frames on show at the middles of `count` equal spans, upright. It seeks to each."""
    try:
        with open(path, "rb") as file, av.open(file, "r") as container:
            if not container.streams.video:
                raise ValueError("it has no video stream")
            stream = container.streams.video[0]
            # Packets give the true extent, which a header may lack or misstate.
            times = (packet for packet in container.demux(stream) if packet.pts is not None)
            start, end = _extent((p.pts or 0, p.duration or 0) for p in times)
            frames = []
            for span in range(count):
                moment = start + (end - start) * (2 * span + 1) // (2 * count)
                container.seek(moment, stream=stream)
                frames.append(_on_show(container.decode(stream), moment))
            return frames
    except (OSError, ValueError, av.FFmpegError) as error:
        raise UserError(f"Cannot read the video {os.fspath(path)!r}: {error}.") from error


def _extent(packets: Iterator[tuple[int, int]]) -> tuple[int, int]:
    start, end = None, 0
    for time, duration in packets:
        start, end = time if start is None else min(start, time), max(end, time + duration)
    if start is None:
        raise ValueError("it has no frames")
    return start, end


def _on_show(frames: Iterator[av.VideoFrame], moment: int) -> Image.Image:
    shown = None
    for frame in frames:
        if shown and (frame.pts or 0) > moment:
            break
        shown = frame
    if shown is None:
        raise ValueError("its frames cannot be decoded")
    return shown.to_image().rotate(shown.rotation, expand=True)
