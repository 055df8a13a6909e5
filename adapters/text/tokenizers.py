"""A model's own tokenizer and chat template.

transformers is imported when the first one is made, and torch only if it has no tokenizer.json.
"""

import hashlib
import inspect
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

from adapters.errors import LoadError, TemplateError
from adapters.text import pieces
from adapters.text.marks import Marks
from adapters.text.vocabulary import Vocabulary

Json = Mapping[str, Any]

MAX_ERROR_CHARS = 1000  # a template's error may quote the whole conversation
ROUND_TRIP = "the quick brown fox"
BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")
# Byte-level BPE spells printable bytes as themselves, and the rest as characters from U+0100 on.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_HIDDEN = [byte for byte in range(256) if byte not in _PRINTABLE]
BYTE_OF = {chr(b): b for b in _PRINTABLE} | {chr(256 + i): b for i, b in enumerate(_HIDDEN)}


class Tokenizer(Vocabulary):
    """Nothing changes its truncation or padding once it is made, so threads can share it."""

    def __init__(
        self, folder: Path, chat_template: str | None = None, trust_remote_code: bool = False
    ) -> None:
        self._hf = _load(folder, trust_remote_code)
        self.backend = self._hf.backend_tokenizer
        self.backend.no_truncation()
        self.backend.no_padding()
        if chat_template is not None:
            self._hf.chat_template = chat_template
        elif self._hf.chat_template is None:
            self._hf.chat_template = _processor_template(folder)
        templates = self._hf.chat_template  # a model may have several, such as one for tools
        self.templates: str | dict[str, str] | None = templates
        self.has_template = templates is not None
        self.template_source = (
            "".join(templates.values()) if type(templates) is dict else templates or ""
        )
        self.response_template: Json | None = getattr(self._hf, "response_template", None)
        self.bos_id: int | None = self._hf.bos_token_id
        self.eos_id: int | None = self._hf.eos_token_id
        self.pad_id: int | None = self._hf.pad_token_id

        added = self.backend.get_added_tokens_decoder()
        self.added: dict[int, str] = {index: token.content for index, token in added.items()}
        self.special_ids = frozenset(index for index, token in added.items() if token.special)
        self.vocab_size = max(
            self.backend.get_vocab_size(with_added_tokens=False), max(added, default=0) + 1
        )
        self._is_unigram = type(self.backend.model).__name__ == "Unigram"
        decoder = self.backend.decoder
        self._decoder = "" if decoder is None else decoder.__getstate__().decode()
        self._bytes: dict[int, bytes] = {}
        self._anchor = self.encode("a", add_special_tokens=False)
        self._start = [i for i in self.encode("a", add_special_tokens=True)[:1] if i == self.bos_id]
        # What `apply_chat_template` would take for itself, and not pass on to the template.
        self.reserved_options = frozenset(
            {*inspect.signature(self._hf.apply_chat_template).parameters, "self", "messages"}
            | {"conversations", *self._hf.special_tokens_map}
        ) - {"documents"}

        if self.decode(self.encode(ROUND_TRIP, add_special_tokens=False)).strip() != ROUND_TRIP:
            raise LoadError(
                f"The tokenizer in {folder} does not give back the text that it encoded. "
                "Its tokenizer.json may be damaged; pull or import the model again."
            )

    def encode_short(self, texts: Sequence[str], add_special_tokens: bool) -> list[list[int]]:
        # Unlike the backend's `encode`, this releases the GIL.
        encoded = self.backend.encode_batch_fast(texts, add_special_tokens=add_special_tokens)
        rows: list[list[int]] = [encoding.ids for encoding in encoded]
        if not add_special_tokens:
            return rows
        return [self._with_one_bos(text, row) for text, row in zip(texts, rows, strict=True)]

    def encode_long(self, text: str, add_special_tokens: bool) -> Iterator[list[int]]:
        runs = pieces.encode_long(text, self._locate)
        if not add_special_tokens:
            return runs
        head, tail = self.wrapping
        return chain([self._with_one_bos(text, head + next(runs))], runs, [tail])

    @cached_property
    def wrapping(self) -> tuple[list[int], list[int]]:
        """The special tokens that go before and after a text, such as [CLS] and [SEP]."""
        wrapped = self.encode("a", add_special_tokens=True)
        start = wrapped.index(self._anchor[0])
        return wrapped[:start], wrapped[start + len(self._anchor) :]

    @cached_property
    def pair_wrapping(self) -> tuple[list[int], list[int], list[int], bool]:
        """Those before, between and after two texts; and whether the second has its own type."""
        pair = self.backend.encode("a", "a")
        first, second = pair.sequence_ids.index(0), pair.sequence_ids.index(1)
        length, ids = len(self._anchor), pair.ids
        inputs = self._hf.init_kwargs.get("model_input_names") or ["token_type_ids"]
        has_types = pair.type_ids[second] == 1 and "token_type_ids" in inputs
        return ids[:first], ids[first + length : second], ids[second + length :], has_types

    def _with_one_bos(self, text: str, ids: list[int]) -> list[int]:
        """Text that already starts with BOS gets no second one."""
        is_twice = ids[:2] == [self.bos_id] * 2
        return ids[1:] if is_twice and text.startswith(self._hf.bos_token) else ids

    def _locate(self, piece: str) -> pieces.Located:
        [encoding] = self.backend.encode_batch([piece], add_special_tokens=False)

        def start_of(index: int) -> int:
            return int(encoding.token_to_chars(index)[0])

        def word_start_of(index: int) -> int:
            return int(encoding.word_to_chars(encoding.token_to_word(index))[0])

        def is_misplaced(index: int) -> bool:
            """A byte that has no token is left out, and the rest of its word then starts early."""
            word = encoding.token_to_word(index)
            start, end = encoding.word_to_chars(word)
            next_start, _ = encoding.word_to_chars(word + 1) or (len(piece), None)
            return end - start > pieces.OVERLAP_CHARS // 4 and bool(piece[end:next_start].strip())

        whole_words = word_start_of if self._is_unigram else None
        return pieces.Located(encoding.ids, start_of, whole_words, is_misplaced)

    def decode(self, ids: Sequence[int]) -> str:
        return str(self.backend.decode(list(ids), skip_special_tokens=False))

    @cached_property
    def longest_token(self) -> int:
        return max(map(len, self.backend.get_vocab()))

    def digest(self) -> str:
        identity = f"{self.vocab_size} {sorted(self.added.items())} {self._hf.chat_template}"
        return hashlib.sha256(identity.encode()).hexdigest()

    def has_token(self, token_id: int) -> bool:
        return 0 <= token_id < 2**32 and self.backend.id_to_token(token_id) is not None

    def id_of(self, token: str) -> int | None:
        """`token` is spelled as in tokenizer.json."""
        token_id: int | None = self.backend.token_to_id(token)
        return token_id

    def token_bytes(self, token_id: int) -> bytes:
        if token_id not in self._bytes:
            self._bytes[token_id] = self._spell(token_id)
        return self._bytes[token_id]

    def first_token_bytes(self, token_id: int) -> bytes:
        """What the token adds at the start of a text, where SentencePiece drops its space."""
        piece = self.token_bytes(token_id)
        if piece.startswith(b" ") and not self.decode([token_id]).startswith(" "):
            return piece[1:]
        return piece

    def _spell(self, token_id: int) -> bytes:
        token: str | None = self.backend.id_to_token(token_id)
        if token is None:  # the logits can be wider than the vocabulary
            return b""
        if token_id in self.added:
            return token.encode()
        if '"ByteLevel"' in self._decoder and all(char in BYTE_OF for char in token):
            return bytes(BYTE_OF[char] for char in token)
        if '"ByteFallback"' in self._decoder and (found := BYTE_TOKEN.fullmatch(token)):
            return bytes.fromhex(found[1])
        before = self.decode(self._anchor)
        return self.decode([*self._anchor, token_id]).removeprefix(before).encode()

    def marks(self, markers: Sequence[str] = ()) -> Marks:
        """`markers` hold any control tokens that prompts have and that the template does not."""
        with _as_template_error():
            return Marks(self._hf, self, self.template_source, markers)

    def render(self, messages: Sequence[Json], **options: Any) -> str:
        with _as_template_error():
            return str(self._hf.apply_chat_template(list(messages), tokenize=False, **options))

    def encode_rendered(self, text: str, marks: Marks) -> Iterator[list[int]]:
        """What went through `marks.put` stays text, even if it spells a control token."""
        runs = filter(None, marks.encode(text))
        # Some templates write the BOS that their model needs, and some leave it to the tokenizer.
        first: list[int] = next(runs, [])
        yield first if first[: len(self._start)] == self._start else self._start + first
        yield from runs

    def parse_response(self, text: str, prefix: str, tools: Sequence[Json]) -> Json:
        """Read a reply by the `response_template` that the tokenizer declares."""
        with _as_template_error():
            return dict(self._hf.parse_response(text, prefix=prefix, tools=list(tools)))


@contextmanager
def _as_template_error() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # a template is a program, and can raise anything
        raise TemplateError(str(error)[:MAX_ERROR_CHARS]) from error


def _processor_template(folder: Path) -> str | None:
    """Models that also read images keep theirs in a file that tokenizers do not look at."""
    if not (file := folder / "chat_template.json").is_file():
        return None
    try:
        return str(json.loads(file.read_text("utf-8-sig"))["chat_template"])
    except (ValueError, LookupError, TypeError) as error:
        raise LoadError(
            f'{file} is not a JSON object with a "chat_template". Pull or import the model again.'
        ) from error


def _load(folder: Path, trust_remote_code: bool) -> Any:
    from transformers import PreTrainedTokenizerFast

    try:
        if (folder / "tokenizer.json").is_file():
            # The file as it was published: a model's tokenizer class may override parts of it.
            return PreTrainedTokenizerFast.from_pretrained(folder, local_files_only=True)
        from transformers import AutoTokenizer

        tokenizer = AutoTokenizer.from_pretrained(
            folder, local_files_only=True, trust_remote_code=trust_remote_code
        )
    except json.JSONDecodeError as error:
        raise LoadError(f"A tokenizer file in {folder} is damaged: {error}") from error
    except Exception as error:
        raise LoadError(f"Cannot load the tokenizer in {folder}: {error}") from error
    if not tokenizer.is_fast:
        raise LoadError(
            f"{folder} has no tokenizer.json, and its tokenizer cannot be converted to one. "
            "Use a copy of the model that has the file."
        )
    return tokenizer
