"""Sets the time that a chat template sees through `strftime_now`.

transformers has no way to pass one, since it turns any function among a template's variables into
a string. So the `datetime` that its own function asks is replaced, by one that a thread can stop.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import datetime
from typing import Any

_stopped_at: ContextVar[datetime | None] = ContextVar("stopped_at", default=None)


class _Clock(datetime):
    @classmethod
    def now(cls, tz: Any = None) -> Any:
        return _stopped_at.get() or datetime.now(tz)


@contextmanager
def templates_see(time: datetime | None) -> Iterator[None]:
    """They see its date and hour as written, and no zone. None leaves them the real clock."""
    from transformers.utils import chat_template_utils

    vars(chat_template_utils)["datetime"] = _Clock
    token = _stopped_at.set(time and time.replace(tzinfo=None))
    try:
        yield
    finally:
        _stopped_at.reset(token)
