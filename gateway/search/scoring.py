"""Finds a query's best chunks, by meaning and by keywords together.

Each of the two gives a chunk a score from 0 to 1, and either can carry it alone:

    score = 1 - (1 - meaning) * (1 - keywords)

To join them by rank, as is usual, would put the one chunk that has a part number below the many
that are middling in both. It would also give a threshold nothing to hold on to.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from adapters.system.helpers import stop_if_abandoned
from gateway.search.pack import Pack
from gateway.search.terms import has_digit, hash_term, terms_of

SATURATION = 0.5  # BM25's k1: a term that a chunk has once counts 2/3, and twice 4/5
LENGTH_WEIGHT = 0.5  # BM25's b
CODE_WEIGHT = 2  # of a term with a digit, which vectors tell apart badly


@dataclass(frozen=True)
class Blend:
    unrelated: float  # the cosine of two texts that have nothing in common, for this embedder
    meaning: float = 1  # weights, of which the larger is 1
    keywords: float = 1


class Hit(NamedTuple):
    file: int  # counted over all the packs
    chunk: int  # of that file
    score: float


class Inquiry:
    """One query. It is shown each pack once, so the packs need not be in memory together."""

    def __init__(self, text: str, vector: NDArray[np.float32]) -> None:
        weights = {
            hash_term(each): CODE_WEIGHT if has_digit(each) else 1 for each in terms_of(text)
        }
        self._terms, self._weights = np.array([*weights], np.uint32), np.array([*weights.values()])
        self._vector = vector
        self._cosines: list[NDArray[np.float32]] = []
        # For each term, and in it each pack: the chunks that have the term, and how often.
        self._chunks: list[list[NDArray[np.uint32]]] = [[] for _ in weights]
        self._counts: list[list[NDArray[np.uint8]]] = [[] for _ in weights]

    def look_at(self, pack: Pack, first_chunk: int) -> None:
        # Not `@`, whose threads would take the cores from a model that is running.
        self._cosines.append(np.einsum("cd,d->c", pack.vectors, self._vector))
        starts, ends = (pack.terms.searchsorted(self._terms, side) for side in ("left", "right"))
        for index in np.flatnonzero(ends > starts):
            stretch = slice(starts[index], ends[index])
            self._chunks[index].append(pack.chunks[stretch] + np.uint32(first_chunk))
            self._counts[index].append(pack.counts[stretch].copy())

    def scores(self, lengths: NDArray[np.float32], blend: Blend) -> NDArray[np.float64]:
        above_chance = (np.concatenate(self._cosines) - blend.unrelated) / (1 - blend.unrelated)
        meaning = above_chance.astype(np.float64).clip(max=1)  # below 0, it still sorts
        keywords = self._keywords(lengths)
        scores: NDArray[np.float64] = 1 - (1 - blend.meaning * meaning) * (
            1 - blend.keywords * keywords
        )
        return scores

    def _keywords(self, lengths: NDArray[np.float32]) -> NDArray[np.float64]:
        """BM25, as a part of the most that the query's terms could give."""
        relative = lengths / max(float(lengths.mean()), 1)
        damping = SATURATION * (1 - LENGTH_WEIGHT + LENGTH_WEIGHT * relative)
        scores, most = np.zeros(len(lengths)), 0.0
        for weight, in_packs, how_often in zip(
            self._weights, self._chunks, self._counts, strict=True
        ):
            num_having = sum(map(len, in_packs))
            rarity = weight * np.log(1 + (len(lengths) - num_having + 0.5) / (num_having + 0.5))
            most += rarity
            if num_having:
                chunks, counts = np.concatenate(in_packs), np.concatenate(how_often)
                scores[chunks] += rarity * counts / (counts + damping[chunks])
        return scores / (most or 1)


def best_chunks(
    packs: Iterable[Pack],
    allowed: Sequence[bool],
    inquiries: Sequence[Inquiry],
    blend: Blend,
    count: int,
) -> list[list[Hit]]:
    """For each inquiry, the best first. `allowed` is by file, and there is at least one pack."""
    seen, num_chunks = [], 0
    for pack in packs:
        for inquiry in inquiries:
            stop_if_abandoned()
            inquiry.look_at(pack, num_chunks)
        seen.append((pack.lengths, pack.chunks_of_file))
        num_chunks += len(pack.lengths)
    lengths, chunks_of_file = (np.concatenate(each) for each in zip(*seen, strict=True))
    candidates = np.flatnonzero(np.repeat(allowed, chunks_of_file))
    first_of_file = np.cumsum(chunks_of_file) - chunks_of_file

    def best_of(inquiry: Inquiry) -> list[Hit]:
        scores = inquiry.scores(lengths, blend)
        chunks = candidates[_highest(scores[candidates], count)]
        files = first_of_file.searchsorted(chunks, "right") - 1
        return [
            Hit(int(file), int(chunk - first_of_file[file]), max(0.0, float(scores[chunk])))
            for file, chunk in zip(files, chunks, strict=True)
        ]

    return [best_of(inquiry) for inquiry in inquiries]


def _highest(scores: NDArray[np.float64], count: int) -> NDArray[np.intp]:
    """Their indices. Of equal scores, the earlier comes first."""
    least = np.partition(scores, -count)[-count] if len(scores) > count else -np.inf
    high = np.flatnonzero(scores >= least)
    return high[np.argsort(-scores[high], kind="stable")[:count]]
