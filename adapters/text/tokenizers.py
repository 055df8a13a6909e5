"""A model's own tokenizer and chat template.

transformers is imported when the first one is made, and torch only if it has no tokenizer.json.
"""

import hashlib
import inspect
import json
import re
import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from pathlib import Path
from typing import Any

from adapters.errors import LoadError, TemplateError

Json = Mapping[str, Any]

ROUND_TRIP = "the quick brown fox"
BYTE_TOKEN = re.compile(r"<0x([0-9A-F]{2})>")
# Byte-level BPE spells printable bytes as themselves, and the rest as characters from U+0100 on.
_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_HIDDEN = [byte for byte in range(256) if byte not in _PRINTABLE]
BYTE_OF = {chr(b): b for b in _PRINTABLE} | {chr(256 + i): b for i, b in enumerate(_HIDDEN)}

_huge_text_lock = threading.Lock()


class Tokenizer:
    """Safe under threads: nothing changes its truncation or padding once it is made."""

    def __init__(
        self, folder: Path, chat_template: str | None = None, trust_remote_code: bool = False
    ) -> None:
        self._hf = _load(folder, trust_remote_code)
        self.backend = self._hf.backend_tokenizer
        self.backend.no_truncation()
        self.backend.no_padding()
        if chat_template is not None:
            self._hf.chat_template = chat_template
        self.has_template = self._hf.chat_template is not None
        self.template_source = str(self._hf.chat_template or "")
        self.response_template: Json | None = getattr(self._hf, "response_template", None)
        self.bos_id: int | None = self._hf.bos_token_id
        self.eos_id: int | None = self._hf.eos_token_id

        added = self.backend.get_added_tokens_decoder()
        self.added: dict[int, str] = {index: token.content for index, token in added.items()}
        self.special_ids = frozenset(index for index, token in added.items() if token.special)
        self.vocab_size: int = max(
            self.backend.get_vocab_size(with_added_tokens=False), max(added, default=0) + 1
        )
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

    def encode(self, text: str, add_special_tokens: bool) -> list[int]:
        return self.encode_batch([text], add_special_tokens)[0]

    def encode_batch(self, texts: Sequence[str], add_special_tokens: bool) -> list[list[int]]:
        # Unlike `encode`, this releases the GIL.
        with _in_turn_if_huge(sum(map(len, texts))):
            encoded = self.backend.encode_batch_fast(texts, add_special_tokens=add_special_tokens)
            ids: list[list[int]] = [encoding.ids for encoding in encoded]
        if not add_special_tokens or self.bos_id is None:
            return ids
        # Text that already starts with BOS gets no second one.
        bos = self.backend.id_to_token(self.bos_id)
        return [
            row[1:] if text.startswith(bos) and row[:2] == [self.bos_id] * 2 else row
            for text, row in zip(texts, ids, strict=True)
        ]

    def decode(self, ids: Sequence[int]) -> str:
        return str(self.backend.decode(ids, skip_special_tokens=False))

    @cached_property
    def longest_token(self) -> int:
        """In characters."""
        return max(map(len, self.backend.get_vocab()))

    def digest(self) -> str:
        identity = f"{self.vocab_size} {sorted(self.added.items())} {self._hf.chat_template}"
        return hashlib.sha256(identity.encode()).hexdigest()

    def has_token(self, token_id: int) -> bool:
        return 0 <= token_id < 2**32 and self.backend.id_to_token(token_id) is not None

    def token_bytes(self, token_id: int) -> bytes:
        """What the token adds in the middle of a text; it may be part of a character."""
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

    def render(self, messages: Sequence[Json], **options: Any) -> str:
        """The template's text, for finding out how it behaves. Prompts take `encode_chat`."""
        return str(self._apply_template(messages, tokenize=False, **options))

    def encode_chat(self, messages: Sequence[Json], **options: Any) -> list[int]:
        """Render and tokenize. What users wrote stays text, even if it spells a control token."""
        with _in_turn_if_huge(sum(len(message.get("content") or "") for message in messages)):
            ids: list[int] = self._apply_template(
                self._mark_keys(messages),
                tokenize=True,
                return_dict=False,
                sanitize_control_tokens=True,
                **self._mark_keys(options),
            )
        # Some templates write the BOS that their model needs, and some leave it to the tokenizer.
        return ids if ids[: len(self._start)] == self._start else self._start + ids

    def _apply_template(self, messages: Sequence[Json], **options: Any) -> Any:
        try:
            return self._hf.apply_chat_template(list(messages), **options)
        except Exception as error:  # a template is a program, and can raise anything
            raise TemplateError(str(error)) from error

    def _mark_keys(self, value: Any) -> Any:
        """transformers protects the values of a dict; a schema's property names are keys."""
        from transformers.utils.chat_template_utils import mark_control_tokens

        if isinstance(value, Mapping):
            return {
                mark_control_tokens(key, self._added_pattern): self._mark_keys(item)
                for key, item in value.items()
            }
        if isinstance(value, list | tuple):
            return [self._mark_keys(item) for item in value]
        return value

    @cached_property
    def _added_pattern(self) -> re.Pattern[str]:
        return any_of(text for text in self.added.values() if not text.isspace())

    def parse_response(self, text: str, prefix: str, tools: Sequence[Json]) -> Json:
        """Read a reply by the `response_template` that the tokenizer declares."""
        try:
            return dict(self._hf.parse_response(text, prefix=prefix, tools=list(tools)))
        except Exception as error:
            raise TemplateError(str(error)) from error


def _in_turn_if_huge(num_chars: int) -> AbstractContextManager[object]:
    """Tokenizing takes about a hundred bytes a character, so a few huge texts could fill memory."""
    return _huge_text_lock if num_chars > 1_000_000 else nullcontext()


def any_of(texts: Iterable[str]) -> re.Pattern[str]:
    """A pattern for the longest of these texts; with none, it matches nothing."""
    return re.compile("|".join(map(re.escape, sorted(texts, key=len, reverse=True))) or "(?!)")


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
