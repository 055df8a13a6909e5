"""Cuts a text into chunks that fit a number of tokens, where a reader would cut it."""

import re
from collections.abc import Callable, Iterable, Iterator
from hashlib import sha256

from adapters.system.helpers import stop_if_abandoned

SENTENCE_END = r"[.!?؟।]['\")»”]*\s+|[。！？]+[”」』）]*"
# From the best place to cut to the worst: a heading, a paragraph, a line, a sentence, a word.
BREAKS = [re.compile(each) for each in (r"\n(?=#+ )", r"\n\n", r"\n", SENTENCE_END, r"\s|[，、]")]
NOT_SPACE = re.compile(r"\S")
LEAST_FILL = 0.5  # a better place to cut is worth a chunk this short
MOST_CHARS_A_TOKEN = 16  # some tokenizers give a long word, or any amount of space, one token


def cut(text: str, size: int, overlap: int, count: Callable[[str], int]) -> Iterator[slice]:
    """Every character but space is in a chunk, and `count` of each chunk is at most `size`.

    Neighbours share up to about `overlap` tokens.
    """
    chars_a_token, start, covered = 4.0, 0, 0
    while found := NOT_SPACE.search(text, start):
        stop_if_abandoned()
        start = found.start()
        end, num_tokens = _fit(text, start, size, chars_a_token, count)
        if end <= covered:  # only the overlap, as before a long stretch of space
            start = covered
            continue
        yield slice(start, end)
        covered = end
        if not NOT_SPACE.search(text, end):
            return
        chars_a_token = min((end - start) / max(num_tokens, 1), MOST_CHARS_A_TOKEN)
        shared = min(int(overlap * chars_a_token), (end - start) // 2)
        start = _first_break(text, end - shared, end)


def without_repeats(text: str, chunks: Iterable[slice]) -> Iterator[slice]:
    """Copies of one chunk score the same, and would take the places of all other results."""
    seen = set()
    for chunk in chunks:
        if (digest := sha256(text[chunk].encode()).digest()) not in seen:
            seen.add(digest)
            yield chunk


def _fit(
    text: str, start: int, size: int, chars_a_token: float, count: Callable[[str], int]
) -> tuple[int, int]:
    """A chunk's end, and its tokens. It guesses the length, and corrects that by the count."""
    length, may_grow = max(1, int(0.95 * size * chars_a_token)), True
    while True:
        end = _last_break(text, start, start + length)
        num_tokens = count(text[start:end])
        fitting = int(0.95 * size * min((end - start) / max(num_tokens, 1), MOST_CHARS_A_TOKEN))
        if num_tokens > size and end - start > 1:
            length = max(1, min(fitting, end - start - 1))
        elif may_grow and start + length < len(text) and fitting > 1.2 * length:
            length = fitting
        else:
            return end, num_tokens
        may_grow = False


def _last_break(text: str, start: int, limit: int) -> int:
    """The best end up to `limit`, with no space before it."""
    end = min(limit, len(text))
    if limit < len(text):
        earliest = start + max(1, int(LEAST_FILL * (limit - start)))
        for pattern in BREAKS:
            if matches := list(pattern.finditer(text, earliest, limit)):
                end = matches[-1].end()
                break
    return start + len(text[start:end].rstrip())


def _first_break(text: str, earliest: int, end: int) -> int:
    for pattern in BREAKS[2:]:
        if found := pattern.search(text, earliest, end):
            return found.end()
    return earliest
