"""A text that a client keeps for the server and sends back, such as a thought or a summary.

It is encoded and not encrypted. So any replica reads it, with no secret to share or to lose. A
caller may read its own model's words, and could have sent any text in a message anyway.
"""

from base64 import b64decode, b64encode
from contextlib import suppress

from gateway.contract.errors import InvalidRequest

# Whole groups of three bytes, so that a wrapped text is base64 throughout.
OURS = b64encode(b"inhouse: ").decode()
VERSION_1 = OURS + b64encode(b"v1:").decode()


def wrap(text: str) -> str:
    return VERSION_1 + b64encode(text.encode()).decode()


def unwrap(wrapped: str, param: str) -> str:
    if wrapped.startswith(VERSION_1):
        with suppress(ValueError):
            return b64decode(wrapped.removeprefix(VERSION_1), validate=True).decode()
    raise InvalidRequest(
        f"'{param}' is damaged, or was made by another kind of server or a later release. Send it "
        "as it came from this server, or send the text that it stands for.",
        param=param,
        code="invalid_encrypted_content",
    )


def unwrap_thought(wrapped: str | None, param: str) -> str:
    """Nothing, if a vendor encrypted it for its own model."""
    return unwrap(wrapped, param) if wrapped and wrapped.startswith(OURS) else ""
