"""What signals do to a server."""

import asyncio
import logging
import os
import signal
from collections.abc import Callable

from gateway.service.service import Service
from gateway.settings import Settings
from gateway.settings.errors import SettingsError

log = logging.getLogger(__name__)


def watch_signals(service: Service, read_again: Callable[[], Settings]) -> asyncio.Event:
    """Returns an event that is set when the server should stop."""
    loop, stop = asyncio.get_running_loop(), asyncio.Event()

    def on_stop(number: int, _frame: object) -> None:
        # A load cannot be cancelled, and there is nothing to drain yet. A second Ctrl-C insists.
        if service.status == "starting" or (stop.is_set() and number == signal.SIGINT):
            os._exit(0 if number == signal.SIGTERM else 130)
        loop.call_soon_threadsafe(stop.set)

    def reread_keys() -> None:
        try:
            service.keys.replace(read_again())
        except SettingsError as error:
            log.error("The old keys stay in force. %s", error)
        else:
            log.info("Read the keys again: %d in force.", len(service.keys))

    signal.signal(signal.SIGINT, on_stop)
    signal.signal(signal.SIGTERM, on_stop)
    if hasattr(signal, "SIGHUP"):
        loop.add_signal_handler(signal.SIGHUP, reread_keys)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])  # `cli.main` held it back
    return stop
