"""Runs a decoder in a process of its own, so that a crash or a hang ends only its request.

Each call gets a fresh process, which has none of the server's environment or open files.
`child.py` is the other end.
"""

import os
import pickle
import subprocess
import sys
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import IO, TypeVar

import msgspec

from adapters.errors import MediaError
from adapters.media.child import HEADER, Frame
from adapters.system.helpers import stop_if_abandoned

T = TypeVar("T")

POLL_S = 0.05
KEPT_VARIABLES = ("LD_LIBRARY_PATH", "SYSTEMROOT")  # that Python itself may need


def isolated(
    decoder: Callable[..., Iterator[T]],
    arguments: tuple[object, ...],
    kind: type[T],
    timeout_s: float,
) -> Generator[T, None, None]:
    """What `decoder(*arguments)` yields, each item within `timeout_s` of being asked for.

    The decoder is a module's own function, and its items are what msgspec can carry. It runs
    ahead by one item at the most. This blocks, and closing it ends the process.
    """
    environment = {name: os.environ[name] for name in KEPT_VARIABLES if name in os.environ}
    environment |= {"PYTHONPATH": os.pathsep.join(sys.path), "OPENBLAS_NUM_THREADS": "1"}
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", "adapters.media.child"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,  # a library may quote the file there
        env=environment,
        start_new_session=True,  # Ctrl-C is for the server, which lets its requests finish
    )
    assert process.stdin and process.stdout
    with process, ThreadPoolExecutor(1) as pipes:
        try:
            _await(pipes.submit(_send, process.stdin, (decoder, arguments)), timeout_s)
            while True:
                frame, payload = _await(pipes.submit(_receive, process.stdout), timeout_s)
                if frame == Frame.END:
                    return
                if frame == Frame.REFUSAL:
                    raise MediaError(payload.decode())
                yield msgspec.msgpack.decode(payload, type=kind)
        finally:
            process.kill()


def _await(future: "Future[T]", timeout_s: float) -> T:
    deadline = time.monotonic() + timeout_s
    while not wait([future], POLL_S).done:
        stop_if_abandoned()
        if time.monotonic() > deadline:
            raise MediaError(
                f"takes longer to decode than limits.decode_timeout, {timeout_s:g} seconds. It "
                "may be damaged: save it again"
            )
    return future.result()


def _send(pipe: IO[bytes], call: object) -> None:
    with suppress(BrokenPipeError), pipe:  # `_receive` then finds that the process has died
        pickle.dump(call, pipe)


def _receive(pipe: IO[bytes]) -> tuple[int, bytes]:
    header = pipe.read(HEADER.size)
    if len(header) == HEADER.size:
        frame, size = HEADER.unpack(header)
        if len(payload := pipe.read(size)) == size:
            return frame, payload
    raise MediaError(
        "made its decoder crash. It may be damaged, or unpack to too much: save it again"
    )
