"""Brings a tiktoken encoding into the store. Only bytes with the official SHA-256 are kept."""

import base64
import json
import logging
from contextlib import suppress

from huggingface_hub.utils import httpx  # type: ignore[attr-defined]

from adapters.text.encodings import FILES, STORAGE_URL, EncodingFile
from gateway.assets.fetch import network
from gateway.assets.fetch.hub import HubModel
from gateway.assets.find.encodings import MAX_FILE_SIZE, Contents, Encodings, base_name, identify
from gateway.assets.find.models import find_model
from gateway.assets.importing import add_encoding
from gateway.assets.store.change import changing
from gateway.assets.store.manifest import Manifest
from gateway.assets.store.reading import Store
from gateway.contract.errors import AssetError
from gateway.settings import ModelSettings, Settings

log = logging.getLogger(__name__)

GPT2, GRANITE = "openai-community/gpt2", "ibm-granite/granite-4.0-350m"
# A Hub file that holds the same vocabulary, and how many of its first tokens are the encoding's.
DONORS = {
    "vocab.bpe": (GPT2, "merges.txt", None),
    "encoder.json": (GPT2, "vocab.json", None),
    "r50k_base.tiktoken": (GPT2, "vocab.json", 50256),
    "p50k_base.tiktoken": (GPT2, "vocab.json", 50256),
    "cl100k_base.tiktoken": (GRANITE, "vocab.json", 100256),
    "o200k_base.tiktoken": None,
}


def pull_encoding(settings: Settings, name: str) -> Manifest:
    base = base_name(name)
    try:
        contents = Encodings(settings).contents(base)
    except AssetError:
        contents = _fetch(settings, base)
    with changing(Store(settings)) as change:
        return add_encoding(change, base, contents)


def _fetch(settings: Settings, base: str) -> Contents:
    try:
        return {file: _download(settings.tiktoken_url, file) for file in FILES[base]}
    except AssetError as error:
        problem = str(error)
    if all(DONORS[file.name] for file in FILES[base]):
        log.warning("%s\nRebuilding %s from a tokenizer of the Hub instead.", problem, base)
        try:
            return {file: _rebuild(settings, file) for file in FILES[base]}
        except AssetError as error:
            problem = str(error)
    raise AssetError(
        f"{problem}\nCannot get {base}. Set INHOUSE_TIKTOKEN_URL to a mirror, or download "
        f"{' and '.join(file.url for file in FILES[base])} elsewhere and `inhouse import` it."
    )


def _download(mirror: str | None, file: EncodingFile) -> bytes:
    """A mirror may keep OpenAI's paths, plain file names, or tiktoken's cache names."""
    root = (mirror or STORAGE_URL).rstrip("/")
    statuses = set()
    with httpx.Client() as client:
        for path in (file.url_path, file.name, file.cache_name) if mirror else (file.url_path,):
            with network.get(client, f"{root}/{path}", {}) as response:
                if not response.is_success:
                    statuses.add(str(response.status_code))
                    continue
                data = bytearray()
                for chunk in response.iter_bytes():
                    data += chunk
                    if len(data) > MAX_FILE_SIZE:
                        break
            return _official(file, bytes(data), network.shown(f"{root}/{path}"))
    answers = ", ".join(sorted(statuses))
    raise AssetError(f"{network.shown(root)} answered {answers} for {file.name}.")


def _rebuild(settings: Settings, file: EncodingFile) -> bytes:
    donor = DONORS[file.name]
    assert donor is not None
    model, path, num_tokens = donor
    data = _donor_file(settings, model, path)
    if num_tokens is not None:
        try:
            tokens = _tokens(json.loads(data))[:num_tokens]
        except (ValueError, KeyError) as error:
            raise AssetError(f"{path} of {model} is not a byte-level vocabulary.") from error
        ranks = list(enumerate(tokens))
        if file.name == "p50k_base.tiktoken":  # GPT-2's tokens, then runs of 2 to 25 spaces
            ranks += enumerate((b" " * length for length in range(2, 26)), start=50257)
        data = b"".join(b"%s %d\n" % (base64.b64encode(token), rank) for rank, token in ranks)
    return _official(file, data, f"The file rebuilt from {model}")


def _donor_file(settings: Settings, model: str, path: str) -> bytes:
    with suppress(AssetError, OSError):  # not on this machine
        folder = find_model(settings, ModelSettings(name=model, path=model), weights=False)
        return (folder / path).read_bytes()
    return HubModel(model).read(path)


def _tokens(vocabulary: dict[str, int]) -> list[bytes]:
    """Byte-level BPE spells printable bytes as themselves, and the rest from U+0100 on."""
    printable = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    hidden = [byte for byte in range(256) if byte not in printable]
    byte_of = {chr(b): b for b in printable} | {chr(256 + i): b for i, b in enumerate(hidden)}
    in_order = sorted(vocabulary, key=vocabulary.__getitem__)
    return [bytes(byte_of[char] for char in token) for token in in_order]


def _official(file: EncodingFile, data: bytes, origin: str) -> bytes:
    known = identify(data)
    if known is None or known[0] != file:
        raise AssetError(f"{origin} does not have the official SHA-256 of {file.name}.")
    return known[1]
