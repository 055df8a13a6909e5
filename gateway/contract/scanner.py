"""Finds stop strings and other markers in a text that arrives piece by piece."""

from collections.abc import Sequence


class Scanner:
    """Passes text on up to the first of some markers, holding back what may be the start of one."""

    def __init__(self, markers: Sequence[str]) -> None:
        self._markers = markers
        self._longest = max(map(len, markers), default=0)
        self._first_chars = {marker[0] for marker in markers}
        self.held = ""
        self.found: str | None = None  # once set, `held` is the text after it

    def push(self, text: str) -> str:
        assert self.found is None
        if not self._markers:
            return text
        text = self.held + text
        # The marker that ends first wins, so the way that text is split into tokens cannot matter.
        hits = [(at + len(m), at, m) for m in self._markers if (at := text.find(m)) >= 0]
        if hits:
            end, start, self.found = min(hits)
        else:
            end = start = self._start_of_partial(text)
        self.held = text[end:]
        return text[:start]

    def flush(self) -> str:
        """What was held back, and turned out to be no marker."""
        text, self.held = self.held, ""
        return "" if self.found else text

    def _start_of_partial(self, text: str) -> int:
        """Where the longest end of the text begins that a marker starts with."""
        for start in range(max(0, len(text) - self._longest + 1), len(text)):
            if text[start] in self._first_chars:
                end = text[start:]
                if any(marker.startswith(end) for marker in self._markers):
                    return start
        return len(text)
