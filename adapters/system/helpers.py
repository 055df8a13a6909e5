"""Runs blocking work on a helper thread, and lets it stop when no one waits for it any more.

A thread cannot be interrupted. So work that may take long calls `stop_if_abandoned` as it goes.
"""

import asyncio
import threading
from collections.abc import Callable
from contextvars import ContextVar, copy_context
from typing import TypeVar

T = TypeVar("T")

_abandoned: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)


async def in_helper(function: Callable[..., T], *arguments: object) -> T:
    """If this is cancelled, it waits for the thread to stop, so that its memory is free by then."""
    abandoned, context = threading.Event(), copy_context()
    context.run(_abandoned.set, abandoned)
    result = asyncio.get_running_loop().run_in_executor(None, context.run, function, *arguments)
    try:
        return await asyncio.shield(result)
    except asyncio.CancelledError:
        abandoned.set()
        await asyncio.wait([result])
        raise
    finally:
        del result  # an error's traceback holds this frame, which must not hold the error


def stop_if_abandoned() -> None:
    """Does nothing outside `in_helper`."""
    if (abandoned := _abandoned.get()) is not None and abandoned.is_set():
        raise asyncio.CancelledError
