"""Guesses a sequence's next tokens from text that it has already seen."""

from collections.abc import Iterable

MAX_DRAFT = 17
GRAM_SIZES = (4, 3, 2)  # longest first
LEARNING_RATE = 0.12


def as_text(tokens: Iterable[int]) -> str:
    """A character a token. Such a string is small, and `rfind` searches it with no index."""
    return "".join(map(chr, tokens))


class Repeats:
    """Finds the latest tokens earlier in the text, and proposes what followed them there.

    Every guess is checked against the outcome, also one that was not sent. So it learns
    for free how far its guesses hold, and sends none where they do not.
    """

    def __init__(self, prompt: str, prediction: str) -> None:
        """Both are from `as_text`."""
        # The output comes last. Of equal n-grams the latest wins, so a prediction beats the prompt.
        self._text = prompt + prediction
        self._cursor = len(prompt) if prediction else None  # where the next token should lie
        self._matched = GRAM_SIZES[0]  # how many tokens before the cursor equal the latest ones
        # The share of guesses that held, by that number; the last is for all longer matches.
        self._hit_rates = [0.0, 0.0, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8]

    def observe(self, token: int) -> None:
        """Take in the next token of the output."""
        if self._cursor is not None:
            held, level = ord(self._text[self._cursor]) == token, self._level(self._matched)
            self._hit_rates[level] += LEARNING_RATE * (held - self._hit_rates[level])
            self._cursor = self._cursor + 1 if held else None
            self._matched += 1
        self._text += chr(token)
        if self._cursor is None:
            self._search()

    def propose(self, min_chance: float) -> list[int]:
        """As many tokens as have at least this chance of being kept."""
        if self._cursor is None:
            return []
        length, chance = 0, self._hit_rates[self._level(self._matched)]
        while chance >= min_chance and length < MAX_DRAFT:
            length += 1
            chance *= self._hit_rates[self._level(self._matched + length)]
        return list(map(ord, self._text[self._cursor : self._cursor + length]))

    def _level(self, num_matched: int) -> int:
        return min(num_matched, len(self._hit_rates) - 1)

    def _search(self) -> None:
        for size in GRAM_SIZES:
            # Short of the last token, so that a match has a successor.
            start = self._text.rfind(self._text[-size:], 0, -1)
            if start >= 0:
                self._cursor, self._matched = start + size, size
                return
