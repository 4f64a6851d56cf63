"""How a picture that we drew is told from any other."""

from contextlib import suppress
from pathlib import Path

from PIL import Image, ImageColor

SIGNATURE = "Drawn by vlmo-jax"  # in the metadata of each
GREEN = "#12a150"  # of the frame around a right hit
HITS_WIDTH = 1000  # pixels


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
