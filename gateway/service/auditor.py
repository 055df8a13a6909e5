"""Makes a record of each request to a model, and holds back the reply's end until that is kept."""

from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import NoReturn, TypeVar

from msgspec import Raw

from gateway.audit.inputs import AnyRequest, encode_input, settings_of, task_of
from gateway.audit.log import AUDIT_FAILED, RecordSink
from gateway.audit.outputs import AuditedOutput
from gateway.audit.record import NOT_KEPT, RECORD_VERSION, AuditRecord, Provenance, RequestOutcome
from gateway.contract.errors import GatewayError, InvalidRequest, NotFound, RateLimited, Unavailable
from gateway.contract.ids import new_id
from gateway.contract.requests import Chat, Request
from gateway.models.card import Card
from gateway.service.caller import Caller

T = TypeVar("T")


@dataclass(frozen=True)
class Audited:
    caller: Caller
    card: Card
    request: AnyRequest


def audit_failure(reason: str | None) -> Unavailable:
    return Unavailable(
        f"The audit log cannot be written ({reason or 'the fault has passed'}), so the server "
        "takes no requests. It goes on by itself once the operator has mended that.",
        code=AUDIT_FAILED,
    )


class Auditor:
    """With no sink, it only passes things on."""

    def __init__(
        self, sink: RecordSink | None, keeps_content: bool, provenances: Mapping[str, Provenance]
    ) -> None:
        """`provenances` gets each model's, by its name, as that is loaded."""
        self._sink, self._keeps_content, self._provenances = sink, keeps_content, provenances

    def watch(self, audited: Audited, events: AsyncGenerator[T, None]) -> AsyncGenerator[T, None]:
        return self._watch(self._sink, audited, events) if self._sink else events

    async def run(self, audited: Audited, work: Callable[[], Awaitable[T]]) -> T:
        if self._sink is None:
            return await work()
        async with self._recording(self._sink, audited) as output:
            output.add(result := await work())
        return result

    async def refuse(self, audited: Audited, error: GatewayError) -> NoReturn:
        """For a request that got no further."""
        if self._sink:
            async with self._recording(self._sink, audited):
                raise error
        raise error

    async def _watch(
        self, sink: RecordSink, audited: Audited, events: AsyncGenerator[T, None]
    ) -> AsyncGenerator[T, None]:
        ending = []
        async with self._recording(sink, audited) as output, aclosing(events):
            async for event in events:
                output.add(event)
                if output.is_whole:
                    ending.append(event)
                else:
                    yield event
        for event in ending:
            yield event

    @asynccontextmanager
    async def _recording(self, sink: RecordSink, audited: Audited) -> AsyncIterator[AuditedOutput]:
        request = audited.request
        output = AuditedOutput(request.num_choices if isinstance(request, Request) else 0)
        record = await audited.caller.compute(self._begin, sink, audited)

        def end(outcome: RequestOutcome, error: Exception | None = None) -> Awaitable[None]:
            record.outcome = outcome
            record.error = error.code if isinstance(error, GatewayError) else None
            if outcome == "refused":  # it cost its sender nothing, and must not fill the disk
                record.input = NOT_KEPT
            self._complete(sink, record, audited, output.encode())
            return sink.submit(record)

        try:
            yield output
        except Exception as error:
            is_refused = _is_refusal(error) and output.is_empty
            await end("refused" if is_refused else "failed", error)
            raise
        except BaseException:  # the client has left, and this task may not wait
            end("cancelled")
            raise
        await end("done")
        if record.error:
            raise audit_failure(sink.fault)

    def _begin(self, sink: RecordSink, audited: Audited) -> AuditRecord:
        """All that is known before the work. It takes as long as the request is large."""
        caller, request = audited.caller, audited.request
        request_id, text = caller.request_id or new_id("req_"), encode_input(request)
        seed, seed_was_drawn, time = None, False, None
        if isinstance(request, Request):
            seed_was_drawn = request.seed is None and not audited.card.settings.upstream
            seed = request.drawn_seed if seed_was_drawn else request.seed
            time = request.input.now if isinstance(request.input, Chat) else None
        return AuditRecord(
            version=RECORD_VERSION,
            time=(time or datetime.now()).astimezone(),
            request_id=request_id,
            route=caller.route,
            job=caller.job or None,
            key=caller.key.name,
            task=task_of(request),
            model=audited.card.name,
            seed=seed,
            seed_was_drawn=seed_was_drawn,
            hash_key=sink.keyed_hash("", b"")[:8],
            input_hash=sink.keyed_hash(request_id, text),
            input=Raw(text) if self._keeps_content else NOT_KEPT,
        )

    def _complete(
        self, sink: RecordSink, record: AuditRecord, audited: Audited, output: bytes
    ) -> None:
        caller = audited.caller
        record.served_by = self._provenances.get(audited.card.name)
        record.settings = settings_of(audited.request, record.served_by)
        record.prompt_tokens, record.cached_tokens = caller.prompt_tokens, caller.cached_tokens
        record.completion_tokens = caller.completion_tokens
        record.output_hash = sink.keyed_hash(record.request_id, output)
        if record.has_content:
            record.output = Raw(output)


def _is_refusal(error: Exception) -> bool:
    is_busy = isinstance(error, Unavailable) and error.code == "queue_full"
    return is_busy or isinstance(error, InvalidRequest | NotFound | RateLimited)
