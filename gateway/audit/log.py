"""The audit log as a server uses it: one thread writes, and records that wait share a sync."""

import asyncio
import hmac
import logging
from collections import deque
from collections.abc import Awaitable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import msgspec

from gateway.audit.appending import Appender, check_writable
from gateway.audit.record import Record
from gateway.contract.errors import AuditError

log = logging.getLogger(__name__)

AUDIT_FAILED = "audit_failed"


class RecordSink(Protocol):
    """Where records go: to the disk, or to a replay that compares them."""

    fault: str | None  # why none can be kept now

    def keyed_hash(self, text: bytes) -> str: ...

    def submit(self, record: Record) -> Awaitable[bool]:
        """Whether it was kept at once. It is written even if no one waits for this."""

    async def catch_up(self) -> None:
        """Tries again what could not be written, and renews `fault`. Call it now and then."""

    async def close(self) -> None: ...


@dataclass(eq=False)
class _Waiting:
    record: Record
    has_failed: bool = False


class AuditLog:
    """A `RecordSink`. A record that cannot be written waits in memory, and no request starts."""

    def __init__(self, path: Path) -> None:
        try:
            self._appender = Appender(path)
        except OSError as error:
            raise AuditError(
                f"Cannot write the audit log {path}: {_reason(error)}. Mend that, or set audit_log "
                "to a file in a folder that this user can write to."
            ) from error
        self.fault: str | None = None
        self._path = path
        self._waiting: deque[_Waiting] = deque()
        self._thread = ThreadPoolExecutor(1, "audit")

    def keyed_hash(self, text: bytes) -> str:
        return hmac.digest(self._appender.key, text, "sha256").hex()

    def submit(self, record: Record) -> Awaitable[bool]:
        def write() -> bool:
            if self._waiting:  # else it went with an earlier one
                self._flush()
            return not waiting.has_failed

        self._waiting.append(waiting := _Waiting(record))
        return asyncio.shield(asyncio.wrap_future(self._thread.submit(write)))

    async def catch_up(self) -> None:
        await asyncio.shield(asyncio.wrap_future(self._thread.submit(self._flush)))

    async def close(self) -> None:
        await self.catch_up()
        if self._waiting:
            log.error("%d records never reached the audit log: %s.", len(self._waiting), self.fault)

    def _flush(self) -> None:
        try:
            if self._waiting or self.fault:
                self._write_waiting()
            check_writable(self._path)
        except OSError as error:
            self._note(_reason(error))
        else:
            self._note(None)

    def _write_waiting(self) -> None:
        """Where the disk fills midway, the records before that point count as kept."""
        batch = self._waiting.copy()
        num_written = 0

        def encoded() -> Iterator[bytes]:
            nonlocal num_written
            for waiting in batch:
                yield msgspec.json.encode(waiting.record)
                self._waiting.popleft()  # the next is asked for once this one is written
                num_written += 1

        try:
            self._appender.append(encoded())
        except OSError:
            is_sync_at_fault = num_written == len(batch)
            for waiting in list(batch)[0 if is_sync_at_fault else num_written :]:
                waiting.has_failed = True
                waiting.record.error = waiting.record.error or AUDIT_FAILED
            raise

    def _note(self, fault: str | None) -> None:
        if fault and not self.fault:
            log.error("Requests are refused, since %s cannot be written: %s.", self._path, fault)
        elif self.fault and not fault:
            log.info("%s can be written again.", self._path)
        self.fault = fault


def _reason(error: OSError) -> str:
    return error.strerror or type(error).__name__
