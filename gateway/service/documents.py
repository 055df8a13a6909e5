"""A document, as the parts of a message.

<document>
Title: referral.pdf
Page 1:
(the page's image, for a model that can see)
Dear colleague, ...
</document>
"""

from collections.abc import Iterable, Iterator

from adapters.media.sizing import image_of_page
from adapters.media.verdicts import Pdf
from gateway.contract.framing import framed
from gateway.contract.requests import Attachment, Part, TextPart
from gateway.models.card import Card

NOT_SHOWN = "(Most of this page is a picture, which you are not shown.)"
MAX_NAMED_PAGES = 10


def document(file: Attachment, parts: Iterable[Part]) -> list[Part]:
    return framed("document", parts, Title=file.name, Context=file.context)


def pages_of(file: Attachment, digest: bytes, pdf: Pdf, card: Card) -> Iterator[Part]:
    """A PDF that needs sight has been refused by now, if the model has none."""
    # An upstream may be blind. Unless told otherwise, it is shown only what text cannot carry.
    shows_scans = why_sight_is_needed(pdf) is not None
    for index, page in enumerate(pdf.pages):
        yield TextPart(f"Page {index + 1}:")
        if card.takes_images or (shows_scans and page.kind != "text"):
            yield image_of_page(file.data, digest, index, page, file.detail)
        elif page.kind == "picture":
            yield TextPart(NOT_SHOWN)
        if page.text:
            yield TextPart(page.text)


def why_sight_is_needed(pdf: Pdf) -> str | None:
    """It goes on from the file's name."""
    if not any(page.text for page in pdf.pages if page.kind == "text"):
        return "is a PDF with no text to speak of, such as a scan"
    scans = [str(number) for number, page in enumerate(pdf.pages, 1) if page.kind == "scan"]
    if not scans:
        return None
    named = ", ".join(scans[:MAX_NAMED_PAGES]) + (" and more" if scans[MAX_NAMED_PAGES:] else "")
    return f"is a PDF that has no text that can be read, as in a scan, on page {named}"
