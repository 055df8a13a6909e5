"""The chunks of several files, laid out in memory for search. It holds no text.

A store has many packs, so a new or deleted file costs the next search only one of them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from adapters.system.helpers import stop_if_abandoned
from gateway.search.segment import SegmentReader

PACK_CHUNKS = 4096  # a pack takes files until it has this many


@dataclass(frozen=True)
class Pack:
    chunks_of_file: NDArray[np.intp]  # how many each file has. Chunks are in the files' order
    vectors: NDArray[np.float32]  # [chunks, dimensions]
    lengths: NDArray[np.float32]  # of each chunk, in terms
    # An entry for each term of each chunk, sorted by the term's hash.
    terms: NDArray[np.uint32]
    chunks: NDArray[np.uint32]
    counts: NDArray[np.uint8]

    @property
    def num_bytes(self) -> int:
        return sum(getattr(self, each.name).nbytes for each in fields(self))

    @classmethod
    def read(cls, segments: Sequence[Path]) -> "Pack":
        parts = []
        for path in segments:
            stop_if_abandoned()
            with path.open("rb") as file:
                segment = SegmentReader(file)
                parts.append([*map(segment.numbers, ("vectors", "num_terms", "terms", "counts"))])
        vectors, num_terms, terms, counts = (
            np.concatenate(each) for each in zip(*parts, strict=True)
        )
        num_chunks = len(num_terms)
        chunks = np.repeat(np.arange(num_chunks, dtype=np.uint32), num_terms)
        order = np.argsort(terms)
        return cls(
            chunks_of_file=np.array([len(part[1]) for part in parts]),
            vectors=vectors.reshape(num_chunks, -1),
            lengths=np.bincount(chunks, counts, num_chunks).astype(np.float32),
            terms=terms[order],
            chunks=chunks[order],
            counts=counts[order],
        )
