"""Long computations that are not batched, such as encoding an image or half a minute of sound."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias, TypeVar

from gateway.contract.errors import GatewayError, GenerationFailed, describe
from gateway.engine.precedence import Precedence
from gateway.engine.worker import Report, Worker

log = logging.getLogger(__name__)

T = TypeVar("T")
Pause: TypeAlias = Callable[[], None]

TURN_S = 0.1  # a pause that comes sooner than this after the last one does nothing


@dataclass(eq=False)
class Errand:
    function: Callable[[Pause], Any]
    tenant: str
    can_wait: bool
    outcome: "asyncio.Future[Any]"
    is_ended: bool = False  # its client left, or it was aborted

    def report(self, result: object) -> None:
        if self.outcome.done():
            return
        if isinstance(result, GatewayError):
            self.outcome.set_exception(result)
        else:
            self.outcome.set_result(result)


class _Ended(BaseException):
    """Unwinds an errand from within a library, past its `except Exception`."""


class Errands:
    """One model's `Work`. Its errands run one at a time, and tenants take turns."""

    has_own_team = False

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._tenants: dict[str, deque[Errand]] = {}  # in the order of their next turns
        self._precedence = Precedence()
        self._current: Errand | None = None
        self._resumed_at = 0.0

    async def run(self, tenant: str, function: Callable[[Pause], T], can_wait: bool = False) -> T:
        """Calls `function(pause)` on the device's thread. Cancelling this cancels it.

        It must call `pause` every so often. Other models then run for as long as it just has.
        """
        errand = Errand(function, tenant, can_wait, asyncio.get_running_loop().create_future())
        self._worker.send(self, partial(self._add, errand))
        try:
            result: T = await errand.outcome
        finally:
            self._worker.send(self, partial(self._remove, errand))
        return result

    @property
    def num_waiting(self) -> int:
        return sum(map(len, list(self._tenants.values())))

    @property
    def is_idle(self) -> bool:
        return not (self._tenants or self._current)

    @property
    def can_wait(self) -> bool:
        return all(errand.can_wait for errand in self._all())

    def step(self, is_alone: bool) -> list[Report]:
        errand = self._precedence.pick(self._all())
        self._forget(errand)
        self._current, self._resumed_at = errand, time.monotonic()
        try:
            return [(errand.report, errand.function(self._pause))]
        except _Ended:
            return []
        except GatewayError as error:
            return [(errand.report, error)]
        except Exception as error:
            log.error("An errand failed.\n%s", describe(error))
            return [(errand.report, GenerationFailed.by(error))]
        finally:
            self._current = None
            if errand.tenant in self._tenants:  # it goes to the back
                self._tenants[errand.tenant] = self._tenants.pop(errand.tenant)

    def abort(self, error: GatewayError) -> list[Report]:
        errands = self._all()
        for errand in errands:
            self._remove(errand)
        return [(errand.report, error) for errand in errands]

    def _all(self) -> list[Errand]:
        errands = [errand for queue in self._tenants.values() for errand in queue]
        return [*errands, self._current] if self._current else errands

    def _add(self, errand: Errand) -> None:
        self._tenants.setdefault(errand.tenant, deque()).append(errand)

    def _remove(self, errand: Errand) -> None:
        """It may be running, or have ended already."""
        errand.is_ended = True
        self._forget(errand)

    def _forget(self, errand: Errand) -> None:
        if errand in (queue := self._tenants.get(errand.tenant, deque())):
            queue.remove(errand)
            if not queue:
                del self._tenants[errand.tenant]

    def _pause(self) -> None:
        if (elapsed_s := time.monotonic() - self._resumed_at) >= TURN_S:
            self._worker.give_way(elapsed_s)
            self._resumed_at = time.monotonic()
        if self._current and self._current.is_ended:
            raise _Ended
