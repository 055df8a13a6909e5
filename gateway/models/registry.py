"""Names and aliases to models: loads their weights, lends them, and unloads those no one holds."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Literal, Protocol, TypeVar

from adapters.errors import InhouseError
from gateway.contract.errors import Unavailable, describe
from gateway.contract.speech import OPENAI_SPEECH_NAMES
from gateway.contract.tasks import Backend
from gateway.models.card import Card
from gateway.models.ledger import Ledger

log = logging.getLogger(__name__)
T = TypeVar("T")


class Loads(Protocol):
    """Each method blocks, and is called on a thread."""

    def read_cards(self) -> Sequence[Card]:
        """It also plans the ledger."""

    def load(self, card: Card) -> Backend: ...

    def return_memory(self) -> None:
        """Called once an unloaded model has been let go of."""


@dataclass(eq=False)
class Entry:
    """One model: its card, and its backend for as long as that is loaded."""

    card: Card
    backend: Backend | None = None
    loading: asyncio.Task[None] | None = None
    has_failed: bool = False
    num_leases: int = 0  # those that wait for the load too
    last_used: float = 0
    is_giving_way: bool = False  # another model waits for its memory, so it takes no new lease

    @property
    def runner(self) -> str:
        return self.backend.runner if self.backend else "not loaded"

    @property
    def state(self) -> Literal["loaded", "loading", "failed", "unloaded"]:
        if self.backend:
            return "loaded"
        return "loading" if self.loading else "failed" if self.has_failed else "unloaded"

    @property
    def is_idle(self) -> bool:
        return self.backend is not None and self.num_leases == 0


class Registry:
    def __init__(
        self, loader: Loads, ledger: Ledger, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.entries: list[Entry] = []
        self._loader, self._ledger, self._clock = loader, ledger, clock
        self._line_for_room = asyncio.Lock()  # first come, first served
        self._one_at_a_time = asyncio.Lock()  # so that a load starts after the unloads before it
        self._changed = asyncio.Event()

    async def start(self) -> None:
        self.entries = [Entry(card) for card in await _on_own_thread(self._loader.read_cards)]
        for entry in self.entries:
            if entry.card.need is None:  # it takes no memory, and is never unloaded
                entry.backend = await _on_own_thread(self._loader.load, entry.card)
            elif entry.card.settings.load == "at_start":
                await self._load(entry)

    def find(self, name: str, by_tiktoken_alias: bool = True) -> Entry | None:
        """A model's own name wins over an alias, and an exact alias over a glob.

        OpenAI's names for speech pass over a chat model's glob, such as `gpt-*`.
        """

        def matches(patterns: Sequence[str]) -> bool:
            return any(fnmatchcase(name, pattern) for pattern in patterns)

        def hears(card: Card) -> bool:
            return "transcribe" in card.tasks and matches(OPENAI_SPEECH_NAMES)

        tests: list[Callable[[Card], bool]] = [
            lambda card: name == card.name,
            lambda card: name in card.settings.aliases,
            lambda card: hears(card) and matches(card.settings.aliases),
            hears,
            lambda card: matches(card.settings.aliases),
            lambda card: by_tiktoken_alias and name in card.settings.tiktoken_aliases,
        ]
        return next((entry for test in tests for entry in self.entries if test(entry.card)), None)

    def find_all(self, pattern: str) -> list[Entry]:
        """The models whose own names a glob matches; else the one that a request for it gets."""
        named = [
            entry
            for entry in self.entries
            if pattern == entry.card.name
            or pattern in entry.card.settings.aliases
            or fnmatchcase(entry.card.name, pattern)
        ]
        resolved = self.find(pattern)
        return named or ([resolved] if resolved else [])

    @asynccontextmanager
    async def lease(self, entry: Entry) -> AsyncIterator[Backend]:
        while entry.is_giving_way:
            await self._changed.wait()
        entry.num_leases += 1
        try:
            if entry.backend is None:
                # One load for all who arrive meanwhile. Once begun, it goes on if they leave.
                entry.loading = entry.loading or asyncio.create_task(self._load_on_demand(entry))
                await asyncio.shield(entry.loading)
            if entry.backend is None:
                raise Unavailable(
                    f"{entry.card.name} could not be loaded; the server's log says why. "
                    "The next request tries again.",
                    code="model_load_failed",
                )
            yield entry.backend
        finally:
            entry.num_leases -= 1
            entry.last_used = self._clock()
            if entry.num_leases == 0:
                self._announce()

    async def unload_expired(self) -> None:
        """Call it now and then."""
        for entry in self.entries:
            limit_s = entry.card.settings.idle_unload if entry.card.need else None
            if limit_s and entry.is_idle and self._clock() - entry.last_used >= limit_s:
                await self._unload([entry], "it was idle")

    async def _load_on_demand(self, entry: Entry) -> None:
        try:
            await self._load(entry)
            entry.has_failed = False
        except Exception as error:
            reason = error if isinstance(error, InhouseError) else describe(error)
            log.error("Could not load %s: %s", entry.card.name, reason)
            entry.has_failed = True
        finally:
            entry.loading = None
            self._announce()

    async def _load(self, entry: Entry) -> None:
        name = entry.card.name
        if not self._ledger.lacking_for(name):
            self._ledger.take(name)
        elif not await self._take_room(entry):
            return
        try:
            async with self._one_at_a_time:
                entry.backend = await _on_own_thread(self._loader.load, entry.card)
        except BaseException:
            self._ledger.give_back(name)
            raise
        entry.last_used = self._clock()

    async def _take_room(self, entry: Entry) -> bool:
        """Have other models finish what they are doing, and take their place in the ledger.

        Returns false, with nothing unloaded, if all who wanted this model have left by then.
        """
        name = entry.card.name
        async with self._line_for_room:
            try:
                while not all(other.is_idle for other in self._ask_to_give_way(name)):
                    if entry.num_leases == 0:
                        return False
                    await self._changed.wait()
                leaving = [other for other in self.entries if other.is_giving_way]
                self._ledger.take(name)
            finally:
                for other in self.entries:
                    other.is_giving_way = False
                self._announce()
            await self._unload(leaving, f"{name} needs the room")
        return True

    def _ask_to_give_way(self, name: str) -> list[Entry]:
        """Mark as many models as must go: idle ones, then those already asked, then by age."""
        lacking = self._ledger.lacking_for(name)
        were_asked = {other for other in self.entries if other.is_giving_way}
        order = sorted(
            self.entries, key=lambda e: (not e.is_idle, e not in were_asked, e.last_used)
        )
        for other in order:
            held = self._ledger.held_by(other.card.name)
            other.is_giving_way = lacking > 0 and held > 0
            lacking -= held
        if any(not other.is_giving_way for other in were_asked):
            self._announce()
        return [other for other in order if other.is_giving_way]

    async def _unload(self, entries: list[Entry], reason: str) -> None:
        """Before its first wait, the entries are unloaded as far as anyone else can see."""
        for entry in entries:
            entry.backend = None
            self._ledger.give_back(entry.card.name)
        async with self._one_at_a_time:
            await _on_own_thread(self._loader.return_memory)
        for entry in entries:
            log.info("Unloaded %s: %s.", entry.card.name, reason)
        self._announce()

    def _announce(self) -> None:
        """Wake all who wait, to look again."""
        self._changed.set()
        self._changed.clear()


async def _on_own_thread(function: Callable[..., T], *arguments: object) -> T:
    """When the thread ends, so does the thread pool that torch gave it."""
    thread = ThreadPoolExecutor(1, "load")
    future = thread.submit(function, *arguments)
    thread.shutdown(wait=False)
    return await asyncio.wrap_future(future)
