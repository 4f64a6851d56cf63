"""Which files an earlier revision of the decoding read differently, for an index to redo them."""

from pathlib import Path

from PIL import Image, PngImagePlugin

from vlmo_jax.media import colours, frames, hdr, pngs
from vlmo_jax.media.joined import JOINABLE
from vlmo_jax.media.pictures import add_code_points
from vlmo_jax.media.recordings import alpha_decoder, main_stream, open_container
from vlmo_jax.media.video import is_video

DECODER = 2  # raise it whenever some file's pixels change


def reads_differently(file: Path) -> bool:
    """Whether revision 1 may have given other pixels. It reads only headers, and errs to True."""
    try:
        is_for_ffmpeg = is_video(file) and file.suffix.lower() not in (".webp", ".png", ".avif")
        return _video_differs(file) if is_for_ffmpeg else _picture_differs(file)
    except Exception:  # each decoder has its own kinds
        return True


def _picture_differs(file: Path) -> bool:
    with Image.open(file) as image:
        add_code_points(image)
        return (
            image.format == "TIFF"
            or image.mode.startswith(("I", "F"))
            or (isinstance(image, PngImagePlugin.PngImageFile) and pngs.has_deep_colours(image))
            or image.has_transparency_data
            or colours.needs_converting(image)
        )


def _video_differs(file: Path) -> bool:
    with open(file, "rb") as content, open_container(content) as container:
        stream = main_stream(container)
        codec = stream.codec_context
        return (
            container.format.name in JOINABLE
            or any(entry.is_discard for entry in stream.index_entries[-32:])  # a trimmed end
            or codec.format is None
            or frames.has_alpha(codec.format)
            or alpha_decoder(stream) is not None
            or frames.is_untagged_hd(codec)
            or hdr.differs_from_srgb(codec.color_trc, codec.color_primaries)
        )
