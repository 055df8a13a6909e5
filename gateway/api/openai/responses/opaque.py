"""`encrypted_content`: a text that a client keeps for the server, and sends back.

It is encoded and not encrypted. So any replica reads it, with no secret to share or to lose, and
the client could have sent any text in a message anyway.
"""

import base64
from contextlib import suppress

from gateway.contract.errors import InvalidRequest

PREFIX = "inhouse:1:"  # the number is the format's version


def wrap(text: str) -> str:
    return PREFIX + base64.b64encode(text.encode()).decode()


def is_ours(content: str) -> bool:
    return content.startswith("inhouse:")


def unwrap(content: str, param: str) -> str:
    if content.startswith(PREFIX):
        with suppress(ValueError):
            return base64.b64decode(content.removeprefix(PREFIX), validate=True).decode()
    raise InvalidRequest(
        f"'{param}' is damaged, or was made by another kind of server or a later release. Send it "
        "as it came from this server, or send the messages that it stands for.",
        param=param,
        code="invalid_encrypted_content",
    )
