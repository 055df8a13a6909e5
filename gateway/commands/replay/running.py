"""Serves recorded requests again, through a service of their own that listens nowhere."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Iterator, Sequence
from contextlib import aclosing

import msgspec

from adapters.errors import InhouseError
from gateway.audit.inputs import AnyRequest, request_of
from gateway.audit.record import AuditRecord
from gateway.commands.replay.comparing import Result, compare, missing_version, not_run, why_unfit
from gateway.commands.replay.restoring import restore_settings
from gateway.contract.errors import AssetError
from gateway.contract.ranking import RerankRequest
from gateway.contract.requests import EmbeddingRequest, Request
from gateway.service.caller import Caller
from gateway.service.service import Service
from gateway.settings import load_settings
from gateway.storage.memory import MemoryStorage


class LastRecord:
    """A `RecordSink` that writes nothing."""

    fault: str | None = None
    record: AuditRecord

    def keyed_hash(self, request_id: str, text: bytes) -> str:
        return ""

    def submit(self, record: AuditRecord) -> Awaitable[None]:
        self.record = record
        return asyncio.create_task(asyncio.sleep(0))

    async def catch_up(self) -> None:
        """Nothing waits."""

    async def close(self) -> None:
        """Nothing is open."""


def replay(records: Sequence[AuditRecord], config: str | None) -> Iterator[Result]:
    """Those of one model and version come together, since it is loaded once for them."""
    load_settings(config)  # a fault in the config is no fault of a record
    groups: defaultdict[bytes, list[AuditRecord]] = defaultdict(list)
    for record in records:
        if reason := why_unfit(record):
            yield not_run(record, reason)
        else:
            groups[msgspec.json.encode([record.model, record.served_by])].append(record)
    for group in groups.values():
        try:
            yield from asyncio.run(_replay_on_one_model(group, config))
        except InhouseError as error:
            reason, served_by = str(error), group[0].served_by
            if isinstance(error, AssetError) and served_by and served_by.origin:
                reason = f"{missing_version(served_by.origin)} {reason}"
            yield from (not_run(record, reason) for record in group)


async def _replay_on_one_model(records: list[AuditRecord], config: str | None) -> list[Result]:
    assert records[0].served_by is not None
    settings, sink = restore_settings(config, records[0].model, records[0].served_by), LastRecord()
    service, results = Service(settings, MemoryStorage(0), sink), []
    try:
        await service.start()
        for record in records:
            try:
                await _serve(service, request_of(record))
            except (InhouseError, msgspec.DecodeError) as error:
                results.append(not_run(record, str(error)))
            else:
                results.append(compare(record, sink.record))
    finally:
        await service.close()
    return results


async def _serve(service: Service, request: AnyRequest) -> None:
    caller = Caller()
    if isinstance(request, EmbeddingRequest):
        await service.embed(caller, request)
    elif isinstance(request, RerankRequest):
        await service.rerank(caller, request)
    else:
        events = (
            service.generate(caller, request)
            if isinstance(request, Request)
            else service.transcribe(caller, request)
        )
        async with aclosing(events):
            async for _ in events:
                pass
