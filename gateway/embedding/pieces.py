"""An embedding request's inputs, as pieces that fit the model's window."""

from collections.abc import Sequence

from adapters.checkpoint.recipe import Recipe
from adapters.text.encodings import Encoding
from adapters.text.tokenizers import Tokenizer
from gateway.assets.find.encodings import Encodings
from gateway.contract.errors import AssetError, InvalidRequest, SettingsError
from gateway.contract.requests import EmbeddingRequest
from gateway.engine.embedding import Piece
from gateway.settings import ModelSettings

Window = tuple[Piece, int]  # and how many tokens of the input it holds


class Cutter:
    def __init__(
        self,
        model: ModelSettings,
        recipe: Recipe,
        tokenizer: Tokenizer,
        encodings: Encodings,
        window: int,
    ) -> None:
        self._model, self._recipe, self._window = model, recipe, window
        self._tokenizer, self._encodings = tokenizer, encodings
        # The special tokens that go before and after a text, such as [CLS] and [SEP].
        bare, wrapped = tokenizer.encode("a", False), tokenizer.encode("a", True)
        start = wrapped.index(bare[0])
        self._head, self._tail = wrapped[:start], wrapped[start + len(bare) :]
        self._room = window - len(self._head) - len(self._tail)
        if self._room <= max(map(len, self._encode(["", *recipe.prompts.values()]))):
            raise SettingsError(
                f"{model.name}: a window of {window} tokens leaves no room for text beside the "
                "special tokens and the prompt. Raise max_context."
            )

    def cut(self, request: EmbeddingRequest) -> list[list[Window]]:
        """The windows of each input. It takes a while for a large request."""
        prompt = self._prompt(request.prompt_name)
        inputs = [self._readable(each) for each in request.inputs]
        # Together, because a prompt's last space belongs to the text's first token.
        texts = [prompt + each for each in inputs if isinstance(each, str)]
        prompt_ids, *encoded = self._encode([prompt, *texts])
        rows = iter(encoded)
        return [
            self._windows(
                index,
                next(rows) if isinstance(each, str) else prompt_ids + self._unwrap(each),
                prompt_ids,
            )
            for index, each in enumerate(inputs)
        ]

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

    def _readable(self, value: str | list[int]) -> str | list[int]:
        """Text, or the model's own ids. OpenAI's clients send cl100k_base ids to any model."""
        if isinstance(value, str):
            return value
        is_own = self._model.token_inputs == "model"
        reader = self._tokenizer if is_own else self._cl100k_base()
        for token_id in set(value):
            if not reader.has_token(token_id):
                raise InvalidRequest(
                    f"{token_id} is not a token id of "
                    f"{self._model.name if is_own else 'cl100k_base'}. Send text, or have the "
                    "operator set this model's token_inputs to the kind of ids that you send.",
                    param="input",
                )
        return value if is_own else reader.decode(value)

    def _cl100k_base(self) -> Encoding:
        try:
            return self._encodings.get("cl100k_base")
        except AssetError as error:
            raise InvalidRequest(
                f"Token ids are read as cl100k_base; text needs no encoding. {error.message}",
                param="input",
                code="encoding_not_found",
            ) from error

    def _encode(self, texts: Sequence[str]) -> list[list[int]]:
        if self._recipe.lowercases:
            texts = [text.lower() for text in texts]
        return self._tokenizer.encode_batch(texts, add_special_tokens=False)

    def _unwrap(self, ids: list[int]) -> list[int]:
        """Ids may come with their special tokens, as /tokenize gives them, or without."""
        if ids[: len(self._head)] == self._head:
            ids = ids[len(self._head) :]
        if self._tail and ids[-len(self._tail) :] == self._tail:
            ids = ids[: -len(self._tail)]
        return ids

    def _windows(self, index: int, ids: list[int], prompt_ids: list[int]) -> list[Window]:
        """`ids` begin with the prompt, and so does each window."""
        pools_all = self._recipe.pools_prompt or not prompt_ids
        num_unpooled = 0 if pools_all else len(self._head) + len(prompt_ids)
        if len(ids) <= self._room:
            return [(Piece(self._head + ids + self._tail or self._blank(), num_unpooled), 1)]
        if self._model.long_inputs == "refuse":
            raise self._too_long(index, len(ids) + self._window - self._room)
        start, size = self._head + ids[: len(prompt_ids)], self._room - len(prompt_ids)
        parts = (ids[at : at + size] for at in range(len(prompt_ids), len(ids), size))
        return [(Piece(start + part + self._tail, num_unpooled), len(part)) for part in parts]

    def _blank(self) -> list[int]:
        """A model needs a token, and some tokenizers give "" none. LangChain sends "" unasked."""
        if self._tokenizer.eos_id is None:
            raise InvalidRequest(
                f"An input has no tokens, and {self._model.name} needs one. Leave it out.",
                param="input",
            )
        return [self._tokenizer.eos_id]

    def _too_long(self, index: int, num_tokens: int) -> InvalidRequest:
        # LangChain and litellm match on the first sentence and on the code in the text.
        return InvalidRequest(
            f"This model's maximum context length is {self._window} tokens. However, input "
            f"{index} has {num_tokens} tokens. Split it, or have the operator set "
            'long_inputs = "average" for this model. (context_length_exceeded)',
            param="input",
            code="context_length_exceeded",
        )
