"""Serves the upper seam from a model in this process."""

import asyncio
import secrets
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from adapters.runner import Sampling
from adapters.text.tokenizers import Tokenizer
from gateway.contract.errors import GatewayError, InvalidRequest
from gateway.contract.events import Accepted, Events, Generated, Usage
from gateway.contract.requests import Chat, Prompts, Request
from gateway.contract.tasks import Backend, ModelInfo
from gateway.engine.engine import Engine
from gateway.engine.sequence import Progress, Sequence
from gateway.engine.worker import Worker
from gateway.generation.choice import Choice
from gateway.generation.prompt.prompter import Prompt, Prompter
from gateway.service.places import Places
from gateway.settings import SamplingOptions


def overlay(sampling: Sampling, options: SamplingOptions) -> Sampling:
    # Zero asks for greedy decoding, so only None leaves a value as it was.
    values = {key: getattr(options, key) for key in SamplingOptions.__struct_fields__}
    return replace(sampling, **{key: value for key, value in values.items() if value is not None})


@dataclass(eq=False, kw_only=True)
class CountingModel(Backend):
    """A model's tokenizer and template, without its weights."""

    info: ModelInfo
    tokenizer: Tokenizer
    prompter: Prompter

    async def count(self, chat: Chat) -> int:
        return len(await asyncio.to_thread(self.prompter.encode_chat, chat))

    def generate(self, request: Request) -> Events:
        raise InvalidRequest(
            "This server only counts tokens. Start it without --count-only to generate.",
            param="model",
        )


@dataclass(eq=False, kw_only=True)
class LocalModel(CountingModel):
    engine: Engine
    worker: Worker
    defaults: Sampling
    fingerprint: str
    places: Places  # one a sequence, running or waiting
    pool_bytes: int
    gpu_memory: Callable[[], int | None]

    async def generate(self, request: Request) -> Events:
        prompts = await asyncio.to_thread(self.prompter.prepare, request)
        inbox: asyncio.Queue[Progress] = asyncio.Queue()  # max_tokens bounds it
        choices = {
            self._sequence(request, prompt, index, inbox): Choice(
                index, request, prompt, self.tokenizer
            )
            for index, prompt in enumerate(p for p in prompts for _ in range(request.n))
        }
        unfinished = set(choices)
        prompt_tokens = sum(len(prompt.ids) for prompt in prompts)
        self._submit(list(choices))
        try:
            yield Accepted(self.info.name, self.fingerprint, prompt_tokens)
            while unfinished:
                progress = await inbox.get()
                if progress.sequence not in unfinished:  # it ran on past its stop string
                    continue
                if progress.error:
                    raise progress.error
                choice = choices[progress.sequence]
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

        first_of_each_prompt = list(choices)[:: request.n]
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
            "waiting_sequences": max(0, self.places.num_held - len(scheduler.running)),
            "kv_blocks": scheduler.pool.num_blocks,
            "kv_blocks_used": scheduler.pool.num_blocks - scheduler.pool.num_free,
        }
        if (gpu_memory := self.gpu_memory()) is not None:
            figures["gpu_memory_bytes"] = gpu_memory
        return figures | {f"{name}_total": total for name, total in vars(tally).items()}

    def abort(self, error: GatewayError) -> None:
        self.worker.abort(self.engine, error)

    def _sequence(
        self, request: Request, prompt: Prompt, index: int, inbox: asyncio.Queue[Progress]
    ) -> Sequence:
        echoes = isinstance(request.input, Prompts) and request.input.echo
        scores_prompt = echoes and request.top_logprobs is not None
        if scores_prompt and not self.engine.traits.scores_prompts:
            raise InvalidRequest(
                f"{self.info.name} is an encoder-decoder, which gives its prompt no logprobs. "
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
            report=inbox.put_nowait,
            eos_ids=frozenset() if request.ignore_eos else self.prompter.eos_ids,
            seed=secrets.randbits(64) if request.seed is None else request.seed,
            choice=index % request.n,
            scores_prompt=scores_prompt,
            constraint=prompt.matchers[index % request.n] if prompt.matchers else None,
            prediction=prompt.prediction,
            tenant=request.tenant,
            cache_salt=request.cache_salt,
        )

    def _submit(self, sequences: list[Sequence]) -> None:
        self.places.take(sequences[0].tenant, len(sequences))
        self.worker.send(self.engine, partial(self.engine.add, sequences))

    def _withdraw(self, sequences: list[Sequence]) -> None:
        if sequences:
            self.places.give_back(sequences[0].tenant, len(sequences))
            self.worker.send(self.engine, partial(self.engine.remove, sequences))
