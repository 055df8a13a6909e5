"""An embedding request's inputs, as pieces that fit the model's window."""

from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from adapters.checkpoint.recipe import Recipe
from adapters.text.pieces import Ids, collect
from adapters.text.tokenizers import Tokenizer
from gateway.contract.errors import InvalidRequest
from gateway.contract.requests import EmbeddingRequest
from gateway.contract.tasks import EXACT_TOKENS
from gateway.engine.embedding import Piece
from gateway.settings import ModelSettings
from gateway.settings.errors import SettingsError


@dataclass(frozen=True, slots=True)
class Window:
    """An input, or as much of a long one as the model takes."""

    input_index: int
    piece: Piece
    weight: int  # in the mean of its input's windows


class Cutter:
    def __init__(
        self, model: ModelSettings, recipe: Recipe, tokenizer: Tokenizer, window: int
    ) -> None:
        self._model, self._recipe, self._tokenizer, self._window = model, recipe, tokenizer, window
        self._head, self._tail = tokenizer.wrapping
        self._room = window - len(self._head) - len(self._tail)
        if self._room <= max(len(self._encode(text)) for text in ["", *recipe.prompts.values()]):
            raise SettingsError(
                f"{model.name}: a window of {window} tokens leaves no room for text beside the "
                "special tokens and the prompt. Raise max_context."
            )

    def cut(self, request: EmbeddingRequest) -> Iterator[Window]:
        """Tokenizes and checks every input, which blocks. Windows are made as they are taken."""
        prompt = self._prompt(request.prompt_name)
        prompt_ids = self._encode(prompt)
        refuses = self._model.long_inputs == "refuse"
        stop_after = max(self._window, EXACT_TOKENS) if refuses else None
        # Together, because a prompt's last space belongs to the text's first token.
        texts = (self._cased(prompt + each) for each in request.inputs if isinstance(each, str))
        encoded = self._tokenizer.encode_each(texts, add_special_tokens=False)
        rows: list[Ids] = []
        for index, each in enumerate(request.inputs):
            if isinstance(each, str):
                ids = collect(next(encoded), stop_after)
            else:
                ids = array("i", prompt_ids) + self._unwrap(each)
            if stop_after and len(ids) > self._room:
                raise self._too_long(index, len(ids), is_lower_bound=len(ids) > stop_after)
            rows.append(ids if ids or self._head or self._tail else self._blank())
        return (
            window
            for index, ids in enumerate(rows)
            for window in self._windows(index, ids, len(prompt_ids))
        )

    def _prompt(self, name: str | None) -> str:
        if name is None:
            return self._recipe.default_prompt
        if name not in self._recipe.prompts:
            names = ", ".join(self._recipe.prompts)
            cure = f"Use {names}." if names else "It has none: leave 'prompt_name' out."
            raise InvalidRequest(
                f"{self._model.name} has no prompt '{name[:200]}'. {cure}", param="prompt_name"
            )
        return self._recipe.prompts[name]

    def _cased(self, text: str) -> str:
        return text.lower() if self._recipe.lowercases else text

    def _encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(self._cased(text))

    def _unwrap(self, sent: Sequence[int]) -> Ids:
        """Ids may come with their special tokens, as /tokenize gives them, or without."""
        ids = array("i", sent)
        if list(ids[: len(self._head)]) == self._head:
            del ids[: len(self._head)]
        if self._tail and list(ids[-len(self._tail) :]) == self._tail:
            del ids[-len(self._tail) :]
        return ids

    def _windows(self, index: int, ids: Ids, num_prompt_tokens: int) -> Iterator[Window]:
        """`ids` begin with the prompt, and so does each window."""
        pools_all = self._recipe.pools_prompt or not num_prompt_tokens
        num_unpooled = 0 if pools_all else len(self._head) + num_prompt_tokens
        if len(ids) <= self._room:
            yield Window(index, Piece([*self._head, *ids, *self._tail], num_unpooled), weight=1)
            return
        start, size = [*self._head, *ids[:num_prompt_tokens]], self._room - num_prompt_tokens
        for position in range(num_prompt_tokens, len(ids), size):
            part = ids[position : position + size]
            yield Window(index, Piece([*start, *part, *self._tail], num_unpooled), len(part))

    def _blank(self) -> Ids:
        """A model needs a token, and some tokenizers give "" none. LangChain sends "" unasked."""
        if self._tokenizer.eos_id is None:
            raise InvalidRequest(
                f"An input has no tokens, and {self._model.name} needs one. Leave it out.",
                param="input",
            )
        return array("i", [self._tokenizer.eos_id])

    def _too_long(self, index: int, num_ids: int, is_lower_bound: bool) -> InvalidRequest:
        num_tokens = len(self._head) + num_ids + len(self._tail)
        # LangChain and litellm match on the first sentence and on the code in the text.
        return InvalidRequest(
            f"This model's maximum context length is {self._window} tokens. However, input "
            f"{index} has {'at least ' * is_lower_bound}{num_tokens} tokens. Split it, or have "
            'the operator set long_inputs = "average" for this model. (context_length_exceeded)',
            param="input",
            code="context_length_exceeded",
        )
