"""Tells a file's format from its first bytes. Names and declared types are often wrong."""

import codecs
import re
from base64 import b64encode

from adapters.errors import MediaError

IMAGE_FORMATS = ("PNG", "JPEG", "WEBP", "GIF")  # as Pillow names them
MEDIA_TYPES = {name: f"image/{name.lower()}" for name in IMAGE_FORMATS} | {"PDF": "application/pdf"}
ZIP = "ZIP (as Word's and Excel's files are)"
SIGNATURES = {
    "PNG": rb"\x89PNG\r\n\x1a\n",
    "JPEG": rb"\xff\xd8\xff",
    "WEBP": rb"RIFF....WEBP",
    "GIF": rb"GIF8[79]a",
    "PDF": rb"(\xef\xbb\xbf)?\s*%PDF-",
    # These are known only so that a refusal can name them.
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "BMP": rb"BM....\0\0\0\0",
    "HEIC": rb"\0...ftyp(hei|hev|mif1)",
    "AVIF": rb"\0...ftypavi",
    ZIP: rb"PK\x03\x04",
    "OLE (as old or locked Office files are)": rb"\xd0\xcf\x11\xe0",
}
# UTF-32's first mark starts with UTF-16's, so it comes before it.
ENCODING_OF_MARK = {
    codecs.BOM_UTF32_LE: "UTF-32",
    codecs.BOM_UTF32_BE: "UTF-32",
    codecs.BOM_UTF16_LE: "UTF-16",
    codecs.BOM_UTF16_BE: "UTF-16",
}


def format_of(data: bytes) -> str | None:
    head = data[:1024]
    found = next((name for name, mark in SIGNATURES.items() if re.match(mark, head, re.S)), None)
    # Viewers pass over junk before a PDF. A text that only quotes one does not end as it does.
    is_late_pdf = b"%PDF-" in head and data[-1024:].rstrip(b"\0\t\r\n ").endswith(b"%%EOF")
    return found or ("PDF" if is_late_pdf else None)


def data_url(data: bytes) -> str:
    media_type = MEDIA_TYPES.get(format_of(data) or "", "text/plain")
    return f"data:{media_type};base64,{b64encode(data).decode()}"


def read_plain_text(data: bytes) -> str:
    """With no byte order mark, and with LF for each line's end."""
    marked = (name for mark, name in ENCODING_OF_MARK.items() if data.startswith(mark))
    encoding = next(marked, "UTF-8")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        raise MediaError(
            f"is not a PDF, an image or text in {encoding}: byte {error.start} does not fit. If "
            "it is text, save it as UTF-8"
        ) from None
    if "\0" in text:
        raise MediaError(
            "has zero bytes, so it is binary, or UTF-16 with no byte order mark. If it is text, "
            "save it as UTF-8"
        )
    return text.removeprefix("\ufeff").replace("\r\n", "\n")
