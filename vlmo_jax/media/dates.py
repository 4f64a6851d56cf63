"""The day on which a photo or a video was taken, or a PDF made, as its own metadata says."""

import re
from datetime import date, datetime
from pathlib import Path

from PIL import ExifTags, Image, PngImagePlugin

from vlmo_jax.media.documents import is_pdf, open_pdf
from vlmo_jax.media.recordings import open_container
from vlmo_jax.media.video import VIDEO_SUFFIXES

DAY = re.compile(r"(\d{4})[:/-]?(\d\d)[:/-]?(\d\d)")  # EXIF has 2024:05:17, and PDF D:20240517
NO_CLOCK = (date(1904, 1, 1), date(1970, 1, 1))  # what a time of zero means to MP4, and to Unix


def day_taken(file: Path) -> date | None:
    """None where the file does not say, or cannot be read. No pixels are decoded."""
    try:
        if is_pdf(file):
            with open_pdf(file) as pdf:
                return _day_in(pdf.get_metadata_value("CreationDate"))
        return _of_video(file) if file.suffix.lower() in VIDEO_SUFFIXES else _of_picture(file)
    except Exception:  # each decoder has its own kinds
        return None


def _of_picture(file: Path) -> date | None:
    with Image.open(file) as image:
        if isinstance(image, PngImagePlugin.PngImageFile) and "exif" not in image.info:
            return None  # Pillow would decode it all, to look behind the pixels
        exif = image.getexif()
        tags = dict(exif) | exif.get_ifd(ExifTags.IFD.Exif)
    names = "DateTimeOriginal", "DateTimeDigitized", "DateTime"  # an editor changes the last
    days = (_day_in(str(tags.get(ExifTags.Base[name]))) for name in names)
    return next(filter(None, days), None)


def _of_video(file: Path) -> date | None:
    with open(file, "rb") as content, open_container(content) as container:
        tags = container.metadata
    # An iPhone's own tag has the local time, as EXIF does. The standard one has UTC.
    if day := _day_in(tags.get("com.apple.quicktime.creationdate", "")):
        return day
    if not _day_in(created := tags.get("creation_time", "")):
        return None
    return datetime.fromisoformat(created).astimezone().date()


def _day_in(text: str) -> date | None:
    if not (found := DAY.search(text)):
        return None
    try:
        day = date(*map(int, found.groups()))
    except ValueError:  # a camera whose clock was never set writes 0000:00:00
        return None
    return None if day in NO_CLOCK else day
