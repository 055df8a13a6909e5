"""Runs blocking work on a helper thread, and lets it stop when no one waits for it any more.

A thread cannot be interrupted. So work that may take long calls `stop_if_abandoned` as it goes.
"""

import asyncio
import threading
from collections.abc import Callable
from contextlib import nullcontext
from contextvars import ContextVar, copy_context
from typing import TypeVar

T = TypeVar("T")

_abandoned: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)
_gate: ContextVar[asyncio.Semaphore | None] = ContextVar("gate", default=None)


def limit_helpers(gate: asyncio.Semaphore | None) -> None:
    """The calling task, and those that it starts, will hold `gate` while they use a thread."""
    _gate.set(gate)


async def in_helper(function: Callable[..., T], *arguments: object) -> T:
    """If this is cancelled, it waits for the thread to stop, so that its memory is free by then."""
    async with _gate.get() or nullcontext():
        return await _run(function, *arguments)


async def _run(function: Callable[..., T], *arguments: object) -> T:
    abandoned, context = threading.Event(), copy_context()
    context.run(_abandoned.set, abandoned)
    result = asyncio.get_running_loop().run_in_executor(None, context.run, function, *arguments)
    try:
        return await asyncio.shield(result)
    except asyncio.CancelledError:
        abandoned.set()
        await asyncio.wait([result])
        result.exception()  # or asyncio would log it as never retrieved
        raise
    finally:
        del result  # an error's traceback holds this frame, which must not hold the error


def stop_if_abandoned() -> None:
    """Does nothing outside `in_helper`."""
    if (abandoned := _abandoned.get()) is not None and abandoned.is_set():
        raise asyncio.CancelledError
