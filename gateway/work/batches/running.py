"""Sends a batch's lines to the server's own handlers, enough at a time to keep the model busy."""

import asyncio
import hashlib
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from itertools import count
from pathlib import Path
from typing import TypeAlias

from adapters.system.helpers import in_helper, limit_helpers
from gateway.contract.errors import InvalidRequest, NotFound
from gateway.models.card import Card
from gateway.service.caller import Caller
from gateway.service.service import Service
from gateway.work.batches.lines import TASK_OF, BadLine, InputLine, SentLine, Survey
from gateway.work.batches.results import LineReply, LineResult

log = logging.getLogger(__name__)

SendLine: TypeAlias = Callable[[Caller, str, bytes], Awaitable[LineReply]]  # to a path, a body

HAND_OVER_EVERY_S = 0.5
MAX_SENT_BYTES = 4_000_000  # of the lines that run at once
MAX_HELD_BYTES = 16_000_000  # of results that are not handed over yet
UPSTREAM_LINES = 8  # for each of a model's servers, or 1 while it has live requests
HELPERS = 2  # threads, so that a live request never waits for one
PASSING = (429, 503)  # a line waits these out
PAUSES_AFTER_FAILURE_S = (1, 4)


def model_of(service: Service, caller: Caller, survey: Survey) -> Card | None:
    """The one model that its lines name. If there is none, the survey gets a fault."""
    first: Card | None = None
    for name, number in survey.models.items():
        try:
            card = service.find(caller.aside(), name, TASK_OF[survey.endpoint or ""]).card
        except (InvalidRequest, NotFound) as error:
            problem = f"cannot run. {error.message.removesuffix('.')}"
            survey.blame(number, BadLine("model_not_found", problem, "body.model"))
            continue
        if (first := first or card) is not card:
            problem = (
                f"is for {card.name}, and earlier ones for {first.name}. A batch has one model"
            )
            survey.blame(number, BadLine("mismatched_model", problem, "body.model"))
    return None if survey.faults else first


def result_id(job: str, sent: SentLine) -> str:
    """It tells whether a result is of the line as that stands now."""
    digest = hashlib.sha256(f"{job}\n{sent.custom_id}\n{sent.url}\n".encode())
    digest.update(sent.body)
    return f"batch_req_{digest.hexdigest()[:24]}"


class LineRunner:
    def __init__(self, service: Service, caller: Caller, card: Card, send: SendLine) -> None:
        self._service, self._caller, self._card, self._send = service, caller, card, send
        self._results: list[LineResult] = []
        self._num_running = self._sent_bytes = self._held_bytes = 0
        self._changed = asyncio.Event()
        self._waited_for: set[str | None] = set()

    async def run(
        self, path: Path, lines: Sequence[InputLine]
    ) -> AsyncGenerator[list[LineResult], None]:
        """Twice a second, the results that have come. Closing it cancels the lines that run."""
        feeding = asyncio.create_task(self._feed(path, lines))
        try:
            is_last = False
            while not is_last:
                await asyncio.wait([feeding], timeout=HAND_OVER_EVERY_S)
                results, is_last = self._results, feeding.done()
                self._results, self._held_bytes = [], 0
                self._changed.set()
                yield results
            feeding.result()
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        finally:
            feeding.cancel()
            await asyncio.wait([feeding])

    async def _feed(self, path: Path, lines: Sequence[InputLine]) -> None:
        limit_helpers(asyncio.Semaphore(HELPERS))
        with path.open("rb") as file:
            async with asyncio.TaskGroup() as group:
                for line in lines:
                    while not self._has_room_for(line):
                        self._changed.clear()
                        await self._changed.wait()
                    self._num_running += 1
                    self._sent_bytes += line.length
                    group.create_task(self._run_line(line, await in_helper(line.read, file)))

    def _has_room_for(self, line: InputLine) -> bool:
        fits = (
            self._num_running < self._width() and self._sent_bytes + line.length <= MAX_SENT_BYTES
        )
        return self._held_bytes < MAX_HELD_BYTES and (fits or not self._num_running)

    def _width(self) -> int:
        """A local engine puts live requests first. An upstream one knows of no such thing."""
        model = self._card.settings
        if not model.upstream:
            return model.batch_lines or self._service.settings.limits.max_running
        most = model.batch_lines or UPSTREAM_LINES * len(model.upstream)
        return (
            min(most, len(model.upstream)) if self._service.has_live_requests(self._card) else most
        )

    async def _run_line(self, line: InputLine, sent: SentLine) -> None:
        reply = await self._reply_to(sent)
        self._results.append(LineResult.of(result_id(self._caller.job, sent), line, reply))
        self._num_running -= 1
        self._sent_bytes -= line.length
        self._held_bytes += len(reply.body)
        self._changed.set()

    async def _reply_to(self, sent: SentLine) -> LineReply:
        """It tries again where a client would."""
        pauses = list(PAUSES_AFTER_FAILURE_S)
        for attempt in count():
            caller = self._caller.aside()
            reply = await self._send(caller, sent.url, bytes(sent.body))
            if reply.status in PASSING:
                self._note_wait(reply.status, caller.error)
                await asyncio.sleep(max(reply.retry_after_s, min(attempt, 30)))
            elif reply.status >= 500 and pauses:
                await asyncio.sleep(pauses.pop(0))
            else:
                break
        return reply

    def _note_wait(self, status: int, code: str | None) -> None:
        if code not in self._waited_for:
            self._waited_for.add(code)
            log.warning(
                "A line of %s got %d (%s), and waits to try again.", self._caller.job, status, code
            )
