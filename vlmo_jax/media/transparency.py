"""The background on which a picture with transparent parts can be seen."""

import numpy as np
from PIL import Image, ImageFilter

WHITE, BLACK, GREY = 255, 0, 128
LEAST_CONTRAST = 32  # grey levels between an outline and a background on which it shows
MOST_HIDDEN = 0.2  # the share of an outline that may lack that contrast


def flatten(image: Image.Image, alpha: Image.Image) -> Image.Image:
    """Lays an RGB picture on white or, if white would hide its shapes, on black or grey."""
    if alpha.getextrema() == (255, 255):
        return image
    flat = Image.new("RGB", image.size, (_background(image, alpha),) * 3)
    flat.paste(image, mask=alpha)
    return flat


def _background(image: Image.Image, alpha: Image.Image) -> int:
    """The outline decides, since it alone touches the background."""
    # The filter marks the opaque side of each edge, but copies the picture's border as it is.
    edges = np.asarray(alpha.filter(ImageFilter.FIND_EDGES))[1:-1, 1:-1]
    greys = np.asarray(image.convert("L"))[1:-1, 1:-1]
    on_outline = edges > 0
    outline, weights = greys[on_outline].astype(int), edges[on_outline]
    for background in (WHITE, BLACK):
        is_hidden = abs(outline - background) < LEAST_CONTRAST
        if weights[is_hidden].sum() <= MOST_HIDDEN * weights.sum():
            return background
    return GREY
