"""Seeking and decoding with FFmpeg: the frame that a video shows at a given moment."""

import math
from collections.abc import Iterator
from itertools import islice, takewhile
from typing import Any, cast

import av
from av.container import InputContainer
from av.stream import Disposition, Stream
from PIL import Image

from vlmo_jax.media.frames import Converter
from vlmo_jax.media.limits import check_size

# Containers only: FFmpeg also reads playlists, which would open other files and addresses.
DEMUXERS = "mov,avi,matroska,gif,mpeg,mpegts,asf,flv,ogg"
# These store when each frame is shown. In others FFmpeg may have to guess it.
TIMED_CONTAINERS = ("mov,mp4,m4a,3gp,3g2,mj2", "matroska,webm", "mpegts", "flv")
# PyAV 18 needs this to open a file whose title is not UTF-8. PyAV 19 has no such option.
LENIENT_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__ < "19" else {}
ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}
BAD_PACKETS = 10  # a video may lose this many, and one more for every ten that decode
MOST_AHEAD = 300  # packets that are read before they are decoded
SEEK_BEYOND, SEEK_MARGIN = 5.0, 0.5  # seconds; a frame is stored before it is shown


def open_container(file: Any, format: str | None = None) -> InputContainer:
    return av.open(file, "r", format, {"format_whitelist": DEMUXERS}, **LENIENT_TAGS)


def main_stream(container: InputContainer) -> av.VideoStream:
    if not container.streams.video:
        raise ValueError("it has no video stream")
    return min(container.streams.video, key=_thumbnail_signs)


def alpha_decoder(stream: av.VideoStream) -> av.VideoCodecContext | None:
    """A decoder for a transparent WebM file. FFmpeg's own would leave out its alpha."""
    name = ALPHA_DECODERS.get(stream.codec_context.name)
    has_alpha = "1" in (stream.metadata.get("alpha_mode"), stream.metadata.get("ALPHA_MODE"))
    if not (name and has_alpha):
        return None
    return cast(av.VideoCodecContext, av.CodecContext.create(name, "r"))


class Recording:
    """A video whose clock never jumps. Times are in seconds, on the stream's own clock."""

    def __init__(self, container: InputContainer) -> None:
        self.container, self.stream = container, main_stream(container)
        codec = self.stream.codec_context
        if not codec or not codec.width or not self.stream.time_base:
            raise ValueError("it has no frames that can be decoded")
        check_size(codec.width, codec.height)
        self.tick = float(self.stream.time_base)
        stretch = min(max(self.stream.sample_aspect_ratio or 1, 0.25), 4)
        self.converter = Converter(max(round(codec.width * stretch), 1), codec.height)
        self.decoder = alpha_decoder(self.stream) or codec
        early = [p for p in islice(container.demux(self.stream), 16) if _shown_at(p) < math.inf]
        if not early:
            raise ValueError("it has no frames")
        # Frames are stored in the order of decoding, which may start before any is shown.
        self.opening = min(t for t in (early[0].dts, early[0].pts) if t is not None) * self.tick
        self.first = max(min(map(_shown_at, early)), (self.stream.start_time or 0) * self.tick)
        self.wanted = -math.inf  # the latest moment asked for
        self.may_skip = container.format.name in TIMED_CONTAINERS
        self.skipped_to: float | None = None  # a key frame, on the way to that moment
        self.frames: Iterator[av.VideoFrame] = iter(())
        self.shown: av.VideoFrame | None = None
        self.next: av.VideoFrame | None = None

    def window(self, start: float, end: float) -> tuple[float, float]:
        """The last packets give the true end, which a header may lack or misstate."""
        stated = (self.container.duration or 0) / av.time_base
        if self.container.format.name == "avi":  # FFmpeg shortens the duration of a cut one
            stated = max(stated, self.stream.frames * self.tick)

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

    def on_show(self, moment: float, least_side: int) -> Image.Image:
        """Moments have to come in order."""
        self.wanted, self.skipped_to = moment + 1e-6, None
        if self.shown is None or (self.next and moment > self._time(self.next) + SEEK_BEYOND):
            self._restart(moment)
        shown = self._advance()
        if self.skipped_to is not None and not self.skipped_to <= self._time(shown) <= self.wanted:
            # With intra refresh, a key frame only starts a picture that later frames complete.
            self.may_skip = False
            self._restart(min(self._time(shown), moment))
            shown = self._advance()
        return self.converter.to_image(shown, least_side)

    def _restart(self, moment: float) -> None:
        self._seek(moment)
        self.frames = self._decoded()
        self.shown, self.next = next(self.frames, None), next(self.frames, None)

    def _advance(self) -> av.VideoFrame:
        """Decodes up to the wanted frame, and one more to know that it is the one."""
        while self.next and self._time(self.next) <= self.wanted:
            self.shown, self.next = self.next, next(self.frames, None)
        if self.shown is None:
            raise ValueError("its frames cannot be decoded")
        return self.shown

    def _decoded(self) -> Iterator[av.VideoFrame]:
        """The frames from where the file stands. As in a player, a bad packet is passed over."""
        self.decoder.flush_buffers()
        good = bad = 0
        for packet in self._needed_packets():
            try:
                frames = self.decoder.decode(packet)
            except av.FFmpegError:
                bad += 1
                if bad > BAD_PACKETS + good / 10:
                    raise ValueError("too many of its frames are damaged") from None
            else:
                good += 1
                yield from frames

    def _needed_packets(self) -> Iterator[av.Packet]:
        """Reads ahead, to spare the decoder those frames that the wanted one does not build on."""
        packets = self.container.demux(self.stream)
        if not self.may_skip:
            self.decoder.skip_frame = "DEFAULT"
            yield from packets
            return
        while batch := self._through_wanted(packets):
            due = [n for n, packet in enumerate(batch) if _shown_at(packet) <= self.wanted]
            last_key = max((n for n in due if batch[n].is_keyframe), default=0)
            if last_key:
                self.skipped_to = _shown_at(batch[last_key]) - 1e-6
                self.decoder.flush_buffers()
            latest = max((_shown_at(batch[n]) for n in due), default=-math.inf)
            for packet in batch[last_key:]:
                # Only in H.264 does no frame at all build on one that is marked "non-reference".
                is_passed = self.decoder.name == "h264" and _shown_at(packet) < latest
                self.decoder.skip_frame = "NONREF" if is_passed else "DEFAULT"
                yield packet

    def _through_wanted(self, packets: Iterator[av.Packet]) -> list[av.Packet]:
        """The next packets, up to the first that is shown after the wanted moment."""
        batch = []
        for packet in islice(packets, MOST_AHEAD):
            batch.append(packet)
            if _shown_at(packet) > self.wanted:
                break
        return batch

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
            # A lossless trim keeps the packets outside it, and marks them to be discarded.
            if (time := _shown_at(packet)) < math.inf and not packet.is_discard:
                yield time, float((packet.duration or 0) * packet.time_base)


def _thumbnail_signs(stream: av.VideoStream) -> tuple[bool, bool, bool]:
    """The surest first. Not every container marks a thumbnail, or counts a stream's frames."""
    codec = stream.codec_context.name if stream.codec_context else ""
    is_marked = bool(stream.disposition & Disposition.attached_pic)
    return is_marked, stream.frames == 1, codec in ("mjpeg", "png", "")


def _shown_at(packet: av.Packet) -> float:
    time = packet.dts if packet.pts is None else packet.pts
    return math.inf if time is None else float(time * packet.time_base)
