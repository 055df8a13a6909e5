"""The lower seam: a Step in, logits out. Importing this module imports no torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

from adapters.pictures import Picture
from adapters.side_pool import SidePool

BLOCK_SIZE = 16  # tokens whose keys and values lie together in the pool
LOGPROB_FLOOR = -9999.0  # JSON has no infinity
DRAW_VERSION = 1  # of how a random number picks a token. It is a part of each fingerprint
GREEDY_BELOW = 1e-5  # dividing by a smaller temperature could overflow

# (rows, vocabulary). The engine carries it from the runner to the sampler unopened.
Logits: TypeAlias = Any


@dataclass(slots=True)
class StatePlan:
    """What a span does with the state of recurrent layers, which cannot be cut back.

    Only settled tokens change it. The runner keeps the others' inputs, and the next span's start
    says how many of those held.
    """

    slot: int  # of the sequence's own state
    settled: int  # no later span of the sequence starts before this position
    origin: int | None = None  # for its first span: the slot of a snapshot at the span's start
    # Slots to copy the state to, by position: past the last span's `settled`, and up to this one's.
    snapshots: dict[int, int] = field(default_factory=dict)


# A step makes a Span, a Draw and a Token for each user. Frozen, they take thrice as long to make.
@dataclass(slots=True)
class Span:
    """One sequence's share of a step: a prompt chunk, or its newest token and any drafts."""

    sequence_id: int
    tokens: list[int]
    start: int  # the position of tokens[0]; what the runner holds from here on is void
    blocks: list[int]  # position p lives in blocks[p // BLOCK_SIZE], at p % BLOCK_SIZE
    num_logits: int  # wanted for this many of the last tokens; 0 in the middle of a prompt
    num_prompt_tokens: int  # an encoder-decoder splits the sequence here
    window_blocks: list[int] = field(default_factory=list)  # the same, with `WindowBlocks`
    state: StatePlan | None = None  # with `StateSlots`. If None, it starts at 0 and saves no state
    is_long: bool = False  # see `Traits.long_after`
    pictures: Sequence[Picture] = ()  # all of the sequence's, in order

    @property
    def end(self) -> int:
        return self.start + len(self.tokens)


Step: TypeAlias = Sequence[Span]


@dataclass(frozen=True, slots=True)
class Traits:
    chunks: bool = True  # if not, only a span that starts at 0 may hold several tokens
    shares_prefixes: bool = True  # the blocks that one sequence filled can serve another
    rewinds: bool = True  # a span may start before the end of the one before
    scores_prompts: bool = True  # there are logits at the prompt's positions
    has_own_team: bool = False  # it computes on threads of its own, and not on torch's
    max_step_tokens: int = 1024  # a wish, which a runner that cannot chunk will see exceeded
    side: SidePool | None = None
    # LongRoPE: all keys of a sequence that is longer than this differ from those of a shorter one.
    long_after: int | None = None
    sees: bool = False  # it computes this model's `Span.pictures`. If not, a span must have none


class Runner(Protocol):
    name: str
    device: str
    precision: str  # as users read it: "bfloat16", "int8"
    arithmetic: str  # all else that may change the logits' bits: library, instruction set
    traits: Traits
    vocab_size: int  # the width of the logits, which may exceed the tokenizer's
    kv_bytes_per_token: int

    def allocate(self, num_blocks: int) -> None:
        """Make the pools, once, before the first step. Memory is touched only when used."""

    def run(self, step: Step) -> Logits:
        """Store each span's keys and values, and return the wanted logits, span after span.

        The caller may overwrite them, and is done with them before the next step. If it raises,
        the states in `StateSlots` are as they were.
        """

    def sample(self, logits: Logits, draws: "Sequence[Draw]") -> "list[Token | None]":
        """The `Sampler` for its logits."""

    def release(self, sequence_id: int) -> None:
        """Forget a sequence that ended or was preempted. It may be one that never ran."""


class Embedder(Protocol):
    """What a `Runner` is to a model that makes vectors. A classifier's is its one logit."""

    device: str
    precision: str
    has_own_team: bool  # as in `Traits`
    pads: bool  # each row of a batch costs as much as the longest
    max_batch_tokens: int  # padding included; a single row may have more

    def embed(self, rows: Sequence[Sequence[int]], leads: Sequence[int]) -> list[bytes]:
        """A little-endian float32 vector a row.

        A row's lead is so many of its first ids: a prompt that the pooling skips or, for a
        classifier, those of the first token type.
        """


@dataclass(frozen=True, slots=True)
class Sampling:
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 0  # below 1, no limit
    min_p: float = 0.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repetition_penalty: float = 1.0
    logit_bias: Mapping[int, float] = field(default_factory=dict)
    top_logprobs: int | None = None  # None asks for no logprobs at all

    @property
    def is_greedy(self) -> bool:
        return self.temperature < GREEDY_BELOW or self.top_k == 1

    @property
    def penalizes(self) -> bool:
        return bool(self.presence_penalty or self.frequency_penalty or self.repetition_penalty != 1)


@dataclass(slots=True)
class Draw:
    """What to do with one row of logits."""

    sampling: Sampling
    uniform: float = 0.0  # this position's random number, in [0, 1)
    prompt: Sequence[int] = ()  # `prompt` and `output` are given only where penalties need them
    output: Sequence[int] = ()
    mask: bytes | None = None  # a bit a token, least significant first; 1 allows it
    given: int | None = None  # score this token and sample none

    @property
    def key(self) -> int:
        """32 bits, from which each token gets a random number of its own."""
        return int(self.uniform * 2**32)


@dataclass(slots=True)
class Token:
    id: int
    logprob: float | None = None
    top: Sequence[tuple[int, float]] = ()
    is_overruled: bool = False  # the mask forbade the token that the model liked best


class Sampler(Protocol):
    def __call__(self, logits: Logits, draws: Sequence[Draw]) -> list[Token | None]:
        """One token a row, or None where the logits are not numbers.

        Logprobs are the model's own. The draw is after the repetition penalty, the other penalties,
        bias, mask, temperature, top_k, top_p and min_p. Of equal tokens, the lower id ranks first.
        """


class Constraint(Protocol):
    """What one sequence may say next. Lives on the engine's thread; raises GrammarError."""

    def mask(self) -> bytes | None:
        """The tokens allowed next, as in `Draw.mask`; None while anything goes."""

    def advance(self, token: int) -> None:
        """Take in a token that the mask allowed."""

    def rollback(self, num_tokens: int) -> None:
        """Undo that many calls of `advance`."""

    def expected(self) -> list[int]:
        """The tokens that must come next, or nearly must: a draft that seldom fails."""


def allows(mask: bytes, token: int) -> bool:
    byte, bit = divmod(token, 8)
    return bool(mask[byte] & (1 << bit))
