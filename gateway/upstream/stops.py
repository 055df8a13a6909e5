"""Finds stop strings in one choice's text, for an engine that is not given them."""

from collections.abc import Iterator, Sequence

from gateway.contract.events import CallStarted, Event, Finished, Logprob, Text


class StopFinder:
    """Thoughts and calls are not searched. Once `found` is set, the choice is over."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._stops = stops
        self._held = ""  # what may be the start of a stop string
        self._logprobs: list[Logprob] = []  # of tokens whose text is not yet sent
        self._num_sent = 0
        self.found: str | None = None

    def read(self, event: Event) -> Iterator[Event]:
        if not self._stops:
            yield event
        elif isinstance(event, Text):
            yield from self._search(event)
        else:
            if isinstance(event, CallStarted | Finished) and (self._held or self._logprobs):
                yield Text(event.choice, self._held, self._logprobs)
                self._num_sent += len(self._held)
                self._held, self._logprobs = "", []
            yield event

    def _search(self, event: Text) -> Iterator[Event]:
        text = self._held + event.text
        self._logprobs += event.logprobs
        # The one that ends first wins, so the way that the text came in chunks cannot matter.
        hits = [(text.find(stop) + len(stop), stop) for stop in self._stops if stop in text]
        if hits:
            end, self.found = min(hits, key=lambda hit: (hit[0], -len(hit[1])))
            num_free = end - len(self.found)
        else:
            num_free = min(_start_of_partial(text, stop) for stop in self._stops)
        self._held = text[num_free:]
        self._num_sent += num_free
        due = [each for each in self._logprobs if each.offset < self._num_sent]
        self._logprobs = [each for each in self._logprobs if each.offset >= self._num_sent]
        if num_free or due:
            yield Text(event.choice, text[:num_free], due)
        if self.found:
            yield Finished(event.choice, "stop", self.found)


def _start_of_partial(text: str, stop: str) -> int:
    start = text.find(stop[0], max(0, len(text) - len(stop)))
    while start >= 0 and not stop.startswith(text[start:]):
        start = text.find(stop[0], start + 1)
    return len(text) if start < 0 else start
