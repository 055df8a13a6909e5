"""The ids that the server gives out. None can be guessed."""

import secrets


def new_id(prefix: str) -> str:
    return prefix + secrets.token_hex(12)
