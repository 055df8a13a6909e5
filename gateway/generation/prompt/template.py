"""Fits any conversation that OpenAI accepts to a model's chat template."""

import logging
from collections.abc import Collection, Iterator
from typing import Any

from adapters.errors import TemplateError
from adapters.text import pieces
from adapters.text.tokenizers import Tokenizer
from gateway.contract.errors import InvalidRequest
from gateway.contract.requests import Chat
from gateway.generation.dialects.formats import FORMATS
from gateway.generation.grammar.markup import CallFormat
from gateway.generation.grammar.shape import END_THINK, THINK
from gateway.generation.prompt.detection import detect
from gateway.generation.prompt.fitting import Tolerance, fit
from gateway.generation.prompt.turns import (
    Turn,
    one_call_a_turn,
    to_turns,
    with_instructions,
)
from gateway.settings import ModelSettings
from gateway.settings.errors import SettingsError

log = logging.getLogger(__name__)


class ChatTemplate:
    def __init__(
        self, tokenizer: Tokenizer, model: ModelSettings, eos_ids: Collection[int]
    ) -> None:
        self._tokenizer = tokenizer
        self.knows_thoughts = any(tag in tokenizer.template_source for tag in (THINK, END_THINK))
        self.format_name, self.call_format = _call_format(tokenizer, model, eos_ids)
        self._takes = Tolerance.probe(tokenizer, self.format_name != "generic")

    def count(self, chat: Chat, stop_after: int | None = None) -> int:
        return pieces.count(self.encode(chat), stop_after)

    def encode(self, chat: Chat) -> Iterator[list[int]]:
        """The prompt's ids, a run at a time."""
        options, turns = self._options(chat), self._turns(chat)
        # A model that is shown tools and may not call them writes calls in markup of its own.
        if chat.tools and chat.tool_choice != "none":
            if self._takes.tools:
                options["tools"] = [tool.entry() for tool in chat.tools]
            else:
                turns = with_instructions(turns, chat.tools, self.call_format)
        try:
            yield from self._tokenizer.encode_chat(fit(turns, self._takes), **options)
        except TemplateError as error:
            raise InvalidRequest(
                f"The model's chat template refused these messages: {error}", param="messages"
            ) from error

    def _options(self, chat: Chat) -> dict[str, Any]:
        if reserved := self._tokenizer.reserved_options.intersection(chat.template_kwargs):
            raise InvalidRequest(
                f"chat_template_kwargs cannot set '{min(reserved)}'. It holds only variables for "
                "the model's own template, such as enable_thinking.",
                param="chat_template_kwargs",
            )
        if chat.continue_final_message and chat.messages[-1].role != "assistant":
            raise InvalidRequest(
                "continue_final_message needs the last message to be the assistant's.",
                param="continue_final_message",
            )
        options = _thinking_options(chat.reasoning_effort) | chat.template_kwargs
        options["add_generation_prompt"] = not chat.continue_final_message
        options["continue_final_message"] = chat.continue_final_message
        return options

    def _turns(self, chat: Chat) -> list[Turn]:
        as_text = None if self._takes.calls else self.call_format
        short_ids = as_text is not None or not self._takes.long_ids
        turns = list(to_turns(chat.messages, as_text, short_ids))
        return turns if self._takes.parallel_calls else one_call_a_turn(turns)


def _call_format(
    tokenizer: Tokenizer, model: ModelSettings, eos_ids: Collection[int]
) -> tuple[str, CallFormat]:
    if (name := model.tool_format) is not None:
        if name not in FORMATS:
            raise SettingsError(
                f"{model.name}: there is no tool_format '{name}'. Use one of "
                f"{', '.join(FORMATS)}, or leave it unset to have it detected."
            )
        return name, FORMATS[name]
    if found := detect(tokenizer, eos_ids):
        return found
    log.info("%s: its template shows no known form of tool call; using 'generic'.", model.name)
    return "generic", FORMATS["generic"]


def _thinking_options(effort: str | None) -> dict[str, Any]:
    """The variables by which published templates switch thinking."""
    if effort is None:
        return {}
    thinks = effort != "none"
    return {"reasoning_effort": effort, "enable_thinking": thinks, "thinking": thinks}
