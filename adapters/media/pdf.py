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
from adapters.media.pdf_annotations import written_on
from adapters.media.verdicts import Bounds, Pdf, PdfPage

MAX_READING_MEMORY = 1024**3  # no header says what a page unpacks to, so this is what stops a bomb
FEW_CHARS = 200  # a scanner's stamp or a fax's header has fewer
MANY_SHAPES = 20  # a blank page's background and rules are fewer; letters in outline are more
BROKEN_WORD = "\x02"  # PDFium's mark for a hyphen at the end of a line


@dataclass
class PageContents:
    pictured_area: float = 0
    num_shapes: int = 0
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
                    f"has more text than limits.max_counted_chars, {bounds.max_chars}. Send the "
                    "pages that matter"
                )
    return Pdf(pages)


def draw(data: bytes, index: int, width: int, height: int) -> PIL.Image.Image:
    """In RGB, at exactly this size. `PdfPage.render` takes only a scale, and rounds."""
    with _opened(data) as document:
        page = document[index]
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
    printed = page.get_textpage().get_text_bounded(errors="replace").strip()
    text = "\n".join([printed.replace(BROKEN_WORD, "-\n"), *written_on(page)])
    text = text.replace("\r\n", "\n").replace("\r", "\n").strip()
    if not printed and (contents.pictured_area or contents.num_shapes >= MANY_SHAPES):
        return PdfPage(width, height, text, "picture" if text else "scan")
    has_few_words = len(printed) < FEW_CHARS and not contents.has_ocr
    is_picture = has_few_words and contents.pictured_area > width * height / 2
    return PdfPage(width, height, text, "picture" if is_picture else "text")


def _survey(page: pdfium.PdfPage, bounds: Bounds) -> PageContents:
    """It decodes no image."""
    contents = PageContents()
    for each in page.get_objects():
        if isinstance(each, pdfium.PdfImage):
            columns, rows = each.get_px_size()
            bounds.check_pixels(columns, rows, "holds an image of")
            left, bottom, right, top = each.get_bounds()
            contents.pictured_area += (right - left) * (top - bottom)
        elif each.type == raw.FPDF_PAGEOBJ_PATH:
            contents.num_shapes += 1
        elif raw.FPDFTextObj_GetTextRenderMode(each) == raw.FPDF_TEXTRENDERMODE_INVISIBLE:
            contents.has_ocr = True
    return contents
