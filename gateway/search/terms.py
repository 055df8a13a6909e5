"""A text's keywords, in any script, whatever their case and accents.

"Zürich's XK-4471"   zurich, s, xk, 4471, xk4471
"北京市"              北, 京, 市, 北京, 京市

A change to this changes what stored segments mean, and so needs a new version of their format.
"""

import unicodedata
import zlib
from collections import Counter
from collections.abc import Iterator

import regex

# Scripts that have no spaces, and Korean, whose words take endings. They go by pairs of letters.
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
WORD = rf"[[\p{{L}}\p{{N}}\p{{M}}]--[{UNSPACED}]]+"
JOINT = r"[-_./,:‐–]"
RUN = regex.compile(rf"([{UNSPACED}]+)|({WORD}(?:{JOINT}{WORD})*)", regex.V1)
JOINTS = regex.compile(JOINT)
# Accents, the vowel marks of Hebrew and Arabic, and Arabic's stretching stroke: often left out.
OPTIONAL_MARKS = regex.compile(
    r"[\u0300-\u036f\u0591-\u05bd\u05bf-\u05c7\u0640\u064b-\u065f\u00ad]"
)
OTHER_DIGITS = regex.compile(r"[\d--0-9]", regex.V1)  # "٢٧" and "२७" are 27


def terms_of(text: str) -> Iterator[str]:
    for unspaced, compound in RUN.findall(_folded(text)):
        if unspaced:
            yield from unspaced
            yield from map(str.__add__, unspaced, unspaced[1:])
        elif compound.isalnum():
            yield compound
        else:
            yield from (parts := JOINTS.split(compound))
            if len(parts) > 1:
                yield "".join(parts)


def hash_term(term: str) -> int:
    return zlib.crc32(term.encode())


def hashed_terms(text: str) -> Counter[int]:
    return Counter(map(hash_term, terms_of(text)))


def has_digit(term: str) -> bool:
    return any(map(str.isdigit, term))


def is_unspaced(term: str) -> bool:
    found = RUN.match(term)
    return bool(found and found[1])


def _folded(text: str) -> str:
    if text.isascii():
        return text.lower()
    bare = OPTIONAL_MARKS.sub("", unicodedata.normalize("NFKD", text).casefold())
    bare = OTHER_DIGITS.sub(lambda digit: str(unicodedata.decimal(digit[0], digit[0])), bare)
    return unicodedata.normalize("NFC", bare)
