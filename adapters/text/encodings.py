"""tiktoken's encodings, built from bytes that the caller has read and checked."""

import hashlib
import importlib.util
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import tiktoken

from adapters.errors import AdapterError, LoadError
from adapters.text import pieces
from adapters.text.vocabulary import Vocabulary

STORAGE_URL = "https://openaipublic.blob.core.windows.net"


@dataclass(frozen=True)
class EncodingFile:
    """One of the six files that OpenAI publishes."""

    url_path: str
    sha256: str

    @property
    def name(self) -> str:
        return self.url_path.rpartition("/")[2]

    @property
    def url(self) -> str:
        return f"{STORAGE_URL}/{self.url_path}"

    @property
    def cache_name(self) -> str:
        """What tiktoken calls the file in its cache folder."""
        return hashlib.sha1(self.url.encode(), usedforsecurity=False).hexdigest()


FILES: dict[str, tuple[EncodingFile, ...]] = {
    "gpt2": (
        EncodingFile(
            "gpt-2/encodings/main/vocab.bpe",
            "1ce1664773c50f3e0cc8842619a93edc4624525b728b188a9e0be33b7726adc5",
        ),
        EncodingFile(
            "gpt-2/encodings/main/encoder.json",
            "196139668be63f3b5d6574427317ae82f612a97c5d1cdaf36ed2256dbf636783",
        ),
    ),
    **{
        name: (EncodingFile(f"encodings/{name}.tiktoken", sha256),)
        for name, sha256 in {
            "r50k_base": "306cd27f03c1a714eca7108e03d66b7dc042abe8c258b44c199a7ed9838dd930",
            "p50k_base": "94b5ca7dff4d00767bc256fdd1b27e5b17361d7b8a5f968547f9f23eb70d2069",
            "cl100k_base": "223921b76ee99bde995b7ff738513eef100fb51d18c93597a113bcffe865b2a7",
            "o200k_base": "446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d",
        }.items()
    },
}
# These two add special tokens to another encoding's file.
BASE_OF = {"p50k_edit": "p50k_base", "o200k_harmony": "o200k_base"}


class Encoding(Vocabulary):
    """It adds no special token, and text that spells one is encoded as text."""

    def __init__(self, name: str, contents: Mapping[EncodingFile, bytes]) -> None:
        self._tiktoken = tiktoken.Encoding(**_definition(name, contents))
        self.name = name
        self.vocab_size = self._tiktoken.n_vocab

    def encode_short(self, texts: Sequence[str], add_special_tokens: bool) -> list[list[int]]:
        return [self.encode_whole(text) for text in texts]

    def encode_long(self, text: str, add_special_tokens: bool) -> Iterator[list[int]]:
        return pieces.encode_long(text, self._locate)

    def encode_whole(self, text: str) -> list[int]:
        """In one go. tiktoken releases the GIL while it works."""
        try:
            return self._tiktoken.encode(text, disallowed_special=())
        except ValueError as error:  # its regular expression gives up on some very long runs
            raise AdapterError(
                f"{self.name} cannot split this text ({error}). "
                "Shorten its longest run of one kind of character, such as spaces."
            ) from error

    def decode(self, ids: Sequence[int]) -> str:
        return self._tiktoken.decode(ids)

    def has_token(self, token_id: int) -> bool:
        """The ids have gaps, between the ordinary tokens and the special ones."""
        try:
            self.token_bytes(token_id)
        except (KeyError, OverflowError):
            return False
        return True

    def token_bytes(self, token_id: int) -> bytes:
        return self._tiktoken.decode_single_token_bytes(token_id)

    @cached_property
    def longest_token(self) -> int:
        return max(map(len, self._tiktoken.token_byte_values()))

    def _locate(self, piece: str) -> pieces.Located:
        ids = self.encode_whole(piece)

        def start_of(index: int) -> int:
            return len(self._tiktoken.decode(ids[:index], errors="ignore"))

        return pieces.Located(ids, start_of)


def encoding_name_for(model: str) -> str | None:
    """The encoding of one of OpenAI's models; None for any other name."""
    try:
        return tiktoken.encoding_name_for_model(model)
    except KeyError:
        return None


def _definition(name: str, contents: Mapping[EncodingFile, bytes]) -> dict[str, Any]:
    """Run tiktoken's own recipe for the encoding, with its file reader replaced.

    That reader downloads with no timeout, and deletes files that it dislikes. It is replaced in
    private copies of the two modules, so other threads and other users of tiktoken see no change.
    """
    by_hash = {file.sha256: data for file, data in contents.items()}

    def read(url: str, expected_hash: str | None = None) -> bytes:
        if expected_hash not in by_hash:
            raise LoadError(
                f"The installed tiktoken wants a file that inhouse does not know ({url}). "
                "Upgrade inhouse."
            )
        return by_hash[expected_hash]

    loaders, recipes = _private_copy("tiktoken.load"), _private_copy("tiktoken_ext.openai_public")
    loaders["read_file_cached"] = loaders["read_file"] = read
    for key, value in list(recipes.items()):
        if getattr(value, "__module__", None) == "tiktoken.load":
            recipes[key] = loaders[key]
    return dict(recipes["ENCODING_CONSTRUCTORS"][name]())


def _private_copy(module_name: str) -> dict[str, Any]:
    """The globals of a fresh copy of a module, which `sys.modules` does not hold."""
    spec = importlib.util.find_spec(module_name)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return vars(module)
