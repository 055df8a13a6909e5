"""The text that a model is calibrated on, as short sequences of tokens."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from adapters.errors import TemplateError
from adapters.text.clock import templates_see
from adapters.text.tokenizers import Tokenizer

OWN_TEXT = Path(__file__).with_name("calibration.txt")
# Short, since a sequence's first token is like no other, and calibration must see many of those.
PASSAGE_CHARS = 400
TODAY = datetime(2026, 1, 1)  # as a template sees it, so that the tokens are the same each day


def read_passages(tokenizer: Tokenizer, site_text: str = "") -> list[list[int]]:
    """A site's text adds to ours. Every other passage is a chat, if the template takes one."""
    texts = [*_cut(site_text), *_cut(OWN_TEXT.read_text("utf-8"))]
    passages = [
        _as_chat(tokenizer, text) if index % 2 else tokenizer.encode(text, add_special_tokens=True)
        for index, text in enumerate(texts)
    ]
    return [tokens for tokens in passages if tokens]


def _cut(text: str) -> Iterator[str]:
    """Short paragraphs go together, and long ones are cut."""
    paragraphs = (paragraph.strip() for paragraph in re.split(r"\n\s*\n", text))
    longest, passage = 2 * PASSAGE_CHARS, ""
    for paragraph in paragraphs:
        for start in range(0, len(paragraph), longest):
            passage += "\n\n" * bool(passage) + paragraph[start : start + longest]
            if len(passage) >= PASSAGE_CHARS:
                yield passage
                passage = ""
    if passage:
        yield passage


def _as_chat(tokenizer: Tokenizer, text: str) -> list[int]:
    middle = text.rfind(" ", 0, len(text) // 2) + 1
    turns = [
        {"role": "user", "content": text[:middle]},
        {"role": "assistant", "content": text[middle:]},
    ]
    with suppress(TemplateError), templates_see(TODAY):
        text = tokenizer.render(turns)
    return tokenizer.encode(text, add_special_tokens=True)
