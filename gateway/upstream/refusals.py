"""Turns away what an engine would ignore, where nothing here can make up for it."""

from collections.abc import Iterator

from gateway.contract.errors import InvalidRequest, unsupported
from gateway.contract.requests import Chat, EmbeddingRequest, Prompts, Request
from gateway.upstream.engines import Abilities

ANY_OBJECT = {"type": "object"}
OMIT = "leave it out, or have the operator list it in the model's `upstream_omits`"
UNSET = "leave it out of the request, and out of the model's `defaults`"
CURES = {
    "suffix": "write the model's own fill-in tokens in the prompt instead",
    "reasoning_effort": OMIT,
    "max_reasoning_tokens": OMIT,
    "top_k": UNSET,
    "min_p": UNSET,
    "presence_penalty": UNSET,
}


def check(request: Request, engine: Abilities) -> None:
    source, lacks = request.input, engine.lacks
    if isinstance(source, Prompts):
        lacks |= engine.lacks_in_completions
        _check_prompts(request, source, engine)
    elif engine.final_assistant != "either":
        check_final_message(source, engine, engine.final_assistant == "continues")
    for field in _fields_that_matter(request):
        if field in lacks:
            cure = CURES.get(field, "leave it out")
            raise unsupported(field, f"{engine.title} is not known to honour it; {cure}")
    if wanted := request.format:
        if wanted.schema is None:
            reason = "an upstream server may ignore it; use a JSON schema with `pattern` or `enum`"
            raise unsupported(wanted.param, reason)
        if wanted.schema == ANY_OBJECT and not engine.takes_json_object:
            raise unsupported(wanted.param, f"{engine.title} needs a schema with `properties`")
    if request.max_tokens == 0 and not engine.echoes:
        raise unsupported("max_tokens", f"{engine.title} cannot stop at 0; ask for 1 or more")


def check_embedding(request: EmbeddingRequest, engine: Abilities) -> None:
    if not engine.embeds:
        message = f"This model is served by {engine.title}, which makes no embeddings. Use another."
        raise InvalidRequest(message, param="model")
    if not engine.takes_token_ids and any(isinstance(each, list) for each in request.inputs):
        raise unsupported("input", f"{engine.title} takes no token ids; send text")


def _fields_that_matter(request: Request) -> Iterator[str]:
    """Not those whose value changes nothing, such as `top_k` at temperature 0."""
    source, sampling = request.input, request.sampling
    is_sampled = sampling.temperature != 0
    values: dict[str, object] = {
        "top_k": is_sampled and (sampling.top_k or 0) > 0,
        "min_p": is_sampled and sampling.min_p,
        "presence_penalty": sampling.presence_penalty,
        "logit_bias": any(request.logit_bias.values()),
        "ignore_eos": request.ignore_eos,
        "cache_salt": request.cache_salt,
        "logprobs": request.top_logprobs is not None,
        "response_format": request.format,
    }
    if isinstance(source, Prompts):
        values["suffix"] = source.suffix
    else:
        values["reasoning_effort"] = source.reasoning_effort
        values["max_reasoning_tokens"] = source.max_reasoning_tokens is not None
        values["chat_template_kwargs"] = source.template_kwargs
    return (field for field, value in values.items() if value)


def _check_prompts(request: Request, source: Prompts, engine: Abilities) -> None:
    has_ids = any(isinstance(each, list) for each in source.prompts)
    if not engine.takes_token_ids and (has_ids or "" in source.prompts):
        reason = f"{engine.title} takes neither token ids nor an empty prompt; send some text"
        raise unsupported("prompt", reason)
    if source.echo and not engine.echoes and (has_ids or request.top_logprobs is not None):
        reason = f"{engine.title} cannot score or spell a prompt; send text, with no `logprobs`"
        raise unsupported("echo", reason)


def ends_in_own_words(chat: Chat) -> bool:
    return chat.messages[-1].role == "assistant" and not chat.messages[-1].calls


def check_final_message(chat: Chat, engine: Abilities, continues_unasked: bool) -> None:
    if chat.continue_final_message:
        if engine.final_assistant == "either" and not continues_unasked:
            raise InvalidRequest(
                f"This model's template in {engine.title} cannot continue the assistant's last "
                "message. End with a user's message.",
                param="continue_final_message",
            )
        if chat.offered_tools and not engine.continues_beside_tools:
            reason = f"{engine.title} cannot continue a message beside tools; leave them out"
            raise unsupported("continue_final_message", reason)
    elif ends_in_own_words(chat) and continues_unasked:
        raise InvalidRequest(
            f"The last message is the assistant's, and {engine.title} would continue it in place "
            "of starting a new one. End with a user's message, or set `continue_final_message`.",
            param="messages",
        )
