"""The process that `isolation.py` starts: one call comes in on stdin, and frames go out."""

import os
import pickle
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import IntEnum
from typing import IO

import msgspec

from adapters.errors import MediaError

HEADER = struct.Struct("<BI")  # a `Frame`, and the size of what follows
MAX_MEMORY = 3 * 1024**3  # bytes of address space


class Frame(IntEnum):
    ITEM = 0
    END = 1
    REFUSAL = 2  # a `MediaError`'s text


def main() -> None:
    out = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # a library that prints must not garble the frames
    _limit_resources()
    decoder, arguments = pickle.load(sys.stdin.buffer)
    try:
        for item in decoder(*arguments):
            _write(out, Frame.ITEM, msgspec.msgpack.encode(item))
    except MediaError as error:
        _write(out, Frame.REFUSAL, str(error).encode())
    except MemoryError:
        _write(out, Frame.REFUSAL, b"unpacks to more memory than a decoder may have. Send less")
    else:
        _write(out, Frame.END, b"")


@contextmanager
def memory_held_to(num_bytes: int) -> Iterator[None]:
    """For a decoder that needs far less than MAX_MEMORY."""
    if sys.platform != "linux":
        yield
        return
    import resource

    before, most = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (min(num_bytes, before), most))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, (before, most))


def _limit_resources() -> None:
    """It writes no file, so no core dump either, which would hold the user's data."""
    if sys.platform == "win32":
        return
    import resource

    limits = {resource.RLIMIT_AS: MAX_MEMORY, resource.RLIMIT_FSIZE: 0, resource.RLIMIT_CORE: 0}
    sys.dont_write_bytecode = True
    for name, most in limits.items():
        with suppress(ValueError, OSError):  # it is lower already, or macOS does not have it
            resource.setrlimit(name, (most, most))


def _write(out: IO[bytes], frame: Frame, payload: bytes) -> None:
    out.write(HEADER.pack(frame, len(payload)))
    out.write(payload)
    out.flush()


if __name__ == "__main__":
    main()
