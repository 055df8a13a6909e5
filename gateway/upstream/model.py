"""Serves the upper seam from other servers, with our own checks in front."""

import base64
import hashlib
import struct
from typing import Any

import msgspec

from adapters.system.helpers import in_helper
from adapters.text.vocabulary import Vocabulary
from gateway import __version__
from gateway.contract.errors import BadGateway, ContextLengthExceeded, GatewayError, InvalidRequest
from gateway.contract.events import Accepted, Embeddings, Events
from gateway.contract.requests import (
    COMPLETION_MAX_TOKENS,
    Chat,
    EmbeddingRequest,
    Prompts,
    Request,
)
from gateway.contract.tasks import EXACT_TOKENS, Counts
from gateway.settings import ModelSettings
from gateway.upstream import incoming, outgoing
from gateway.upstream.estimate import Estimate
from gateway.upstream.replicas import Replicas


class UpstreamModel:
    """A `Backend` that both `Generates` and `Embeds`, since we cannot know which it does."""

    runner = "upstream"

    def __init__(
        self,
        model: ModelSettings,
        window: int | None,
        tokenizer: Vocabulary | None,
        counter: Counts,
    ) -> None:
        self._model, self._window, self._counter = model, window, counter
        self._replicas, self._estimate = Replicas(model), Estimate(tokenizer)
        # With no tokenizer a count is a guess, which refuses nothing.
        self._checked_window = window if tokenizer else None
        self._stop_after = self._checked_window and max(self._checked_window, EXACT_TOKENS)
        self.details = ", ".join(model.upstream)
        if self._checked_window is None:
            self.details += (
                "; without `tokenizer` and `max_context`, only the upstream checks lengths"
            )
        identity = f"{__version__} {model.upstream} {model.upstream_model}"
        self._fingerprint = "fp_" + hashlib.sha256(identity.encode()).hexdigest()[:12]

    async def generate(self, request: Request) -> Events:
        counts = await in_helper(self._lengths, request)
        path, body = outgoing.write(request, self._model, self._max_tokens(request, max(counts)))
        async with self._replicas.post(path, body, outgoing.prefix_of(request)) as response:
            yield Accepted(self._model.name, self._fingerprint, sum(counts))
            stream = response.content.iter_any()
            async for event in incoming.read(stream, request.num_choices, sum(counts), request.n):
                yield event

    async def embed(self, request: EmbeddingRequest) -> Embeddings:
        if request.prompt_name:
            raise InvalidRequest(
                "An upstream model takes no 'prompt_name'. Put the prompt's text in the input.",
                param="prompt_name",
            )
        inputs = request.inputs
        count = await in_helper(sum, (self._length(each, 0, "input") for each in inputs))
        body = {"model": self._model.upstream_model or self._model.name, "input": inputs}
        more = {"dimensions": request.dimensions} if request.dimensions else {}
        prefix = str(inputs[0][: outgoing.PREFIX_CHARS])
        async with self._replicas.post("/embeddings", body | more, prefix) as response:
            data = await response.read()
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

    def _lengths(self, request: Request) -> list[int]:
        if isinstance(request.input, Chat):
            return [self._length(request.input, request.max_tokens, "messages")]
        return [self._length(each, request.max_tokens, "prompt") for each in request.input.prompts]

    def _length(self, prompt: Chat | str | list[int], max_tokens: int | None, param: str) -> int:
        """Raises if the prompt is known not to fit."""
        if isinstance(prompt, Chat):
            count = self._counter.count(prompt, self._stop_after)
        elif isinstance(prompt, str):
            count = self._estimate.count_texts([prompt], True, self._stop_after)
        else:
            count = len(prompt)
        window = self._checked_window
        if window and count + (max_tokens or 0) > window:
            is_lower_bound = count > max(window, EXACT_TOKENS)
            raise ContextLengthExceeded(window, count, max_tokens or 0, param, is_lower_bound)
        return count

    def _max_tokens(self, request: Request, longest_prompt: int) -> int | None:
        if request.max_tokens is not None:
            return request.max_tokens
        fallback = COMPLETION_MAX_TOKENS if isinstance(request.input, Prompts) else None
        default = self._model.defaults.max_tokens or fallback
        if default and self._window:
            return max(1, min(default, self._window - longest_prompt))
        return default


def _read_vectors(data: bytes, count: int) -> tuple[list[bytes], int | None]:
    try:
        reply: dict[str, Any] = msgspec.json.decode(data)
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
