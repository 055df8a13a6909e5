"""A template is a program, so we learn about it by having it render samples."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from adapters.errors import TemplateError
from adapters.text.tokenizers import Tokenizer
from gateway.contract.requests import Tool
from gateway.generation.dialects.writer import PlainCall
from gateway.generation.prompt.turns import AS_PART, Fields, Turn, call_turn, result_turn

TYPES = {"city": "string", "days": "integer", "exact": "boolean"}
PARAMETERS = {
    "type": "object",
    "properties": {key: {"type": kind, "description": "What"} for key, kind in TYPES.items()},
}
TOOLS = [Tool(name, "probetool", PARAMETERS) for name in ("probe_one", "probe_two")]
ENTRIES = [tool.entry() for tool in TOOLS]
CALLS = [
    PlainCall("probeid01", "probe_one", {"city": "Oslo"}),
    PlainCall("probeid02", "probe_two", {"city": "Lima"}),
]
SYSTEM: Turn = {"role": "system", "content": "probesystem"}
QUESTION: Turn = {"role": "user", "content": "probequestion"}
ANSWER: Turn = {"role": "assistant", "content": "probeanswer"}
FOLLOW_UP: Turn = {"role": "user", "content": "probefollowup"}
THOUGHT: Turn = {"thought": "probethought"}


def exchange(calls: Sequence[PlainCall], **fields: str) -> list[Turn]:
    """A question, calls that have these further fields, and their results."""
    results = [result_turn(call.id, call.name, f"proberesult{i}") for i, call in enumerate(calls)]
    return [QUESTION, call_turn("", calls) | fields, *results]


class Probe:
    def __init__(self, tokenizer: Tokenizer) -> None:
        """Finds the `fields` under which the template loses nothing."""
        self._tokenizer = tokenizer
        self.fields = Fields()
        # A template that is meant for tools may loop over them even where there are none.
        self._defaults: dict[str, Any] = {}
        if not self.render([QUESTION], is_prompt=True) and self.render([QUESTION], tools=[]):
            self._defaults = {"tools": []}
        self._adopt([Fields(), Fields(content_as_parts=True)], self._shows_text)
        ways = product((False, True), repeat=2)
        forms = [replace(self.fields, empty_as_none=a, arguments_as_text=b) for a, b in ways]
        self._adopt(forms, self._shows_arguments)
        keys = ("reasoning_content", "reasoning", "thinking", AS_PART)
        self._adopt([replace(self.fields, thought_key=key) for key in keys], self._shows_thought)

    def render(self, turns: Sequence[Turn], is_prompt: bool = False, **options: Any) -> str:
        """Empty if the template refuses them."""
        try:
            return self.render_or_raise(turns, add_generation_prompt=is_prompt, **options)
        except TemplateError:
            return ""

    def render_or_raise(self, turns: Sequence[Turn], **options: Any) -> str:
        dressed = [self.fields.dress(turn) for turn in turns]
        return self._tokenizer.render(dressed, **self._defaults | options)

    def shows(self, turns: Sequence[Turn], words: str, **options: Any) -> bool:
        """Whether a prompt of these turns has these words, in this order."""
        text = self.render(turns, is_prompt=True, **options)
        for word in words.split():
            _, found, text = text.partition(word)
            if not found:
                return False
        return True

    def _adopt(self, forms: list[Fields], works: Callable[[], bool]) -> None:
        """The first that works, or else the first."""
        for form in forms:
            self.fields = form
            if works():
                return
        self.fields = forms[0]

    def _shows_text(self) -> bool:
        return self.shows([QUESTION], "probequestion")

    def _shows_arguments(self) -> bool:
        return self.shows(exchange(CALLS[:1]), "Oslo", tools=ENTRIES)

    def _shows_thought(self) -> bool:
        text = self.render([QUESTION, ANSWER | THOUGHT], enable_thinking=True)
        text += self.render(exchange(CALLS[:1], **THOUGHT), tools=ENTRIES, enable_thinking=True)
        is_printed_raw = any(f"{mark}: {mark}probethought" in text for mark in "'\"")
        return "probethought" in text and not is_printed_raw
