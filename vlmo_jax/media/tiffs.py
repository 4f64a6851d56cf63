"""TIFF pages. Pillow decodes the ordinary ones, and tifffile those that Pillow garbles."""

import logging
import re
from itertools import islice
from typing import IO, Literal

import numpy as np
import tifffile
from PIL import ExifTags, Image
from tifffile import EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG

from vlmo_jax.media.depth import as_image, in_eight_bits
from vlmo_jax.media.limits import MAX_PIXELS, check_size

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")  # TIFF and BigTIFF, in each byte order
CHANNELS = {
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.SEPARATED: 4,
}
ALPHAS = (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA)
MAX_SAMPLES = 4 * MAX_PIXELS  # a page may have hundreds of bands

# tifffile complains of the commonest no-data value, the least float32, and of a file that is cut
# short each time it is opened. We look at both ourselves.
HANDLED = re.compile("GDAL_NODATA|invalid page offset")
logging.getLogger("tifffile").addFilter(lambda record: not HANDLED.search(record.getMessage()))


def open_tiff(file: IO[bytes], number: int = 0) -> Image.Image:
    """The page of that number, from 0."""
    file.seek(0)
    with tifffile.TiffFile(file, name="picture.tif") as tiff:
        page = tiff.pages[number].aspage()
        if _is_beyond_pillow(page):
            return _decode(page)
    # Given a path and not a file, Pillow would map it into memory, which garbles a turned page.
    image = Image.open(file, formats=["TIFF"])
    image.seek(number)
    return image


def page_places(file: IO[bytes], most: int) -> list[int]:
    """The numbers of the first pages that are no thumbnail, smaller copy or mask of another."""
    file.seek(0)
    with tifffile.TiffFile(file, name="picture.tif") as tiff:
        pages = enumerate(each.aspage() for each in tiff.pages)
        return list(islice((n for n, page in pages if not (page.is_reduced or page.is_mask)), most))


def is_cut_short(file: IO[bytes]) -> bool:
    """Whether the last page points to a next one beyond the file's end."""
    file.seek(0)
    with tifffile.TiffFile(file, name="picture.tif") as tiff:
        file.seek(tiff.pages.next_page_offset or 0)
        pointer = file.read(tiff.tiff.offsetsize)
        order: Literal["little", "big"] = "little" if tiff.byteorder == "<" else "big"
        return int.from_bytes(pointer, order) >= tiff.filehandle.size


def _is_beyond_pillow(page: tifffile.TiffPage) -> bool:
    if page.photometric not in CHANNELS or page.dtype is None:
        return False
    in_planes = page.planarconfig == PLANARCONFIG.SEPARATE
    has_bands = page.samplesperpixel > CHANNELS[PHOTOMETRIC(page.photometric)] + 1
    return page.dtype.itemsize > 1 or (page.bitspersample == 8 and (in_planes or has_bands))


def _decode(page: tifffile.TiffPage) -> Image.Image:
    check_size(page.imagewidth, page.imagelength)
    if page.size > MAX_SAMPLES:
        raise ValueError(f"its bands hold over {MAX_SAMPLES:,} samples")
    stored = page.asarray(squeeze=False, maxworkers=1)  # planes, depth, height, width, samples
    values = np.moveaxis(stored[:, 0], 0, -1).reshape(page.imagelength, page.imagewidth, -1)
    channels = CHANNELS[PHOTOMETRIC(page.photometric)]

    declared = page.tags.valueof("GDAL_NODATA")
    no_data = float(declared.replace(",", ".")) if declared else None
    colours = in_eight_bits(values[..., :channels], no_data, has_white=bool(page.iccprofile))
    if page.tags.valueof("PhotometricInterpretation") == PHOTOMETRIC.MINISWHITE:
        colours = 255 - colours

    alpha = None
    if page.extrasamples and page.extrasamples[0] in ALPHAS:
        alpha = in_eight_bits(values[..., channels : channels + 1])
        if page.extrasamples[0] == EXTRASAMPLE.ASSOCALPHA:  # the colours are multiplied by it
            colours = (colours * np.uint16(255) // alpha.clip(1)).clip(0, 255).astype(np.uint8)

    image = as_image(colours, alpha, {"icc_profile": page.iccprofile})
    image.getexif()[ExifTags.Base.Orientation] = page.tags.valueof("Orientation", 1)
    return image
