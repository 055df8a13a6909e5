"""Follows the chain through a log's files, and says where it is broken. It needs no key."""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from gateway.audit.chain import BEFORE_FIRST, Link, Seal, may_be_torn, seal_of
from gateway.audit.files import read_lines

MAX_FAULTS = 50


@dataclass
class Verification:
    files: list[Path]  # oldest first
    faults: list[str] = field(default_factory=list)  # signs of tampering; the first MAX_FAULTS
    notes: list[str] = field(default_factory=list)  # what a kill or rotation explains
    num_records: int = 0
    newest: Link = BEFORE_FIRST


def verify(files: Iterable[Path], head: Link, noted_hash: str | None) -> Verification:
    """`head` is what the writer last noted beside the log, and `noted_hash` what a person did."""
    walk = _Walk(sorted(files, key=_first_number), noted_hash)
    for path in walk.verification.files:
        walk.read(path)
    walk.end(head)
    return walk.verification


def _first_number(path: Path) -> float:
    """Rotated files are named in many ways, so their records say which is older."""
    with closing(read_lines(path)) as lines:
        seals = filter(None, (seal_of(line) for _, line in lines))
        return next((seal.link.number for seal in seals), float("inf"))


class _Walk:
    def __init__(self, files: list[Path], noted_hash: str | None) -> None:
        self.verification = Verification(files)
        self._unmet_hash = None if noted_hash == BEFORE_FIRST.hash else noted_hash
        self._gaps: list[tuple[range, str]] = []  # skipped numbers, and where
        self._late: set[int] = set()  # numbers that came after a higher one

    def read(self, path: Path) -> None:
        loose: list[str] = []  # where the lines are that began as records, since the last whole one
        for line_number, line in read_lines(path):
            where = f"{path}, line {line_number}"
            if seal := seal_of(line):
                self._explain(loose, is_torn=len(loose) == seal.num_torn_lines)
                self._follow(seal, where)
                loose = []
            elif may_be_torn(line):
                loose.append(where)
            else:
                self._fault(f"{where}: this is no record. It was added, or a record was changed.")
        self._explain(loose, is_torn=True)

    def end(self, head: Link) -> None:
        for numbers, where in self._gaps:
            if sum(number in numbers for number in self._late) < numbers.stop - numbers.start:
                self._fault(f"{where}: before this, {_span(numbers)} removed or destroyed.")
        newest = self.verification.newest
        if head.number > newest.number:
            lost = range(newest.number + 1, head.number + 1)
            self._fault(
                f"The end is cut off: {_span(lost)} written, by the log's .head file. If this is a "
                "copy of a log in use, copy the .head file first."
            )
        elif head.number == newest.number and head != newest:
            self._fault("The log was rewritten: its .head file has another newest hash.")
        if self._unmet_hash:
            self._fault(
                f"No record has the hash {self._unmet_hash}. The end was cut off, the log was "
                "rewritten, or that record is in an older file than these."
            )

    def _explain(self, loose: list[str], is_torn: bool) -> None:
        for where in loose:
            if is_torn:
                self.verification.notes.append(
                    f"{where}: a torn record, as a kill or a full disk leaves one. Its client was "
                    "not told that the request had finished."
                )
            else:
                self._fault(f"{where}: a record was cut short or changed, and no kill explains it.")

    def _follow(self, seal: Seal, where: str) -> None:
        verification, number = self.verification, seal.link.number
        expected = verification.newest.number + 1
        verification.num_records += 1
        if self._unmet_hash == seal.link.hash:
            self._unmet_hash = None
        if not seal.is_intact:
            self._fault(f"{where}: this record was changed. It does not have its hash.")
            # Its number may be what was changed.
            verification.newest = Link(expected, seal.link.hash)
            return
        if number < expected:
            self._fault(
                f"{where}: record {number} was reordered or repeated. It follows {expected - 1}."
            )
            if len(verification.faults) < MAX_FAULTS:
                self._late.add(number)
            return
        if number == expected and seal.previous_hash != verification.newest.hash:
            self._fault(f"{where}: the record before this one was changed, with its hash.")
        elif number > expected and verification.num_records == 1 and seal.starts_file:
            verification.notes.append(
                f"{_span(range(1, number)).capitalize()} in older files, which are not here and so "
                f"are not checked. The last had the hash {seal.previous_hash}."
            )
        elif number > expected:
            self._gaps.append((range(expected, number), where))
        verification.newest = seal.link

    def _fault(self, text: str) -> None:
        if len(self.verification.faults) < MAX_FAULTS:
            self.verification.faults.append(text)


def _span(numbers: range) -> str:
    first, last = numbers.start, numbers.stop - 1
    return f"record {first} was" if first == last else f"records {first} to {last} were"
