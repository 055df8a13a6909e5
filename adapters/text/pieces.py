"""Tokenizes a text of any length in flat memory, to the ids that it would get in one go.

A tokenizer takes hundreds of bytes a character, and no place to cut is safe for every tokenizer.
So the pieces overlap, and are joined only where two neighbours agree on the tokens:

    this piece    ... the loan file was archived in Por
    the next                 file was archived in Porto on day 12 ...
    they agree on                [was archived]

This piece knows what comes before that stretch, and the next knows what follows it.

A Unigram tokenizer splits each word as a whole, so a word's end can change its start. Its pieces
are joined only between words.
"""

import threading
from array import array
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from adapters.errors import AdapterError
from adapters.system.helpers import stop_if_abandoned

PIECE_CHARS = 32_768
OVERLAP_CHARS = 1024
MAX_UNBROKEN_BYTES = 1_000_000  # of a piece that had to grow, for want of a place to join at
ITEM_CHARS = 32  # what a text in a list costs beside its own characters

Ids: TypeAlias = "array[int]"  # four bytes a token, where a list takes forty

_pieces_at_once = threading.Semaphore(2)
_one_grown_piece = threading.Lock()


@dataclass(frozen=True)
class Located:
    """One piece's tokens."""

    ids: list[int]
    start_of: Callable[[int], int]  # the character of the piece at which a token starts
    word_start_of: Callable[[int], int] | None = None  # likewise for its word, if words stay whole
    is_misplaced: Callable[[int], bool] = lambda _: False  # `start_of` may be wrong for this token

    def first_from(self, position: int) -> int:
        """The index of the first token that starts at this character or later."""
        return bisect_left(range(len(self.ids)), position, key=self.start_of)


def encode_long(text: str, locate: Callable[[str], Located]) -> Iterator[list[int]]:
    """The text's ids, a run at a time."""

    def read(start: int, length: int) -> Located:
        stop_if_abandoned()
        piece = text[start : start + length]
        if length > PIECE_CHARS and len(piece.encode()) > MAX_UNBROKEN_BYTES:
            raise AdapterError(
                "The text has a run with no break that this tokenizer can only take whole, and "
                f"the limit for one is {MAX_UNBROKEN_BYTES // 2} bytes. Shorten its longest run "
                "of one kind of character, such as spaces."
            )
        with _one_grown_piece if length > PIECE_CHARS else _pieces_at_once:
            return locate(piece)

    start, length, num_sent = 0, PIECE_CHARS, 0  # `num_sent` of this piece's tokens went out
    piece = read(start, length)
    joint: tuple[int, int] | None  # one token's index in this piece, and in the next
    while start + length < len(text):
        if piece.word_start_of:
            cut = _last_word_start(piece, length)
            shift = max(0, cut - OVERLAP_CHARS)
            following = read(start + shift, PIECE_CHARS)
            joint = piece.first_from(cut), following.first_from(cut - shift)
        else:
            # The next piece starts where a token does, so that it groups digits the same way.
            restart = piece.first_from(length - OVERLAP_CHARS)
            shift = piece.start_of(restart) if restart < len(piece.ids) else length
            following = read(start + shift, PIECE_CHARS)
            joint = _find_joint(piece, following, length, shift)
        if joint and joint[0] > num_sent:
            yield piece.ids[num_sent : joint[0]]
            start, length, num_sent, piece = start + shift, PIECE_CHARS, joint[1], following
        else:
            length *= 2
            piece = read(start, length)
    yield piece.ids[num_sent:]


def _last_word_start(piece: Located, length: int) -> int:
    """Of the words that start well before the piece's end, where a special token may be cut."""
    assert piece.word_start_of
    num_tokens = piece.first_from(length - OVERLAP_CHARS // 4)
    return piece.word_start_of(num_tokens - 1) if num_tokens else 0


def _find_joint(
    piece: Located, following: Located, length: int, shift: int
) -> tuple[int, int] | None:
    """A token's index in each piece, if they agree on the middle half of their overlap."""
    low, high = length - OVERLAP_CHARS * 3 // 4, length - OVERLAP_CHARS // 4
    ours, theirs = piece.first_from(low), following.first_from(low - shift)
    stretch = piece.ids[ours : piece.first_from(high)]
    if not stretch or stretch != following.ids[theirs : following.first_from(high - shift)]:
        return None
    is_aligned = piece.start_of(ours) == shift + following.start_of(theirs)
    return (ours, theirs) if is_aligned and not piece.is_misplaced(ours) else None


def collect(runs: Iterable[Sequence[int]], stop_after: int | None = None) -> Ids:
    """The runs, joined. Once there are more than `stop_after` ids, the rest is left unread."""
    ids = array("i")
    for run in runs:
        ids.extend(run)
        if stop_after is not None and len(ids) > stop_after:
            break
    return ids


def count(runs: Iterable[Sequence[int]], stop_after: int | None = None) -> int:
    """As `len(collect(...))`, with no id kept."""
    total = 0
    for run in runs:
        total += len(run)
        if stop_after is not None and total > stop_after:
            break
    return total


def batches(texts: Iterable[str]) -> Iterator[list[str]]:
    """Short texts in groups of about a piece's size. A longer text comes alone."""
    batch: list[str] = []
    size = 0
    for text in texts:
        if batch and size + len(text) > PIECE_CHARS:
            yield batch
            stop_if_abandoned()
            batch, size = [], 0
        batch.append(text)
        size += len(text) + ITEM_CHARS
    if batch:
        yield batch
