"""How a family of models marks up a reply. The writer, the reader and the grammar all follow it.

A marker is text here, whether the model has a control token for it or spells it in pieces.
Whitespace at its ends is what the family's template writes there; a model may write other.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

ID = "\0"  # in a marker, the place of an id of nine letters or digits
TAG = re.compile(r"<[^<>\n]+>|\[/?[A-Z_]+\]")
LEADS = ("", " ", "\n", "\n\n")  # what may stand before a reply's first marker


def after_any_lead(markers: Iterable[str]) -> list[str]:
    return [lead + marker for marker in markers for lead in LEADS]


@dataclass(frozen=True)
class Section:
    """The markers around a thought or an answer."""

    opening: str
    closing: str
    other_openings: tuple[str, ...] = ()

    @property
    def openings(self) -> tuple[str, ...]:
        return (self.opening.strip(), *self.other_openings)


@dataclass(frozen=True, kw_only=True)
class Notation:
    """How values are written. Numbers, arrays and objects look as they do in JSON."""

    quotes: tuple[str, ...] = ('"',)
    escapes: Literal["json", "python", "none"] = "json"
    has_python_words: bool = False  # True, False and None, as well as JSON's
    has_bare_keys: bool = False
    has_keywords: bool = False  # the arguments are `(key=value)`, and not an object
    keeps_order: bool = True  # of the schema's keys; some models have learnt to sort them


JSON = Notation()
PYTHON = Notation(quotes=('"', "'"), escapes="python", has_python_words=True)


@dataclass(frozen=True)
class Pairs:
    """Arguments between markers, one by one. A string is bare, so the schema gives the types."""

    before_key: str
    after_key: str
    after_value: str
    others: Notation = JSON  # of the values that are not strings

    @property
    def value_ends(self) -> tuple[str, str]:
        return self.after_value.rstrip(), self.after_value.strip()


@dataclass(frozen=True, kw_only=True)
class CallSyntax:
    """A reply's calls are `opening`, each call with `between` between them, and `closing`."""

    lead: str = ""  # between any text and the calls
    opening: str = ""
    before_name: str = ""
    after_name: str = ""
    arguments: Notation | Pairs = JSON
    after_arguments: str = ""
    between: str | None = ""  # None if a reply holds one call at most
    closing: str = ""
    # What models also write: before the first call's name, and after any name.
    other_starts: tuple[str, ...] = ()
    other_after_names: tuple[str, ...] = ()

    @property
    def starts(self) -> tuple[str, ...]:
        return (self.opening + self.before_name, *self.other_starts)

    @property
    def after_names(self) -> tuple[str, ...]:
        return (self.after_name, *self.other_after_names)

    @property
    def markers(self) -> list[str]:
        style = self.arguments
        if isinstance(style, Pairs):
            inner = [style.before_key, style.after_key, style.after_value]
        else:
            inner = list(style.quotes)
        ends = [self.after_arguments, self.between or "", self.closing]
        return [*self.starts, *self.after_names, *inner, *ends]


THINK = Section("<think>\n", "\n</think>\n\n")


@dataclass(frozen=True, kw_only=True)
class Dialect:
    name: str
    calls: CallSyntax
    thought: Section = THINK
    answer: Section | None = None
    # Where a reply is a series of messages, each is a marked section, and this starts the next.
    next_message: str = ""
    preamble: Section | None = None  # a message for the user before a call
    end_tokens: tuple[str, ...] = ()  # they end a reply, whatever the model's config lists
    efforts: Mapping[str, str] = field(default_factory=dict)  # its words for OpenAI's, if others
    # Text in its template or vocabulary that gives it away, if the template writes no calls.
    signs: tuple[str, ...] = ()

    @property
    def section_markers(self) -> list[str]:
        sections = filter(None, (self.thought, self.answer, self.preamble))
        return [
            self.next_message,
            *(m for each in sections for m in (*each.openings, each.closing)),
        ]

    def say_effort(self, effort: str | None) -> dict[str, str | bool]:
        """`reasoning_effort`, in the variables by which templates switch thinking."""
        if effort is None:
            return {}
        thinks, word = effort != "none", self.efforts.get(effort, effort)
        return {"reasoning_effort": word, "enable_thinking": thinks, "thinking": thinks}
