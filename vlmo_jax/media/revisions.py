"""Which files an earlier revision of the decoding read differently, so that an index redoes them."""

from pathlib import Path

from PIL import Image

from vlmo_jax.media.video import is_video

DECODER = 2  # raise it whenever some file's pixels change


def reads_differently(file: Path) -> bool:
    """Whether revision 1 may have given other pixels. It reads only headers, and errs to True."""
    try:
        if is_video(file):
            return True
        with Image.open(file) as image:
            is_plain = image.format in ("JPEG", "MPO", "PNG", "WEBP", "GIF", "BMP")
            is_deep = image.mode.startswith(("I", "F"))
            has_profile = b"sRGB" not in (image.info.get("icc_profile") or b"sRGB")
            return not is_plain or is_deep or has_profile or image.has_transparency_data
    except Exception:  # each decoder has its own kinds
        return True
