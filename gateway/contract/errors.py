"""Our own errors. `api.http.errors` turns them into replies, and `cli` into exit codes."""

import traceback

from adapters.errors import InhouseError


class GatewayError(InhouseError):
    """`param` names the request's field at fault, and `code` is for programs to match on."""

    def __init__(self, message: str, *, param: str | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.param = param
        self.code = code


class AssetError(GatewayError):
    """A model or encoding is missing, damaged or cannot be fetched."""


class AuditError(GatewayError):
    """An audit log cannot be opened or read, or lacks what was asked of it."""


class InvalidRequest(GatewayError):
    """The caller's mistake; sending it again will not help."""


class LimitExceeded(InvalidRequest):
    def __init__(self, subject: str, limit: str, most: int, param: str | None = None) -> None:
        super().__init__(
            f"{subject} is past limits.{limit}, which is {most}. "
            "Split the request, or have the operator raise the limit.",
            param=param,
            code="limit_exceeded",
        )


class ContextLengthExceeded(InvalidRequest):
    def __init__(
        self,
        window: int,
        prompt_tokens: int,
        max_tokens: int,
        param: str,
        is_lower_bound: bool = False,
    ) -> None:
        at_least = "at least " if is_lower_bound else ""
        # LangChain and litellm match on the first sentence and on the code in the text.
        super().__init__(
            f"This model's maximum context length is {window} tokens. However, you requested "
            f"{at_least}{prompt_tokens + max_tokens} tokens ({at_least}{prompt_tokens} in the "
            f"{param}, {max_tokens} in the completion). Shorten the {param} or ask for fewer "
            "tokens. (context_length_exceeded)",
            param=param,
            code="context_length_exceeded",
        )
        self.window, self.prompt_tokens = window, prompt_tokens


class Unauthorized(GatewayError):
    """The API key is missing or wrong."""


class Forbidden(GatewayError):
    """The request came by way of a browser or a name that is not allowed."""


class RateLimited(GatewayError):
    def __init__(self, message: str, retry_after_s: int) -> None:
        super().__init__(message, code="rate_limit_exceeded")
        self.retry_after_s = retry_after_s


class NotFound(GatewayError):
    """No such model, route or stored object."""


class TooLarge(GatewayError):
    """The request's body is past the limit."""


class Unavailable(GatewayError):
    """The server cannot take the request now, and may later."""

    retry_after_s = 1

    @classmethod
    def shut_down(cls) -> "Unavailable":
        message = "The server shut down before this request was done. Send it again."
        return cls(message, code="draining")


class BadGateway(GatewayError):
    """An upstream server failed."""


class InvalidCall(BadGateway):
    def __init__(self, name: str) -> None:
        super().__init__(
            f"The model called {name} with input that it does not take. Send the request again.",
            code="invalid_tool_call",
        )


class GenerationFailed(GatewayError):
    """The request was sound, and the model could not finish it."""

    @classmethod
    def by(cls, error: Exception) -> "GenerationFailed":
        text = str(error).lower()
        if isinstance(error, MemoryError) or "out of memory" in text or "allocate memory" in text:
            return cls(
                "The server ran out of memory for this request. Try again, or have the operator "
                "lower --kv-memory or --max-context.",
                code="out_of_memory",
            )
        return cls(f"The server failed with {type(error).__name__}; its log shows where.")


def unsupported(param: str, reason: str) -> InvalidRequest:
    return InvalidRequest(
        f"'{param}' is not supported: {reason}.", param=param, code="unsupported_parameter"
    )


def unusable_file(param: str, problem: object) -> InvalidRequest:
    """`problem` is a MediaError, or words like its own."""
    return InvalidRequest(f"The file in '{param}' {problem}.", param=param, code="invalid_file")


def describe(error: BaseException) -> str:
    """A traceback for the log. It leaves out messages, which may quote a prompt or an output."""
    lines: list[str] = []
    cause: BaseException | None = error
    while cause is not None and len(lines) < 200:
        lines = [*traceback.format_tb(cause.__traceback__), f"{type(cause).__name__}\n", *lines]
        first = cause.exceptions[0] if isinstance(cause, BaseExceptionGroup) else None
        cause = first or cause.__cause__ or cause.__context__
    return "".join(lines).rstrip()
