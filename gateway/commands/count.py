"""Counts the tokens of a stream of text, for `inhouse count`."""

import codecs
import logging
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from adapters.system.threads import Threads
from adapters.text import pieces
from adapters.text.encodings import encoding_name_for
from gateway.assets.find.encodings import Encodings
from gateway.assets.find.models import locate
from gateway.contract.errors import InvalidRequest
from gateway.settings import ModelSettings, Settings, load_settings
from gateway.settings.errors import SettingsError

log = logging.getLogger(__name__)
CountTokens = Callable[[Iterable[str]], int]

BLOCK = 1 << 18
MARKS = (  # UTF-32's little-endian mark starts with UTF-16's, so it comes first
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# Places that no token of the seven encodings spans, and where a cut changes neither side: the end
# of a word before a space or line end, and the start of a word after a lone line end.
SAFE_CUT = re.compile(r"(?<=[^\W_])(?=[ \r\n])|(?<=\S\n)(?=[^\W_])")


def choose_counter(config: str | None, model: str | None, encoding: str | None) -> CountTokens:
    settings = load_settings(config)
    if encoding is not None:
        return encoding_counter(settings, encoding)
    if model is None:
        defaults = [*settings.encodings, *(entry.name for entry in settings.models)]
        if not defaults:
            raise SettingsError(
                "The config names nothing to count with. Add --encoding or --model."
            )
        log.info("Counting with %s.", defaults[0])
        if settings.encodings:
            return encoding_counter(settings, settings.encodings[0])
        return model_counter(settings, settings.models[0])

    for entry in settings.models:
        if model in (entry.name, entry.path, *entry.aliases):
            return model_counter(settings, entry)
    if not Path(model).is_dir() and (encoding := encoding_name_for(model)):
        log.info("Counting with %s, the encoding of OpenAI's %s.", encoding, model)
        return encoding_counter(settings, encoding)
    for entry in settings.models:
        if not Path(model).is_dir() and any(fnmatchcase(model, glob) for glob in entry.aliases):
            log.info("Counting with %s, which answers to %s.", entry.name, model)
            return model_counter(settings, entry)
    return model_counter(settings, load_settings(config, [model]).models[0])


def encoding_counter(settings: Settings, name: str) -> CountTokens:
    """Counts in pieces, on every core, so memory does not grow with the text."""
    encoding, threads = Encodings(settings).get(name), Threads(settings.threads).count

    def count(blocks: Iterable[str]) -> int:
        texts, total = cut_safely(blocks), 0
        with ThreadPoolExecutor(threads) as pool:
            while batch := list(islice(texts, 4 * threads)):
                total += sum(map(len, pool.map(encoding.encode_whole, batch)))
        return total

    return count


def model_counter(settings: Settings, model: ModelSettings) -> CountTokens:
    if not model.has_files:
        if model.tokenizer is None:
            raise SettingsError(f"{model.name} is an upstream model. Give it a `tokenizer`.")
        return encoding_counter(settings, model.tokenizer)
    folder = locate(settings, model, weights=False).read_checkpoint().folder
    from adapters.text.tokenizers import Tokenizer

    tokenizer = Tokenizer(folder, trust_remote_code=model.trust_remote_code)
    return lambda blocks: pieces.count(tokenizer.encode_runs("".join(blocks), False))


def cut_safely(blocks: Iterable[str]) -> Iterator[str]:
    held: list[str] = []
    for block in blocks:
        if cut := SAFE_CUT.search(block):
            yield "".join([*held, block[: cut.start()]])
            held = [block[cut.start() :]]
        else:
            held.append(block)
    yield "".join(held)


def decode_blocks(stream: BinaryIO) -> Iterator[str]:
    """The text without its byte order mark. Line ends stay as they are, and count."""
    block = stream.read(BLOCK)
    decoder = codecs.getincrementaldecoder(_text_encoding(block))()
    while True:
        try:
            text = decoder.decode(block, final=not block)
        except UnicodeError as error:
            raise InvalidRequest(
                "not UTF-8 or UTF-16 text. If it is text in another encoding, convert it, "
                "as with `iconv -f WINDOWS-1252 -t UTF-8`."
            ) from error
        if "\0" in text:
            raise InvalidRequest("not text: it holds NUL characters.")
        yield text
        if not block:
            return
        block = stream.read(BLOCK)


def _text_encoding(head: bytes) -> str:
    for mark, name in MARKS:
        if head.startswith(mark):
            return name
    # UTF-16 with no mark: ASCII's zero bytes are common, and nearly all fall on one side.
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) > max(len(head) / 20, 10 * min(even, odd)):
        name = "utf-16-be" if even > odd else "utf-16-le"
        if not re.search(r"[\x00-\x08\x0e-\x1a]", head.decode(name, "ignore")):
            return name
    return "utf-8-sig"
