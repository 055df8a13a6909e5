"""Closes a thought that has used up its tokens, so that the model goes on to its answer."""

from collections.abc import Callable
from typing import Literal, NamedTuple

from adapters.runner import Constraint, allows
from adapters.text.tokenizers import Tokenizer
from gateway.generation.dialects.dialect import after_any_lead
from gateway.generation.dialects.shape import ReplyShape


class _Place(NamedTuple):
    phase: Literal["before", "inside", "after"]
    text: bytes = b""  # the last few bytes of that phase
    num_tokens: int = 0


class ThoughtBudget:
    """A `Constraint` that narrows a grammar's. A grammar counts characters, and not tokens."""

    def __init__(
        self,
        grammar: Constraint,
        shape: ReplyShape,
        tokenizer: Tokenizer,
        tokenize: Callable[[bytes], list[int]],
    ) -> None:
        assert shape.max_thought_tokens is not None
        self._grammar, self._tokenizer, self._tokenize = grammar, tokenizer, tokenize
        self._max_tokens, markers = shape.max_thought_tokens, shape.dialect.thought
        self._openings = [each.encode() for each in after_any_lead(markers.openings)]
        self._closing = markers.closing.rstrip().encode()
        self._places = [_Place("inside" if shape.thought == "open" else "before")]

    def mask(self) -> bytes | None:
        mask, closing = self._grammar.mask(), self._due()
        # The grammar does not allow it in the middle of a character.
        if mask is None or not closing or not allows(mask, closing[0]):
            return mask
        return (1 << closing[0]).to_bytes(len(mask), "little")

    def advance(self, token: int) -> None:
        self._grammar.advance(token)
        self._places.append(self._after(self._places[-1], self._tokenizer.token_bytes(token)))

    def rollback(self, num_tokens: int) -> None:
        self._grammar.rollback(num_tokens)
        del self._places[len(self._places) - num_tokens :]

    def expected(self) -> list[int]:
        return self._due() or self._grammar.expected()

    def _after(self, place: _Place, piece: bytes) -> _Place:
        text = place.text + piece
        if place.phase == "before":
            if opening := next(filter(text.startswith, self._openings), None):
                return _Place("inside", text.removeprefix(opening))
            if any(each.startswith(text) for each in self._openings):
                return _Place("before", text)
        elif place.phase == "inside" and self._closing.lstrip() not in text:
            return _Place("inside", text[-len(self._closing) :], place.num_tokens + 1)
        return _Place("after")

    def _due(self) -> list[int]:
        """The tokens that close the thought, if it is time to. The model may have begun them."""
        place = self._places[-1]
        if place.phase != "inside" or place.num_tokens < self._max_tokens:
            return []
        marker = self._closing.lstrip()
        for length in reversed(range(1, len(marker))):
            if place.text.endswith(marker[:length]):
                return self._tokenize(marker[length:])
        space = self._closing.removesuffix(marker)
        has_space = place.text.endswith(space)
        return self._tokenize(marker if has_space else self._closing)
