"""HTML and Word as Markdown, which keeps headings, lists and tables. Only a decoder imports it."""

import io
import re

import mammoth
from bs4 import BeautifulSoup
from markdownify import MarkdownConverter

from adapters.errors import MediaError

UNSEEN = ["script", "style", "template"]
ONLY_TEXT = ["a", "b", "strong", "i", "em"]  # whose marks would split words, or add addresses
# A browser sets these apart. The converter would join their text to its neighbours'.
BLOCKS = [
    *("header", "footer", "nav", "main", "aside", "address", "center", "figure", "dialog"),
    *("details", "summary", "form", "fieldset", "legend", "option", "button", "textarea"),
]
HEADING = re.compile(r"^h[1-6]$")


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
