"""The one guard on a request's size. It sees the internal request, before any tokenizer does.

It walks the request's structs, so a field that is added later is measured without a word here.
"""

from collections.abc import Sequence

import msgspec
from msgspec import Struct

from gateway.contract.errors import ContextLengthExceeded, InvalidRequest, LimitExceeded
from gateway.contract.ranking import RerankRequest
from gateway.contract.requests import Chat, EmbeddingRequest, Prompts, Request
from gateway.models.card import Card
from gateway.service import json_size
from gateway.settings import Limits

KEYWORDS = {"role", "tool_choice", "reasoning_effort", "param"}  # not the caller's text
PARAM_OF = {"template_kwargs": "chat_template_kwargs"}
INDENT = 4  # characters a level, as some templates print JSON
# Templates build a list's text by adding each item to all that came before, and cannot be stopped.
MAX_ITEMS_TIMES_CHARS = 2_000_000_000


class SizeGuard:
    """Its checks block for a while on a large request."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        # A window bounds prompts, so to lower this setting restricts only the counting routes.
        self._max_prompt_chars = max(limits.max_counted_chars, Limits().max_counted_chars)

    def check_generation(self, request: Request, card: Card) -> None:
        source = request.input
        self._check("max_choices", request.num_choices, "n" if request.n > 1 else "prompt")
        self._check("max_stops", len(request.stop), "stop")
        self._check("max_stop_length", max(map(len, request.stop), default=0), "stop")
        if isinstance(source, Chat):
            self._check("max_tools", len(source.tools), "tools")
        self._check_schemas(request)
        if card.tokenizer is None:  # its text is only passed on
            return
        if isinstance(source, Chat):
            param, num_chars = self._measure(source)
        else:
            param, num_chars = _measure_prompts(source)
        if card.window and num_chars > self._max_prompt_chars:
            # Clients know what to do about this error, so it is given where it is true.
            fewest = num_chars // card.tokenizer.longest_token
            if fewest > card.window:
                wanted = request.reserved_tokens
                raise ContextLengthExceeded(card.window, fewest, wanted, param, is_lower_bound=True)
        most = self._max_prompt_chars
        self._check("max_counted_chars", num_chars, param, most)
        self._check("max_counted_chars", len(request.prediction or ""), "prediction", most)

    def may_be_a_prompt(self, chat: Chat) -> bool:
        """Whether `check_generation` would let this much text through."""
        return self._measure(chat)[1] <= self._max_prompt_chars

    def check_embedding(self, request: EmbeddingRequest) -> None:
        """An input may be as long as a body: it is tokenized in pieces, and no template sees it."""
        self._check("max_embedding_inputs", len(request.inputs), "input")

    def check_reranking(self, request: RerankRequest) -> None:
        """The model reads the query again with each document."""
        self._check("max_rerank_documents", len(request.documents), "documents")
        repeats = max(1, len(request.documents))
        sizes = {
            "documents": sum(map(len, request.documents)),
            "query": repeats * len(request.query),
            "instruction": repeats * len(request.instruction or ""),
        }
        if (total := sum(sizes.values())) > (most := self._limits.max_rerank_chars):
            subject = f"With the query once for each document, a text of {total} characters"
            raise LimitExceeded(
                subject, "max_rerank_chars", most, max(sizes, key=sizes.__getitem__)
            )

    def check_decoded_ids(self, num_bytes: int) -> None:
        """Token ids may stand for no more text than could have been sent in their place."""
        self._check("max_body", num_bytes, "input")

    def check_counting(self, text: Chat | Sequence[str], param: str = "text") -> None:
        if isinstance(text, Chat):
            param, num_chars = self._measure(text)
        else:
            num_chars = sum(len(each) or 1 for each in text)
        self._check("max_counted_chars", num_chars, param)

    def _measure(self, chat: Chat) -> tuple[str, int]:
        """The field that has the most text, and how much all have together."""
        self._check_arguments(chat)
        sizes = {
            name: _count_chars(getattr(chat, name), self._max_prompt_chars)
            for name in chat.__struct_fields__
            if name not in KEYWORDS
        }
        sizes["messages"] += _repeated_names(chat)
        _check_list(len(chat.tools), sizes["tools"], "tools")
        lists = [each for each in chat.template_kwargs.values() if isinstance(each, list | dict)]
        _check_list(sum(map(len, lists)), sizes["template_kwargs"], "chat_template_kwargs")
        largest = max(sizes, key=sizes.__getitem__)
        if chat.answer_format and largest == "answer_format":
            return chat.answer_format.param, sum(sizes.values())
        return PARAM_OF.get(largest, largest), sum(sizes.values())

    def _check_arguments(self, chat: Chat) -> None:
        """They are JSON inside a string, which is parsed for the template."""
        subject, weight = "the arguments of past calls", 0
        for call in (call for message in chat.messages for call in message.calls):
            if len(call.arguments) > json_size.CHUNK:
                weight += json_size.weigh(
                    call.arguments.encode(), self._limits, subject, "messages"
                )
            else:  # too short to matter alone, so brackets in its strings may count too
                num_containers = call.arguments.count("[") + call.arguments.count("{")
                weight += json_size.CONTAINER_WEIGHT * num_containers
            json_size.check_weight(weight, self._limits, subject, "messages")

    def _check_schemas(self, request: Request) -> None:
        tools = request.input.tools if isinstance(request.input, Chat) else ()
        schemas: list[tuple[str, object]] = [("tools", tool.parameters) for tool in tools]
        if wanted := request.format:
            schemas.append((wanted.param, wanted.schema or wanted.regex or wanted.choice))
        total, limit = 0, self._limits.max_schema
        for param, value in schemas:
            total += len(msgspec.json.encode(value))
            if total > limit:
                raise InvalidRequest(
                    f"The request's schemas and patterns are past limits.max_schema, which is "
                    f"{limit} bytes. Shorten '{param}'.",
                    param=param,
                )

    def _check(self, limit: str, amount: int, param: str, most: int | None = None) -> None:
        most = most or getattr(self._limits, limit)
        if amount > most:
            raise LimitExceeded(f"'{param}' comes to {amount} or more, and so", limit, most, param)


def _measure_prompts(source: Prompts) -> tuple[str, int]:
    """The longer side of the longest prompt, and how much both sides have together."""
    before, after = max(map(len, source.prompts)), len(source.suffix or "")
    return "suffix" if after > before else "prompt", before + after


def _count_chars(value: object, stop_after: int, depth: int = 0) -> int:
    """Of all the text in a value. Inside a dict, each item also counts for its indentation."""
    if isinstance(value, str):
        return len(value)
    if isinstance(value, Struct):
        items = [getattr(value, name) for name in value.__struct_fields__ if name not in KEYWORDS]
    elif isinstance(value, dict):
        items, depth = [*value, *value.values()], depth + 1
    elif isinstance(value, list | tuple):
        items, depth = list(value), depth + 1 if depth else 0
    else:
        return 0
    total = INDENT * depth * len(items)
    for item in items:
        if total > stop_after:
            break
        total += _count_chars(item, stop_after, depth)
    return total


def _check_list(num_items: int, num_chars: int, param: str) -> None:
    if num_items * num_chars > MAX_ITEMS_TIMES_CHARS:
        raise InvalidRequest(
            f"'{param}' has {num_items} items and {num_chars} characters or more, and the limit "
            f"for their product is {MAX_ITEMS_TIMES_CHARS}. Send fewer or shorter items.",
            param=param,
            code="limit_exceeded",
        )


def _repeated_names(chat: Chat) -> int:
    """A template is given a call's name again with each of its results."""
    lengths: dict[str | None, int] = {}
    total = 0
    for message in chat.messages:
        lengths |= {call.id: len(call.name) for call in message.calls}
        total += lengths.get(message.tool_call_id, 0)
    return total
