"""What one reply may hold. The grammar enforces it, and the reader follows it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from gateway.contract.requests import Format, Tool
from gateway.generation.dialects.dialect import TAG, Dialect
from gateway.generation.dialects.families import GENERIC
from gateway.generation.schema.reading import read_parameters
from gateway.generation.schema.values import Values

# "open": the prompt ends inside a thought. "closed": it ends just after one.
Thought = Literal["never", "optional", "open", "closed"]


@dataclass(frozen=True, kw_only=True)
class ReplyShape:
    """A thought, then content, then calls; each may be absent. By default, only free text."""

    dialect: Dialect = GENERIC
    thought: Thought = "never"
    max_thought_tokens: int | None = None
    format: Format | None = None
    tools: Sequence[Tool] = ()
    calling: Literal["auto", "none", "required"] = "auto"
    is_parallel: bool = True

    @property
    def is_constrained(self) -> bool:
        return bool(self.format or self.tools) or self.max_thought_tokens is not None

    @property
    def may_call(self) -> bool:
        return bool(self.tools) and self.calling != "none"

    @property
    def must_call(self) -> bool:
        return bool(self.tools) and self.calling == "required"

    @property
    def is_free(self) -> bool:
        """The content may be any text."""
        return not (self.format or self.must_call)

    @property
    def may_open_thought(self) -> bool:
        """Some models think again after a thought that the prompt has closed."""
        return self.thought == "optional" or (self.thought == "closed" and self.is_free)

    @cached_property
    def parameters(self) -> dict[str, Values]:
        """By the tool's name. It blocks, the first time."""
        return {tool.name: read_parameters(tool) for tool in self.tools}

    def tag_of(self, start: str) -> str | None:
        """The part of a start of calls that settles that calls follow, if any does."""
        if self.dialect.next_message:  # its other messages start with the same tag
            return start
        if found := TAG.match(start):
            return found[0]
        return start if start.endswith("=") else None  # as `<function=` does, which holds the name

    @property
    def triggers(self) -> list[str]:
        """The texts that end the content. With no tag, only a tool's name tells JSON from calls."""
        syntax, triggers = self.dialect.calls, list[str]()
        for start in syntax.starts if self.tools else ():
            named = (start + tool.name + each for tool in self.tools for each in syntax.after_names)
            triggers += [tag] if (tag := self.tag_of(start)) else named
        return list(dict.fromkeys(triggers))  # several starts may have one tag
