"""What the page shows of a hit, in formats that every browser reads."""

import io
from fractions import Fraction
from itertools import chain

import av
import numpy as np
from matplotlib import colormaps
from PIL import Image

from vlmo_jax.inference.maps import word_maps
from vlmo_jax.inference.runner import Runner
from vlmo_jax.media.video import Video, read_frames
from vlmo_jax.search.index import Hit

SIDE, FRAME_RATE, MOST_FRAMES = 480, 12, 720  # pixels, frames a second, frames


def thumbnail(hit: Hit) -> bytes:
    return _jpeg(_shrunk(hit.picture()))


def attention_map(hit: Hit, run: Runner, word: str) -> bytes:
    """The word's cosine with each patch, from dark to bright, over what the model saw."""
    picture = hit.picture()
    maps = word_maps(run, picture, [word], frames=0, layers=0)
    cosines = maps.cosines[0, 0]
    # A model that squashes has seen the whole picture, which then keeps its shape and detail.
    cropped = run.config.vision_side.crop
    seen = Image.fromarray(maps.frames[0]).resize((SIDE, SIDE)) if cropped else _shrunk(picture)
    heat = Image.fromarray((cosines - cosines.min()) / (np.ptp(cosines) or 1))
    colours = colormaps["inferno"](np.asarray(heat.resize(seen.size, Image.Resampling.BILINEAR)))
    return _jpeg(Image.blend(seen, Image.fromarray((255 * colours[..., :3]).astype("u1")), 0.5))


def clip(hit: Hit) -> bytes:
    """The segment alone, as a small silent WebM, since browsers play few of the formats we read."""
    assert hit.start is not None and hit.end is not None
    seconds = max(hit.end - hit.start, 1 / FRAME_RATE)
    spans: list[int] = []

    def every_span(count: int) -> list[int]:
        spans.extend(range(count))
        return spans

    most = min(round(seconds * FRAME_RATE), MOST_FRAMES)
    frames = read_frames(Video(hit.file, hit.start, hit.end), most, every_span)
    first = _shrunk(next(frames))
    rate = Fraction(len(spans) / seconds).limit_denominator(1000)
    options = {"deadline": "realtime", "cpu-used": "8", "b": "1M"}
    with av.open(buffer := io.BytesIO(), "w", "webm") as container:
        stream = container.add_stream("libvpx", rate, options)
        stream.width, stream.height = first.size
        for image in chain([first], frames):
            container.mux(stream.encode(av.VideoFrame.from_image(image.resize(first.size))))
        container.mux(stream.encode())
    return buffer.getvalue()


def _shrunk(image: Image.Image) -> Image.Image:
    image = image.copy()
    image.thumbnail((SIDE, SIDE))
    return image


def _jpeg(image: Image.Image) -> bytes:
    image.save(buffer := io.BytesIO(), "JPEG", quality=88)
    return buffer.getvalue()
