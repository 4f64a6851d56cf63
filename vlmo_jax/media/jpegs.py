"""A JPEG that has all of its rows, and something else in place of its end marker."""

import io
import re
from typing import IO

from PIL import Image

END = b"\xff\xd9"
# Inside and between scans, 0xFF starts only a stuffed byte, a restart, padding, a Huffman table,
# a scan or a restart interval. The last three are known by their lengths too.
STRAY_MARKER = re.compile(
    rb"\xff(?![\x00\xd0-\xd7\xff]|\xc4[\x00\x01]|\xda\x00[\x08-\x0e]|\xdd\x00\x04)"
)
# Arbitrary data, also after whichever restart marker a decoder may be waiting for.
FILLER = b"".join(bytes(range(65, 129)) + bytes([0xFF, 0xD0 + n]) for n in range(8)) + b"filler"


def with_its_end(file: IO[bytes]) -> Image.Image | None:
    """The JPEG with its end marker put back, or None if more than that is missing."""
    file.seek(0)
    content = file.read()
    Image.open(header := io.BytesIO(content), formats=["JPEG"])  # which stops at the first scan
    stray = STRAY_MARKER.search(content, header.tell())
    scans = content[: stray.start()] if stray else content

    def ending_in(ending: bytes) -> Image.Image:
        return Image.open(io.BytesIO(scans + ending), formats=["JPEG"])

    # libjpeg makes up what is missing. The scans are whole if what follows them changes no pixel.
    is_whole = ending_in(END).tobytes() == ending_in(FILLER + END).tobytes()
    return ending_in(END) if is_whole else None
