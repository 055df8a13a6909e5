"""The internal request, as the body that OpenAI's API takes."""

import hashlib
from itertools import groupby
from typing import Any

from msgspec.structs import asdict

from adapters.media.formats import data_url
from adapters.media.image import Image
from gateway.contract.requests import Chat, Format, Message, NamedTool, Request
from gateway.contract.results import with_results_in_order
from gateway.upstream.engines import Abilities
from gateway.upstream.images import with_results_images_moved

Body = dict[str, Any]
PREFIX_CHARS = 256


def write(request: Request, model: str, engine: Abilities) -> tuple[str, Body]:
    """The path and the body. What is unset stays unset, for the engine's own defaults."""
    salt = f"{request.tenant}\0{request.cache_salt}"
    body: Body = {
        "model": model,
        "stream": True,
        "stream_options": {"include_usage": True},
        "max_tokens": request.max_tokens,
        "n": request.n if request.n > 1 else None,
        "seed": _seed(request.seed, engine),
        "stop": list(request.stop) or None,
        "logit_bias": {str(token): bias for token, bias in request.logit_bias.items()} or None,
        "ignore_eos": request.ignore_eos or None,
        "response_format": request.format and _response_format(request.format),
        # vLLM, SGLang and inhouse keep prefix caches apart by this.
        "cache_salt": hashlib.sha256(salt.encode()).hexdigest() if salt != "\0" else None,
    }
    body |= asdict(request.sampling)
    body["repeat_penalty"] = body["repetition_penalty"]  # llama.cpp's name for it
    if body["top_k"] == 0:  # no limit, which SGLang takes only as -1
        body["top_k"] = -1

    num_top = request.top_logprobs
    if num_top is not None:
        num_top = max(num_top, engine.fewest_top_logprobs)

    if isinstance(source := request.input, Chat):
        path = "/chat/completions"
        body |= _chat(source, engine)
        if num_top is not None:
            body |= {"logprobs": True, "top_logprobs": num_top}
        if request.prediction:
            body["prediction"] = {"type": "content", "content": request.prediction}
    else:
        path = "/completions"
        prompt = source.prompts[0] if len(source.prompts) == 1 else source.prompts
        body |= {"prompt": prompt, "echo": source.echo or None, "logprobs": num_top}
        body["suffix"] = source.suffix or None
    return path, given(body)


def prefix_of(request: Request) -> str | None:
    """What requests that can share a cache have in common; it stays as a conversation grows.

    A batch's lines have none, since they would all go to one replica.
    """
    if request.can_wait:
        return None
    source = request.input
    first = source.messages[0].text if isinstance(source, Chat) else source.prompts[0]
    return str(first[:PREFIX_CHARS])


def _seed(seed: int | None, engine: Abilities) -> int | None:
    """Some engines refuse a negative seed, and others take -1 to mean a random one."""
    return seed % engine.num_seeds if seed and engine.num_seeds else seed


def _chat(chat: Chat, engine: Abilities) -> Body:
    messages = with_results_in_order(chat)
    if chat.images and not engine.takes_images_in_results:
        messages = list(with_results_images_moved(messages))
    body: Body = {
        "messages": [_message(message, engine) for message in messages],
        "reasoning_effort": chat.reasoning_effort,
        "chat_template_kwargs": chat.template_kwargs or None,
    }
    if engine.budget_field:
        body[engine.budget_field] = chat.max_reasoning_tokens
    if chat.continue_final_message:
        body |= {"continue_final_message": True, "add_generation_prompt": False}
    if chat.offered_tools or (chat.tools and engine.takes_unusable_tools):
        tools, choice = chat.tools, chat.tool_choice
        if isinstance(choice, NamedTool):  # the same thing, in words that llama.cpp knows too
            tools, choice = [tool for tool in tools if tool.name == choice.name], "required"
        entries = [tool.entry() for tool in tools]
        for tool, entry in zip(tools, entries, strict=True):
            entry["function"] |= {"strict": True} if tool.strict else {}
        body |= {
            "tools": entries,
            "tool_choice": choice,
            "parallel_tool_calls": chat.may_call_again,
        }
    return body


def _message(message: Message, engine: Abilities) -> Body:
    calls = [
        {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
        for c in message.calls
    ]
    return given(
        {
            "role": message.role,
            "content": _content(message, engine) if message.images else message.text,
            "name": message.name,
            "tool_calls": calls or None,
            "tool_call_id": message.tool_call_id,
            "reasoning_content": message.thought or None,
            "reasoning": message.thought or None,  # some engines read only this name
        }
    )


def _content(message: Message, engine: Abilities) -> list[Body]:
    """Texts in a row make one part, since engines differ on what to put between two."""
    content: list[Body] = []
    for is_image, parts in groupby(message.parts, lambda part: isinstance(part, Image)):
        run = Message(message.role, list(parts))
        if is_image:
            content += [_image(image, engine) for image in run.images]
        elif text := run.text:
            content.append({"type": "text", "text": text})
    return content


def _image(image: Image, engine: Abilities) -> Body:
    is_known = image.detail != "original" or engine.takes_original_detail
    own = {"url": data_url(image.data), "detail": image.detail if is_known else "high"}
    return {"type": "image_url", "image_url": own}


def _response_format(wanted: Format) -> Body:
    if wanted.schema == {"type": "object"} and not wanted.description:
        return {"type": "json_object"}
    schema = {"name": "response", "schema": wanted.schema, "strict": True}
    return {
        "type": "json_schema",
        "json_schema": schema | given({"description": wanted.description}),
    }


def given(body: Body) -> Body:
    return {key: value for key, value in body.items() if value is not None}
