"""What the page shows of a hit, in formats that every browser reads."""

import io
import tempfile
import uuid
from fractions import Fraction
from itertools import chain
from pathlib import Path

import av
import numpy as np
from matplotlib import colormaps
from PIL import Image

from vlmo_jax.errors import UserError
from vlmo_jax.inference.maps import patch_vectors
from vlmo_jax.media.pictures import open_picture
from vlmo_jax.media.video import Video, read_clip, read_frames
from vlmo_jax.search.querying.searcher import Searcher
from vlmo_jax.search.querying.strength import heat
from vlmo_jax.search.store.segments import Segment
from vlmo_jax.search.web.recent import Recent

SIDE, LARGE_SIDE, CLIP_SIDE = 480, 2048, 640  # pixels
FRAME_RATE, MOST_FRAMES = 12, 720
# Safari plays only the first everywhere, and browsers without patented codecs only the second.
ENCODERS = {
    "mp4": ("libx264", {"preset": "ultrafast", "crf": "26", "g": str(FRAME_RATE)}),
    "webm": ("libvpx", {"deadline": "realtime", "cpu-used": "8", "b": "1M", "g": str(FRAME_RATE)}),
}


class Previews:
    """Makes them, and keeps the last ones. A key holds the file's stamp, so none goes stale."""

    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="vlmo-clips-")
        self._pictures: Recent[tuple, bytes] = Recent(256)
        self._clips: Recent[tuple, Path] = Recent(64, drop=Path.unlink)
        self._patches: Recent[tuple, np.ndarray] = Recent(96)
        self._words: Recent[tuple, np.ndarray] = Recent(96)

    def close(self) -> None:
        self._folder.cleanup()

    def picture(self, searcher: Searcher, segment: Segment, side: int) -> bytes:
        """A JPEG of the picture, or of the segment's middle frame."""
        file = searcher.path(segment)
        key = file, segment, side
        return self._pictures.get_or_make(key, lambda: jpeg(_small_picture(file, segment, side)))

    def attention_map(self, searcher: Searcher, segment: Segment, word: str) -> bytes:
        """How well each patch fits the word, from dark to bright, over what the model saw."""
        embedder, file = searcher.embedder, searcher.path(segment)
        run, picture = embedder.run, _small_picture(file, segment, SIDE)
        pixels = run.frames([picture])
        patches = self._patches.get_or_make(
            (embedder.fingerprint, file, segment), lambda: patch_vectors(run, pixels)[0]
        )
        vector = self._words.get_or_make((embedder.fingerprint, word), lambda: embedder.text(word))
        # A model that squashes has seen the whole picture, which then keeps its shape and detail.
        if run.config.vision_side.crop:
            picture = Image.fromarray(pixels[0]).resize((SIDE, SIDE))
        vision = run.config.vision_side
        grid = heat(embedder, patches, vector).reshape(vision.grid, -1)
        width, height = (side * vision.covered // vision.image_size or 1 for side in picture.size)
        smooth = Image.fromarray(grid).resize((width, height), Image.Resampling.BILINEAR)
        smooth = smooth.crop((0, 0, *picture.size))  # a rim that no patch reads stays dark
        colours = colormaps["inferno"](np.asarray(smooth), bytes=True)[..., :3]
        return jpeg(Image.blend(picture.convert("L").convert("RGB"), Image.fromarray(colours), 0.5))

    def clip(self, searcher: Searcher, segment: Segment, container: str) -> Path:
        """The segment alone, small and silent, since browsers play few of the formats we read."""
        if segment.start is None or segment.end is None:
            raise UserError("This is a picture, so it has no clip.")
        file = searcher.path(segment)
        video = Video(file, segment.start, segment.end)
        target = Path(self._folder.name, f"{uuid.uuid4().hex}.{container}")
        return self._clips.get_or_make((file, segment, container), lambda: _encode(video, target))


def shrunk(image: Image.Image, side: int) -> Image.Image:
    image = image.copy()
    image.thumbnail((side, side))
    return image


def jpeg(image: Image.Image) -> bytes:
    image.save(buffer := io.BytesIO(), "JPEG", quality=88)
    return buffer.getvalue()


def _small_picture(file: Path, segment: Segment, side: int) -> Image.Image:
    if segment.start is None or segment.end is None:
        return shrunk(open_picture(file, side), side)
    return shrunk(read_clip(file, 1, segment.start, segment.end, side)[0], side)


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
