"""Applies a model's settings and window to a request, so that what follows reads only that."""

from msgspec.structs import replace

from adapters.sampling.options import SamplingOptions
from gateway.contract.requests import COMPLETION_MAX_TOKENS, Chat, Prompts, Request
from gateway.settings import ModelSettings


def settle(request: Request, model: ModelSettings, room: int | None) -> Request:
    """`room` is what the window leaves after the prompt, as far as we know."""
    defaults = {
        key: getattr(model.defaults, key)
        for key in SamplingOptions.__struct_fields__
        if getattr(request.sampling, key) is None
    }
    request = replace(request, sampling=replace(request.sampling, **defaults))
    if request.max_tokens is None:
        fallback = COMPLETION_MAX_TOKENS if isinstance(request.input, Prompts) else None
        default = model.defaults.max_tokens or fallback
        request = replace(request, max_tokens=default, max_tokens_may_shrink=True)
    if isinstance(chat := request.input, Chat):
        if chat.must_call:  # stop strings are for content, and this reply is to have none
            request = replace(request, stop=())
        request = replace(request, input=_settle_thought(chat, model, request.max_tokens))
    if request.max_tokens_may_shrink and request.max_tokens and room is not None:
        request = replace(request, max_tokens=max(1, min(request.max_tokens, room)))
    return request


def _settle_thought(chat: Chat, model: ModelSettings, max_tokens: int | None) -> Chat:
    budget = chat.max_reasoning_tokens
    # Claude Code's budget is one token less than its max_tokens, and so limits nothing.
    if budget and max_tokens and budget >= max_tokens - 1:
        chat = replace(chat, max_reasoning_tokens=None)
    return replace(chat, **dict.fromkeys(model.upstream_omits))
