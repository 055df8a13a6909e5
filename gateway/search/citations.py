"""Finds the passages that an answer's sentences take their words from.

A small model cannot be trusted to cite, and marks would break a JSON answer. So the text is left as
the model wrote it, and a citation can only point at a passage that the model was shown.
"""

import re
from collections.abc import Iterable, Iterator, Sequence

from gateway.search.chunks import SENTENCE_END
from gateway.search.terms import has_digit, is_unspaced, terms_of

NUMBERING = (
    r"[#*> -]{0,16}\d{1,2}[.)]\** "  # "1. ", "### 2. " or "**3.** ", which is the answer's own
)
NO_INITIAL = r"(?!(?<=[ .(][A-Za-z])\.)"  # the dots of "e.g." and "z. B." end nothing
SENTENCE = re.compile(rf"(?:{NUMBERING})?(\S.*?)(?:{NO_INITIAL}(?:{SENTENCE_END})|$)", re.MULTILINE)
LEAST_SHARE = 0.5  # of a sentence's weight, that a passage must have
NUMBER_WEIGHT = 3
ASKED_WEIGHT = 0.3  # of a term that the question had: "I found nothing on X" has no source
SHORTEST_WORD = 4  # shorter ones are mostly articles and the like


def sources_of(
    answer: str, passages: Sequence[str], questions: Iterable[str]
) -> Iterator[tuple[int, int]]:
    """Where a sentence ends, and which passage it is from. Of equals, the first is taken."""
    asked = {term for question in questions for term in terms_of(question)}
    held = [set(terms_of(passage)) for passage in passages]
    for sentence in SENTENCE.finditer(answer) if passages else ():
        weights = {term: _weight(term, term in asked) for term in terms_of(sentence[1])}
        shares = [sum(weights[term] for term in weights.keys() & terms) for terms in held]
        if max(shares) >= LEAST_SHARE * sum(weights.values()) > 0:
            yield sentence.start() + len(sentence[0].rstrip()), shares.index(max(shares))


def _weight(term: str, was_asked: bool) -> float:
    is_word = len(term) >= (2 if is_unspaced(term) else SHORTEST_WORD)
    if was_asked:
        return ASKED_WEIGHT * (is_word or has_digit(term))
    return NUMBER_WEIGHT if has_digit(term) else is_word
