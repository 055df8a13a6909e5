"""What vLLM's spelling of the tokenizer routes has, and ours does not."""

from collections.abc import Iterator
from typing import Any, Literal

from msgspec import Struct

from adapters.text.tokenizers import Tokenizer
from gateway.api.http.content import ContentPart, parts_of
from gateway.api.http.decoding import convert
from gateway.api.native.tokenizers import NamedVocabulary, TokenizerChoice
from gateway.contract.errors import InvalidRequest, unsupported
from gateway.contract.requests import Chat, Message
from gateway.generation.prompt.prompter import Prompter
from gateway.generation.prompt.template import ChatTemplate

WHOLE_CHATS = "/v1/chat/completions/input_tokens counts any chat"


class VllmTokenizeFields(TokenizerChoice, kw_only=True):
    prompt: str | None = None
    messages: list[Any] | None = None
    add_special_tokens: bool | None = None
    return_token_strs: bool | None = None
    add_generation_prompt: bool | None = None
    continue_final_message: bool | None = None
    chat_template_kwargs: dict[str, Any] | None = None
    # Known, and refused.
    tools: Any = None
    chat_template: Any = None


class PlainTurn(Struct):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[str | ContentPart]
    name: str | None = None
    # Known, and refused.
    tool_calls: Any = None
    function_call: Any = None
    reasoning_content: Any = None
    reasoning: Any = None


class TokenizerInfo(Struct, kw_only=True):
    tokenizer: str
    bos_token: str | None
    eos_token: str | None
    pad_token: str | None
    add_bos_token: bool
    chat_template: str | dict[str, str] | None
    max_model_len: int | None


def describe(found: NamedVocabulary) -> TokenizerInfo:
    tokenizer = found.vocabulary
    if found.card is None or not isinstance(tokenizer, Tokenizer):
        raise InvalidRequest(
            f"The tokenizer of {found.name} is a tiktoken encoding, which has no such settings. "
            "Name a model that has its own.",
            param="model",
        )

    def spell(token_id: int | None) -> str | None:
        return None if token_id is None else tokenizer.decode([token_id])

    return TokenizerInfo(
        tokenizer=found.name,
        bos_token=spell(tokenizer.bos_id),
        eos_token=spell(tokenizer.eos_id),
        pad_token=spell(tokenizer.pad_id),
        add_bos_token=tokenizer.bos_id in tokenizer.wrapping[0],
        chat_template=tokenizer.templates,
        max_model_len=found.card.window,
    )


def to_chat(body: VllmTokenizeFields) -> Chat:
    """Only what gives the very ids that the chat route would send to the model."""
    continues = bool(body.continue_final_message)
    if body.prompt is not None:
        raise InvalidRequest("Give 'prompt' or 'messages', and not both.", param="prompt")
    if not body.messages:
        raise InvalidRequest("'messages' is empty. Give it at least one.", param="messages")
    if body.tools:
        raise unsupported("tools", f"this route takes no tools. {WHOLE_CHATS}")
    if body.chat_template is not None:
        raise unsupported("chat_template", "only the server's settings can change the template")
    if body.add_special_tokens:
        raise unsupported("add_special_tokens", "a chat already has those that its model needs")
    if body.add_generation_prompt == continues:
        raise unsupported(
            "add_generation_prompt", "a chat ends in one, unless continue_final_message is set"
        )
    turns: list[PlainTurn] = convert(body.messages, list[PlainTurn], "messages")
    return Chat(
        messages=[_to_message(turn, f"messages[{index}]") for index, turn in enumerate(turns)],
        continue_final_message=continues,
        template_kwargs=body.chat_template_kwargs or {},
    )


def encode_chat(found: NamedVocabulary, chat: Chat) -> Iterator[list[int]]:
    counter = found.card.counter if found.card else None
    template = counter.template if isinstance(counter, Prompter) else counter
    if not isinstance(template, ChatTemplate):
        raise InvalidRequest(
            f"{found.name} has no chat template here. Give 'prompt', or name a model that has one.",
            param="messages",
        )
    return template.encode(chat)


def _to_message(turn: PlainTurn, param: str) -> Message:
    if turn.tool_calls or turn.function_call or turn.reasoning_content or turn.reasoning:
        raise unsupported(param, f"this route takes no calls or thoughts. {WHOLE_CHATS}")
    role = "system" if turn.role == "developer" else turn.role
    return Message(role, parts_of(turn.content, f"{param}.content", role), turn.name)
