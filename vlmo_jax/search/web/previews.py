"""What the page shows of a hit, in formats that every browser reads."""

import io
import tempfile
import threading
import uuid
from fractions import Fraction
from functools import lru_cache
from itertools import chain
from pathlib import Path

import av
import numpy as np
from cachetools import LRUCache, cached
from jaxtyping import Float
from matplotlib import colormaps
from PIL import Image

from vlmo_jax.errors import UserError
from vlmo_jax.inference.maps import patch_vectors
from vlmo_jax.media.resizing import as_bytes
from vlmo_jax.media.video import Video, read_frames
from vlmo_jax.search.embedder import Embedder
from vlmo_jax.search.querying.searcher import Searcher
from vlmo_jax.search.querying.strength import heat
from vlmo_jax.search.store.segments import Segment, picture_of

SIDE, LARGE_SIDE, CLIP_SIDE = 480, 2048, 640  # pixels
FRAME_RATE, MOST_FRAMES = 12, 720
# Safari plays only the first everywhere, and browsers without patented codecs only the second.
ENCODERS = {
    "mp4": ("libx264", {"preset": "ultrafast", "crf": "26", "g": str(FRAME_RATE)}),
    "webm": ("libvpx", {"deadline": "realtime", "cpu-used": "8", "b": "1M", "g": str(FRAME_RATE)}),
}


class RecentFiles(LRUCache):
    """Removes a file when it drops its path."""

    def popitem(self) -> tuple[tuple, Path]:
        key, file = super().popitem()
        file.unlink()
        return key, file


class Previews:
    """Makes them, and keeps the last ones. A segment holds its file's stamp, so none goes stale."""

    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="vlmo-clips-")
        self._picture = lru_cache(256)(lambda *given: jpeg(_small_picture(*given)))
        self._patches = lru_cache(96)(_patches)
        self._word = lru_cache(96)(Embedder.text)
        # With a condition, a second request for a clip waits for the first, and makes no file.
        self._clip = cached(RecentFiles(64), condition=threading.Condition())(self._new_clip)

    def close(self) -> None:
        self._folder.cleanup()

    def picture(self, searcher: Searcher, segment: Segment, side: int) -> bytes:
        """A JPEG of what the segment stands for."""
        return self._picture(searcher.path(segment), segment, side)

    def attention_map(self, searcher: Searcher, segment: Segment, word: str, side: int) -> bytes:
        """How well each patch fits the word, from dark to bright, over what the model saw."""
        embedder, file = searcher.embedder, searcher.path(segment)
        run, picture = embedder.run, _small_picture(file, segment, side)
        patches, vector = self._patches(embedder, file, segment), self._word(embedder, word)
        # A model that squashes has seen the whole picture, which then keeps its shape and detail.
        if run.config.vision_side.crop:
            picture = Image.fromarray(as_bytes(run.frames([picture])[0])).resize((side, side))
        vision = run.config.vision_side
        grid = heat(embedder, patches, vector)
        width, height = (side * vision.covered // vision.image_size or 1 for side in picture.size)
        smooth = Image.fromarray(grid).resize((width, height), Image.Resampling.BILINEAR)
        smooth = smooth.crop((0, 0, *picture.size))  # a rim that no patch reads stays dark
        colours = colormaps["inferno"](np.asarray(smooth), bytes=True)[..., :3]
        return jpeg(Image.blend(picture.convert("L").convert("RGB"), Image.fromarray(colours), 0.5))

    def clip(self, searcher: Searcher, segment: Segment, container: str) -> Path:
        """The segment alone, small and silent, since browsers play few of the formats we read."""
        return self._clip(searcher.path(segment), segment, container)

    def _new_clip(self, file: Path, segment: Segment, container: str) -> Path:
        if segment.start is None or segment.end is None:
            raise UserError("This is no video, so it has no clip.")
        target = Path(self._folder.name, f"{uuid.uuid4().hex}.{container}")
        return _encode(Video(file, segment.start, segment.end), target)


def shrunk(image: Image.Image, side: int) -> Image.Image:
    """The picture itself, changed: a copy of a large one would double the memory."""
    image.thumbnail((side, side))
    return image


def jpeg(image: Image.Image) -> bytes:
    image.save(buffer := io.BytesIO(), "JPEG", quality=88)
    return buffer.getvalue()


def _small_picture(file: Path, segment: Segment, side: int) -> Image.Image:
    return shrunk(picture_of(file, segment, side), side)


def _patches(
    embedder: Embedder, file: Path, segment: Segment
) -> Float[np.ndarray, "rows columns width"]:
    pixels = embedder.run.frames([_small_picture(file, segment, SIDE)])
    return patch_vectors(embedder.run, pixels)[0]


def _encode(video: Video, target: Path) -> Path:
    seconds = max(video.end - video.start, 1 / FRAME_RATE)
    spans: list[int] = []

    def every_span(count: int) -> list[int]:  # tells how many frames there are before they come
        spans.extend(range(count))
        return spans

    most = min(round(seconds * FRAME_RATE), MOST_FRAMES)
    frames = read_frames(video, most, every_span, least_side=CLIP_SIDE // 2)
    first = shrunk(next(frames), CLIP_SIDE)
    width, height = (side + side % 2 for side in first.size)  # H.264 needs even sides
    rate = Fraction(len(spans) / seconds).limit_denominator(1000)
    codec, options = ENCODERS[target.suffix[1:]]
    if codec not in av.codecs_available:
        raise UserError(f"This build of PyAV has no {codec}.")
    with av.open(target, "w", container_options={"movflags": "faststart"}) as container:
        stream = container.add_stream(codec, rate, options, width=width, height=height)
        assert isinstance(stream, av.VideoStream)
        for image in chain([first], frames):
            container.mux(stream.encode(av.VideoFrame.from_image(image.resize((width, height)))))
        container.mux(stream.encode())
    return target
