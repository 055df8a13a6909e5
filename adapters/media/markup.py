"""HTML and Word as Markdown, which keeps headings, lists and tables. Only a decoder imports it."""

import codecs
import io
import re
from contextlib import suppress

import mammoth
from bs4 import BeautifulSoup
from bs4.dammit import EncodingDetector
from markdownify import MarkdownConverter

from adapters.errors import MediaError
from adapters.media.formats import read_plain_text

UNSEEN = ["script", "style", "template"]
ONLY_TEXT = ["a", "b", "strong", "i", "em"]  # whose marks would split words, or add addresses
# A browser sets these apart. The converter would join their text to its neighbours'.
BLOCKS = [
    *("header", "footer", "nav", "main", "aside", "address", "center", "figure", "dialog"),
    *("details", "summary", "form", "fieldset", "legend", "option", "button", "textarea"),
]
HEADING = re.compile(r"^h[1-6]$")
# Browsers take each of these names to mean a wider encoding, and pages rely on that.
WIDER = {
    "ascii": "cp1252",
    "iso8859-1": "cp1252",
    "gb2312": "gb18030",
    "shift_jis": "cp932",
    "euc_kr": "cp949",
}


def decode_html(data: bytes) -> str:
    """A page that was saved anew as UTF-8 often still declares its old encoding."""
    declared = EncodingDetector.find_declared_encoding(data, is_html=True) or "utf-8"
    is_utf8 = not data.isascii() and data.decode(errors="ignore").encode() == data
    with suppress(LookupError, ValueError):
        name = codecs.lookup(declared).name
        if not (is_utf8 or name.startswith("utf")):
            return data.decode(WIDER.get(name, name))
    return read_plain_text(data)


def from_html(html: str) -> str:
    converter = MarkdownConverter(
        heading_style="ATX",
        strip=ONLY_TEXT,
        escape_asterisks=False,
        escape_underscores=False,
        sup_symbol="^",  # or 10 to the 6th would read as 106
        table_infer_header=True,
    )
    try:
        soup = BeautifulSoup(html, "lxml")
        for element in soup.find_all(UNSEEN):
            element.extract()
        for image in soup.find_all("img"):
            image.replace_with(str(image.get("alt") or ""))
        for title in soup.find_all("title"):
            title.name = "p"
        for block in soup.find_all(BLOCKS):
            block.name = "div"
        for heading in soup.find_all(HEADING):
            if heading.find_parent(["td", "th"]):
                heading.name = "div"
        text = converter.convert_soup(soup)
    except RecursionError:
        raise MediaError("has elements that nest too deeply. Save it as text") from None
    return re.sub(r"\n{3,}", "\n\n", text.replace("\r\n", "\n"))


def from_word(data: bytes) -> str:
    """With its tracked changes accepted. No file that it links to is opened."""
    try:
        html = mammoth.convert_to_html(
            io.BytesIO(data),
            convert_image=mammoth.images.img_element(lambda _: {}),
            include_embedded_style_map=False,
            external_file_access=False,
        ).value
    except MemoryError:
        raise
    except Exception as error:  # of zipfile, of the XML parser, or of a part that is missing
        raise MediaError("is not a Word document, or is damaged. Save it again as .docx") from error
    return from_html(html)
