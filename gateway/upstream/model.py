"""Serves the upper seam from other servers, with our own checks in front."""

import asyncio
import base64
import hashlib
import struct
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

import msgspec
from aiohttp import ClientResponse

from adapters.text.encodings import Encoding
from adapters.text.tokenizers import Tokenizer
from gateway import __version__
from gateway.assets.find.encodings import Encodings
from gateway.contract.errors import (
    AssetError,
    BadGateway,
    ContextLengthExceeded,
    GatewayError,
    InvalidRequest,
)
from gateway.contract.events import Accepted, Embeddings, Events
from gateway.contract.requests import Chat, EmbeddingRequest, Prompts, Request
from gateway.contract.tasks import Backend, ModelInfo
from gateway.generation.grammar.constraints import check_size, check_tools
from gateway.generation.prompt.prompter import COMPLETION_MAX_TOKENS, refuse_huge
from gateway.generation.prompt.template import ChatTemplate
from gateway.generation.prompt.turns import tool_entry
from gateway.service.places import Places
from gateway.settings import Limits, ModelSettings
from gateway.upstream import incoming, outgoing
from gateway.upstream.replicas import Replicas

CHARS_A_TOKEN = 4  # so that a key is charged for a prompt, even if it leaves before the usage
TOKENS_A_MESSAGE = 3  # the framing that OpenAI's own chat models count, and again for the reply


class UpstreamModel(Backend):
    def __init__(
        self,
        model: ModelSettings,
        limits: Limits,
        encodings: Encodings,
        tokenizer: Tokenizer | Encoding | None,
        window: int | None,
    ) -> None:
        self._model, self._limits, self._encodings = model, limits, encodings
        self._replicas, self._places = Replicas(model), Places(model.name, limits.max_queue)
        self.tokenizer = tokenizer
        self._template = None
        if isinstance(tokenizer, Tokenizer) and tokenizer.has_template:
            eos_ids = () if tokenizer.eos_id is None else [tokenizer.eos_id]
            self._template = ChatTemplate(tokenizer, model, eos_ids)
        details = ", ".join(model.upstream)
        if tokenizer is None or window is None:
            details += "; without `tokenizer` and `max_context`, only the upstream checks lengths"
        self.info = ModelInfo(
            name=model.name, kind="any", window=window, runner="upstream", details=details
        )
        identity = f"{__version__} {model.upstream} {model.upstream_model}"
        self._fingerprint = "fp_" + hashlib.sha256(identity.encode()).hexdigest()[:12]

    async def count(self, chat: Chat) -> int:
        self.require_tokenizer()
        return await asyncio.to_thread(self._count_chat, chat)

    async def generate(self, request: Request) -> Events:
        counts = await asyncio.to_thread(self._check, request)
        path, body = outgoing.write(request, self._model, self._max_tokens(request, max(counts)))
        async with self._post(request.tenant, path, body, outgoing.prefix_of(request)) as response:
            yield Accepted(self.info.name, self._fingerprint, sum(counts))
            stream = response.content.iter_any()
            async for event in incoming.read(stream, request.num_choices, sum(counts), request.n):
                yield event

    async def embed(self, request: EmbeddingRequest) -> Embeddings:
        if request.prompt_name:
            raise InvalidRequest(
                "An upstream model takes no 'prompt_name'. Put the prompt's text in the input.",
                param="prompt_name",
            )
        inputs, count = await asyncio.to_thread(self._check_inputs, request.inputs)
        body = {"model": self._model.upstream_model or self.info.name, "input": inputs}
        more = {"dimensions": request.dimensions} if request.dimensions else {}
        async with self._post(
            request.tenant, "/embeddings", body | more, str(inputs[0][:256])
        ) as response:
            data = await response.read()
        vectors, reported = await asyncio.to_thread(_read_vectors, data, len(inputs))
        if request.dimensions and len(vectors[0]) != 4 * request.dimensions:
            raise InvalidRequest(
                "The upstream server ignores 'dimensions'. Leave it out.", param="dimensions"
            )
        return Embeddings(self.info.name, vectors, reported or count)

    def figures(self) -> dict[str, float]:
        return {"batch_size": self._places.num_held}

    def abort(self, error: GatewayError) -> None:
        self._replicas.abort(error)

    async def close(self) -> None:
        await self._replicas.close()

    @asynccontextmanager
    async def _post(
        self, tenant: str, path: str, body: object, prefix: str
    ) -> AsyncIterator[ClientResponse]:
        with self._places.holding(tenant):
            async with self._replicas.post(path, body, prefix) as response:
                yield response

    def _check(self, request: Request) -> list[int]:
        """Each prompt's length. With no tokenizer it is a guess, which refuses nothing."""
        source = request.input
        check_size(
            source if isinstance(source, Chat) else None, request.format, self._limits.max_schema
        )
        if isinstance(source, Prompts):
            return [
                self._fitting(prompt, request.max_tokens, "prompt") for prompt in source.prompts
            ]
        num_chars = sum(len(message.content) for message in source.messages)
        self._refuse_huge(num_chars, request.max_tokens, "messages")
        return [self._check_length(self._count_chat(source), request.max_tokens, "messages")]

    def _check_inputs(self, inputs: Sequence[str | list[int]]) -> tuple[list[str | list[int]], int]:
        """OpenAI's clients send cl100k_base ids, which the engine would take for its own."""
        inputs = list(inputs)
        for index, ids in enumerate(inputs):
            if isinstance(ids, list) and self._model.token_inputs == "cl100k_base":
                try:
                    encoding = self._encodings.get("cl100k_base")
                except AssetError as error:
                    raise InvalidRequest(error.message, param="input") from error
                if not all(map(encoding.has_token, set(ids))):
                    raise InvalidRequest("These are not cl100k_base ids. Send text.", param="input")
                inputs[index] = encoding.decode(ids)
        return inputs, sum(self._fitting(each, 0, "input") for each in inputs)

    def _fitting(self, prompt: str | list[int], max_tokens: int | None, param: str) -> int:
        if isinstance(prompt, list):
            return self._check_length(len(prompt), max_tokens, param)
        self._refuse_huge(len(prompt), max_tokens, param)
        return self._check_length(self._count_text(prompt, True), max_tokens, param)

    def _refuse_huge(self, num_chars: int, max_tokens: int | None, param: str) -> None:
        if self.tokenizer and self.info.window:
            refuse_huge(num_chars, self.tokenizer, self.info.window, max_tokens, param)

    def _check_length(self, count: int, max_tokens: int | None, param: str) -> int:
        if self.tokenizer and self.info.window and count + (max_tokens or 0) > self.info.window:
            raise ContextLengthExceeded(self.info.window, count, max_tokens or 0, param)
        return count

    def _count_chat(self, chat: Chat) -> int:
        """Exact with a model's own template, and otherwise an estimate."""
        check_tools(chat)
        if self._template:
            return len(self._template.encode(chat))
        texts = [msgspec.json.encode(tool_entry(tool)).decode() for tool in chat.tools]
        for message in chat.messages:
            texts += [message.role, message.content, message.name or ""]
            texts += [call.name + call.arguments for call in message.tool_calls]
        framing = TOKENS_A_MESSAGE * (len(chat.messages) + 1)
        return framing + sum(self._count_text(text, False) for text in texts)

    def _count_text(self, text: str, add_special_tokens: bool) -> int:
        if isinstance(self.tokenizer, Tokenizer):
            return len(self.tokenizer.encode(text, add_special_tokens))
        return len(self.tokenizer.encode(text)) if self.tokenizer else len(text) // CHARS_A_TOKEN

    def _max_tokens(self, request: Request, longest_prompt: int) -> int | None:
        if request.max_tokens is not None:
            return request.max_tokens
        fallback = COMPLETION_MAX_TOKENS if isinstance(request.input, Prompts) else None
        default = self._model.defaults.max_tokens or fallback
        if default and self.info.window:
            return max(1, min(default, self.info.window - longest_prompt))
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
