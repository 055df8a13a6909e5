"""A request for several choices as one request for each, and their events as one stream."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import aclosing

from msgspec.structs import astuple, replace

from gateway.contract.events import Accepted, Event, Events, Usage
from gateway.contract.requests import Prompts, Request

MOST_AT_ONCE = 8  # so that one request does not fill the engine's queue


def split(request: Request) -> list[Request]:
    """In the order of the choices. A prompt's choices get different seeds, or they would agree."""
    source, seed = request.input, request.seed
    inputs = [source]
    if isinstance(source, Prompts):
        inputs = [replace(source, prompts=[prompt]) for prompt in source.prompts]
    return [
        replace(request, input=each, n=1, seed=None if seed is None else seed + index)
        for each in inputs
        for index in range(request.n)
    ]


async def merge(streams: Sequence[Events], n: int) -> Events:
    """Each stream is one choice's. The first is accepted or refused for them all."""
    queue: asyncio.Queue[Event | Exception] = asyncio.Queue(MOST_AT_ONCE)
    waiting = iter(enumerate(streams))
    usages: list[Usage] = []
    async with aclosing(streams[0]):
        yield await anext(streams[0])
        num_readers = min(MOST_AT_ONCE, len(streams))
        readers = [asyncio.create_task(_read(waiting, n, queue)) for _ in range(num_readers)]
        try:
            while len(usages) < len(streams):
                event = await queue.get()
                if isinstance(event, Exception):
                    raise event
                if isinstance(event, Usage):
                    usages.append(event)
                else:
                    yield event
        finally:
            for reader in readers:
                reader.cancel()
            await asyncio.wait(readers)
    yield Usage(*map(sum, zip(*map(astuple, usages), strict=True)))


async def _read(
    waiting: Iterator[tuple[int, Events]], n: int, queue: asyncio.Queue[Event | Exception]
) -> None:
    try:
        for index, stream in waiting:
            async with aclosing(stream):
                async for event in stream:
                    if isinstance(event, Usage):  # a prompt is counted once, with its first choice
                        repeated = replace(event, prompt_tokens=0, cached_tokens=0)
                        await queue.put(repeated if index % n else event)
                    elif not isinstance(event, Accepted):
                        await queue.put(replace(event, choice=index))
    except Exception as error:
        await queue.put(error)
