"""What goes around a query and a document, for each kind of reranker.

           lead                                              tail
BERT       [CLS] query [SEP]                     document    [SEP]
Qwen3      a request, the instruction, query     document    the start of an answer
"""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Protocol, TypeAlias

from adapters.checkpoint.reranker import QWEN3_REQUEST, Scoring
from adapters.text.tokenizers import Tokenizer
from gateway.contract.errors import unsupported

Runs: TypeAlias = Iterable[list[int]]  # a text's ids. It is tokenized only as far as they are taken

QWEN3_OPENING = (
    f"<|im_start|>system\n{QWEN3_REQUEST} and the Instruct provided. "
    'Note that the answer can only be "yes" or "no".<|im_end|>\n<|im_start|>user\n'
)
QWEN3_CLOSING = "<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"
QWEN3_INSTRUCTION = "Given a web search query, retrieve relevant passages that answer the query"


class PairFrame(Protocol):
    tail: list[int]
    has_token_types: bool  # what follows the lead is of the second type

    def lead(self, query: str, instruction: str | None) -> Runs:
        """All that comes before a document."""

    def documents(self, texts: Iterable[str]) -> Iterator[Runs]: ...


class TokenizerFrame:
    """The tokenizer's own template for a pair. It tokenizes each text apart, as this does."""

    def __init__(self, scoring: Scoring, tokenizer: Tokenizer) -> None:
        self._scoring, self._tokenizer = scoring, tokenizer
        self._head, self._middle, self.tail, self.has_token_types = tokenizer.pair_wrapping

    def lead(self, query: str, instruction: str | None) -> Runs:
        if instruction:
            raise unsupported("instruction", "this model was not trained on one. Leave it out")
        [runs] = self.documents([self._scoring.default_prompt + query])
        return chain([self._head], runs, [self._middle])

    def documents(self, texts: Iterable[str]) -> Iterator[Runs]:
        cased = map(str.lower, texts) if self._scoring.lowercases else texts
        return self._tokenizer.encode_each(cased, add_special_tokens=False)


class QuestionFrame:
    """Qwen3's prompt. A document that spells its control tokens cannot answer for the model."""

    has_token_types = False

    def __init__(self, scoring: Scoring, tokenizer: Tokenizer) -> None:
        self._marks = tokenizer.marks([QWEN3_OPENING, QWEN3_CLOSING])
        self._instruction = scoring.default_prompt or QWEN3_INSTRUCTION
        self._opening, self.tail = tokenizer.encode(QWEN3_OPENING), tokenizer.encode(QWEN3_CLOSING)

    def lead(self, query: str, instruction: str | None) -> Runs:
        text = f"<Instruct>: {instruction or self._instruction}\n<Query>: {query}\n<Document>:"
        return chain([self._opening], self._marks.encode_as_text(text, starts_text=True))

    def documents(self, texts: Iterable[str]) -> Iterator[Runs]:
        # The space after the colon belongs to the document's first token.
        return (self._marks.encode_as_text(f" {text}", starts_text=True) for text in texts)
