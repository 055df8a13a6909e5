"""Generates with a model in this process: prompts go to its engine, and events come back."""

import asyncio
from collections import abc
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from adapters.runner import Constraint, Sampling
from adapters.sampling.options import overlay
from adapters.system.helpers import in_helper, stop_if_abandoned
from adapters.text.grammar import Grammars
from adapters.text.tokenizers import Tokenizer
from gateway.contract.errors import GatewayError, InvalidRequest
from gateway.contract.events import Accepted, Events, Generated, Usage
from gateway.contract.requests import Prompts, Request
from gateway.contract.tasks import fingerprint_of
from gateway.engine.engine import Engine
from gateway.engine.sequence import Progress, Sequence, new_id
from gateway.engine.worker import Worker
from gateway.generation.choice import Choice
from gateway.generation.grammar.constraints import start_constraints
from gateway.generation.prompt.prompter import Prompt, Prompter
from gateway.generation.seeing import Seer


@dataclass(eq=False, kw_only=True)
class LocalGenerator:
    """A `Backend` that `Generates`."""

    name: str
    runner: str
    details: str
    fingerprint_parts: dict[str, str]
    tokenizer: Tokenizer
    prompter: Prompter
    grammars: Grammars
    defaults: Sampling
    vocab_size: int  # the width of the logits
    engine: Engine
    worker: Worker
    gpu_memory: Callable[[], int | None]
    seer: Seer | None = None  # of a model that can see

    async def generate(self, request: Request) -> Events:
        inbox: asyncio.Queue[Progress] = asyncio.Queue()  # max_tokens bounds it
        choices = await in_helper(self._prepare, request, inbox.put_nowait)
        first_of_each_prompt = list(choices)[:: request.n]
        prompt_tokens = sum(len(sequence.prompt) for sequence in first_of_each_prompt)
        unfinished = set(choices)
        self.worker.send(self.engine, partial(self.engine.add, list(choices)))
        try:
            yield Accepted(self.name, fingerprint_of(self.fingerprint_parts), prompt_tokens)
            while unfinished:
                progress = await inbox.get()
                if progress.sequence not in unfinished:  # it ran on past its stop string
                    continue
                if progress.error:
                    raise progress.error
                choice = choices[progress.sequence]
                if progress.unseen:
                    await self._see(progress, choice.prompt, request)
                    continue
                num_before = choice.num_tokens
                events = choice.read(progress)
                if num_new := choice.num_tokens - num_before:
                    events.insert(0, Generated(choice.index, num_new, progress.sequence.queue_s))
                if choice.is_finished:
                    unfinished.remove(progress.sequence)
                    self._withdraw([progress.sequence])
                for event in events:
                    yield event
        finally:
            self._withdraw(list(unfinished))

        yield Usage(
            prompt_tokens=prompt_tokens,
            completion_tokens=sum(choice.num_tokens for choice in choices.values()),
            cached_tokens=sum(sequence.num_cached or 0 for sequence in first_of_each_prompt),
            reasoning_tokens=sum(choice.num_reasoning_tokens for choice in choices.values()),
        )

    def figures(self) -> dict[str, float]:
        scheduler, tally = self.engine.scheduler, self.engine.tally
        figures: dict[str, float] = {
            "batch_size": len(scheduler.running),
            "waiting_sequences": len(scheduler.waiting),
            "kv_blocks": scheduler.pool.num_blocks,
            "kv_blocks_used": scheduler.pool.num_held,
        }
        if (side := scheduler.keeper.pool).num_blocks:
            figures |= {"side_pool_slots": side.num_blocks, "side_pool_slots_used": side.num_held}
        if (gpu_memory := self.gpu_memory()) is not None:
            figures["gpu_memory_bytes"] = gpu_memory
        if self.engine.draft_model:
            figures["drafter_tokens_total"] = self.engine.draft_model.num_drafts
        if self.seer:
            figures["encoded_images_total"] = self.seer.num_encoded
        return figures | {f"{name}_total": total for name, total in vars(tally).items()}

    def abort(self, error: GatewayError) -> None:
        self.worker.abort(self.engine, error)
        if self.seer:
            self.worker.abort(self.seer.errands, error)

    async def close(self) -> None:
        """The weights and the pool go with the last reference to this."""

    async def _see(self, progress: Progress, prompt: Prompt, request: Request) -> None:
        """Only now, since an image whose blocks are in the pool need not even be decoded."""
        assert self.seer is not None
        for picture in progress.unseen:
            if picture.features is None:  # a request's choices share their pictures
                picture.features = await self.seer.features(prompt.pictures[picture], request)
        self.worker.send(self.engine, partial(self.engine.add, [progress.sequence]))

    def _prepare(
        self, request: Request, report: Callable[[Progress], None]
    ) -> dict[Sequence, Choice]:
        """Each choice, in the reply's order, by the sequence that will feed it. Blocks."""
        self._check_ids(request.logit_bias, "logit_bias")
        prompts = self.prompter.prepare(request)
        prediction = self.prompter.encode_prediction(request.prediction or "")
        choices: dict[Sequence, Choice] = {}
        request_id = new_id()
        constraints = iter(self._constraints(request, prompts[0]))
        for index, prompt in enumerate(prompts):
            stop_if_abandoned()
            self._check_ids(prompt.ids, "prompt")
            seed = request.drawn_seed + index if request.seed is None else request.seed
            original = self._sequence(request, request_id, seed, prompt, prediction, report)
            for number in range(request.n):
                choice = Choice(len(choices), request, prompt, self.tokenizer)
                choices[original.fork(number, next(constraints))] = choice
        return choices

    def _constraints(self, request: Request, prompt: Prompt) -> abc.Sequence[Constraint | None]:
        """One for each choice. The replies to a request's prompts all have one shape."""
        if prompt.shape.is_constrained:
            return start_constraints(self.grammars, prompt.shape, request)
        return [None] * request.num_choices

    def _sequence(
        self,
        request: Request,
        request_id: int,
        seed: int,
        prompt: Prompt,
        prediction: abc.Sequence[int],
        report: Callable[[Progress], None],
    ) -> Sequence:
        echoes = isinstance(request.input, Prompts) and request.input.echo
        scores_prompt = echoes and request.top_logprobs is not None
        if scores_prompt and not self.engine.traits.scores_prompts:
            raise InvalidRequest(
                f"{self.name} is an encoder-decoder, which gives its prompt no logprobs. "
                "Leave out `echo` or `logprobs`.",
                param="echo",
            )
        return Sequence(
            prompt=prompt.ids,
            max_tokens=prompt.max_tokens,
            sampling=replace(
                overlay(self.defaults, request.sampling),
                logit_bias=request.logit_bias,
                top_logprobs=request.top_logprobs,
            ),
            report=report,
            eos_ids=frozenset() if request.ignore_eos else self.prompter.eos_ids | prompt.end_ids,
            seed=seed,
            scores_prompt=scores_prompt,
            prediction=prediction,
            turn_ends=self._turn_ends(prompt.ids),
            tenant=request.tenant,
            can_wait=request.can_wait,
            request_id=request_id,
            cache_salt=request.cache_salt,
            stands_for={
                slot: image.digest
                for picture, image in prompt.pictures.items()
                for slot in picture.slots
            },
            pictures=list(prompt.pictures),
        )

    def _turn_ends(self, ids: abc.Sequence[int]) -> list[int]:
        """Of the first turn, which is often the system's, and of the last."""
        if not self.engine.traits.side:
            return []
        ends = [position for position, token in enumerate(ids, 1) if token in self.prompter.eos_ids]
        return ends[:1] + ends[-1:]

    def _check_ids(self, ids: abc.Collection[int], param: str) -> None:
        for token_id in (min(ids, default=0), max(ids, default=0)):
            if not 0 <= token_id < self.vocab_size:
                raise InvalidRequest(
                    f"Token id {token_id} in '{param}' is outside the vocabulary of {self.name}, "
                    f"which runs from 0 to {self.vocab_size - 1}. /tokenize gives its ids.",
                    param=param,
                )

    def _withdraw(self, sequences: list[Sequence]) -> None:
        if sequences:
            self.worker.send(self.engine, partial(self.engine.remove, sequences))
