"""The job of a vector store: it reads, cuts and embeds each file that is `in_progress`.

A file's index and its status are stored in one transaction. So a kill loses only the work on the
files that were under way, and they start again.
"""

import asyncio
import logging
from collections import defaultdict
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from adapters.errors import AdapterError, MediaError, UnreadFormat
from adapters.media.prose import Prose, read_prose
from adapters.media.verdicts import Bounds
from adapters.system.helpers import in_helper
from gateway.contract.errors import (
    GatewayError,
    GenerationFailed,
    describe,
)
from gateway.search.chunks import cut, without_repeats
from gateway.search.pack import PACK_CHUNKS
from gateway.search.segment import SegmentWriter
from gateway.service.caller import Caller
from gateway.service.service import Service
from gateway.storage.data.incoming import Incoming
from gateway.storage.data.shelf import Shelf, Stretch
from gateway.storage.data.things import (
    IndexingFault,
    KeptFile,
    KeptStore,
    KeptStoreFile,
)
from gateway.work.patience import patiently
from gateway.work.stores.embedder import StoreEmbedder

log = logging.getLogger(__name__)

FILES_AT_ONCE = 2  # of a key: one is read while the other is embedded
CHUNKS_AT_ONCE = 64
MOST_UNREAD = 0.1  # of a PDF's pages, such as its cover
MAX_NAMED_PAGES = 20


class Superseded(Exception):
    """The file has been deleted, cancelled or added anew meanwhile."""


class Indexer:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._gates = defaultdict[str, asyncio.Semaphore](lambda: asyncio.Semaphore(FILES_AT_ONCE))

    async def run(self, caller: Caller, store: KeptStore) -> None:
        depot = self._service.depot
        while files := await depot.run(caller.key, partial(_pending_or_done, store.id)):
            async with asyncio.TaskGroup() as group:
                for file in files:
                    group.create_task(
                        self._in_turn(FileIndexing(self._service, caller, store, file))
                    )

    async def _in_turn(self, indexing: "FileIndexing") -> None:
        async with self._gates[indexing.caller.key.name]:
            await indexing.run()


def _pending_or_done(store_id: str, shelf: Shelf) -> list[KeptStoreFile]:
    files, _ = shelf.page(KeptStoreFile, store_id, Stretch(limit=32), status="in_progress")
    if not files and (store := shelf.find(KeptStore, store_id)):
        store.is_job = False
        shelf.save(store)
    return files


class FileIndexing:
    def __init__(
        self, service: Service, caller: Caller, store: KeptStore, file: KeptStoreFile
    ) -> None:
        self._service, self.caller, self._store, self._file = service, caller, store, file
        self._transact = partial(service.depot.run, caller.key)

    async def run(self) -> None:
        try:
            await self._index()
        except Superseded:
            pass
        except Exception as error:
            await patiently(partial(self._transact, partial(self._fail, _fault_of(error))))

    async def _index(self) -> None:
        prose = await in_helper(self._read, await patiently(partial(self._transact, self._source)))
        notice = _check(prose)
        await patiently(partial(self._embed_and_keep, prose.text, notice))

    def _read(self, path: Path) -> Prose:
        limits = self._service.settings.limits
        bounds = Bounds(
            max_pixels=limits.max_pixels,
            max_pages=limits.max_pages,
            max_chars=limits.max_indexed_chars,
            chars_limit="max_indexed_chars",
        )
        return read_prose(path, self._file.filename, bounds, limits.decode_timeout)

    async def _embed_and_keep(self, text: str, notice: IndexingFault | None) -> None:
        embedder = StoreEmbedder(self._service, self.caller, self._store.embedder)
        chunking = embedder.fitted(self._file.chunking)
        sizes = chunking.max_chunk_size_tokens, chunking.chunk_overlap_tokens
        chunks = without_repeats(text, cut(text, *sizes, partial(embedder.count, side="passage")))

        async def embed(texts: list[str]) -> NDArray[np.float32]:
            await self._transact(self._current)
            return await embedder.embed(texts, "passage")

        await self._transact(self._current)
        async with self._service.depot.receiving(self.caller.key) as blob:
            segment = SegmentWriter(text, blob.write)
            while some := await in_helper(lambda: list(islice(chunks, CHUNKS_AT_ONCE))):
                vectors = await patiently(partial(embed, [text[chunk] for chunk in some]))
                await in_helper(segment.add, some, vectors)
            await in_helper(segment.finish)
            await in_helper(blob.seal)
            await self._transact(partial(self._complete, blob, segment.num_chunks, notice))

    def _current(self, shelf: Shelf) -> KeptStoreFile:
        """Its attributes may have changed."""
        file = shelf.find(KeptStoreFile, self._file.id, self._store.id)
        if file is None or file.status != "in_progress" or file.chunking != self._file.chunking:
            raise Superseded
        return file

    def _source(self, shelf: Shelf) -> Path:
        return shelf.path_of(shelf.get(KeptFile, self._current(shelf).id))

    def _complete(
        self, blob: Incoming, num_chunks: int, notice: IndexingFault | None, shelf: Shelf
    ) -> None:
        file, store = self._current(shelf), shelf.get(KeptStore, self._store.id)
        if store.pack_chunks + num_chunks > PACK_CHUNKS:
            store.pack, store.pack_chunks = store.pack + 1, 0
        store.pack_chunks += num_chunks
        file.status, file.fault, file.pack = "completed", notice, store.pack
        shelf.save(file, blob)
        shelf.save(store)

    def _fail(self, fault: IndexingFault, shelf: Shelf) -> None:
        with suppress(Superseded):
            file = self._current(shelf)
            file.status, file.fault = "failed", fault
            shelf.save(file)


def _check(prose: Prose) -> IndexingFault | None:
    """Raises unless nearly all of it could be read. Returns word of what could not."""
    unread = prose.unread_pages
    pages = ", ".join(map(str, unread[:MAX_NAMED_PAGES])) + " and more" * bool(
        unread[MAX_NAMED_PAGES:]
    )
    problem = f"has a scan or a picture in place of text on page {pages}"
    if len(unread) > MOST_UNREAD * prose.num_pages and (unread != [1] or prose.num_pages == 1):
        raise MediaError(f"{problem}. Add its text by OCR")
    if not prose.text.strip():
        raise MediaError("has no text")
    notice = f"The file {problem}, which is not searched. The rest is."
    return IndexingFault("invalid_file", notice) if unread else None


def _fault_of(error: Exception) -> IndexingFault:
    if isinstance(error, MediaError):
        is_unread = isinstance(error, UnreadFormat)
        return IndexingFault(
            "unsupported_file" if is_unread else "invalid_file", f"The file {error}."
        )
    if not isinstance(error, GatewayError | AdapterError | FileNotFoundError):
        log.error("Indexing a file failed.\n%s", describe(error))
        error = GenerationFailed.by(error)
    return IndexingFault("server_error", str(error))
