"""The pages of a PDF, or of a TIFF that has several. Pages are numbered from 1."""

import math
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from PIL import Image

from vlmo_jax.errors import UserError
from vlmo_jax.media import tiffs
from vlmo_jax.media.pictures import open_picture
from vlmo_jax.media.typesetting import as_typed

MAX_PAGES = 10_000
MAX_PAGE_PIXELS = 30_000_000  # a PDF's page is drawn smaller if it would have more
MAX_PAGE_TEXT = 100_000  # characters
PAGE_SIDE = 1500  # pixels of a PDF page's short side, which is 180 dots an inch on A4

_pdfium = threading.Lock()  # PDFium is not thread-safe, even across documents


def is_pdf(path: str | os.PathLike) -> bool:
    return Path(path).suffix.lower() == ".pdf"


def count_pages(path: str | os.PathLike) -> int:
    """0 for a file that is no document, as a TIFF of one page is not."""
    if is_pdf(path):
        with open_pdf(path) as pdf:
            pages = len(pdf)
    elif Path(path).suffix.lower() in (".tif", ".tiff"):
        with _explained(path), open(path, "rb") as file:
            pages = _count_tiff_pages(file)
    else:
        return 0
    if pages > MAX_PAGES:
        raise UserError(f"The document has over {MAX_PAGES:,} pages. Split it into parts.")
    return pages


def open_page(path: str | os.PathLike, page: int, least_side: int = 0) -> Image.Image:
    """As `open_picture`. A PDF's page is drawn on white, with its form fields filled in."""
    if not is_pdf(path):
        with _explained(path), open(path, "rb") as file:
            return open_picture(_tiff_page(file, page))
    with open_pdf(path) as pdf:
        width, height = pdf.get_page_size(page - 1)
        scale = (least_side or PAGE_SIDE) / min(width, height)
        scale = min(scale, math.sqrt(MAX_PAGE_PIXELS / (width * height)))
        bitmap = pdf[page - 1].render(scale)
        picture = bitmap.to_pil().convert("RGB")
        bitmap.close()
    return picture


def page_text(path: str | os.PathLike, page: int) -> str:
    """The text layer and the form fields of a PDF's page. A TIFF has none, nor have most scans."""
    if not is_pdf(path):
        return ""
    with open_pdf(path) as pdf:
        box = pdf[page - 1].get_bbox()  # first, since flattening forgets a size that is inherited
        if pdf.formenv:
            pdf[page - 1].flatten()  # in memory only
        layer = pdf[page - 1].get_textpage()
        whole, shown = layer.get_text_range(), layer.get_text_bounded(*box)
    # Only `shown` leaves out what is cropped, but it runs the lines of a turned page together.
    is_cropped = sum(map(str.isalnum, shown)) < sum(map(str.isalnum, whole))
    return as_typed((shown if is_cropped else whole)[:MAX_PAGE_TEXT]).strip()


@contextmanager
def open_pdf(path: str | os.PathLike) -> Iterator[Any]:
    """Its pages are closed with it. PDFium's plain build runs none of a file's scripts."""
    import pypdfium2  # here, since most libraries have no PDF

    causes = {
        pypdfium2.raw.FPDF_ERR_PASSWORD: "it is locked with a password",
        pypdfium2.raw.FPDF_ERR_SECURITY: "it is locked in a way that PDFium does not know",
    }
    with _explained(path), open(path, "rb") as file, _pdfium:
        try:
            with pypdfium2.PdfDocument(file) as pdf:
                pdf.init_forms()
                yield pdf
        except pypdfium2.PdfiumError as error:
            raise ValueError(causes.get(error.err_code, "it is damaged, or is no PDF")) from error


def _count_tiff_pages(file: IO[bytes]) -> int:
    """The first page that is cut off counts too, so that reading it names the fault."""
    if file.read(4) not in tiffs.SIGNATURES:
        return 0
    pages = len(tiffs.page_places(file, MAX_PAGES + 1))
    return pages + tiffs.is_cut_short(file) if pages > 1 else 0


def _tiff_page(file: IO[bytes], page: int) -> Image.Image:
    places = tiffs.page_places(file, page)
    if len(places) < page:
        raise ValueError("it is cut short")
    return tiffs.open_tiff(file, places[-1])


@contextmanager
def _explained(path: str | os.PathLike) -> Iterator[None]:
    try:
        yield
    except MemoryError:  # no fault of the file's
        raise
    except Exception as error:  # each decoder has its own kinds
        cause = getattr(error, "strerror", None) or str(error).rstrip(".")
        cause = cause.removeprefix("Cannot read the picture: ")
        raise UserError(f"Cannot read the document {os.fspath(path)!r}: {cause}.") from error
