"""How a picture or a report that we made is told from any other."""

from contextlib import suppress
from pathlib import Path

from PIL import Image, ImageColor

SIGNATURE = "Drawn by vlmo-jax"  # in the metadata of each
GREEN = "#12a150"  # of the frame around a right hit
HITS_WIDTH = 1000  # pixels
REPORT_START = f"<!DOCTYPE html>\n<!-- {SIGNATURE} -->\n"


def is_our_report(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(REPORT_START)) == REPORT_START.encode()


def is_our_picture(path: Path) -> bool:
    return SIGNATURE.encode() in path.read_bytes() or _is_unsigned_hits(path)


def _is_unsigned_hits(path: Path) -> bool:
    """The first release signed nothing. Its PNG of top hits is known by its width and its green."""
    with suppress(Image.DecompressionBombError), Image.open(path, formats=["PNG"]) as image:
        if image.width != HITS_WIDTH or not image.info.get("Software", "").startswith("Matplotlib"):
            return False
        colours = image.convert("RGB").getcolors(image.width * image.height) or []
        return ImageColor.getrgb(GREEN) in {colour for _, colour in colours}
    return False
