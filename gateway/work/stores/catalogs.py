"""What a search needs of each store, kept in memory for the next one."""

import threading
from collections import OrderedDict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any, TypeVar

from gateway.search.pack import Pack
from gateway.storage.data.shelf import Shelf
from gateway.storage.data.things import KeptStoreFile

T = TypeVar("T", "Catalog", Pack)

FILE_BYTES = 2000  # that a file takes in a catalog


@dataclass(frozen=True)
class Catalog:
    """A store's completed files, pack by pack."""

    store_id: str
    stamp: tuple[int, int]
    files: list[KeptStoreFile]
    segments: list[Path]

    @property
    def num_bytes(self) -> int:
        return FILE_BYTES * len(self.files)

    @cached_property
    def segments_by_pack(self) -> dict[int, list[Path]]:
        groups = groupby(zip(self.files, self.segments, strict=True), lambda pair: pair[0].pack)
        return {number: [path for _, path in pairs] for number, pairs in groups}


class Catalogs:
    """Past `max_bytes`, what was used longest ago goes. A larger store is read at each search."""

    def __init__(self, max_bytes: int) -> None:
        self._free_bytes = max_bytes
        self._kept: OrderedDict[Hashable, tuple[object, Any]] = OrderedDict()  # version, value
        self._lock = threading.Lock()
        self._one_reader = threading.Lock()  # so that searches that come together read a pack once

    def of(self, store_id: str, shelf: Shelf) -> Catalog:
        stamp = shelf.census(KeptStoreFile, store_id).stamp

        def read() -> Catalog:
            files, _ = shelf.page(KeptStoreFile, store_id, status="completed")
            files.sort(key=lambda file: file.pack)
            return Catalog(store_id, stamp, files, list(map(shelf.path_of, files)))

        return self._find(store_id, stamp) or self._keep(store_id, stamp, read())

    def packs(self, catalog: Catalog) -> Iterator[Pack]:
        """It blocks."""
        for number, segments in catalog.segments_by_pack.items():
            key = catalog.store_id, number
            if (pack := self._find(key, segments)) is None:
                with self._one_reader:
                    pack = self._find(key, segments) or self._keep(
                        key, segments, Pack.read(segments)
                    )
            yield pack

    def _find(self, key: Hashable, version: object) -> Any:
        with self._lock:
            if key not in self._kept or self._kept[key][0] != version:
                return None
            value = self._kept.pop(key)[1]
            self._kept[key] = version, value  # this very one is quickest to compare next time
            return value

    def _keep(self, key: Hashable, version: object, value: T) -> T:
        with self._lock:
            if key in self._kept:
                self._free_bytes += self._kept.pop(key)[1].num_bytes
            self._kept[key] = version, value
            self._free_bytes -= value.num_bytes
            while self._free_bytes < 0:
                self._free_bytes += self._kept.popitem(last=False)[1][1].num_bytes
        return value
