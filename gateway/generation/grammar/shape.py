"""What a reply may hold. The grammar enforces it, and the reader follows it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from gateway.contract.requests import Format, Tool
from gateway.generation.grammar.markup import HERMES, CallFormat

THINK, END_THINK = "<think>", "</think>"
THOUGHT_OPENERS = [lead + THINK for lead in ("", " ", "\n", "\n\n")]

Thought = Literal["never", "optional", "open"]  # "open": the prompt ends inside one


@dataclass(frozen=True, kw_only=True)
class ReplyShape:
    """A thought, then content, then calls; each may be absent. By default, only free text."""

    thought: Thought = "never"
    format: Format | None = None
    call_format: CallFormat = HERMES
    tools: Sequence[Tool] = ()
    calling: Literal["auto", "none", "required"] = "auto"
    is_parallel: bool = True

    @property
    def is_constrained(self) -> bool:
        return bool(self.format or self.tools)

    @property
    def triggers(self) -> list[str]:
        return self.call_format.triggers(tool.name for tool in self.tools) if self.tools else []
