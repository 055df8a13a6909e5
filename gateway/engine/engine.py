"""One model's loop: plan a step, run it, sample, and record what came of it."""

import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from adapters.errors import GrammarError
from adapters.runner import Draw, Logits, Runner, Sampler, Span, Token
from gateway.contract.errors import GatewayError, GenerationFailed, InvalidRequest, describe
from gateway.engine.budget import StepBudget
from gateway.engine.drafts.chain import Chain
from gateway.engine.drafts.model import DraftModel
from gateway.engine.drafts.sources import DraftSources
from gateway.engine.pool import BlockPool
from gateway.engine.scheduler import Scheduler
from gateway.engine.sequence import Progress, Sequence
from gateway.engine.worker import Report

log = logging.getLogger(__name__)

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
        self,
        runner: Runner,
        sample: Sampler,
        num_blocks: int,
        max_running: int,
        drafts: bool,
        draft_model: DraftModel | None = None,
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        self._runner, self.sample, self._clock = runner, sample, clock
        self.traits = runner.traits
        self.has_own_team = runner.traits.has_own_team
        self.scheduler = Scheduler(BlockPool(num_blocks), runner.traits, max_running)
        self.tally = Tally()
        self._budget = StepBudget(runner.traits.max_step_tokens)
        self.draft_model = draft_model
        self._sources = DraftSources(
            self.traits.chunks, drafts and self.traits.rewinds, draft_model
        )

    @property
    def is_idle(self) -> bool:
        return self.scheduler.is_idle

    @property
    def can_wait(self) -> bool:
        return self.scheduler.can_wait

    def add(self, sequences: list[Sequence]) -> None:
        for sequence in sequences:
            self.scheduler.add(sequence)

    def remove(self, sequences: list[Sequence]) -> None:
        """Free whatever they hold. They may have ended already."""
        for sequence in sequences:
            self.scheduler.remove(sequence)
            self._release(sequence)
        num_held = self.scheduler.pool.num_held + self.scheduler.keeper.pool.num_held
        assert self.scheduler.running or not num_held, "a block has leaked"

    def step(self, is_alone: bool = True) -> list[Report]:
        """`is_alone` says that no other model waits for the device."""
        lanes, progress = self._plan(is_alone and self.scheduler.num_sequences == 1)
        progress += self._run_or_fail(lanes) if lanes else []
        self.remove([each.sequence for each in progress if each.finish or each.error])
        return [
            (each.sequence.report, each)
            for each in progress
            if each.scored or each.tokens or each.finish or each.error or each.unseen
        ]

    def abort(self, error: GatewayError) -> list[Report]:
        """End every sequence with this error."""
        sequences = [*self.scheduler.running, *self.scheduler.waiting]
        self.remove(sequences)
        return [(sequence.report, Progress(sequence, error=error)) for sequence in sequences]

    def _release(self, sequence: Sequence) -> None:
        self._runner.release(sequence.id)
        if self.draft_model:
            self.draft_model.release(sequence)

    def _plan(self, is_alone: bool) -> tuple[list[Lane], list[Progress]]:
        """The lanes, and word of the sequences that lack features or whose grammar gave up."""
        can_wait = self.can_wait
        budget = self._budget.tokens(is_alone, can_wait)
        plan = self.scheduler.plan(budget)
        while self.scheduler.preempted:
            self._release(self.scheduler.preempted.pop())
            self.tally.preemptions += 1
        num_tokens = sum(plan.values())
        room = min(MAX_STEP_DRAFTS, max(budget - num_tokens, budget // 3))
        sampled = (sequence for sequence, count in plan.items() if count == sequence.num_pending)
        chains = {sequence: Chain(sequence, self.scheduler.grow) for sequence in sampled}
        # Those that only ride along with live sequences get no drafts.
        drafting = [chain for each, chain in chains.items() if can_wait or not each.can_wait]
        self._sources.fill(drafting, num_tokens, room)
        lanes, leaving = [], [Progress(each, unseen=why) for each, why in self.scheduler.unseen]
        self.scheduler.unseen.clear()
        for sequence, count in plan.items():
            if (chain := chains.get(sequence)) and chain.error:
                leaving.append(Progress(sequence, error=InvalidRequest(str(chain.error))))
            else:
                lanes.append(self._lane(sequence, count, chain))
        return lanes, leaving

    def _lane(self, sequence: Sequence, count: int, chain: Chain | None) -> Lane:
        if sequence.queue_s is None:
            sequence.queue_s = time.monotonic() - sequence.created
        start, end = sequence.num_computed, sequence.num_computed + count
        draws = [
            Draw(sequence.sampling, given=token)
            for token in sequence.prompt[max(start, sequence.first_wanted) + 1 : end + 1]
            if sequence.scores_prompt
        ]
        drafts = chain.drafts if chain else []
        draws += chain.draws if chain else []
        tokens = [*sequence.tokens[start:end], *drafts]
        span = Span(sequence.id, tokens, start, sequence.blocks, len(draws), len(sequence.prompt))
        span.is_long, span.pictures = sequence.is_long, sequence.pictures
        self.scheduler.keeper.describe(sequence, span)
        return Lane(sequence, span, drafts, draws)

    def _run_or_fail(self, lanes: list[Lane]) -> list[Progress]:
        """A step that fails is run again in halves, so that it ends only whom it concerns."""
        started, has_run = self._clock(), False
        try:
            logits = self._runner.run([lane.span for lane in lanes])
            has_run = True
            tokens = iter(self._finish_step(lanes, logits, started))
        except Exception as error:
            # Recurrent states that have taken a step in cannot take it again.
            if len(lanes) == 1 or (has_run and lanes[0].span.state):
                log.error("A step failed.\n%s", describe(error))
                return [Progress(lane.sequence, error=GenerationFailed.by(error)) for lane in lanes]
        else:
            return self._record_all(lanes, tokens)
        if not self.traits.rewinds:  # the runner may have taken the tokens in: start these afresh
            lanes = [self._from_start(lane) for lane in lanes]
        half = len(lanes) // 2
        return self._run_or_fail(lanes[:half]) + self._run_or_fail(lanes[half:])

    def _from_start(self, lane: Lane) -> Lane:
        self._runner.release(lane.sequence.id)
        tokens = [*lane.sequence.tokens[: lane.span.start], *lane.span.tokens]
        return replace(lane, span=replace(lane.span, start=0, tokens=tokens))

    def _finish_step(self, lanes: list[Lane], logits: Logits, started: float) -> list[Token | None]:
        draws = [draw for lane in lanes for draw in lane.draws]
        tokens = self.sample(logits, draws) if draws else []
        num_tokens = sum(len(lane.span.tokens) for lane in lanes)
        elapsed_s = self._clock() - started
        self._budget.record(num_tokens, elapsed_s)
        if self.draft_model:
            self.draft_model.gain.model.record(num_tokens, elapsed_s)
        self.tally.steps += 1
        return tokens

    def _record_all(self, lanes: list[Lane], tokens: Iterator[Token | None]) -> list[Progress]:
        kept_before = self.tally.accepted_drafts
        progress = [self._record(lane, [next(tokens) for _ in lane.draws]) for lane in lanes]
        if self.draft_model:
            num_tokens = sum(len(lane.span.tokens) for lane in lanes)
            num_planned = num_tokens - sum(len(lane.drafts) for lane in lanes)
            num_kept = self.tally.accepted_drafts - kept_before
            self.draft_model.observe([lane.sequence for lane in lanes])
            self.draft_model.record_step(num_planned, num_tokens, num_kept)
        return progress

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
