"""Hands a request's windows to the engine some at a time, so that its memory stays flat."""

import asyncio
from collections.abc import Iterator
from functools import partial

from gateway.contract.errors import GatewayError
from gateway.embedding.pieces import Window
from gateway.engine.embedding import EmbeddingEngine, Job, Outcome, Piece
from gateway.engine.worker import Worker

ROUND_TOKENS = 262_144  # of one request, in the engine at a time


def next_round(windows: Iterator[Window]) -> list[Window]:
    batch, num_tokens = [], 0
    for window in windows:
        batch.append(window)
        num_tokens += len(window.piece.ids)
        if num_tokens >= ROUND_TOKENS:
            break
    return batch


async def run_round(
    engine: EmbeddingEngine, worker: Worker, pieces: list[Piece], tenant: str, can_wait: bool
) -> list[bytes]:
    """A vector for each piece. Cancelling it cancels the work."""
    inbox: asyncio.Queue[Outcome] = asyncio.Queue(1)
    job = Job(pieces, tenant, inbox.put_nowait, can_wait)
    worker.send(engine, partial(engine.add, job))
    try:
        outcome = await inbox.get()
    finally:
        worker.send(engine, partial(engine.remove, job))
    if isinstance(outcome, GatewayError):
        raise outcome
    return outcome
