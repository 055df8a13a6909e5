"""One model's loop: plan a step, run it, sample, and record what came of it."""

import logging
import time
from dataclasses import dataclass, replace

from adapters.errors import GrammarError
from adapters.runner import Draw, Runner, Sampler, Span, Token, allows
from gateway.contract.errors import GatewayError, GenerationFailed, InvalidRequest, describe
from gateway.engine.budget import StepBudget
from gateway.engine.drafts import Drafter, as_text
from gateway.engine.pool import BlockPool
from gateway.engine.scheduler import Scheduler
from gateway.engine.sequence import Progress, Sequence
from gateway.engine.worker import Report

log = logging.getLogger(__name__)

# Reading the weights costs a step about as much as the arithmetic for this many tokens. So the
# more tokens a step has, the less a kept draft saves, and the surer one has to be.
FREE_TOKENS = 5
MAX_STEP_DRAFTS = 96  # each takes a row of logits as wide as the vocabulary
NOT_NUMBERS = (
    "The model's logits are not numbers (NaN). Some models overflow in 16 bits: "
    "serve this one with --dtype float32."
)


@dataclass(slots=True)
class Lane:
    """One sequence's part in a step."""

    sequence: Sequence
    span: Span
    drafts: list[int]  # the span's last tokens
    draws: list[Draw]  # one for each row of logits


@dataclass
class Tally:
    """Running totals, for those who watch."""

    steps: int = 0
    drafted_tokens: int = 0
    accepted_drafts: int = 0
    preemptions: int = 0
    masked_tokens: int = 0
    overruled_tokens: int = 0


class Engine:
    """Only the worker's thread calls it."""

    def __init__(
        self, runner: Runner, sample: Sampler, num_blocks: int, max_running: int, drafts: bool
    ) -> None:
        self._runner, self._sample = runner, sample
        self.traits = runner.traits
        self.has_own_team = runner.traits.has_own_team
        self.scheduler = Scheduler(BlockPool(num_blocks), runner.traits, max_running)
        self.tally = Tally()
        self._budget = StepBudget(runner.traits.max_step_tokens)
        self._guesses = drafts and runner.traits.rewinds

    @property
    def is_idle(self) -> bool:
        return self.scheduler.is_idle

    def add(self, sequences: list[Sequence]) -> None:
        for sequence in sequences:
            self.scheduler.add(sequence)

    def remove(self, sequences: list[Sequence]) -> None:
        """Free whatever they hold. They may have ended already."""
        for sequence in sequences:
            self.scheduler.remove(sequence)
            self._runner.release(sequence.id)
        pool = self.scheduler.pool
        assert self.scheduler.running or pool.num_free == pool.num_blocks, "a block has leaked"

    def step(self, is_alone: bool = True) -> list[Report]:
        """`is_alone` says that no other model waits for the device."""
        lanes, progress = self._plan(is_alone and self.scheduler.num_sequences == 1)
        progress += self._run_or_fail(lanes) if lanes else []
        self.remove([each.sequence for each in progress if each.finish or each.error])
        return [
            (each.sequence.report, each)
            for each in progress
            if each.scored or each.tokens or each.finish or each.error
        ]

    def abort(self, error: GatewayError) -> list[Report]:
        """End every sequence with this error."""
        sequences = [*self.scheduler.running, *self.scheduler.waiting]
        self.remove(sequences)
        return [(sequence.report, Progress(sequence, error=error)) for sequence in sequences]

    def _plan(self, is_alone: bool) -> tuple[list[Lane], list[Progress]]:
        """The lanes, and the ends of the sequences whose grammar gave up."""
        budget = self._budget.tokens(is_alone)
        plan = self.scheduler.plan(budget)
        while self.scheduler.preempted:
            self._runner.release(self.scheduler.preempted.pop().id)
            self.tally.preemptions += 1
        num_tokens = sum(plan.values())
        min_chance = num_tokens / (num_tokens + FREE_TOKENS)
        room = min(MAX_STEP_DRAFTS, max(budget - num_tokens, budget // 3))
        lanes, failures = [], []
        for sequence, count in plan.items():
            try:
                lanes.append(self._lane(sequence, count, min_chance, room))
                room -= len(lanes[-1].drafts)
            except GrammarError as error:
                failures.append(Progress(sequence, error=InvalidRequest(str(error))))
        return lanes, failures

    def _lane(self, sequence: Sequence, count: int, min_chance: float, room: int) -> Lane:
        if sequence.queue_s is None:
            sequence.queue_s = time.monotonic() - sequence.created
        start, end = sequence.num_computed, sequence.num_computed + count
        draws = [
            Draw(sequence.sampling, given=token)
            for token in sequence.prompt[max(start, sequence.first_wanted) + 1 : end + 1]
            if sequence.scores_prompt
        ]
        drafts: list[int] = []
        if end == len(sequence.tokens):
            drafts, more = _draws_along(sequence, self._propose(sequence, min_chance, room))
            draws += more
        tokens = [*sequence.tokens[start:end], *drafts]
        span = Span(sequence.id, tokens, start, sequence.blocks, len(draws), len(sequence.prompt))
        return Lane(sequence, span, drafts, draws)

    def _propose(self, sequence: Sequence, min_chance: float, room: int) -> list[int]:
        drafts: list[int] = []
        if sequence.constraint and self.traits.chunks:
            drafts = sequence.constraint.expected()
        if self._guesses:
            if sequence.drafter is None:
                sequence.drafter = Drafter(as_text(sequence.prompt), as_text(sequence.prediction))
            drafts = drafts or sequence.drafter.propose(min_chance)
        drafts = drafts[: max(0, min(room, sequence.max_tokens - sequence.num_output - 1))]
        has_room = drafts and self.scheduler.grow(sequence, len(sequence.tokens) + len(drafts))
        return drafts if has_room else []

    def _run_or_fail(self, lanes: list[Lane]) -> list[Progress]:
        """A step that fails is run again in halves, so that it ends only whom it concerns."""
        try:
            tokens = iter(self._run(lanes))
        except Exception as error:
            if len(lanes) == 1:
                log.error("A step failed.\n%s", describe(error))
                return [Progress(lanes[0].sequence, error=GenerationFailed.by(error))]
        else:
            return [self._record(lane, [next(tokens) for _ in lane.draws]) for lane in lanes]
        if not self.traits.rewinds:  # the runner may have taken the tokens in: start these afresh
            lanes = [self._from_start(lane) for lane in lanes]
        half = len(lanes) // 2
        return self._run_or_fail(lanes[:half]) + self._run_or_fail(lanes[half:])

    def _from_start(self, lane: Lane) -> Lane:
        self._runner.release(lane.sequence.id)
        tokens = [*lane.sequence.tokens[: lane.span.start], *lane.span.tokens]
        return replace(lane, span=replace(lane.span, start=0, tokens=tokens))

    def _run(self, lanes: list[Lane]) -> list[Token | None]:
        started = time.perf_counter()
        logits = self._runner.run([lane.span for lane in lanes])
        draws = [draw for lane in lanes for draw in lane.draws]
        tokens = self._sample(logits, draws) if draws else []
        num_tokens = sum(len(lane.span.tokens) for lane in lanes)
        self._budget.record(num_tokens, time.perf_counter() - started)
        self.tally.steps += 1
        return tokens

    def _record(self, lane: Lane, tokens: list[Token | None]) -> Progress:
        sequence, drafts = lane.sequence, iter(lane.drafts)
        progress, num_kept = Progress(sequence), 0
        for draw, token in zip(lane.draws, tokens, strict=True):
            if token is None:
                return Progress(sequence, error=GenerationFailed(NOT_NUMBERS))
            if draw.given is not None:
                progress.scored.append(token)
                sequence.num_scored += 1
                continue
            try:
                sequence.accept(token, progress)
            except GrammarError as error:
                return Progress(sequence, error=InvalidRequest(str(error)))
            self.tally.masked_tokens += draw.mask is not None
            self.tally.overruled_tokens += token.is_overruled
            if progress.finish or token.id != next(drafts, None):
                break  # the later rows follow from a token that did not come
            num_kept += 1
        self.tally.drafted_tokens += len(lane.drafts)
        self.tally.accepted_drafts += num_kept
        self.scheduler.advance(sequence, lane.span.end - len(lane.drafts) + num_kept)
        return progress


def _draws_along(sequence: Sequence, proposed: list[int]) -> tuple[list[int], list[Draw]]:
    """The drafts that could be kept, and a draw for each position as if those before it were."""
    sampling, constraint = sequence.sampling, sequence.constraint
    drafts: list[int] = []
    draws: list[Draw] = []
    for draft in [*proposed, None]:
        mask = constraint.mask() if constraint else None
        output = [*sequence.tokens[len(sequence.prompt) :], *drafts] if sampling.penalizes else ()
        uniform = sequence.uniform(sequence.num_output + len(drafts))
        draws.append(Draw(sampling, uniform, sequence.prompt, output, mask))
        if draft is None or draft in sequence.eos_ids:
            break
        if mask is not None and not allows(mask, draft):
            break
        drafts.append(draft)
        if constraint:
            constraint.advance(draft)
    if constraint and drafts:
        constraint.rollback(len(drafts))
    return drafts, draws
