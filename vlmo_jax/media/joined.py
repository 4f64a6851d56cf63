"""MPEG recordings that were joined end to end, as with `cat`. Each has a clock of its own."""

import math
import os
from bisect import bisect_right
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import accumulate
from typing import IO

import av
from PIL import Image

from vlmo_jax.media.recordings import Recording, main_stream, open_container

JOINABLE = ("mpeg", "mpegts")  # FFmpeg's names of the program stream and the transport stream
# Seconds by which a clock has to go back, or to run ahead of its pace, to be another one.
LEAST_BACK, LEAST_AHEAD = 0.25, 10.0
LEAST_REST = 0.02  # the share of a file, after the last frame, in which more are looked for


@dataclass
class Part:
    """One recording: its bytes in the file, and how long it plays."""

    start_byte: int
    end_byte: int
    seconds: float = 0.0
    has_key_frame: bool = False


def parts_of_path(path: str | os.PathLike) -> list[Part]:
    """Remembers them, since an index opens a long video once for each of its segments."""
    status = os.stat(path)
    return _parts_of_version(os.path.abspath(path), status.st_size, status.st_mtime_ns)


@lru_cache(maxsize=256)
def _parts_of_version(path: str, size: int, modified: int) -> list[Part]:
    with open(path, "rb") as file:
        return find_parts(file)


def find_parts(file: IO[bytes]) -> list[Part]:
    """No header tells of a join, so this reads every packet. It decodes none."""
    position, size = file.tell(), file.seek(0, os.SEEK_END)
    parts, last_byte = _parts_of_one_stream(file, 0, size)
    # A recording from another device has another stream id, so its packets are still to be read.
    with suppress(ValueError, av.FFmpegError):  # what is left has no video
        while size - last_byte > size * LEAST_REST:
            more, last_byte = _parts_of_one_stream(file, last_byte + 1, size)
            if any(part.has_key_frame for part in more):
                parts[-1].end_byte = more[0].start_byte
                parts += more
    file.seek(position)
    return [part for part in parts if part.has_key_frame]


def _parts_of_one_stream(file: IO[bytes], start: int, end: int) -> tuple[list[Part], int]:
    """Those between two bytes, and where the stream's last packet starts."""
    parts: list[Part] = []
    began, clock, pace, byte = math.nan, math.nan, math.inf, end
    with open_container(_Bytes(file, start, end)) as container:
        for packet in container.demux(main_stream(container)):
            if packet.dts is None:
                continue
            tick = float(packet.time_base)
            step, clock = packet.dts * tick - clock, packet.dts * tick
            byte = byte if packet.pos is None else start + packet.pos
            if not parts:
                parts.append(Part(byte if start else 0, end))
            elif packet.pos and (step < -LEAST_BACK or step > LEAST_AHEAD + 2 * pace):
                parts[-1].end_byte = byte
                parts.append(Part(byte, end))
            elif step > 0:
                pace = step
            part = parts[-1]
            began = began if part.seconds else clock
            part.seconds = clock - began + max(packet.duration or 0, 1) * tick
            part.has_key_frame |= packet.is_keyframe
    return parts, byte


class Joined:
    """The recordings, played in turn. Times are in seconds from the first frame of the first."""

    def __init__(self, file: IO[bytes], format: str, parts: list[Part]) -> None:
        self.file, self.format, self.parts = file, format, parts
        *self.starts, self.length = accumulate((part.seconds for part in parts), initial=0.0)
        self.playing: tuple[int, Recording] | None = None

    def window(self, start: float, end: float) -> tuple[float, float]:
        if start >= self.length:
            raise ValueError(f"it ends at {self.length:.1f} s, before {start} s")
        return start, min(end, self.length)

    def count(self, start: float, end: float, most: int) -> int:
        found = 0
        for number in range(self._number_at(start), self._number_at(end - 1e-6) + 1):
            recording, shift = self._play(number)
            found += recording.count(max(start + shift, recording.first), end + shift, most)
            if found >= most:
                break
        return min(max(found, 1), most)

    def on_show(self, moment: float, least_side: int) -> Image.Image:
        recording, shift = self._play(self._number_at(moment))
        return recording.on_show(moment + shift, least_side)

    def close(self) -> None:
        if self.playing:
            self.playing[1].container.close()

    def _number_at(self, moment: float) -> int:
        return max(bisect_right(self.starts, moment) - 1, 0)

    def _play(self, number: int) -> tuple[Recording, float]:
        """A recording, and what to add to a time to get the time on its own clock."""
        if not self.playing or self.playing[0] != number:
            self.close()
            part = self.parts[number]
            content = _Bytes(self.file, part.start_byte, part.end_byte)
            self.playing = number, Recording(open_container(content, self.format))
        recording = self.playing[1]
        return recording, recording.first - self.starts[number]


class _Bytes:
    """A range of a file's bytes, as a file for FFmpeg to read."""

    def __init__(self, file: IO[bytes], start: int, end: int) -> None:
        self.file, self.start, self.size, self.position = file, start, end - start, 0

    def read(self, size: int) -> bytes:
        self.file.seek(self.start + self.position)
        content = self.file.read(max(min(size, self.size - self.position), 0))
        self.position += len(content)
        return content

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origin = {os.SEEK_SET: 0, os.SEEK_CUR: self.position, os.SEEK_END: self.size}[whence]
        self.position = max(origin + offset, 0)
        return self.position

    def tell(self) -> int:
        return self.position
