"""Questions about regular expressions, answered by the engine that will enforce them.

It never backtracks, so no pattern takes long on a text.
"""

import json
import re
from functools import cache, lru_cache
from typing import Any

from llguidance import LLMatcher, LLParserLimits, LLTokenizer, regex_to_lark

from adapters.errors import GrammarError

# Verbose errors quote the output. The rest is what the largest schemas that we take come to.
LIMITS = LLParserLimits(
    verbose_errors=False,
    max_items_in_row=10_000,
    initial_lexer_fuel=5_000_000,
    step_lexer_fuel=1_000_000,
)


def lark_regex(pattern: str) -> str:
    """A terminal for this pattern, in which `\\d` and `\\w` are ASCII, as in JSON Schema."""
    if (len(pattern) - len(pattern.rstrip("\\"))) % 2:  # llguidance would drop it
        raise GrammarError("the pattern ends in a lone backslash")
    return f"/{regex_to_lark(pattern, 'dw')}/"


def fullmatch(pattern: str, text: str) -> bool:
    matcher = _after(f"/{pattern}/", f"<{text}>")
    return matcher is not None and matcher.is_accepting()


@lru_cache(256)
def has_match(wanted: tuple[str, ...], unwanted: tuple[str, ...]) -> bool:
    """Whether any text matches all of the first and none of the second."""
    terms = [*(f"/{each}/" for each in wanted), *(f"~/{each}/" for each in unwanted)]
    return _after(" & ".join(terms), "<") is not None


def lark_numbers(schema: dict[str, Any]) -> str:
    """A rule's body for a schema of numbers. Only so can a grammar say "a multiple of 3"."""
    return f"%json {json.dumps(schema | {'x-guidance': {'whitespace_flexible': False}})}"


def fault_of_numbers(schema: dict[str, Any]) -> str:
    return summary(LLMatcher.validate_grammar(f"start: {lark_numbers(schema)}", limits=LIMITS))


def summary(error: str) -> str:
    """llguidance's reason, without the lines of our own grammar that it quotes."""
    lines = [line.strip() for line in error.splitlines()]
    reason = " ".join(line for line in lines if not line.partition("|")[0].strip().isdigit())
    return re.sub(r"^at \d+\(\d+\): ", "", reason)[:400].strip(" .^|")


def _after(terminal: str, text: str) -> LLMatcher | None:
    """None if no match starts with this text."""
    matcher, tokens = _matcher(terminal).deep_copy(), list(text.encode())
    is_taken = matcher.validate_tokens(tokens) == len(tokens) and matcher.consume_tokens(tokens)
    if matcher.is_error():
        _matcher.cache_clear()  # the copy shares its lexer
        raise GrammarError("a pattern is too complex")
    return matcher if is_taken else None


@lru_cache(64)
def _matcher(terminal: str) -> LLMatcher:
    # The brackets keep it from being empty, which a terminal cannot be.
    lark = f'start: TEXT | "!"\nTEXT: "<" ({terminal}) ">"'
    matcher = LLMatcher(byte_vocabulary(), lark, log_level=0, limits=LIMITS)
    if matcher.is_error():
        raise GrammarError(f"a pattern does not compile: {summary(matcher.get_error())[-120:]}")
    return matcher


@cache
def byte_vocabulary() -> LLTokenizer:
    return LLTokenizer("byte")
