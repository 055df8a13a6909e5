"""Finds the records of given requests in a log's files."""

import re
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec import Struct

from gateway.audit.chain import seal_of
from gateway.audit.files import LogFiles, read_lines
from gateway.audit.record import RECORD_VERSION, AuditRecord
from gateway.contract.errors import AuditError

REQUEST_ID = re.compile(rb'"request_id":"([^"]*)"')  # the first is the record's own


class _AuditRecordVersion(Struct):
    version: int


def find_records(path: Path, request_ids: Sequence[str]) -> list[AuditRecord]:
    """A request has several where it used a model several times, as with `file_search`."""
    found: dict[str, list[AuditRecord]] = {each.strip().lower(): [] for each in request_ids}
    for file in LogFiles(path).present():
        for line_number, line in read_lines(file):
            named = REQUEST_ID.search(line)
            records = found.get(named[1].decode(errors="replace")) if named else None
            if records is not None and (seal := seal_of(line)):  # one with no seal is torn
                records.append(_decode(line, seal.is_intact, f"{file}, line {line_number}"))
    for request_id, records in found.items():
        if not records:
            raise AuditError(
                f"{path} has no whole record of {request_id!r}. A request's id starts with req_, "
                "and is in its reply's x-request-id header, or a batch result's request_id."
            )
    return [each for records in found.values() for each in sorted(records, key=lambda r: r.time)]


def _decode(line: bytes, is_intact: bool, where: str) -> AuditRecord:
    if not is_intact:
        raise AuditError(f"{where}: this record was changed. Use a sound copy of the log.")
    try:
        version = msgspec.json.decode(line, type=_AuditRecordVersion).version
        if version != RECORD_VERSION:
            raise AuditError(
                f"{where} has format version {version}, and this release reads version "
                f"{RECORD_VERSION}. Upgrade inhouse."
            )
        return msgspec.json.decode(line, type=AuditRecord)
    except msgspec.DecodeError as error:
        raise AuditError(
            f"{where} is not a record ({error}). Use a sound copy of the log."
        ) from error
