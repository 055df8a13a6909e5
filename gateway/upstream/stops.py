"""Finds stop strings in one choice's text, for an engine that is not given them."""

from collections.abc import Iterator, Sequence

from gateway.contract.events import CallStarted, Event, Finished, Logprob, Text
from gateway.contract.scanner import Scanner


class StopFinder:
    """Thoughts and calls are not searched. Once `found` is set, the choice is over."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._scanner, self._has_stops = Scanner(stops), bool(stops)
        self._logprobs: list[Logprob] = []  # of tokens whose text is not yet sent
        self._num_sent = 0

    @property
    def found(self) -> str | None:
        return self._scanner.found

    def read(self, event: Event) -> Iterator[Event]:
        if isinstance(event, Text) and self._has_stops:
            self._logprobs += event.logprobs
            yield from self._send(event.choice, self._scanner.push(event.text))
            if self.found:
                yield Finished(event.choice, "stop", self.found)
            return
        if isinstance(event, CallStarted | Finished):
            yield from self._send(event.choice, self._scanner.flush(), is_last=True)
        yield event

    def _send(self, choice: int, text: str, is_last: bool = False) -> Iterator[Text]:
        self._num_sent += len(text)
        due = [each for each in self._logprobs if is_last or each.offset < self._num_sent]
        del self._logprobs[: len(due)]
        if text or due:
            yield Text(choice, text, due)
