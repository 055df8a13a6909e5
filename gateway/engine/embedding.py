"""An embedding model's loop: batch pieces from whichever requests have them."""

import time
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import TypeAlias

from adapters.runner import Embedder
from gateway.contract.errors import GatewayError
from gateway.engine.precedence import Precedence
from gateway.engine.worker import Report

# A turn ends with the batch that passes this, and a batch is sized to take no longer. So a step
# takes twice this at the most, unless a single piece does.
ALONE_TURN_S = 0.25
SHARED_TURN_S = 0.1
MIN_BATCH_TOKENS = 64
MAX_PADDING = 0.1  # of a row
FREE_PADDING = 4  # tokens, which cost less than a batch of their own

Outcome: TypeAlias = list[bytes] | GatewayError


@dataclass(frozen=True)
class Piece:
    """An input, or one window of a long one, with its special tokens and prompt."""

    ids: Sequence[int]
    lead: int = 0  # as in `Embedder.embed`


class Job:
    """One request's pieces. `report` gets a vector for each, in their order, or an error."""

    def __init__(
        self,
        pieces: Sequence[Piece],
        tenant: str,
        report: Callable[[Outcome], None],
        can_wait: bool = False,
    ) -> None:
        self.pieces, self.tenant, self.report, self.can_wait = pieces, tenant, report, can_wait
        self.pending = sorted(range(len(pieces)), key=self.length)
        self.vectors = [b""] * len(pieces)

    def length(self, index: int) -> int:
        return len(self.pieces[index].ids)

    def take(self, shortest: float, longest: int, count: int) -> list[int]:
        """Up to `count` pending pieces of these lengths, the longest first."""
        end = bisect_right(self.pending, longest, key=self.length)
        start = max(end - count, bisect_left(self.pending, shortest, key=self.length))
        taken = self.pending[start:end]
        del self.pending[start:end]
        return taken


class EmbeddingEngine:
    """Tenants take turns, and so do the jobs of each. Only the worker's thread calls it."""

    def __init__(self, embedder: Embedder, clock: Callable[[], float] = time.perf_counter) -> None:
        self._embedder, self._clock = embedder, clock
        self.has_own_team = embedder.has_own_team
        self._tenants: dict[str, deque[Job]] = {}  # in the order of their next turns
        self._precedence = Precedence()
        self._tokens_per_s = 0.0

    @property
    def is_idle(self) -> bool:
        return not self._tenants

    @property
    def can_wait(self) -> bool:
        return all(job.can_wait for job in self._jobs())

    def add(self, job: Job) -> None:
        self._tenants.setdefault(job.tenant, deque()).append(job)

    def remove(self, job: Job) -> None:
        """It may have ended already."""
        if job in (jobs := self._tenants.get(job.tenant, deque())):
            jobs.remove(job)
            if not jobs:
                del self._tenants[job.tenant]

    def step(self, is_alone: bool) -> list[Report]:
        leader = self._next_turn()
        turn_s = ALONE_TURN_S if is_alone and not leader.can_wait else SHARED_TURN_S
        deadline = self._clock() + turn_s
        while leader.pending and self._clock() < deadline:
            self._run(self._plan(leader, turn_s))
        done = [job for job in self._jobs() if not job.pending]
        for job in done:
            self.remove(job)
        return [(job.report, job.vectors) for job in done]

    def abort(self, error: GatewayError) -> list[Report]:
        reports: list[Report] = [(job.report, error) for job in self._jobs()]
        self._tenants.clear()
        return reports

    def _jobs(self) -> list[Job]:
        return list(chain.from_iterable(self._tenants.values()))

    def _next_turn(self) -> Job:
        leader = self._precedence.pick(self._jobs())
        jobs = self._tenants[leader.tenant] = self._tenants.pop(leader.tenant)
        jobs.remove(leader)
        jobs.append(leader)
        return leader

    def _company(self, leader: Job) -> list[Job]:
        """The jobs whose pieces may share a batch with the leader's, which come first."""
        return [leader, *(job for job in self._jobs() if job.can_wait == leader.can_wait)]

    def _plan(self, leader: Job, turn_s: float) -> list[tuple[Job, int]]:
        """The leader's longest piece comes first, and its others before those of other jobs."""
        budget = max(MIN_BATCH_TOKENS, int(self._tokens_per_s * turn_s))
        budget = min(budget, self._embedder.max_batch_tokens)
        width = leader.length(leader.pending[-1])
        if self._embedder.pads:
            return self._of_like_length(leader, width, num_rows=max(1, budget // width))
        return self._packed(leader, room=max(budget, width))

    def _packed(self, leader: Job, room: int) -> list[tuple[Job, int]]:
        batch = []
        for job in self._company(leader):
            while taken := job.take(0, room, count=1):
                batch.append((job, taken[0]))
                room -= job.length(taken[0])
        return batch

    def _of_like_length(self, leader: Job, width: int, num_rows: int) -> list[tuple[Job, int]]:
        shortest = width - max(FREE_PADDING, width * MAX_PADDING)
        batch: list[tuple[Job, int]] = []
        for job in self._company(leader):
            batch += [(job, index) for index in job.take(shortest, width, num_rows - len(batch))]
            if len(batch) == num_rows:
                break
        return batch

    def _run(self, batch: list[tuple[Job, int]]) -> None:
        pieces = [job.pieces[index] for job, index in batch]
        rows = [piece.ids for piece in pieces]
        started = self._clock()
        vectors = self._embedder.embed(rows, [piece.lead for piece in pieces])
        self._tokens_per_s = sum(map(len, rows)) / max(self._clock() - started, 1e-6)
        for (job, index), vector in zip(batch, vectors, strict=True):
            job.vectors[index] = vector
