"""Grammars over a reply's text, enforced token by token with llguidance."""

import threading
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache

from llguidance import LLMatcher, LLTokenizer, TokenizerWrapper

from adapters.errors import GrammarError
from adapters.system.helpers import stop_if_abandoned
from adapters.text import layout
from adapters.text.regular import LIMITS, byte_vocabulary, summary
from adapters.text.tokenizers import Tokenizer

CACHED_GRAMMARS = 64
STACK_BYTES_PER_CHAR = 512
# Where a grammar leaves no choice, llguidance runs ahead through all of that text at once. Each
# matcher keeps some 40 bytes for a byte of it, and has it tokenized again for each mask.
MAX_FORCED_BYTES = 2_000_000  # of all the choices of one request together
FORCED_HORIZON = 1024  # characters that are tokenized; a step takes only the first few tokens
MAX_GUESSED_TOKENS = 32
LAYOUT_TOKENS = 64  # of the reply so far, from which its layout is learnt
CHECKED_AT_ONCE = 8  # bytes; a call holds the GIL, and under an ambiguous grammar each is slow
NOT_TEXT = b"\xff"  # llguidance's prefix for a token that no text in a grammar matches

_stack_size_lock = threading.Lock()


class Matcher:
    """One sequence's place in a grammar: an `adapters.runner.Constraint`."""

    def __init__(self, matcher: LLMatcher, num_choices: int, grammars: "Grammars") -> None:
        self._matcher, self._num_choices, self._grammars = matcher, num_choices, grammars
        self._tokens: list[int] = []
        self._check_forced()

    def copy(self) -> "Matcher":
        """Before it has advanced."""
        return Matcher(self._matcher.deep_copy(), self._num_choices, self._grammars)

    def mask(self) -> bytes:
        mask = self._matcher.compute_bitmask()
        self._check()
        self._check_forced()
        return mask

    def advance(self, token: int) -> None:
        self._matcher.consume_token(token)
        self._tokens.append(token)
        self._check()

    def rollback(self, num_tokens: int) -> None:
        self._matcher.rollback(num_tokens)
        del self._tokens[len(self._tokens) - num_tokens :]
        self._check()

    def expected(self) -> list[int]:
        tokens = self._matcher.compute_ff_tokens()
        if len(tokens) < MAX_GUESSED_TOKENS and (text := self._guess_past_layout()):
            # The last may join with what follows, and the step samples one token more anyway.
            tokens = self._grammars.tokenize(text)[:-1]
        self._check()
        return tokens

    def _guess_past_layout(self) -> bytes:
        """Dictated text, with guesses between its pieces. Empty if no guess leads to any."""
        matcher, tokenize = self._matcher, self._grammars.tokenize
        said = b"".join(map(self._grammars.tokenizer.token_bytes, self._tokens[-LAYOUT_TOKENS:]))
        text = dictated = matcher.compute_ff_bytes()
        kept, num_tokens = b"", matcher.try_consume_tokens(tokenize(text))
        while num_tokens < MAX_GUESSED_TOKENS:
            options = layout.guesses(said + text, is_dictated=bool(dictated))
            if not (guess := next(filter(self._can_take, options), None)):
                break
            num_tokens += matcher.try_consume_tokens(tokenize(guess))
            dictated = matcher.compute_ff_bytes()[:FORCED_HORIZON]
            if not dictated and not guess.startswith(b":"):  # it may be a comma in a sentence
                break
            num_tokens += matcher.try_consume_tokens(tokenize(dictated))
            kept = text = text + guess + dictated
        matcher.rollback(num_tokens)
        return kept

    def _can_take(self, text: bytes) -> bool:
        tokens = self._grammars.tokenize(text)
        return self._matcher.validate_tokens(tokens) == len(tokens)

    def _check_forced(self) -> None:
        most = MAX_FORCED_BYTES // self._num_choices
        if len(self._matcher.compute_ff_bytes()) > most:
            raise GrammarError(
                f"The format dictates more than {most} bytes in a row, which is the limit for "
                f"{self._num_choices} choices. Shorten that text, or ask for fewer choices"
            )

    def _check(self) -> None:
        if self._matcher.is_error():
            self._grammars.forget()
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
        self.tokenizer, self._width, self._hidden = tokenizer, width, hidden
        self._eos_ids = sorted(token for token in eos_ids if token < width)
        self._vocabulary: LLTokenizer | None = None  # made at first use
        self._lock = threading.Lock()
        self._compiled = lru_cache(CACHED_GRAMMARS)(self._compile)

    def start(self, lark: str, num_choices: int = 1) -> Matcher:
        """A matcher of its own, at the grammar's start. Blocks while a new grammar compiles."""
        return Matcher(self._compiled(lark).deep_copy(), num_choices, self)

    def forget(self) -> None:
        """A grammar's matchers share one lexer, and one that outgrows it spoils it for good."""
        self._compiled.cache_clear()

    def tokenize(self, data: bytes) -> list[int]:
        """Tokens that spell these bytes in the middle of a reply. Once a grammar has compiled."""
        assert self._vocabulary is not None
        return self._vocabulary.tokenize_bytes(data) if data else []

    def _compile(self, lark: str) -> LLMatcher:
        if not self._eos_ids:
            raise GrammarError("the model has no end-of-text token with which to finish")
        with self._lock:
            if self._vocabulary is None:
                pieces = _Pieces(self.tokenizer, self._width, self._eos_ids, self._hidden)
                self._vocabulary = LLTokenizer(TokenizerWrapper(pieces), eos_token=self._eos_ids)
        return _build_on_own_stack(self._vocabulary, lark)


class TextChecker:
    """A grammar with no model, for texts that are whole. Both methods block."""

    def __init__(self, lark: str) -> None:
        self._lark = lark
        self._matcher = _build_on_own_stack(byte_vocabulary(), lark)

    def allows(self, text: str) -> bool:
        matcher, data, is_taken = self._matcher.deep_copy(), text.encode(), True
        for start in range(0, len(data), CHECKED_AT_ONCE):
            stop_if_abandoned()
            tokens = list(data[start : start + CHECKED_AT_ONCE])
            if not (is_taken := matcher.try_consume_tokens(tokens) == len(tokens)):
                break
        if matcher.is_error():
            # The copy shares its lexer, and may have spoilt it.
            self._matcher = _build_on_own_stack(byte_vocabulary(), self._lark)
            raise GrammarError("The tool's grammar is too complex for this text. Simplify it.")
        return is_taken and matcher.is_accepting()


def _build_on_own_stack(vocabulary: LLTokenizer, lark: str) -> LLMatcher:
    """llguidance follows each rule by recursion, and an overflow would end the process. So it
    gets a thread whose stack grows with the grammar; only the pages that it uses are real."""
    with ThreadPoolExecutor(1, "grammar") as pool:
        with _stack_size_lock:
            usual = threading.stack_size((16 + (len(lark) * STACK_BYTES_PER_CHAR >> 20)) << 20)
            try:
                compiled = pool.submit(_build, vocabulary, lark)
            finally:
                threading.stack_size(usual)
        return compiled.result()


def _build(vocabulary: LLTokenizer, lark: str) -> LLMatcher:
    matcher = LLMatcher(vocabulary, lark, log_level=0, limits=LIMITS)
    matcher.compute_bitmask()  # some faults show only now, and the copies share the work
    if matcher.is_error():
        raise GrammarError(summary(matcher.get_error()))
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
