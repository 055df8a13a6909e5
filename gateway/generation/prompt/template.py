"""Fits any conversation that OpenAI accepts to a model's chat template."""

import logging
from collections.abc import Collection, Sequence
from typing import Any

from adapters.errors import TemplateError
from adapters.text.tokenizers import Tokenizer
from gateway.contract.errors import InvalidRequest, SettingsError
from gateway.contract.requests import Chat
from gateway.generation.dialects.formats import FORMATS
from gateway.generation.grammar.markup import CallFormat
from gateway.generation.grammar.shape import END_THINK, THINK
from gateway.generation.prompt.detection import ANSWER, CALLS, QUESTION, detect, exchange, render
from gateway.generation.prompt.turns import (
    Turn,
    one_call_a_turn,
    to_turns,
    tool_entry,
    with_instructions,
)
from gateway.settings import ModelSettings

log = logging.getLogger(__name__)


class ChatTemplate:
    def __init__(
        self, tokenizer: Tokenizer, model: ModelSettings, eos_ids: Collection[int]
    ) -> None:
        self._tokenizer = tokenizer
        self.knows_thoughts = any(tag in tokenizer.template_source for tag in (THINK, END_THINK))
        self.format_name, self.call_format = _call_format(tokenizer, model, eos_ids)
        # Some templates raise at a turn that they do not expect, and some drop it in silence.
        self._takes_system = self._shows("system", "user")
        self._takes_more_system = self._shows(
            "system", "system", "user", "assistant", "system", "user"
        )
        self._takes_any_order = self._shows(
            "assistant", "user", "user", "assistant", "assistant", "user"
        )
        system = {"role": "system", "content": "probesystem"}
        sample = render(tokenizer, exchange(CALLS[:1])) if self.format_name != "generic" else ""
        self._takes_tools = "probetool" in sample
        self._takes_calls = "Oslo" in sample and "proberesult" in sample
        self._takes_parallel_calls = "Lima" in render(tokenizer, exchange(CALLS))
        self._takes_long_ids = bool(render(tokenizer, exchange([("call_1", *CALLS[0][1:])])))
        wanted = ["probesystem", "probetool"] if self._takes_tools else ["probesystem"]
        self._takes_system_before = {  # by the last turn's role
            turns[-1]["role"]: all(word in render(tokenizer, turns) for word in wanted)
            for turns in ([system], [system, QUESTION, ANSWER], [system, *exchange(CALLS[:1])])
        }
        # Llama's takes the first turn for the user's, if there are tools to put in it.
        self._takes_leading_call = "Oslo" in render(tokenizer, exchange(CALLS[:1])[1:])

    def encode(self, chat: Chat) -> list[int]:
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
        as_text = None if self._takes_calls else self.call_format
        turns = list(to_turns(chat.messages, as_text, bool(as_text) or not self._takes_long_ids))
        if not self._takes_parallel_calls:
            turns = one_call_a_turn(turns)
        # A model that is shown tools and may not call them writes calls in markup of its own.
        if chat.tools and chat.tool_choice != "none":
            if self._takes_tools:
                options["tools"] = [tool_entry(tool) for tool in chat.tools]
            else:
                turns = with_instructions(turns, chat.tools, self.call_format)
        try:
            return self._tokenizer.encode_chat(self._fit(turns), **options)
        except TemplateError as error:
            raise InvalidRequest(
                f"The model's chat template refused these messages: {error}", param="messages"
            ) from error

    def _fit(self, turns: Sequence[Turn]) -> list[Turn]:
        """Merge turns only as far as this template needs."""
        fitted: list[Turn] = []
        last_role = turns[-1]["role"] if turns else "user"
        takes_system = self._takes_system and self._takes_system_before.get(last_role, True)
        for turn in turns:
            role, is_leading = turn["role"], all(t["role"] == "system" for t in fitted[-1:])
            keeps_role = takes_system and (self._takes_more_system or is_leading)
            if role == "system" and not keeps_role:
                role = "user"
            may_lead = self._takes_leading_call if "tool_calls" in turn else self._takes_any_order
            if role == "assistant" and is_leading and not (may_lead and self._takes_any_order):
                fitted.append({"role": "user", "content": ""})
            previous = fitted[-1] if fitted else {"role": None}
            if role == "user" and previous["role"] == "tool" and not self._takes_any_order:
                fitted.append({"role": "assistant", "content": ""})
            may_repeat = self._takes_more_system if role == "system" else self._takes_any_order
            if previous["role"] == role != "tool" and not (may_repeat or "tool_calls" in previous):
                joined = "\n\n".join(filter(None, (fitted[-1]["content"], turn["content"])))
                fitted[-1] = fitted[-1] | turn | {"role": role, "content": joined}
            else:
                fitted.append(turn | {"role": role})
        return fitted

    def _shows(self, *roles: str) -> bool:
        turns = [{"role": role, "content": f"probe{index}x"} for index, role in enumerate(roles)]
        try:
            text = self._tokenizer.render(turns, add_generation_prompt=True)
        except TemplateError:
            return False
        return all(turn["content"] in text for turn in turns)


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
