"""A thinking block's signature. Where the client asks not to see a thought, this carries it.

So the thought comes back with the next turn, to any replica, and nothing is stored. It is
encoded and not encrypted: a caller may read its own model's thoughts, and may write any turn.
"""

from base64 import b64decode, b64encode

from gateway.contract.errors import InvalidRequest

PREFIX = b64encode(b"inhouse1:").decode()  # of whole groups, so a signature is base64 throughout


def sign(hidden_thought: str) -> str:
    return PREFIX + b64encode(hidden_thought.encode()).decode()


def hidden_in(signature: str, param: str) -> str:
    """Nothing, if another server wrote it: only that server can read it."""
    if not signature.startswith(PREFIX):
        return ""
    try:
        return b64decode(signature.removeprefix(PREFIX), validate=True).decode()
    except ValueError as error:
        raise InvalidRequest(
            f"'{param}' is damaged. Send a thinking block back as it came, or leave it out.",
            param=param,
        ) from error
