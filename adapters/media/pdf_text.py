"""The text that is printed on a PDF's page, in the order in which it is read.

PDFium's own `get_text_bounded` joins lines that run down the page, so this goes by characters.
"""

import re
from dataclasses import dataclass

import pypdfium2 as pdfium
from pypdfium2 import raw

BROKEN_WORD = "\x02"  # PDFium's mark for a hyphen at the end of a line
NUM_SAMPLED_CHARS = 100
# Of Hebrew, Arabic and their neighbours. Numbers run from the left there too, so they end a word.
RIGHT_TO_LEFT_LETTER = r"(?:(?=[^\W\d])[\u0590-\u08ff\ufb1d-\ufdff\ufe70-\ufefc])"
VOWEL_MARK = r"[\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u064b-\u065f\u0670]"
RIGHT_TO_LEFT_WORD = re.compile(f"{VOWEL_MARK}*(?:{RIGHT_TO_LEFT_LETTER}{VOWEL_MARK}*)+")
# The way that a line runs, by the rotation that makes it upright.
HEADINGS = {0: (1, 0), 90: (0, 1), 180: (-1, 0), 270: (0, -1)}


@dataclass(frozen=True)
class Printed:
    text: str
    is_garbled: bool = False  # it has text, whose fonts do not say what their letters are


def printed_on(page: pdfium.PdfPage) -> Printed:
    """It may leave the page turned."""
    chars = page.get_textpage()
    rotation = _upright_rotation(chars)
    if rotation != page.get_rotation():  # PDFium sorts a line's words as the page is shown
        page.set_rotation(rotation)
        chars = page.get_textpage()
    if _is_garbled(chars):
        return Printed("", is_garbled=True)
    text = _within_page(_one_for_each(chars), chars, page)
    text = RIGHT_TO_LEFT_WORD.sub(lambda word: _from_the_right(word, chars, rotation), text)
    text = text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")  # joins pairs
    return Printed(text.replace("\0", "").replace(BROKEN_WORD, "-\n").strip())


def _one_for_each(chars: pdfium.PdfTextPage) -> str:
    """A text whose indices are those of `chars`."""
    text: str = chars.get_text_range(errors="replace")  # quick, but it skips some and joins pairs
    if len(text) == chars.count_chars():
        return text.replace("\ufffe", BROKEN_WORD)
    codes = (raw.FPDFText_GetUnicode(chars, index) for index in range(chars.count_chars()))
    return "".join(chr(code) if code <= 0x10FFFF else "\ufffd" for code in codes)


def _sample(chars: pdfium.PdfTextPage) -> list[int]:
    """Indices from all over the page, without the spaces and line ends that PDFium adds."""
    count = chars.count_chars()
    indices = range(0, count, 1 + count // NUM_SAMPLED_CHARS)
    return [index for index in indices if not raw.FPDFText_IsGenerated(chars, index)]


def _upright_rotation(chars: pdfium.PdfTextPage) -> int:
    matrix, across, up = raw.FS_MATRIX(), 0.0, 0.0
    for index in _sample(chars):
        raw.FPDFText_GetMatrix(chars, index, matrix)
        size = abs(matrix.a) + abs(matrix.b) or 1
        across, up = across + matrix.a / size, up + matrix.b / size
    return max(HEADINGS, key=lambda rotation: _along(rotation, across, up))


def _along(rotation: int, x: float, y: float) -> float:
    across, up = HEADINGS[rotation]
    return across * x + up * y


def _is_garbled(chars: pdfium.PdfTextPage) -> bool:
    """PDFium gives a glyph's number for a letter that it does not know. In some fonts, such as old
    TeX's, those numbers are ASCII and read well."""
    sample = _sample(chars)
    guesses = [
        raw.FPDFText_GetUnicode(chars, index)
        for index in sample
        if raw.FPDFText_HasUnicodeMapError(chars, index)
    ]
    num_odd = sum(not 0x20 <= code < 0x7F for code in guesses)
    return len(guesses) > len(sample) / 2 and num_odd > len(sample) / 20


def _within_page(text: str, chars: pdfium.PdfTextPage, page: pdfium.PdfPage) -> str:
    """With a zero in place of each character that is cropped off."""
    bounds: tuple[float, ...] = page.get_bbox()
    left, bottom, right, top = bounds

    def is_shown(box: tuple[float, float, float, float]) -> bool:
        return box[0] <= right and box[1] <= top and box[2] >= left and box[3] >= bottom

    runs = (chars.get_rect(index) for index in range(chars.count_rects()))
    if all(is_shown((run[2], run[3], run[0], run[1])) for run in runs):  # with both corners
        return text
    return "".join(
        char if char.isspace() or is_shown(chars.get_charbox(index)) else "\0"
        for index, char in enumerate(text)
    )


def _from_the_right(word: re.Match[str], chars: pdfium.PdfTextPage, rotation: int) -> str:
    """PDFium spells some words backwards, such as most of the Arabic that Chrome prints."""
    letters = [index for index, char in enumerate(word[0], word.start()) if char.isalpha()]
    if len(letters) < 2:
        return word[0]
    first, last = (chars.get_charbox(index) for index in (letters[0], letters[-1]))
    left, bottom, right, top = (b - a for a, b in zip(first, last, strict=True))
    return word[0][::-1] if _along(rotation, left + right, bottom + top) > 0 else word[0]
