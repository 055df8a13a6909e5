"""The audit log as a server uses it: a thread writes each record at once, and syncs now and then.

A sync for each record would cost a crowd on two cores over 2% of its speed.
"""

import asyncio
import hmac
import logging
from collections import deque
from collections.abc import Awaitable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Protocol

import msgspec

from gateway.audit.appending import Appender, check_writable
from gateway.audit.record import AuditRecord
from gateway.contract.errors import AuditError

log = logging.getLogger(__name__)

AUDIT_FAILED = "audit_failed"


class RecordSink(Protocol):
    """Where records go: to the disk, or to a replay that compares them."""

    fault: str | None  # why none can be kept now

    def keyed_hash(self, request_id: str, text: bytes) -> str:
        """The id is hashed too, or anyone with an API key could have the server hash guesses."""

    def submit(self, record: AuditRecord) -> Awaitable[None]:
        """It is written even if no one waits. If that fails, its `error` becomes AUDIT_FAILED."""

    def catch_up(self) -> Awaitable[None]:
        """Tries again what is unwritten, syncs, and renews `fault`. Call it now and then."""

    async def close(self) -> None: ...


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
        self._path, self._keyed = path, hmac.new(self._appender.key, digestmod="sha256")
        self._unwritten: list[AuditRecord] = []
        self._next_round: asyncio.Task[None] | None = None  # that has not yet taken its records
        self._is_sync_due = False
        self._one_at_a_time = asyncio.Lock()
        self._thread = ThreadPoolExecutor(1, "audit")  # the helpers may all be busy tokenizing

    def keyed_hash(self, request_id: str, text: bytes) -> str:
        keyed = self._keyed.copy()
        keyed.update(request_id.encode())
        keyed.update(text)
        return keyed.hexdigest()

    def submit(self, record: AuditRecord) -> Awaitable[None]:
        self._unwritten.append(record)
        return self._join_round()

    def catch_up(self) -> Awaitable[None]:
        self._is_sync_due = True
        return self._join_round()

    async def close(self) -> None:
        await self.catch_up()
        if count := len(self._unwritten):
            log.error("%d records never reached the audit log: %s.", count, self.fault)

    def _join_round(self) -> Awaitable[None]:
        self._next_round = self._next_round or asyncio.create_task(self._round())
        return asyncio.shield(self._next_round)

    async def _round(self) -> None:
        """The requests that end in one step, or during the round before, share this one."""
        async with self._one_at_a_time:
            records, self._unwritten, self._next_round = self._unwritten, [], None
            syncs, self._is_sync_due = self._is_sync_due or bool(self.fault), False
            loop = asyncio.get_running_loop()
            rest, fault = await loop.run_in_executor(self._thread, self._write, records, syncs)
            self._unwritten[:0] = rest
            self._note(fault)

    def _write(
        self, records: list[AuditRecord], syncs: bool
    ) -> tuple[list[AuditRecord], str | None]:
        """Returns those that are still unwritten, and why the log takes no more. Blocks."""
        rest = deque(records)

        def encoded() -> Iterator[bytes]:
            while rest:
                yield msgspec.json.encode(rest[0])
                rest.popleft()  # the next is asked for once this one is written

        try:
            if records or self.fault:
                self._appender.append(encoded())
            if syncs:
                self._appender.sync()
                check_writable(self._path)
        except Exception as error:  # such as a lack of memory
            for record in rest:
                record.error = record.error or AUDIT_FAILED
            return list(rest), _reason(error)
        return [], None

    def _note(self, fault: str | None) -> None:
        if fault and not self.fault:
            log.error("Requests are refused, since %s cannot be written: %s.", self._path, fault)
        elif self.fault and not fault:
            log.info("%s can be written again.", self._path)
        self.fault = fault


def _reason(error: Exception) -> str:
    return getattr(error, "strerror", None) or type(error).__name__
