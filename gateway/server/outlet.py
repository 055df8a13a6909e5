"""Standard error, made so that writing to it never blocks, even if no one reads it."""

import io
import logging
import os
import queue
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

log = logging.getLogger(__name__)

STDOUT, STDERR = 1, 2
MAX_WAITING = 4096  # writes; past this, new ones are dropped and their lines counted
LAST_WAIT_S = 1


class Outlet(io.TextIOBase):
    """Text waits in a queue for a thread of its own, which alone can be held up by a reader."""

    def __init__(self) -> None:
        self.num_dropped = 0
        self._queue: queue.Queue[tuple[int, str] | None] = queue.Queue(MAX_WAITING)
        self._thread = threading.Thread(target=self._run, name="log", daemon=True)
        self._thread.start()

    def write(self, text: str, descriptor: int = STDERR) -> int:
        try:
            self._queue.put_nowait((descriptor, text))
        except queue.Full:
            self.num_dropped += text.count("\n")
        return len(text)

    def fileno(self) -> int:
        return STDERR

    def finish(self) -> None:
        """Give what is waiting a moment to go out."""
        with suppress(queue.Full):
            self._queue.put(None, timeout=LAST_WAIT_S)
            self._thread.join(LAST_WAIT_S)

    def _run(self) -> None:
        num_reported = 0
        while item := self._queue.get():
            try:
                _write_all(*item)
            except OSError:  # the reader has gone, or the disk is full
                self.num_dropped += item[1].count("\n")
                continue
            if self.num_dropped > num_reported and self._queue.empty():
                num_new, num_reported = self.num_dropped - num_reported, self.num_dropped
                log.warning("Dropped %d lines of this log while it could not be written.", num_new)


def _write_all(descriptor: int, text: str) -> None:
    """Not through Python's own stream, whose lock a blocked thread would hold at exit."""
    data = text.encode(errors="backslashreplace")
    while data:
        data = data[os.write(descriptor, data) :]


@contextmanager
def as_stderr() -> Iterator[Outlet]:
    """Libraries that write to `sys.stderr` themselves go through it too."""
    outlet, usual = Outlet(), sys.stderr
    sys.stderr = outlet
    try:
        yield outlet
    finally:
        sys.stderr = usual
        outlet.finish()
