"""Serves the upper seam from other servers, with our own checks in front."""

import asyncio
import base64
import struct
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from adapters.system.helpers import in_helper
from adapters.text.vocabulary import Vocabulary
from gateway import __version__
from gateway.contract.errors import BadGateway, ContextLengthExceeded, GatewayError, InvalidRequest
from gateway.contract.events import Accepted, Embeddings, Events
from gateway.contract.requests import Chat, EmbeddingRequest, Request
from gateway.contract.tasks import EXACT_TOKENS, Counts, fingerprint_of
from gateway.settings import ModelSettings
from gateway.settings.schema import EngineName
from gateway.upstream import outgoing, promises, refusals
from gateway.upstream.engines import ENGINES
from gateway.upstream.estimate import Estimate, guess_image_tokens, without_images
from gateway.upstream.images import Redrawer
from gateway.upstream.relay import Relay
from gateway.upstream.replicas import Replicas
from gateway.upstream.settling import settle


class UpstreamModel:
    """A `Backend` that both `Generates` and `Embeds`, since we cannot know which it does."""

    runner = "upstream"

    def __init__(
        self,
        model: ModelSettings,
        window: int | None,
        tokenizer: Vocabulary | None,
        counter: Counts,
        patience_s: float,
        decode_timeout_s: float,
    ) -> None:
        """A request counts as accepted once the engine has been silent for `patience_s`."""
        self._patience_s, self._redrawer = patience_s, Redrawer(decode_timeout_s)
        self._model, self._window, self._counter = model, window, counter
        self._upstream_model = model.upstream_model or model.name
        self._replicas, self._estimate = Replicas(model), Estimate(tokenizer)
        # With no tokenizer a count is a guess, which refuses nothing.
        self._checked_window = window if tokenizer else None
        self._stop_after = self._checked_window and max(self._checked_window, EXACT_TOKENS)
        self.details = ", ".join(model.upstream)
        if self._checked_window is None:
            self.details += (
                "; without `tokenizer` and `max_context`, only the upstream checks lengths"
            )
        self.fingerprint_parts = {
            "release": __version__,
            "upstream": str(model.upstream),
            "upstream_model": str(model.upstream_model),
        }
        self._fingerprint = fingerprint_of(self.fingerprint_parts)

    async def generate(self, request: Request) -> Events:
        counts = await in_helper(self._lengths, request)
        request = settle(request, self._model, self._room(request, max(counts)))
        if isinstance(chat := request.input, Chat) and chat.images:
            counts = [counts[0] + guess_image_tokens(chat)]  # until the upstream gives its usage
            chat = await self._redrawer.with_plain_images(chat, request.tenant)
            request = replace(request, input=chat)
        prefix = outgoing.prefix_of(request)
        accepted = Accepted(self._model.name, self._fingerprint, sum(counts))

        async def start(engine: EngineName) -> Events:
            relay = Relay(self._replicas, engine, self._upstream_model, accepted, prefix)
            events = promises.keep(request, relay.serve(request, counts))
            await anext(events)
            return events

        # Some engines send no status until they have read the prompt, and a stream must not wait.
        starting = asyncio.create_task(self._replicas.first_served(prefix, start))
        try:
            await asyncio.wait([starting], timeout=self._patience_s)
            if starting.done():
                starting.result()  # a refusal
            yield accepted
            async for event in await starting:
                yield event
        finally:
            starting.cancel()
            await asyncio.wait([starting])
            if not starting.cancelled() and not starting.exception():
                await starting.result().aclose()

    async def embed(self, request: EmbeddingRequest) -> Embeddings:
        if request.prompt_name:
            raise InvalidRequest(
                "An upstream model takes no 'prompt_name'. Put the prompt's text in the input.",
                param="prompt_name",
            )
        inputs = request.inputs
        count = await in_helper(sum, (self._length(each, 0, "input") for each in inputs))
        prefix = None if request.can_wait else str(inputs[0][: outgoing.PREFIX_CHARS])
        data = await self._replicas.first_served(prefix, partial(self._vectors, request, prefix))
        vectors, reported = await in_helper(_read_vectors, data, len(inputs))
        if request.dimensions and len(vectors[0]) != 4 * request.dimensions:
            raise InvalidRequest(
                "The upstream server ignores 'dimensions'. Leave it out.", param="dimensions"
            )
        return Embeddings(self._model.name, vectors, reported or count)

    def figures(self) -> dict[str, float]:
        return {"batch_size": self._replicas.num_active}

    def abort(self, error: GatewayError) -> None:
        self._replicas.abort(error)

    async def close(self) -> None:
        await self._replicas.close()

    async def _vectors(
        self, request: EmbeddingRequest, prefix: str | None, engine: EngineName
    ) -> bytes:
        refusals.check_embedding(request, ENGINES[engine])
        path = "/embeddings"
        body: outgoing.Body = {"model": self._upstream_model, "input": request.inputs}
        body |= {"dimensions": request.dimensions} if request.dimensions else {}
        if engine == "ollama":  # its /v1 embeds just the start of a long input
            path, body = "/api/embed", body | {"truncate": False}
        async with self._replicas.post(engine, path, body, prefix) as response:
            return await response.read()

    def _lengths(self, request: Request) -> list[int]:
        reserved = request.reserved_tokens
        if isinstance(request.input, Chat):
            return [self._length(request.input, reserved, "messages")]
        return [self._length(each, reserved, "prompt") for each in request.input.prompts]

    def _length(self, prompt: Chat | str | list[int], reserved: int, param: str) -> int:
        """Raises if the prompt is known not to fit."""
        if isinstance(prompt, Chat):
            count = self._counter.count(without_images(prompt), self._stop_after)
        elif isinstance(prompt, str):
            count = self._estimate.count_texts([prompt], True, self._stop_after)
        else:
            count = len(prompt)
        window = self._checked_window
        if window and count + reserved > window:
            has_images = isinstance(prompt, Chat) and bool(prompt.images)
            is_lower_bound = has_images or count > max(window, EXACT_TOKENS)
            raise ContextLengthExceeded(window, count, reserved, param, is_lower_bound)
        return count

    def _room(self, request: Request, longest_prompt: int) -> int | None:
        """A count that is only a guess may shorten a default, but not what the caller asked for."""
        if self._checked_window or request.max_tokens is None:
            return self._window and self._window - longest_prompt
        return self._window


def _read_vectors(data: bytes, count: int) -> tuple[list[bytes], int | None]:
    try:
        reply: dict[str, Any] = msgspec.json.decode(data)
        if "embeddings" in reply and "data" not in reply:  # Ollama's shape
            reply["data"] = [{"embedding": row} for row in reply["embeddings"]]
            reply["usage"] = {"prompt_tokens": reply.get("prompt_eval_count")}
        by_index = {row.get("index", i): row["embedding"] for i, row in enumerate(reply["data"])}
        vectors = [
            base64.b64decode(row) if isinstance(row, str) else struct.pack(f"<{len(row)}f", *row)
            for row in (by_index[index] for index in range(count))
        ]
        return vectors, (reply.get("usage") or {}).get("prompt_tokens")
    except (LookupError, TypeError, ValueError, AttributeError, struct.error) as error:
        raise BadGateway(
            "The upstream server's reply is not a list of embeddings.", code="upstream_failed"
        ) from error
