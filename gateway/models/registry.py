"""Names and aliases to models: loads them, lends them, and unloads those that no one holds."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Generic, Literal, Protocol, TypeVar

from adapters.errors import AdapterError
from adapters.system.machine import format_size
from gateway.contract.errors import GatewayError, SettingsError, Unavailable, describe
from gateway.settings import ModelSettings

log = logging.getLogger(__name__)
Model = TypeVar("Model")
T = TypeVar("T")

MAX_WAIT_FOR_ROOM_S = 120


class Loader(Protocol[Model]):
    """Each method blocks, and is called on a thread."""

    def load_front(self, settings: ModelSettings) -> Model:
        """The model without its weights: it can be listed, and count. It is never unloaded."""

    def memory_needed(self, settings: ModelSettings) -> int:
        """An estimate at first, which a load may correct."""

    def load(self, settings: ModelSettings, front: Model) -> Model: ...

    def return_memory(self) -> None:
        """Called once an unloaded model has been let go of."""


@dataclass(eq=False)
class Entry(Generic[Model]):
    settings: ModelSettings
    front: Model
    memory: int  # when loaded
    loaded: Model | None = None
    loading: asyncio.Task[None] | None = None
    has_failed: bool = False
    num_leases: int = 0  # those that wait for the load too
    last_used: float = 0

    @property
    def current(self) -> Model:
        return self.front if self.loaded is None else self.loaded

    @property
    def state(self) -> Literal["loaded", "loading", "failed", "unloaded"]:
        if self.loaded is not None:
            return "loaded"
        return "loading" if self.loading else "failed" if self.has_failed else "unloaded"


class Registry(Generic[Model]):
    def __init__(
        self,
        loader: Loader[Model],
        memory_budget: int | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.entries: list[Entry[Model]] = []
        self._loader, self._budget, self._clock = loader, memory_budget, clock
        self._one_load_at_a_time = asyncio.Lock()  # each sizes its pool from what is then free
        self._became_idle = asyncio.Event()

    async def start(self, models: Sequence[ModelSettings]) -> None:
        # Every front first, so that a typing mistake in the last does not wait behind a load.
        for settings in models:
            front = await _on_own_thread(self._loader.load_front, settings)
            memory = await _on_own_thread(self._loader.memory_needed, settings)
            if self._budget is not None and memory > self._budget:
                raise SettingsError(
                    f"{settings.name} needs {format_size(memory)} with its KV pool, and "
                    f"memory_budget is {format_size(self._budget)}. Raise that, lower the model's "
                    "kv_memory, or quantise it."
                )
            self.entries.append(Entry(settings, front, memory))
        for entry in self.entries:
            if entry.settings.load == "at_start":
                await self._load(entry)

    def find(self, name: str) -> Entry[Model] | None:
        """A model's own name wins over an alias, and an exact alias over a glob."""
        tests: list[Callable[[ModelSettings], bool]] = [
            lambda model: name == model.name,
            lambda model: name in model.aliases,
            lambda model: any(fnmatchcase(name, alias) for alias in model.aliases),
        ]
        return next((e for test in tests for e in self.entries if test(e.settings)), None)

    @asynccontextmanager
    async def lease(self, entry: Entry[Model]) -> AsyncIterator[Model]:
        entry.num_leases += 1
        try:
            if entry.loaded is None:
                # One load for all who arrive meanwhile. It goes on if they leave.
                entry.loading = entry.loading or asyncio.create_task(self._load_on_demand(entry))
                await asyncio.shield(entry.loading)
            if entry.loaded is None:
                raise Unavailable(
                    f"{entry.settings.name} could not be loaded; the server's log says why. "
                    "The next request tries again.",
                    code="model_load_failed",
                )
            yield entry.loaded
        finally:
            entry.num_leases -= 1
            entry.last_used = self._clock()
            if entry.num_leases == 0:
                self._became_idle.set()

    async def unload_expired(self) -> None:
        """Call it now and then."""
        for entry in self.entries:
            limit_s = entry.settings.idle_unload
            if limit_s and _is_idle(entry) and self._clock() - entry.last_used >= limit_s:
                await self._unload(entry, "it was idle")

    async def _load_on_demand(self, entry: Entry[Model]) -> None:
        try:
            await self._load(entry)
            entry.has_failed = False
        except Exception as error:
            reason = error if isinstance(error, GatewayError | AdapterError) else describe(error)
            log.error("Could not load %s: %s", entry.settings.name, reason)
            entry.has_failed = True
        finally:
            entry.loading = None

    async def _load(self, entry: Entry[Model]) -> None:
        deadline = self._clock() + MAX_WAIT_FOR_ROOM_S
        while True:
            async with self._one_load_at_a_time if entry.memory else nullcontext():
                if await self._make_room(entry):
                    loaded = await _on_own_thread(self._loader.load, entry.settings, entry.front)
                    entry.memory = await _on_own_thread(self._loader.memory_needed, entry.settings)
                    entry.loaded, entry.last_used = loaded, self._clock()
                    return
                self._became_idle.clear()
            try:  # without the lock, since another model may fit meanwhile
                await asyncio.wait_for(self._became_idle.wait(), deadline - self._clock())
            except TimeoutError:
                raise Unavailable("memory_budget is taken by models that stayed in use.") from None

    async def _make_room(self, entry: Entry[Model]) -> bool:
        """Unloads nothing unless that would be enough."""
        while self._budget is not None and entry.memory:
            held = [other for other in self.entries if other.loaded is not None and other.memory]
            idle = list(filter(_is_idle, held))
            lacking = entry.memory + sum(other.memory for other in held) - self._budget
            if lacking <= 0:
                break
            if lacking > sum(other.memory for other in idle):
                return False
            oldest = min(idle, key=lambda other: other.last_used)
            await self._unload(oldest, f"{entry.settings.name} needs the room")
        return True

    async def _unload(self, entry: Entry[Model], reason: str) -> None:
        entry.loaded = None
        await _on_own_thread(self._loader.return_memory)
        log.info("Unloaded %s: %s.", entry.settings.name, reason)


def _is_idle(entry: Entry[Model]) -> bool:
    return entry.loaded is not None and entry.num_leases == 0


async def _on_own_thread(function: Callable[..., T], *arguments: object) -> T:
    """When the thread ends, so does the thread pool that torch gave it."""
    thread = ThreadPoolExecutor(1, "load")
    future = thread.submit(function, *arguments)
    thread.shutdown(wait=False)
    return await asyncio.wrap_future(future)
