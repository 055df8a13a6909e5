"""Our own errors. `gateway.api.errors` turns them into replies, `gateway.cli` into exit codes."""


class GatewayError(Exception):
    """The message is for the user: it names the cause and the cure."""

    def __init__(self, message: str, *, param: str | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.param = param
        self.code = code


class SettingsError(GatewayError):
    """A flag, variable or config file is wrong."""


class AssetError(GatewayError):
    """A model or encoding is missing, damaged or cannot be fetched."""


class InvalidRequest(GatewayError):
    """The caller's mistake; sending it again will not help."""


class ContextLengthExceeded(InvalidRequest):
    def __init__(self, window: int, prompt_tokens: int, max_tokens: int, param: str) -> None:
        # LangChain and litellm match on the first sentence and on the code in the text.
        super().__init__(
            f"This model's maximum context length is {window} tokens. However, you requested "
            f"{prompt_tokens + max_tokens} tokens ({prompt_tokens} in the {param}, {max_tokens} "
            f"in the completion). Shorten the {param} or lower max_tokens. "
            "(context_length_exceeded)",
            param=param,
            code="context_length_exceeded",
        )


class NotFound(GatewayError):
    """No such model, route or stored object."""


class TooLarge(GatewayError):
    """The request's body is past the limit."""


class Unavailable(GatewayError):
    """The server cannot take the request now, and may later."""


class GenerationFailed(GatewayError):
    """The request was sound, and the model could not finish it."""
