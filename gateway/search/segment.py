"""All that a vector store keeps of one file, as one blob. Deleting that leaves nothing behind.

It is written once, from front to back. Numbers are little-endian:

    vectors     float32 [chunks, dimensions], each of length 1
    spans       uint64  [chunks, 2], where each chunk starts and ends in the text, in bytes
    num_terms   uint32  [chunks]
    terms       uint32  [terms], the hashes of each chunk's distinct terms
    counts      uint8   [terms], how often the chunk has each
    text        UTF-8
    trailer     see TRAILER
"""

import os
import struct
from array import array
from collections.abc import Callable, Sequence
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from gateway.search.terms import hashed_terms

FORMAT_VERSION = 1
MAGIC = b"inhouse\0"
TRAILER = struct.Struct("<QQQII8s")  # chunks, terms, the text's bytes, dimensions, version, MAGIC


class DamagedSegment(Exception):
    """It is cut off, or is of another version."""


class SegmentWriter:
    """Its methods block."""

    def __init__(self, text: str, write: Callable[[bytes], None]) -> None:
        self._text, self._write = text, write
        self.num_chunks = self._dimensions = 0
        self._spans, self._num_terms = array("Q"), array("I")
        self._terms, self._counts = array("I"), array("B")
        self._last_char = self._last_byte = 0  # where the last chunk started

    def add(self, chunks: Sequence[slice], vectors: NDArray[np.float32]) -> None:
        self._write(vectors.astype("<f4").tobytes())
        self.num_chunks, self._dimensions = self.num_chunks + len(chunks), vectors.shape[1]
        for chunk in chunks:
            self._last_byte += len(self._text[self._last_char : chunk.start].encode())
            self._last_char, text = chunk.start, self._text[chunk]
            self._spans.extend([self._last_byte, self._last_byte + len(text.encode())])
            terms = hashed_terms(text)
            self._num_terms.append(len(terms))
            self._terms.extend(terms)
            self._counts.extend(min(count, 255) for count in terms.values())

    def finish(self) -> None:
        for numbers in (self._spans, self._num_terms, self._terms, self._counts):
            self._write(np.asarray(numbers, f"<u{numbers.itemsize}").tobytes())
        self._write(text := self._text.encode())
        sizes = self.num_chunks, len(self._terms), len(text), self._dimensions
        self._write(TRAILER.pack(*sizes, FORMAT_VERSION, MAGIC))


class SegmentReader:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        size = file.seek(0, os.SEEK_END) - TRAILER.size
        if size < 0:
            raise DamagedSegment
        chunks, terms, text, dimensions, *mark = TRAILER.unpack(self._read(size, TRAILER.size))
        self.num_chunks, self.dimensions = chunks, dimensions
        self._sections: dict[str, tuple[int, int, str]] = {}  # its start, its bytes, and their type
        start = 0
        for name, count, kind in (
            ("vectors", chunks * dimensions, "<f4"),
            ("spans", chunks * 2, "<u8"),
            ("num_terms", chunks, "<u4"),
            ("terms", terms, "<u4"),
            ("counts", terms, "u1"),
            ("text", text, "u1"),
        ):
            self._sections[name] = start, count * np.dtype(kind).itemsize, kind
            start += self._sections[name][1]
        if mark != [FORMAT_VERSION, MAGIC] or start != size:
            raise DamagedSegment

    def numbers(self, section: str) -> NDArray[Any]:
        start, num_bytes, kind = self._sections[section]
        return np.frombuffer(self._read(start, num_bytes), kind)

    def text(self) -> str:
        return self._read(*self._sections["text"][:2]).decode()

    def chunk(self, number: int) -> str:
        start, end = struct.unpack("<QQ", self._read(self._sections["spans"][0] + 16 * number, 16))
        return self._read(self._sections["text"][0] + start, end - start).decode()

    def _read(self, start: int, num_bytes: int) -> bytes:
        self._file.seek(start)
        return self._file.read(num_bytes)
