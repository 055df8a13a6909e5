"""How a log line looks, for a terminal or for a machine."""

import json
import logging
import sys
from datetime import UTC, datetime

from gateway.contract.errors import describe


class _ToStderr(logging.Handler):
    """Whatever `sys.stderr` is at the time: a server puts its `Outlet` there."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            sys.stderr.write(self.format(record) + "\n")
        except Exception:
            self.handleError(record)


_handler = _ToStderr()


class Formatter(logging.Formatter):
    """A record may carry `fields`, a dict. Tracebacks come without their messages."""

    def __init__(self, as_json: bool) -> None:
        super().__init__()
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        message, fields = record.getMessage(), getattr(record, "fields", {})
        if record.exc_info and record.exc_info[1]:
            # asyncio's own message spells the exception out on its later lines.
            message = f"{message.partition(chr(10))[0]}\n{describe(record.exc_info[1])}"
        time = datetime.fromtimestamp(record.created, UTC)
        if self._as_json:
            stamp = time.isoformat(timespec="milliseconds")
            head = {"time": stamp, "level": record.levelname.lower(), "message": message}
            return json.dumps(head | fields)
        if not fields:
            return message
        pairs = (f"{key}={value}" for key, value in fields.items())
        return " ".join([f"{time.astimezone():%Y-%m-%d %H:%M:%S}", *pairs])


def configure(as_json: bool = False) -> None:
    """It can be called again, once the settings are known."""
    _handler.setFormatter(Formatter(as_json))
    logging.basicConfig(level=logging.WARNING, handlers=[_handler])
    logging.captureWarnings(True)
    for package in ("gateway", "adapters"):
        logging.getLogger(package).setLevel(logging.INFO)
