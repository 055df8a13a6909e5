"""Grammars over a reply's text, enforced token by token with llguidance."""

import json
import re
import threading
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache

from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper, regex_to_lark

from adapters.errors import GrammarError
from adapters.text.tokenizers import Tokenizer

CACHED_GRAMMARS = 64
STACK_BYTES_PER_CHAR = 512
# Where a grammar leaves no choice, llguidance runs ahead through all of that text at once. Each
# matcher keeps some 40 bytes for a byte of it, and has it tokenized again for each mask.
MAX_FORCED_BYTES = 2_000_000  # of all the choices of one request together
FORCED_HORIZON = 1024  # characters that are tokenized; a step takes only the first few tokens
NOT_TEXT = b"\xff"  # llguidance's prefix for a token that no text in a grammar matches
LIMITS = LLParserLimits(verbose_errors=False)  # verbose errors quote the output

_stack_size_lock = threading.Lock()


def lark_regex(pattern: str) -> str:
    """A terminal for this pattern, in which `\\d` and `\\w` are ASCII, as in JSON Schema."""
    if (len(pattern) - len(pattern.rstrip("\\"))) % 2:  # llguidance would drop it
        raise GrammarError("the pattern ends in a lone backslash")
    return f"/{regex_to_lark(pattern, 'dw')}/"


def is_enforceable_pattern(pattern: str) -> bool:
    """Whether llguidance compiles this as a JSON schema's `pattern`."""
    schema = json.dumps({"type": "string", "pattern": pattern})
    return not LLMatcher.validate_grammar(f"start: %json {schema}", limits=LIMITS)


class Matcher:
    """One sequence's place in a grammar: an `adapters.runner.Constraint`."""

    def __init__(self, matcher: LLMatcher, num_choices: int) -> None:
        self._matcher, self._num_choices = matcher, num_choices
        self._check_forced()

    def copy(self) -> "Matcher":
        return Matcher(self._matcher.deep_copy(), self._num_choices)

    def mask(self) -> bytes:
        mask = self._matcher.compute_bitmask()
        self._check()
        self._check_forced()
        return mask

    def advance(self, token: int) -> None:
        self._matcher.consume_token(token)
        self._check()

    def rollback(self, num_tokens: int) -> None:
        self._matcher.rollback(num_tokens)
        self._check()

    def forced(self) -> list[int]:
        tokens = self._matcher.compute_ff_tokens()
        self._check()
        return tokens

    def _check_forced(self) -> None:
        most = MAX_FORCED_BYTES // self._num_choices
        if len(self._matcher.compute_ff_bytes()) > most:
            raise GrammarError(
                f"The format dictates more than {most} bytes in a row, which is the limit for "
                f"{self._num_choices} choices. Shorten that text, or ask for fewer choices"
            )

    def _check(self) -> None:
        if self._matcher.is_error():
            raise GrammarError(
                "The grammar cannot go on from here: it is too complex, or needs a character "
                "that the model has no token for. Simplify the schema or pattern."
            )


class Grammars:
    """One model's compiler and cache. Safe under threads; compiling releases the GIL."""

    def __init__(
        self, tokenizer: Tokenizer, width: int, eos_ids: Collection[int], hidden: Collection[int]
    ) -> None:
        """`width` is that of the logits. No grammar allows a `hidden` token, except as its end."""
        self._tokenizer, self._width, self._hidden = tokenizer, width, hidden
        self._eos_ids = sorted(token for token in eos_ids if token < width)
        self._vocabulary: LLTokenizer | None = None  # made at first use
        self._lock = threading.Lock()
        self._compiled = lru_cache(CACHED_GRAMMARS)(self._compile)

    def start(self, lark: str, num_choices: int = 1) -> Matcher:
        """A matcher of its own, at the grammar's start. Blocks while a new grammar compiles."""
        return Matcher(self._compiled(lark).deep_copy(), num_choices)

    def _compile(self, lark: str) -> LLMatcher:
        if not self._eos_ids:
            raise GrammarError("the model has no end-of-text token with which to finish")
        with self._lock:
            if self._vocabulary is None:
                pieces = _Pieces(self._tokenizer, self._width, self._eos_ids, self._hidden)
                self._vocabulary = LLTokenizer(TokenizerWrapper(pieces), eos_token=self._eos_ids)
        # llguidance follows each $ref by recursion, and an overflow would end the process. So it
        # gets a thread whose stack grows with the grammar; only the pages that it uses are real.
        with ThreadPoolExecutor(1, "grammar") as pool:
            with _stack_size_lock:
                usual = threading.stack_size((16 + (len(lark) * STACK_BYTES_PER_CHAR >> 20)) << 20)
                try:
                    compiled = pool.submit(_build, self._vocabulary, lark)
                finally:
                    threading.stack_size(usual)
            return compiled.result()


def _build(vocabulary: LLTokenizer, lark: str) -> LLMatcher:
    matcher = LLMatcher(vocabulary, lark, log_level=0, limits=LIMITS)
    matcher.compute_bitmask()  # some faults show only now, and the copies share the work
    if matcher.is_error():
        raise GrammarError(_summary(matcher.get_error()))
    return matcher


class _Pieces:
    """The vocabulary as the client will read it.

    llguidance's own reader would make `<tool_call>` a token that no text matches. Here markup is
    text like any other, so a grammar holds whether it is written as one token or as many.
    """

    bos_token_id = None

    def __init__(
        self, tokenizer: Tokenizer, width: int, eos_ids: list[int], hidden: Collection[int]
    ) -> None:
        self._tokenizer = tokenizer
        self.eos_token_id = eos_ids[0]
        self.tokens = [tokenizer.token_bytes(token) for token in range(width)]
        for token, piece in enumerate(self.tokens):
            if not piece or token in hidden or token in eos_ids or piece.startswith(NOT_TEXT):
                self.tokens[token] = NOT_TEXT + b"<[%d]>" % token
        self._ids = {piece: token for token, piece in enumerate(self.tokens)}
        self._longest = max(map(len, self.tokens))

    def __call__(self, data: bytes) -> list[int]:
        """Tokens that spell exactly these bytes, in the middle of a text, up to the horizon."""
        text = data.decode()[:FORCED_HORIZON]
        data = text.encode()
        for anchor in ("", "\n"):  # SentencePiece puts a space before a text's first word
            skipped, ids = self._tokenizer.encode_short([anchor, anchor + text], False)
            ids = [token for token in ids[len(skipped) :] if token < len(self.tokens)]
            if b"".join(self.tokens[token] for token in ids) == data:
                return ids
        return self._longest_first(data)

    def _longest_first(self, data: bytes) -> list[int]:
        ids, start = [], 0
        while start < len(data):
            ends = range(min(len(data), start + self._longest), start, -1)
            end = next((end for end in ends if data[start:end] in self._ids), None)
            if end is None:
                break
            ids.append(self._ids[data[start:end]])
            start = end
        return ids


def _summary(error: str) -> str:
    """llguidance's reason, without the lines of our own grammar that it quotes."""
    lines = [line.strip() for line in error.splitlines()]
    reason = " ".join(line for line in lines if not line.partition("|")[0].strip().isdigit())
    reason = re.sub(r"Enable 'coerce_one_of'[^.]*", "", reason)  # callers cannot set it
    return re.sub(r"^at \d+\(\d+\): ", "", reason)[:400].strip(" .^|")
