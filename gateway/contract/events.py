"""What comes of a request. A reply that is not streamed is the same events, folded."""

from collections.abc import AsyncGenerator, Iterable, Sequence
from typing import Literal, TypeAlias, TypeVar

from msgspec import Struct

FinishReason: TypeAlias = Literal["stop", "length", "tool_calls"]


class Candidate(Struct, frozen=True):
    piece: bytes
    logprob: float


class Logprob(Struct, frozen=True):
    piece: bytes
    logprob: float | None  # None for a prompt's first token, which nothing predicts
    top: Sequence[Candidate]
    offset: int  # where it starts in the choice's text, in characters


class Accepted(Struct, frozen=True):
    """Always first. Every check has passed, so the reply's status can be sent."""

    model: str
    fingerprint: str
    prompt_tokens: int


class Generated(Struct, frozen=True):
    """Tokens were made, whether or not they gave text. For the books: no route sees it."""

    choice: int
    num_tokens: int
    queue_s: float | None = None  # how long the choice waited for its first step


class Text(Struct, frozen=True):
    choice: int
    text: str
    logprobs: Sequence[Logprob] = ()


class Reasoning(Struct, frozen=True):
    choice: int
    text: str


class CallStarted(Struct, frozen=True):
    """The choice's next event that is not `CallArguments` or `Generated` ends the call."""

    choice: int
    index: int  # among the choice's calls
    id: str
    name: str


class CallArguments(Struct, frozen=True):
    """The next piece of the JSON text of a call's arguments.

    For a tool that `takes_text`, the service passes on the pieces of that text instead.
    """

    choice: int
    index: int
    text: str


class Finished(Struct, frozen=True):
    """Once a choice."""

    choice: int
    reason: FinishReason
    stop: str | None = None  # the stop string that ended it


class Usage(Struct, frozen=True):
    """Always last."""

    prompt_tokens: int
    completion_tokens: int
    cached_tokens: int = 0
    reasoning_tokens: int = 0


Event: TypeAlias = (
    Accepted | Generated | Text | Reasoning | CallStarted | CallArguments | Finished | Usage
)
Events: TypeAlias = AsyncGenerator[Event, None]
E = TypeVar("E", bound=Event)


class Embeddings(Struct, frozen=True):
    model: str
    vectors: Sequence[bytes]  # little-endian float32
    prompt_tokens: int


def only(kind: type[E], events: Iterable[Event]) -> list[E]:
    return [event for event in events if isinstance(event, kind)]


def by_choice(events: list[Event]) -> list[list[Event]]:
    """Each choice's events, in order; `Finished` is the last of each."""
    choices: list[list[Event]] = [[] for _ in only(Finished, events)]
    for event in events:
        if not isinstance(event, Accepted | Usage):
            choices[event.choice].append(event)
    return choices
