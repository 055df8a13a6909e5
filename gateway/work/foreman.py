"""Starts the jobs that the data folder holds: batches, and vector stores with files to index.

A job keeps all its state in the folder. So stopping one is safe at any moment, and any server
with the right key and model takes up what a stopped one has left.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Literal, NamedTuple, TypeAlias, TypeVar

from adapters.system.helpers import limit_helpers
from gateway.contract.errors import GatewayError, InvalidRequest, describe
from gateway.service.caller import Caller
from gateway.service.service import Service
from gateway.settings import KeySettings
from gateway.storage.data.shelf import Shelf
from gateway.storage.data.things import DAY_S, KeptBatch, KeptStore, now
from gateway.work.batches.job import BatchJob, is_over
from gateway.work.batches.running import SendLine
from gateway.work.stores.indexing import Indexer

log = logging.getLogger(__name__)

T = TypeVar("T")
# What a job was started for. A batch that was cancelled or expired as it waited only needs ending.
Duty: TypeAlias = Literal["index", "run", "end"]

LOOK_EVERY_S = 1
REST_AFTER_FAULT_S = 5
BATCHES_AT_ONCE = 4  # of one key, for each duty, since each holds an index of its lines in memory


class RunningJob(NamedTuple):
    key: KeySettings
    duty: Duty
    task: asyncio.Task[None]


class Foreman:
    def __init__(self, service: Service) -> None:
        self._service, self._indexer = service, Indexer(service)
        self._running: dict[str, RunningJob] = {}  # by the id of the batch or store
        self._woken = asyncio.Event()
        # Batches read and write their files in turn, or they could take every helper thread.
        self._batch_helper = asyncio.Semaphore(1)
        self._watching: asyncio.Task[None] | None = None
        self._last_fault = ""

    def start(self, send: SendLine) -> None:
        self._watching = asyncio.create_task(self._watch(send))

    async def stop(self) -> None:
        if watching := self._watching:
            self._watching = None
            watching.cancel()
            await asyncio.wait([watching])
        if tasks := [job.task for job in self._running.values() if job.task.cancel()]:
            await asyncio.wait(tasks)

    async def commission(self, caller: Caller, work: Callable[[Shelf], T]) -> T:
        """Runs a transaction that leaves a job to be done, and sees that it starts at once."""
        if self._service.settings.count_only:
            raise InvalidRequest("This server only counts tokens. Start it without --count-only.")
        result = await self._service.depot.run(caller.key, work)
        self._woken.set()
        return result

    async def _watch(self, send: SendLine) -> None:
        while True:
            self._woken.clear()
            try:
                if self._service.depot.exists:
                    await self._hand_out(send)
            except Exception as error:
                self._report(error)
            with suppress(TimeoutError):
                async with asyncio.timeout(LOOK_EVERY_S):
                    await self._woken.wait()

    async def _hand_out(self, send: SendLine) -> None:
        for running in self._running.values():
            # It starts again with the key as that stands now, if it still may.
            if running.key != self._key_of(running.key.name) and not running.task.cancelling():
                running.task.cancel()
        for job in await self._service.depot.keep_up():
            thing, caller = job.thing, Caller(key=self._key_of(job.tenant), job=job.thing.id)
            is_new = thing.id not in self._running and self._may_start(caller, thing)
            if is_new and await self._service.depot.claim(job):
                self._start(caller, thing, send)

    def _key_of(self, name: str) -> KeySettings:
        """One that is no longer in force has no model, so its jobs wait, and in the end expire."""
        return self._service.keys.named(name) or KeySettings(name=name, sha256="", models=[])

    def _may_start(self, caller: Caller, thing: KeptBatch | KeptStore) -> bool:
        service = self._service
        if service.settings.count_only or service.status != "ok":
            return False
        visible = service.visible(caller)
        if isinstance(thing, KeptStore):  # after a day with no server for them, its files fail
            is_served = service.registry.find(thing.embedder.name) in visible
            return is_served or now() > thing.last_active_at + DAY_S
        duty = _duty_for(thing)
        own = (job for job in self._running.values() if job.key.name == caller.key.name)
        if sum(job.duty == duty for job in own) >= BATCHES_AT_ONCE:
            return False
        is_served = service.registry.find(thing.model) in visible if thing.model else bool(visible)
        return is_served or duty == "end"

    def _start(self, caller: Caller, thing: KeptBatch | KeptStore, send: SendLine) -> None:
        async def work() -> None:
            try:
                if isinstance(thing, KeptBatch):
                    limit_helpers(self._batch_helper)
                    await BatchJob(self._service, caller, thing, send).run()
                else:
                    await self._indexer.run(caller, thing)
            except Exception as error:
                self._report(error)
                await asyncio.sleep(REST_AFTER_FAULT_S)

        def forget(_: object) -> None:
            del self._running[thing.id]
            self._woken.set()

        task = asyncio.create_task(work())
        self._running[thing.id] = RunningJob(caller.key, _duty_for(thing), task)
        task.add_done_callback(forget)

    def _report(self, error: Exception) -> None:
        """A fault that lasts is logged once."""
        text = error.message if isinstance(error, GatewayError) else f"\n{describe(error)}"
        if text != self._last_fault:
            self._last_fault = text
            log.error("Work in data_dir is held up, and will be tried again. %s", text)


def _duty_for(thing: KeptBatch | KeptStore) -> Duty:
    if isinstance(thing, KeptStore):
        return "index"
    return "end" if is_over(thing) else "run"
