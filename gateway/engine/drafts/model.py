"""Drafts from a smaller model, the drafter. It draws with its model's random numbers."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from adapters.runner import Draw, Runner, Span, Token
from gateway.contract.errors import describe
from gateway.engine.drafts.chain import Chain
from gateway.engine.drafts.gain import DOUBT, SLOW, USUAL_HIT_RATE, Gain
from gateway.engine.drafts.memory import DrafterMemory
from gateway.engine.sequence import Sequence

log = logging.getLogger(__name__)

CROWD_TOKENS = 12  # a step with more gets no drafts: its time goes to arithmetic already
MAX_GUESSES = 11  # of one sequence in a step
LEAST_READING = 64  # tokens of backlog that a step may always read
LIKELY_REPLY = 64  # tokens. A reply is taken to go on for that many, or as many as it has had

GuessKind = tuple[bool, bool, int]  # of a guess: greedy, masked, and the tenth of its probability


class Guess(NamedTuple):
    position: int
    token: int
    kind: GuessKind


@dataclass(slots=True)
class Standing:
    """How the drafter fares with one sequence."""

    hit_rate: float = USUAL_HIT_RATE
    can_follow: bool = True
    guesses: list[Guess] = field(default_factory=list)  # of this step; the last may not be sent
    chance: float = 1  # that all of those hold


class DraftModel:
    def __init__(
        self,
        runner: Runner,
        window: int,
        model_vocab_size: int,
        clock: Callable[[], float] = time.perf_counter,
    ) -> None:
        """The runner has as many blocks as the model's. Their logits may differ in width."""
        self._runner, self._window, self._clock = runner, window, clock
        self._model_vocab_size = model_vocab_size
        self.gain, self._memory = Gain(), DrafterMemory(runner.traits.side)
        self._standings: dict[Sequence, Standing] = {}
        self._hit_rates: dict[GuessKind, float] = {}
        self._drafting_s = 0.0  # in this step, apart from backlogs
        self.num_drafts = 0  # in all

    def extend(self, chains: list[Chain], num_planned: int, num_drafts: int, room: int) -> None:
        """Adds up to `room` drafts to a step that has `num_planned` tokens and `num_drafts`."""
        self._drafting_s = 0
        if not chains or num_planned > CROWD_TOKENS:
            return
        chains = self._worth_starting(chains, num_planned, num_drafts)
        if not chains:
            self.gain.drafter.doubt()
            return
        try:
            for _ in range(min(MAX_GUESSES, room // len(chains))):
                if not (guessed := self._guess(chains)):
                    break
                sent = self._send(guessed, num_planned, num_drafts)
                num_drafts += len(sent)
                self.num_drafts += len(sent)
                chains = self._worth_going_on(sent, num_planned, num_drafts)
        except Exception as error:
            log.error("The drafter failed, and its model goes on alone.\n%s", describe(error))
            for chain in chains:
                self._standings[chain.sequence].can_follow = False
                self._memory.forget(chain.sequence)

    def observe(self, sequences: list[Sequence]) -> None:
        """Once the model's step is recorded."""
        for sequence in sequences:
            if standing := self._standings.get(sequence):
                self._memory.settle(sequence)
                self._learn(sequence, standing)

    def record_step(self, num_planned: int, num_tokens: int, num_kept: int) -> None:
        self.gain.record(num_planned, num_tokens, num_kept, self._drafting_s)

    def release(self, sequence: Sequence) -> None:
        self._standings.pop(sequence, None)
        self._memory.forget(sequence)
        self._runner.release(sequence.id)

    def _learn(self, sequence: Sequence, standing: Standing) -> None:
        if not standing.guesses:
            standing.hit_rate += DOUBT * (USUAL_HIT_RATE - standing.hit_rate)
        for position, token, kind in standing.guesses:
            if position >= len(sequence.tokens):
                break  # it followed a draft that was not kept
            held = sequence.tokens[position] == token
            standing.hit_rate += SLOW * (held - standing.hit_rate)
            self._hit_rates[kind] += SLOW * (held - self._hit_rates[kind])
        standing.guesses, standing.chance = [], 1

    def _worth_starting(
        self, chains: list[Chain], num_planned: int, num_drafts: int
    ) -> list[Chain]:
        """A backlog is read where the rest of the reply is likely to pay for it."""
        chains = [chain for chain in chains if self._can_guess(chain)]
        cost_s = self.gain.guessing_s(num_planned + num_drafts, max(1, len(chains)))
        token_s = self.gain.plain_token_s(num_planned)

        def pays(chain: Chain) -> bool:
            sequence = chain.sequence
            likely = max(LIKELY_REPLY, sequence.num_output)
            num_left = min(likely, sequence.max_tokens - sequence.num_output)
            saving_s = num_left * (self._standings[sequence].hit_rate * token_s - cost_s)
            return saving_s > self._memory.backlog(chain) * self.gain.drafter.token_s

        return list(filter(pays, chains))

    def _can_guess(self, chain: Chain) -> bool:
        """Not while a prompt is read, which would delay its first token."""
        if chain.sequence.num_pending > 1 or not chain.sequence.num_output:
            return False
        if chain.sequence not in self._standings:
            ids = [*chain.sequence.tokens, *chain.sequence.sampling.logit_bias]
            self._standings[chain.sequence] = Standing(
                can_follow=max(ids) < self._runner.vocab_size
            )
        can_follow = self._standings[chain.sequence].can_follow
        fits = chain.is_open and chain.end <= self._window
        return can_follow and fits and self._memory.has_room_for(chain.sequence)

    def _guess(self, chains: list[Chain]) -> list[Chain]:
        """One step of the drafter. Gives the chains that got a guess by it."""
        spans = self._plan(chains)
        if not spans:
            return []
        ready = [chain for chain, span in spans.items() if span.num_logits]
        started = self._clock()
        logits = self._runner.run(list(spans.values()))
        tokens = self._runner.sample(logits, list(map(self._draw, ready))) if ready else []
        num_tokens = sum(len(span.tokens) for span in spans.values())
        self.gain.drafter.record(num_tokens, self._clock() - started)
        self._drafting_s += self.gain.drafter.seconds(len(ready))

        guessed = []
        for chain, token in zip(ready, tokens, strict=True):
            if token is not None and token.id < self._model_vocab_size:
                self._note(chain, token)
                guessed.append(chain)
        return guessed

    def _plan(self, chains: list[Chain]) -> dict[Chain, Span]:
        """Backlogs are read a piece at a time, the shortest first, so that no stream stalls."""
        fitting = self.gain.model.seconds(1) / (self.gain.drafter.token_s or math.inf)
        room = min(max(LEAST_READING, int(fitting)), self._runner.traits.max_step_tokens)
        spans = {}
        for chain in sorted(chains, key=self._memory.backlog):
            if room <= 0:
                break
            span = self._memory.next_span(chain, room)
            if max(span.tokens) < self._runner.vocab_size:
                spans[chain], room = span, room - len(span.tokens)
            else:
                self._standings[chain.sequence].can_follow = False
                self._memory.forget(chain.sequence)
        return spans

    def _draw(self, chain: Chain) -> Draw:
        """The model's own next draw, with the logprob, which tells how sure a guess is."""
        draw = chain.draws[-1]
        mask = draw.mask and draw.mask.ljust(-(-self._runner.vocab_size // 8), b"\0")
        return replace(draw, sampling=replace(draw.sampling, top_logprobs=0), mask=mask)

    def _note(self, chain: Chain, token: Token) -> None:
        draw, standing = chain.draws[-1], self._standings[chain.sequence]
        probability = math.exp(token.logprob or 0)
        kind = (draw.sampling.is_greedy, draw.mask is not None, min(9, int(10 * probability)))
        standing.guesses.append(Guess(chain.end, token.id, kind))
        standing.chance *= self._hit_rates.setdefault(kind, (1 + 2 * probability) / 3)

    def _send(self, chains: list[Chain], num_planned: int, num_drafts: int) -> list[Chain]:
        """Gives those whose newest guess was worth checking, and is now a draft."""
        cost_s = self.gain.checking_s(num_planned + num_drafts, len(chains))
        sent = []
        for chain in chains:
            standing, end = self._standings[chain.sequence], chain.end
            if standing.chance * self.gain.token_s(num_planned) > cost_s:
                chain.extend([standing.guesses[-1].token])
            if chain.end > end:
                sent.append(chain)
        return sent

    def _worth_going_on(
        self, chains: list[Chain], num_planned: int, num_drafts: int
    ) -> list[Chain]:
        cost_s = self.gain.guessing_s(num_planned + num_drafts, max(1, len(chains)))

        def pays(chain: Chain) -> bool:
            standing = self._standings[chain.sequence]
            return standing.chance * standing.hit_rate * self.gain.token_s(num_planned) > cost_s

        return [chain for chain in chains if self._can_guess(chain) and pays(chain)]
