"""Searches vector stores: by vectors and keywords, and then by a reranker where one is served."""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, zip_longest

import numpy as np
from numpy.typing import NDArray

from adapters.system.helpers import in_helper
from gateway.contract.errors import InvalidRequest
from gateway.contract.ranking import RerankRequest
from gateway.search.chunks import cut
from gateway.search.filters import Filter
from gateway.search.scoring import Blend, Inquiry, best_chunks
from gateway.search.segment import DamagedSegment, SegmentReader
from gateway.service.caller import Caller
from gateway.service.service import Service
from gateway.storage.data.faults import DiskFull, unusable
from gateway.storage.data.shelf import Shelf
from gateway.storage.data.things import Attributes, KeptStore, now
from gateway.work.stores.catalogs import Catalog, Catalogs
from gateway.work.stores.embedder import StoreEmbedder

MAX_QUERIES, MAX_QUERY_CHARS, MAX_STORES = 16, 4096, 16
LEAST_CANDIDATES = 20  # for a reranker
TOUCH_AFTER_S = 60  # a store's last_active_at is written no more often
SEARCHES_AT_ONCE = 4


@dataclass(frozen=True, kw_only=True)
class Scope:
    """Where and how to search."""

    store_ids: Sequence[str]
    count: int
    filter: Filter | None = None
    threshold: float = 0
    reranks: bool = True
    weights: tuple[float, float] = (1, 1)  # of meaning, and of keywords
    param: str | None = None  # the field that names the stores


@dataclass(frozen=True)
class Passage:
    file_id: str
    filename: str
    attributes: Attributes
    text: str
    score: float


@dataclass(frozen=True)
class Findings:
    passages: list[Passage]  # the best first
    reranker: str | None  # if it had a part in the scores


class Searcher:
    def __init__(self, service: Service) -> None:
        self._service, self._catalogs = service, Catalogs(service.settings.limits.search_memory)
        self._gate = asyncio.Semaphore(SEARCHES_AT_ONCE)

    async def check(self, caller: Caller, scope: Scope) -> list[KeptStore]:
        """The stores, if they can be searched."""

        def get_all(shelf: Shelf) -> list[KeptStore]:
            return [
                active_store(shelf, each, scope.param) for each in dict.fromkeys(scope.store_ids)
            ]

        stores = await self._service.depot.run(caller.key, get_all)
        for store in stores:
            StoreEmbedder(self._service, caller, store.embedder)
        return stores

    async def search(self, caller: Caller, scope: Scope, queries: Sequence[str]) -> Findings:
        """The queries take turns at the results, so that each gets its best."""
        cards = [entry.card for entry in self._service.visible(caller)] if scope.reranks else []
        reranker = next((card.name for card in cards if "rerank" in card.tasks), None)
        count = max(LEAST_CANDIDATES, 2 * scope.count) if reranker else scope.count
        stores = await self.check(caller, scope)
        by_store = [
            await self._in_store(caller, replace(scope, count=count), store, queries)
            for store in stores
        ]
        by_query = [
            _distinct(_ranked(chain(*lists)))[:count] for lists in zip(*by_store, strict=True)
        ]
        if reranker:
            try:
                pairs = zip(queries, by_query, strict=True)
                by_query = [await self._rerank(caller, reranker, *pair) for pair in pairs]
            except InvalidRequest as error:
                if error.param != "query":
                    raise
                reranker = None  # the query would fill its window, and the reply says so
        in_turn = (each for rank in zip_longest(*by_query) for each in _ranked(filter(None, rank)))
        passages = _distinct(each for each in in_turn if each.score >= scope.threshold)
        return Findings(_ranked(passages[: scope.count]), reranker)

    async def _in_store(
        self, caller: Caller, scope: Scope, store: KeptStore, queries: Sequence[str]
    ) -> list[list[Passage]]:
        transact = partial(self._service.depot.run, caller.key)
        embedder = StoreEmbedder(self._service, caller, store.embedder)
        vectors = [await _vector_of(query, embedder) for query in queries]
        blend = Blend(embedder.unrelated, *(each / max(scope.weights) for each in scope.weights))
        if now() - store.last_active_at >= TOUCH_AFTER_S:
            with suppress(DiskFull):
                await transact(partial(_touch, store.id))
        failed_at = None
        while (catalog := await transact(partial(self._catalogs.of, store.id))).stamp != failed_at:
            inquiries = list(map(Inquiry, queries, vectors))
            try:
                async with self._gate:
                    return await in_helper(self._best, catalog, scope, inquiries, blend)
            except (OSError, DamagedSegment):  # as a rule, a file has just been deleted
                failed_at = catalog.stamp
        cure = "Add its files to a new store, or have the operator restore the folder."
        raise unusable(f"a part of the index of {store.id} is missing or damaged", cure)

    def _best(
        self, catalog: Catalog, scope: Scope, inquiries: list[Inquiry], blend: Blend
    ) -> list[list[Passage]]:
        allowed = [
            not scope.filter or scope.filter.allows(each.attributes) for each in catalog.files
        ]
        if not any(allowed):
            return [[] for _ in inquiries]

        def passage(number: int, chunk: int, score: float) -> Passage:
            file = catalog.files[number]
            with catalog.segments[number].open("rb") as segment:
                text = SegmentReader(segment).chunk(chunk)
            return Passage(file.id, file.filename, file.attributes, text, score)

        found = best_chunks(self._catalogs.packs(catalog), allowed, inquiries, blend, scope.count)
        return [[passage(*hit) for hit in hits] for hits in found]

    async def _rerank(
        self, caller: Caller, model: str, query: str, passages: list[Passage]
    ) -> list[Passage]:
        """Its score counts for half. By itself, it cannot tell a part number from the next one."""
        if not passages:
            return []
        texts = [each.text for each in passages]
        # A chunk that is past the reranker's window counts as its best part.
        request = RerankRequest(model=model, query=query, documents=texts, max_chunks_per_doc=1000)
        scores = (await self._service.rerank(caller.aside(), request)).scores
        return _ranked(
            replace(each, score=(each.score + score) / 2)
            for each, score in zip(passages, scores, strict=True)
        )


def active_store(shelf: Shelf, store_id: str, param: str | None = None) -> KeptStore:
    store = shelf.get(KeptStore, store_id, param=param)
    if store.is_emptied:
        raise InvalidRequest(
            f"The vector store '{store_id}' has expired, and its index is gone. Make a new one.",
            param=param,
            code="vector_store_expired",
        )
    return store


def _touch(store_id: str, shelf: Shelf) -> None:
    store = active_store(shelf, store_id)
    store.touch()
    shelf.save(store)


async def _vector_of(query: str, embedder: StoreEmbedder) -> NDArray[np.float32]:
    """A query that is past the window gets the mean of its parts."""
    parts = cut(query, embedder.room("query"), 0, partial(embedder.count, side="query"))
    texts = await in_helper(lambda: [query[part] for part in parts])
    vectors = await embedder.embed(texts, "query")
    mean: NDArray[np.float32] = np.average(vectors, 0, list(map(len, texts))).astype(np.float32)
    return mean / max(np.linalg.norm(mean), np.float32(1e-12))


def _ranked(passages: Iterable[Passage]) -> list[Passage]:
    return sorted(passages, key=lambda each: -each.score)


def _distinct(passages: Iterable[Passage]) -> list[Passage]:
    """Two stores may have one file, and two queries may find one chunk."""
    first: dict[tuple[str, str], Passage] = {}
    for each in passages:
        first.setdefault((each.file_id, each.text), each)
    return list(first.values())
