"""The one thread that owns a device, and gives its models turns.

Each thread that calls torch starts a thread pool of its own, so models must not have one each.
"""

import asyncio
import logging
import queue
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

from gateway.contract.errors import GatewayError, GenerationFailed, Unavailable, describe

log = logging.getLogger(__name__)

Report = tuple[Callable[[Any], None], Any]  # a function to call on the event loop, and with what

PATIENCE_S = 5  # beside another model's live work, work that can wait gets a turn this often


class Work(Protocol):
    has_own_team: bool  # it computes on threads of its own, and not on torch's

    @property
    def is_idle(self) -> bool: ...

    @property
    def can_wait(self) -> bool:
        """Whether no client waits for any of it."""

    def step(self, is_alone: bool) -> list[Report]:
        """Do about half a second's work at the most, or call `Worker.give_way` as often."""

    def abort(self, error: GatewayError) -> list[Report]:
        """End all that is under way with this error."""


class Worker:
    def __init__(
        self, loop: asyncio.AbstractEventLoop, lend_threads: Callable[[bool], None]
    ) -> None:
        """`lend_threads(work.has_own_team)` is called before each turn."""
        self._loop, self._lend_threads = loop, lend_threads
        self._inbox: queue.SimpleQueue[tuple[Work, Callable[[], None]] | None] = queue.SimpleQueue()
        self._busy: dict[Work, None] = {}
        self._stepping: list[Work] = []  # all but the last are giving way
        self._is_stopping = False
        self._step_started: float | None = None
        self._yielding_since = time.monotonic()
        self._thread = threading.Thread(target=self._run, name="engine", daemon=True)
        self._thread.start()

    def send(self, work: Work, change: Callable[[], None]) -> None:
        """Have the thread make a change to `work` between two steps, then step it until idle."""
        self._inbox.put((work, change))

    def abort(self, work: Work, error: GatewayError) -> None:
        self.send(work, lambda: self._deliver(work.abort(error)))

    def give_way(self, duration_s: float) -> None:
        """For work that cannot return in the middle of its step: others run within this call."""
        started = time.monotonic()
        while self._take_messages() and self._take_turns():
            is_yielding = self._stepping[-1].can_wait and any(not w.can_wait for w in self._busy)
            if time.monotonic() - started >= (PATIENCE_S if is_yielding else duration_s):
                break
        if self._is_stopping:
            self._deliver(self._stepping[-1].abort(Unavailable.shut_down()))
        self._step_started = time.monotonic()
        self._lend_threads(self._stepping[-1].has_own_team)

    def stop(self, timeout_s: float = 5) -> None:
        self._inbox.put(None)
        self._thread.join(timeout_s)

    @property
    def is_alive(self) -> bool:
        return self._thread.is_alive()

    @property
    def current_step_s(self) -> float:
        started = self._step_started
        return 0 if started is None else time.monotonic() - started

    def _run(self) -> None:
        try:
            while self._take_messages():
                self._take_turns()
        finally:  # whatever ends the thread, no request may be left waiting for it
            error = Unavailable("The engine has stopped. Restart the server.", code="engine_dead")
            for work in self._busy:
                self._deliver(work.abort(error))

    def _take_messages(self) -> bool:
        """Returns false when told to stop. Waits only if there is nothing to do."""
        while not (self._is_stopping or (self._busy and self._inbox.empty())):
            if (message := self._inbox.get()) is None:
                self._is_stopping = True
            else:
                self._guard(*message)
            del message  # or an unloaded model would live on until the next one
        return not self._is_stopping

    def _take_turns(self) -> bool:
        """Returns whether anyone wanted one."""
        wanting = [work for work in self._due() if work not in self._stepping]
        is_alone = len(wanting) == 1 and not self._stepping
        for work in wanting:
            if work in self._busy:  # it may have finished while another gave way
                self._step_started = time.monotonic()
                self._guard(work, partial(self._step, work, is_alone))
                self._step_started = None
        return bool(wanting)

    def _due(self) -> list[Work]:
        live, now = [work for work in self._busy if not work.can_wait], time.monotonic()
        if 0 < len(live) < len(self._busy) and now < self._yielding_since + PATIENCE_S:
            return live
        self._yielding_since = now
        return list(self._busy)

    def _step(self, work: Work, is_alone: bool) -> None:
        self._lend_threads(work.has_own_team)
        self._stepping.append(work)
        try:
            self._deliver(work.step(is_alone))
        finally:
            self._stepping.pop()

    def _guard(self, work: Work, action: Callable[[], None]) -> None:
        """A fault in one model's work ends its requests, and the thread goes on."""
        try:
            action()
        except Exception as error:
            log.error("The engine failed.\n%s", describe(error))
            self._deliver(work.abort(GenerationFailed.by(error)))
        if work.is_idle:
            self._busy.pop(work, None)
        else:
            self._busy[work] = None

    def _deliver(self, reports: list[Report]) -> None:
        """Wake the event loop once a step, not once a token."""
        if reports and not self._loop.is_closed():
            self._loop.call_soon_threadsafe(_call_all, reports)


def _call_all(reports: list[Report]) -> None:
    for function, argument in reports:
        function(argument)
