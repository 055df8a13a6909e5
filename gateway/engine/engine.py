"""One model's loop: plan a step, run it, sample, and record what came of it."""

import logging
import time

from adapters.runner import Draw, Runner, Sampler, Span, Token
from gateway.engine.budget import StepBudget
from gateway.engine.pool import BlockPool
from gateway.engine.scheduler import Scheduler
from gateway.engine.sequence import Progress, Sequence
from gateway.engine.worker import Report
from gateway.errors import GatewayError, GenerationFailed, describe

log = logging.getLogger(__name__)

NOT_NUMBERS = (
    "The model's logits are not numbers (NaN). Some models overflow in float16: "
    "serve this one with --dtype bfloat16 or float32."
)


class Engine:
    """Only the worker's thread calls it."""

    def __init__(self, runner: Runner, sample: Sampler, num_blocks: int, max_running: int) -> None:
        self._runner, self._sample = runner, sample
        self.traits = runner.traits
        self.scheduler = Scheduler(BlockPool(num_blocks), runner.traits, max_running)
        self._budget = StepBudget(runner.traits.max_step_tokens)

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
        spans = self._plan(
            is_alone and len(self.scheduler.running) + len(self.scheduler.waiting) == 1
        )
        try:
            progress = self._run(spans)
        except Exception as error:
            log.error("A step failed.\n%s", describe(error))
            failure = GenerationFailed.by(error)
            progress = [Progress(sequence, error=failure) for sequence in spans]
        self.remove([each.sequence for each in progress if each.finish or each.error])
        return [
            (each.sequence.report, each)
            for each in progress
            if each.scored or each.tokens or each.finish or each.error
        ]

    def abort(self, error: GatewayError) -> list[Report]:
        """End every sequence with this error."""
        sequences = self.scheduler.running + self.scheduler.waiting
        self.remove(sequences)
        return [(sequence.report, Progress(sequence, error=error)) for sequence in sequences]

    def _plan(self, is_alone: bool) -> dict[Sequence, Span]:
        plan = self.scheduler.plan(self._budget.tokens(is_alone))
        while self.scheduler.preempted:
            self._runner.release(self.scheduler.preempted.pop().id)
        spans = {}
        for sequence, count in plan.items():
            start = sequence.num_computed
            tokens = sequence.tokens[start : start + count]
            num_logits = max(0, start + len(tokens) - max(start, sequence.first_wanted))
            spans[sequence] = Span(
                sequence.id, tokens, start, sequence.blocks, num_logits, len(sequence.prompt)
            )
        return spans

    def _run(self, spans: dict[Sequence, Span]) -> list[Progress]:
        started = time.perf_counter()
        logits = self._runner.run(list(spans.values()))
        draws = [draw for sequence, span in spans.items() for draw in self._draws(sequence, span)]
        tokens = iter(self._sample(logits, draws) if draws else ())
        num_tokens = sum(len(span.tokens) for span in spans.values())
        self._budget.record(num_tokens, time.perf_counter() - started)
        return [
            self._record(sequence, span, [next(tokens) for _ in range(span.num_logits)])
            for sequence, span in spans.items()
        ]

    def _draws(self, sequence: Sequence, span: Span) -> list[Draw]:
        """One for each position of the span that has logits; they decide the position after."""
        sampling, num_prompt = sequence.sampling, len(sequence.prompt)
        draws = []
        for position in range(span.end - span.num_logits + 1, span.end + 1):
            if position < num_prompt:
                draws.append(Draw(sampling, given=sequence.prompt[position]))
                continue
            output = sequence.tokens[num_prompt:] if sampling.penalizes else ()
            mask = sequence.constraint.mask() if sequence.constraint else None
            uniform = sequence.uniform(position - num_prompt)
            draws.append(Draw(sampling, uniform, sequence.prompt, output, mask))
        return draws

    def _record(self, sequence: Sequence, span: Span, tokens: list[Token | None]) -> Progress:
        progress = Progress(sequence)
        for position, token in enumerate(tokens, span.end - span.num_logits + 1):
            if token is None:
                return Progress(sequence, error=GenerationFailed(NOT_NUMBERS))
            if position < len(sequence.prompt):
                progress.scored.append(token)
                sequence.num_scored += 1
            else:
                self._accept(sequence, token, progress)
        self.scheduler.advance(sequence, span.end)
        return progress

    def _accept(self, sequence: Sequence, token: Token, progress: Progress) -> None:
        if sequence.num_output < sequence.max_tokens:  # it is not, where only scores are wanted
            sequence.tokens.append(token.id)
            progress.tokens.append(token)
            if token.id in sequence.eos_ids:
                progress.finish = "stop"
                return
            if sequence.constraint:
                sequence.constraint.advance(token.id)
        if sequence.num_output == sequence.max_tokens:
            progress.finish = "length"
