"""A video's decoded frames as upright sRGB pictures."""

import struct

import av
from av.video.reformatter import Colorspace, Interpolation, VideoReformatter
from PIL import Image, ImageOps

from vlmo_jax.media import hdr
from vlmo_jax.media.transparency import flatten

UNTAGGED = 2  # the code of an unspecified colour matrix in ITU-T H.273
SHRINKING = Interpolation.AREA | Interpolation.FULL_CHR_H_INT  # each pixel keeps its own colour


class Converter:
    """Converts the frames of one video, which are shown at the given size."""

    def __init__(self, width: int, height: int) -> None:
        self.size = width, height
        self.reformatter = VideoReformatter()  # it keeps its tables from frame to frame

    def to_image(self, frame: av.VideoFrame, least_side: int) -> Image.Image:
        if has_alpha(frame.format):
            image = Image.fromarray(self._as(frame, "rgba", least_side).to_ndarray())
            image, alpha = image.convert("RGB"), image.getchannel("A")
            if alpha.getbbox():  # a recorder of 32-bit RGB may leave the fourth byte at 0
                image = flatten(image, alpha)
        elif hdr.differs_from_srgb(frame.color_trc, frame.color_primaries):
            pixels = self._as(frame, "rgb48le", least_side).to_ndarray()
            image = Image.fromarray(hdr.tone_map(pixels, frame.color_trc, frame.color_primaries))
        else:
            (plane,) = self._as(frame, "rgb24", least_side).planes
            size = plane.width, plane.height
            image = Image.frombytes("RGB", size, memoryview(plane), "raw", "RGB", plane.line_size)
        return _upright(image, frame)

    def _as(self, frame: av.VideoFrame, format: str, least_side: int) -> av.VideoFrame:
        # Twice the least side leaves the last resizing enough to smooth.
        zoom = min(2 * least_side / min(self.size), 1) if least_side else 1
        width, height = (round(side * zoom) for side in self.size)
        return self.reformatter.reformat(
            frame,
            width,
            height,
            format,
            src_colorspace=Colorspace.ITU709 if is_untagged_hd(frame) else None,
            interpolation=SHRINKING if zoom < 1 else None,
            threads=1,  # callers read many videos at once
        )


def has_alpha(format: av.VideoFormat) -> bool:
    return format.has_palette or any(component.is_alpha for component in format.components)


def is_untagged_hd(video: av.VideoFrame | av.VideoCodecContext) -> bool:
    """Players take such a video for BT.709, and FFmpeg for BT.601, the standard of smaller ones."""
    short, long = sorted((video.width, video.height))
    return video.colorspace == UNTAGGED and (long >= 1280 or short > 576)


def _upright(image: Image.Image, frame: av.VideoFrame) -> Image.Image:
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if not matrix:
        return image
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))
    is_mirrored = a * d < b * c
    return (ImageOps.flip(image) if is_mirrored else image).rotate(frame.rotation, expand=True)
