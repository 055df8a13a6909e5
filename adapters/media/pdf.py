"""Reads and draws PDFs with PDFium. Only a decoder's process imports this."""

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager

import PIL.Image
import pypdfium2 as pdfium
from pypdfium2 import raw

from adapters.errors import MediaError
from adapters.media.pdf_annotations import written_on
from adapters.media.verdicts import Bounds, Pdf, PdfPage

FEW_CHARS = 200  # a scanner's stamp or a fax's header has fewer
MANY_SHAPES = 20  # a blank page's background and rules are fewer; letters in outline are more
BROKEN_WORD = "\x02"  # PDFium's mark for a hyphen at the end of a line


def examine(data: bytes, bounds: Bounds) -> Pdf:
    _check_end(data)
    with _opened(data) as document:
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
    num_shapes, pictured_area = 0, 0.0
    for each in page.get_objects([raw.FPDF_PAGEOBJ_IMAGE, raw.FPDF_PAGEOBJ_PATH]):
        if isinstance(each, pdfium.PdfImage):
            columns, rows = each.get_px_size()
            bounds.check_pixels(columns, rows, "holds an image of")
            left, bottom, right, top = each.get_bounds()
            pictured_area += (right - left) * (top - bottom)
        else:
            num_shapes += 1
    printed = page.get_textpage().get_text_bounded(errors="replace").strip()
    text = "\n".join([printed.replace(BROKEN_WORD, "-\n"), *written_on(page)])
    text = text.replace("\r\n", "\n").replace("\r", "\n").strip()
    if not printed and (pictured_area or num_shapes >= MANY_SHAPES):
        return PdfPage(width, height, text, "picture" if text else "scan")
    is_picture = len(printed) < FEW_CHARS and pictured_area > width * height / 2
    return PdfPage(width, height, text, "picture" if is_picture else "text")
