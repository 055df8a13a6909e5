"""Writes values so that a shell, TOML or YAML reads them as text."""

import re
import shlex
from collections.abc import Mapping

KEY_VARIABLE = "OPENAI_API_KEY"
# In a value, it stands for the user's key. The shell puts that in, so it is never printed.
KEY = "\0"


def assignments(variables: Mapping[str, str], shell: str) -> str:
    write = _for_sh if shell == "sh" else _for_powershell
    return "\n".join(write(name, value.split(KEY)) for name, value in variables.items())


def quoted(text: str) -> str:
    """A string of TOML or of YAML, which have these escapes in common."""
    escaped = (c if c.isprintable() and c not in '"\\' else f"\\U{ord(c):08x}" for c in text)
    return '"{}"'.format("".join(escaped))


def _for_sh(name: str, parts: list[str]) -> str:
    value = f'"${KEY_VARIABLE}"'.join(shlex.quote(part) if part else "" for part in parts)
    return f"export {name}={value}"


def _for_powershell(name: str, parts: list[str]) -> str:
    """It takes typographic single quotes for plain ones."""
    texts = ("'{}'".format(re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", part)) for part in parts)
    return f"$env:{name} = " + f" + $env:{KEY_VARIABLE} + ".join(texts)
