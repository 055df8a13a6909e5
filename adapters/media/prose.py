"""A stored document's text, for a vector store. Its first bytes tell its format, or else its name.

The private function runs in a process apart. It imports the parsers, so the server never does.
"""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path, PurePosixPath

from msgspec import Struct

from adapters.errors import MediaError, UnreadFormat
from adapters.media.formats import ZIP, format_of, read_plain_text
from adapters.media.isolation import isolated
from adapters.media.verdicts import Bounds

HEAD_BYTES = 1024
MAX_CHAR_BYTES = 4
FORMAT_OF_SUFFIX = {
    ".pdf": "PDF",
    ".docx": "Word",
    ".html": "HTML",
    ".htm": "HTML",
    ".xhtml": "HTML",
    ".csv": "CSV",
    ".tsv": "CSV",
    ".json": "JSON",
    ".jsonl": "JSON Lines",
    ".ndjson": "JSON Lines",
}
CURE = "Save it as text, Markdown, HTML, PDF, Word (.docx), CSV or JSON"


class Prose(Struct, frozen=True):
    text: str
    num_pages: int = 0
    unread_pages: list[int] = []  # of a PDF: they show something, and have no text


def read_prose(path: Path, filename: str, bounds: Bounds, timeout_s: float) -> Prose:
    """It blocks, and raises MediaError."""
    kind = _format(path, PurePosixPath(filename).suffix.lower())
    if kind not in ("PDF", "Word"):
        check_length(path.stat().st_size // MAX_CHAR_BYTES, bounds)
    if kind == "text":
        prose = Prose(read_plain_text(path.read_bytes()))
    else:
        with closing(isolated(_parse, (path, kind, bounds), Prose, timeout_s)) as results:
            prose = next(results)
    check_length(len(prose.text), bounds)
    return prose


def check_length(num_chars: int, bounds: Bounds) -> None:
    if num_chars > bounds.max_chars:
        raise MediaError(
            f"has more text than limits.{bounds.chars_limit}, {bounds.max_chars}. Split it"
        )


def _format(path: Path, suffix: str) -> str:
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
    found = "RTF" if head.startswith(rb"{\rtf") else format_of(head)
    if found is None:
        return FORMAT_OF_SUFFIX.get(suffix, "text")
    if found not in ("PDF", ZIP):
        raise UnreadFormat(f"is in the format {found}, which is not read. {CURE}")
    if found == ZIP and suffix not in (".docx", ".docm", ".dotx", ".doc", ""):
        raise UnreadFormat(f"is an archive, and not a Word document. {CURE}")
    return "PDF" if found == "PDF" else "Word"


def _parse(path: Path, kind: str, bounds: Bounds) -> Iterator[Prose]:
    data = path.read_bytes()
    if kind == "PDF":
        from adapters.media import pdf

        pages = pdf.examine(data, bounds).pages
        unread = [number for number, page in enumerate(pages, 1) if page.kind != "text"]
        yield Prose("\n\n".join(page.text for page in pages if page.text), len(pages), unread)
        return
    if kind in ("HTML", "Word"):
        from adapters.media import markup

        is_word = kind == "Word"
        text = markup.from_word(data) if is_word else markup.from_html(read_plain_text(data))
        pieces = iter([text])
    else:
        from adapters.media import records

        pieces = records.READERS[kind](read_plain_text(data))
    kept, num_chars = [], 0
    for piece in pieces:
        kept.append(piece)
        check_length(num_chars := num_chars + len(piece), bounds)
    yield Prose("".join(kept))
