"""How models write tool calls. A format is data, which the grammar and the reader both follow."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

ID = "\0"  # in a literal, the place of an id of nine letters or digits
TAG = re.compile(r"<[^<>]+>|\[[A-Z_]+\]")

PlainCall = tuple[str, str, Any]  # id, name, arguments


@dataclass(frozen=True)
class Pairs:
    """Arguments written one by one: a string as it is, any other value as JSON."""

    before_key: str
    after_key: str
    after_value: str


@dataclass(frozen=True, kw_only=True)
class CallFormat:
    """A reply's calls are `opening`, each call with `between` between them, and `closing`."""

    opening: str = ""
    before_name: str
    after_name: str
    after_arguments: str = ""
    between: str | None = ""  # None if a reply holds one call at most
    closing: str = ""
    pairs: Pairs | None = None  # None if the arguments are one JSON object

    @property
    def tag(self) -> str | None:
        """What announces the calls, if anything does."""
        found = TAG.match(self.opening + self.before_name)
        return found[0] if found else None

    @property
    def markup(self) -> str:
        """Every literal in its place, for finding the tokens and tags that they use."""
        return self.write([("", "", {"": ""})] * 2)

    def head(self, name: str) -> str:
        """A first call, up to its arguments."""
        return self.opening + self.before_name + name + self.after_name

    def triggers(self, names: Iterable[str]) -> list[str]:
        """The texts that end the content. With no tag, only a tool's name tells JSON from calls."""
        return [self.tag] if self.tag else [self.head(name) for name in names]

    def write(self, calls: Sequence[PlainCall]) -> str:
        written = (
            self.before_name
            + name
            + self.after_name.replace(ID, call_id)
            + self._write_arguments(arguments)
            + self.after_arguments.replace(ID, call_id)
            for call_id, name, arguments in calls
        )
        between = "\n" if self.between is None else self.between
        return self.opening + between.join(written) + self.closing

    def _write_arguments(self, arguments: Any) -> str:
        if (pairs := self.pairs) is None or not isinstance(arguments, dict):
            return _text_of(arguments)
        return "".join(
            pairs.before_key + key + pairs.after_key + _text_of(value) + pairs.after_value
            for key, value in arguments.items()
        )


def _text_of(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


HERMES = CallFormat(
    before_name='<tool_call>\n{"name": "',
    after_name='", "arguments": ',
    after_arguments="}\n</tool_call>",
    between="\n",
)
