"""Frames and numbers the events of one response's stream."""

from collections.abc import Iterator

from gateway.api.http import sse
from gateway.api.http.errors import ErrorDetail
from gateway.api.openai.responses.items import Item
from gateway.api.openai.responses.response import Response


class Teller:
    def __init__(self, response: Response, num_events: int = 0) -> None:
        self.response, self.num_events = response, num_events

    def opening(self) -> Iterator[bytes]:
        yield self._of_response("created")
        if self.response.status == "queued":
            yield self._of_response("queued")
        self.response.status = "in_progress"
        yield self.ping()

    def ping(self) -> bytes:
        """A real event, since Codex gives up on a stream that has only comments."""
        return self._of_response("in_progress")

    def added(self, item: Item) -> bytes:
        self.response.output.append(item)
        return self.of_output("output_item.added", item=item)

    def done(self) -> bytes:
        return self.of_output("output_item.done", item=self.response.output[-1])

    def of_item(self, kind: str, **fields: object) -> bytes:
        return self.of_output(kind, item_id=self.response.output[-1].id, **fields)

    def of_output(self, kind: str, **fields: object) -> bytes:
        """About the latest item."""
        return self._frame(f"response.{kind}", output_index=len(self.response.output) - 1, **fields)

    def closing(self, error: ErrorDetail | None) -> Iterator[bytes]:
        if error:
            yield self.error(error)
        status = self.response.status
        yield self._of_response(
            "incomplete" if status == "cancelled" else status
        )  # it has no event

    def error(self, error: ErrorDetail) -> bytes:
        """The SDKs raise on the `error` key, and OpenAI's description has the others."""
        details = {"code": error.code, "message": error.message, "param": error.param}
        return self._frame("error", error=error, **details)

    def _of_response(self, kind: str) -> bytes:
        return self._frame(f"response.{kind}", response=self.response)

    def _frame(self, kind: str, **fields: object) -> bytes:
        self.num_events += 1
        return sse.frame({"type": kind, "sequence_number": self.num_events - 1, **fields}, kind)
