"""Fits any conversation that OpenAI accepts to a model's chat template."""

from collections.abc import Sequence
from typing import Any

from adapters.errors import TemplateError
from adapters.tokenizers import Tokenizer
from gateway.errors import InvalidRequest
from gateway.generation.backend import Chat

Turn = dict[str, Any]


class ChatTemplate:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        # Some templates raise at a turn that they do not expect, and some drop it in silence.
        self._takes_system = self._shows("system", "user")
        self._takes_more_system = self._shows(
            "system", "system", "user", "assistant", "system", "user"
        )
        self._takes_any_order = self._shows(
            "assistant", "user", "user", "assistant", "assistant", "user"
        )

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
        options = chat.template_kwargs | {
            "add_generation_prompt": not chat.continue_final_message,
            "continue_final_message": chat.continue_final_message,
        }
        turns: list[Turn] = [
            {"role": message.role, "content": message.content, "name": message.name}
            for message in chat.messages
        ]
        try:
            return self._tokenizer.encode_chat(self._fit(turns), **options)
        except TemplateError as error:
            raise InvalidRequest(
                f"The model's chat template refused these messages: {error}", param="messages"
            ) from error

    def _fit(self, turns: Sequence[Turn]) -> list[Turn]:
        """Merge turns only as far as this template needs."""
        fitted: list[Turn] = []
        for turn in turns:
            role, is_leading = turn["role"], all(t["role"] == "system" for t in fitted[-1:])
            keeps_role = self._takes_system and (self._takes_more_system or is_leading)
            if role == "system" and not keeps_role:
                role = "user"
            if role == "assistant" and is_leading and not self._takes_any_order:
                fitted.append({"role": "user", "content": ""})
            may_repeat = self._takes_more_system if role == "system" else self._takes_any_order
            if fitted and fitted[-1]["role"] == role and not may_repeat:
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
