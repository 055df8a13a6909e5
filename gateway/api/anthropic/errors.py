"""Errors in Anthropic's shape, and in the words that its clients match on."""

import re

from msgspec import Struct

from gateway.api.http.errors import ErrorShape
from gateway.contract.errors import ContextLengthExceeded, GatewayError

# With /v1 twice as well, which comes of a base URL that was meant for OpenAI's clients.
PATHS = re.compile(r"(/+v1){1,2}/+messages(/.*)?")
TYPE_OF_STATUS = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    503: "overloaded_error",
}
# The layers below name a field as OpenAI does.
OWN_NAMES = {"stop": "stop_sequences", "max_reasoning_tokens": "thinking.budget_tokens"}
TOO_LONG = "prompt is too long"


class AnthropicErrorCode(Struct):
    error_code: str


class AnthropicError(Struct, omit_defaults=True):
    type: str
    message: str
    details: AnthropicErrorCode | None = None


class AnthropicErrorBody(Struct, tag="error"):
    error: AnthropicError
    request_id: str | None


def error_body(status: int, error: GatewayError, request_id: str | None) -> AnthropicErrorBody:
    kind = TYPE_OF_STATUS.get(status, "api_error" if status >= 500 else "invalid_request_error")
    details = AnthropicErrorCode(error.code) if error.code else None
    return AnthropicErrorBody(AnthropicError(kind, _message(error), details), request_id)


def _message(error: GatewayError) -> str:
    if isinstance(error, ContextLengthExceeded):
        # One that just fills the window is too long as well: the reply needs a token.
        most = min(error.window, error.prompt_tokens - 1)
        return f"{TOO_LONG}: {error.prompt_tokens} tokens > {most} maximum"
    if error.code == "context_length_exceeded":  # an upstream's words, which hold any figures
        return f"{TOO_LONG}: {error.message}"
    if error.param is None:
        return error.message
    # This shape has no place for the field at fault, so the message must name it.
    name = OWN_NAMES.get(error.param, error.param)
    message = error.message.replace(f"'{error.param}'", f"'{name}'")
    return message if f"'{name}'" in message else f"{name}: {message}"


ANTHROPIC_SHAPE = ErrorShape(PATHS, AnthropicErrorBody, error_body)
