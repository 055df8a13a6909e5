"""Reads and draws PDFs with PDFium. Only a decoder's process imports this."""

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

import PIL.Image
import pypdfium2 as pdfium
from pypdfium2 import raw

from adapters.errors import MediaError
from adapters.media.child import memory_held_to
from adapters.media.pdf_annotations import is_drawn_on, written_on
from adapters.media.pdf_text import printed_on
from adapters.media.verdicts import Bounds, Pdf, PdfPage

MAX_READING_MEMORY = 1024**3  # no header says what a page unpacks to, so this is what stops a bomb
FEW_CHARS = 200  # a scanner's stamp or a fax's header has fewer
MANY_SEGMENTS = 100  # a blank page's background and rules have fewer; a word in outline has more
PAGE_OF_SEGMENTS = 10_000  # a logo or a table has fewer; a page of words in outline has more


@dataclass
class PageContents:
    pictured_area: float = 0
    num_segments: int = 0  # of paths
    has_ocr: bool = False  # text that lies unseen over its scan


def examine(data: bytes, bounds: Bounds) -> Pdf:
    _check_end(data)
    with memory_held_to(MAX_READING_MEMORY), _opened(data) as document:
        if document.get_formtype() == raw.FORMTYPE_XFA_FULL:
            raise MediaError("is an XFA form, whose pages do not hold it. Print it to a new PDF")
        if len(document) > bounds.max_pages:
            raise MediaError(
                f"has {len(document)} pages, and limits.max_pages is {bounds.max_pages}. Send "
                "the pages that matter"
            )
        pages, num_chars = [], 0
        for page in document:
            with closing(page):
                pages.append(_read_page(page, bounds))
            num_chars += len(pages[-1].text)
            if num_chars > bounds.max_chars:
                raise MediaError(
                    f"has more text than limits.{bounds.chars_limit}, {bounds.max_chars}. Send the "
                    "pages that matter"
                )
    return Pdf(pages)


def draw(data: bytes, index: int, width: int, height: int) -> PIL.Image.Image:
    """In RGB, at exactly this size. `PdfPage.render` takes only a scale, and rounds."""
    with _opened(data) as document:
        page = document[index]
        _check_scans(page)
        bitmap = pdfium.PdfBitmap.new_native(width, height, raw.FPDFBitmap_BGR)
        bitmap.fill_rect((255, 255, 255, 255), 0, 0, width, height)
        arguments = bitmap, page, 0, 0, width, height, 0, raw.FPDF_ANNOT
        raw.FPDF_RenderPageBitmap(*arguments)
        if document.formenv:
            raw.FPDF_FFLDraw(document.formenv, *arguments)
        image: PIL.Image.Image = bitmap.to_pil()
        return image


def _check_end(data: bytes) -> None:
    """PDFium would open what is left of a cut-off file, and give its lost pages as blank ones."""
    _, mark, rest = data.rpartition(b"%%EOF")
    if not mark or re.search(rb"\d obj\b", rest):
        raise MediaError("is a PDF that is cut off. Send the whole file")


def _check_scans(page: pdfium.PdfPage) -> None:
    """PDFium leaves out an image that it cannot decode, and says nothing."""
    width, height = page.get_size()
    for image in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE]):
        if _area_of(image) > width * height / 2 and not image.get_metadata().bits_per_pixel:
            raise MediaError("holds a scan that is damaged. Save it again")


@contextmanager
def _opened(data: bytes) -> Iterator[pdfium.PdfDocument]:
    try:
        with pdfium.PdfDocument(data) as document:
            document.init_forms()
            yield document
    except pdfium.PdfiumError as error:
        if error.err_code in (raw.FPDF_ERR_PASSWORD, raw.FPDF_ERR_SECURITY):
            raise MediaError("is a locked PDF. Save a copy that needs no password") from error
        raise MediaError("is a PDF that is damaged, or has no pages. Save it again") from error


def _read_page(page: pdfium.PdfPage, bounds: Bounds) -> PdfPage:
    width, height = page.get_size()
    contents = _survey(page, bounds)
    printed = printed_on(page)
    text = "\n".join([printed.text, *written_on(page)])
    text = text.replace("\r\n", "\n").replace("\r", "\n").strip()
    has_drawing = contents.num_segments >= MANY_SEGMENTS or is_drawn_on(page)
    if not printed.text and (contents.pictured_area or has_drawing or printed.is_garbled):
        return PdfPage(width, height, text, "picture" if text else "scan")
    has_few_words = len(printed.text) < FEW_CHARS and not contents.has_ocr
    is_picture = has_few_words and (
        contents.pictured_area > width * height / 2 or contents.num_segments >= PAGE_OF_SEGMENTS
    )
    return PdfPage(width, height, text, "picture" if is_picture else "text")


def _survey(page: pdfium.PdfPage, bounds: Bounds) -> PageContents:
    """It decodes no image."""
    contents = PageContents()
    for each in page.get_objects():
        if isinstance(each, pdfium.PdfImage):
            columns, rows = each.get_px_size()
            bounds.check_pixels(columns, rows, "holds an image of")
            contents.pictured_area += _area_of(each)
        elif each.type == raw.FPDF_PAGEOBJ_PATH:
            contents.num_segments += raw.FPDFPath_CountSegments(each)
        elif raw.FPDFTextObj_GetTextRenderMode(each) == raw.FPDF_TEXTRENDERMODE_INVISIBLE:
            contents.has_ocr = True
    return contents


def _area_of(each: pdfium.PdfObject) -> float:
    """On the page. Within a group, PDFium gives sizes in the group's own units."""
    matrix = each.get_matrix()
    area: float = abs(matrix.a * matrix.d - matrix.b * matrix.c)
    return area if each.container is None else area * _area_of(each.container)
