"""The routes of batches. `work.batches` runs them."""

from typing import Literal

from msgspec import Struct

from gateway.api.http.exchange import Exchange
from gateway.api.http.files import FileId
from gateway.api.http.query import read_query
from gateway.api.http.routing import route
from gateway.api.openai.keeping import (
    BATCH_FILES_LAST_S,
    Lifetime,
    Metadata,
    Name,
    Page,
    Paging,
    page_of,
)
from gateway.api.openai.responses.response import ResponseUsage
from gateway.contract.errors import InvalidRequest, unsupported
from gateway.contract.events import Usage
from gateway.contract.ids import new_id
from gateway.storage.data.shelf import Shelf
from gateway.storage.data.things import KeptBatch, KeptBatchFile, KeptFile, LineFault, now
from gateway.work.batches.lines import TASK_OF

BATCH = "/v1/batches/{batch_id:str}"
CANCELLABLE = ("validating", "in_progress")
MAX_UNFINISHED = 1000  # of one key


class BatchBody(Struct):
    input_file_id: FileId
    endpoint: Name
    completion_window: Literal["24h"] = "24h"
    metadata: Metadata | None = None
    output_expires_after: Lifetime | None = None


class RequestCounts(Struct):
    total: int
    completed: int
    failed: int


class FaultList(Struct):
    data: list[LineFault]
    object: str = "list"


class BatchObject(Struct, kw_only=True, omit_defaults=True):
    id: str
    object: str
    endpoint: str
    input_file_id: str
    completion_window: str
    status: str
    created_at: int
    expires_at: int
    request_counts: RequestCounts
    usage: ResponseUsage
    metadata: dict[str, str] | None
    model: str | None = None
    errors: FaultList | None = None
    output_file_id: str | None = None
    error_file_id: str | None = None
    in_progress_at: int | None = None
    finalizing_at: int | None = None
    completed_at: int | None = None
    failed_at: int | None = None
    expired_at: int | None = None
    cancelling_at: int | None = None
    cancelled_at: int | None = None

    @classmethod
    def of(cls, batch: KeptBatch) -> "BatchObject":
        tally = batch.tally
        usage = Usage(
            tally.input_tokens, tally.output_tokens, tally.cached_tokens, tally.reasoning_tokens
        )
        described = cls(
            id=batch.id,
            object="batch",
            endpoint=batch.endpoint,
            input_file_id=batch.input_file_id,
            completion_window="24h",
            status=batch.status,
            created_at=batch.created_at,
            expires_at=batch.deadline,
            request_counts=RequestCounts(tally.total, tally.completed, tally.failed),
            usage=ResponseUsage.of(usage),
            metadata=batch.metadata,
            model=batch.model,
            errors=FaultList(batch.faults) if batch.faults else None,
            output_file_id=batch.output_file_id,
            error_file_id=batch.error_file_id,
        )
        for status, when in batch.reached.items():
            setattr(described, f"{status}_at", when)
        return described


@route("POST", "/v1/batches", "Start a batch", body=BatchBody, reply=BatchObject)
async def create_batch(exchange: Exchange, body: BatchBody) -> BatchObject:
    if body.endpoint not in TASK_OF:
        raise unsupported("endpoint", f"a batch can be for {', '.join(TASK_OF)}")
    lifetime = body.output_expires_after
    batch = KeptBatch(
        id=new_id("batch_"),
        status="validating",
        is_job=True,
        endpoint=body.endpoint,
        input_file_id=body.input_file_id,
        deadline=now() + round(exchange.service.settings.limits.max_batch_age),
        output_lasts_s=lifetime.seconds if lifetime else BATCH_FILES_LAST_S,
        metadata=body.metadata,
    )

    def add(shelf: Shelf) -> None:
        file = shelf.get(KeptFile, body.input_file_id, param="input_file_id")
        counts = shelf.census(KeptBatch).by_status
        if sum(counts[status] for status in CANCELLABLE) >= MAX_UNFINISHED:
            raise InvalidRequest(
                f"This key has {MAX_UNFINISHED} unfinished batches. Let some end, or cancel some.",
                code="limit_exceeded",
            )
        shelf.add(batch)
        # So the batch goes on if the file is deleted.
        own = KeptBatchFile(id=KeptBatchFile.INPUT, parent=batch.id)
        own.blob, own.blob_bytes = file.blob, file.blob_bytes
        shelf.add(own)

    await exchange.foreman.commission(exchange.caller, add)
    return BatchObject.of(batch)


@route("GET", "/v1/batches", "List the batches", reply=Page[BatchObject], query=Paging)
async def list_batches(exchange: Exchange) -> Page[BatchObject]:
    stretch = read_query(exchange, Paging).stretch
    batches, has_more = await exchange.transact(lambda shelf: shelf.page(KeptBatch, "", stretch))
    return page_of(list(map(BatchObject.of, batches)), has_more)


@route("GET", BATCH, "Describe a batch", reply=BatchObject)
async def get_batch(exchange: Exchange, batch_id: str) -> BatchObject:
    return BatchObject.of(await exchange.transact(lambda shelf: shelf.get(KeptBatch, batch_id)))


@route("POST", f"{BATCH}/cancel", "Cancel a batch", reply=BatchObject)
async def cancel_batch(exchange: Exchange, batch_id: str) -> BatchObject:
    def cancel(shelf: Shelf) -> KeptBatch:
        batch = shelf.get(KeptBatch, batch_id)
        if batch.status in CANCELLABLE:
            batch.reach("cancelling")
            shelf.save(batch)
        elif "cancelling" not in batch.reached:
            raise InvalidRequest(
                f"This batch's status is {batch.status}: no line is left to cancel."
            )
        return batch

    return BatchObject.of(await exchange.transact(cancel))


ROUTES = [create_batch, list_batches, get_batch, cancel_batch]
