"""Examines files and draws images, each time in a process apart. All of this blocks.

The private functions run in that process. They import the decoders, so the server never does.
"""

import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from typing import TYPE_CHECKING, Any, TypeVar, cast

from adapters.media.formats import format_of
from adapters.media.image import Image, Pixels
from adapters.media.isolation import POLL_S, isolated
from adapters.media.verdicts import Bounds, FileVerdict
from adapters.system.helpers import stop_if_abandoned

if TYPE_CHECKING:
    import PIL.Image

T = TypeVar("T")

MAX_PROCESSES = 4
_places = threading.Semaphore(MAX_PROCESSES)


def examine(
    files: Sequence[bytes], bounds: Bounds, timeout_s: float
) -> Generator[FileVerdict, None, None]:
    """One for each image or PDF. A MediaError is about the file whose turn it was."""
    return _in_turn(_verdicts, (files, bounds), cast(Any, FileVerdict), timeout_s)


def read_pixels(image: Image, timeout_s: float) -> Pixels:
    """Exactly `image.width` by `image.height` of them. Raises MediaError."""
    with closing(_in_turn(_pixels, (image,), Pixels, timeout_s)) as results:
        return next(results)


def redraw(images: Sequence[Image], timeout_s: float) -> Generator[bytes, None, None]:
    """The pixels of each as a PNG or a JPEG, for another server's decoder."""
    return _in_turn(_files, (images,), bytes, timeout_s)


def _in_turn(
    decoder: Callable[..., Iterator[T]],
    arguments: tuple[object, ...],
    kind: type[T],
    timeout_s: float,
) -> Generator[T, None, None]:
    while not _places.acquire(timeout=POLL_S):
        stop_if_abandoned()
    try:
        yield from isolated(decoder, arguments, kind, timeout_s)
    finally:
        _places.release()


def _verdicts(files: Sequence[bytes], bounds: Bounds) -> Iterator[FileVerdict]:
    for data in files:
        if format_of(data) == "PDF":
            from adapters.media import pdf

            yield pdf.examine(data, bounds)
        else:
            from adapters.media import raster

            yield raster.examine(data, bounds)


def _pixels(image: Image) -> Iterator[Pixels]:
    yield Pixels(image.width, image.height, _draw(image).tobytes())


def _files(images: Sequence[Image]) -> Iterator[bytes]:
    from adapters.media import raster

    return (raster.as_file(_draw(image)) for image in images)


def _draw(image: Image) -> "PIL.Image.Image":
    if image.page is None:
        from adapters.media import raster

        return raster.draw(image.data, image.width, image.height)
    from adapters.media import pdf

    return pdf.draw(image.data, image.page, image.width, image.height)
