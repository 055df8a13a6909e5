"""Runs transactions on the data folder, one at a time. It makes the folder at its first use."""

import asyncio
import os
import sqlite3
from collections import OrderedDict, defaultdict
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from gateway.assets.store.reading import Store
from gateway.assets.store.streams import sync_folder
from gateway.contract.errors import InvalidRequest
from gateway.settings import KeySettings, Settings
from gateway.storage.data import upkeep
from gateway.storage.data.database import connect
from gateway.storage.data.faults import DiskFull, QuotaExceeded, disk_faults
from gateway.storage.data.folder import DataFolder
from gateway.storage.data.incoming import Incoming
from gateway.storage.data.shelf import Address, Shelf, Transaction

T = TypeVar("T")

NOT_A_KEEPER = (
    "This server is one of several (it has state_url) and has no data_dir, so it keeps no files, "
    "batches, vector stores or conversations. Send this request to the replica that has a data_dir."
)


def data_path(settings: Settings) -> Path | None:
    """None for a replica that was given none, since replicas must not each keep their own."""
    if settings.data_dir:
        return Path(settings.data_dir).expanduser().absolute()
    return None if settings.state_url else Store(settings).home / "data"


class Depot:
    """Any method raises `Unavailable` while the folder cannot be used, or the disk is full."""

    def __init__(self, settings: Settings) -> None:
        path, self._limits = data_path(settings), settings.limits
        self._folder = DataFolder(path) if path else None
        self._thread = ThreadPoolExecutor(1, "data")
        self._database: sqlite3.Connection | None = None
        self._gone: OrderedDict[Address, int] = OrderedDict()
        self._incoming: dict[str, set[Incoming]] = defaultdict(set)  # by tenant

    @property
    def exists(self) -> bool:
        # Unlike `Path.exists`, it raises nothing where the folder cannot be searched.
        return self._folder is not None and os.path.exists(self._folder.database)  # noqa: PTH110

    async def run(self, key: KeySettings, work: Callable[[Shelf], T]) -> T:
        """All that `work` changes is on the disk when this returns, and none of it if it raises.

        It runs on the database's thread, so it must be brief. It may be run twice.
        """

        def within_quota(transaction: Transaction) -> T:
            shelf = Shelf(transaction, key.name)
            result = work(shelf)
            if transaction.needs_quota and shelf.usage() > self.quota_of(key):
                raise QuotaExceeded(self.quota_of(key))
            return result

        return await self._transact(within_quota)

    @asynccontextmanager
    async def receiving(self, key: KeySettings, freed: int | None = 0) -> AsyncIterator[Incoming]:
        """A new blob, which is dropped at the end unless a transaction has taken it.

        Its transaction will free `freed` bytes. With None, it is not held to the quota.
        """
        quota, arriving = self.quota_of(key), self._incoming[key.name]

        def prepare(transaction: Transaction) -> tuple[Path, int]:
            transaction.folder.move_in()
            return transaction.folder.own, Shelf(transaction, key.name).usage()

        def check_quota() -> None:
            unkept = sum(each.num_bytes for each in list(arriving))
            if freed is not None and used + unkept - freed > quota:
                raise QuotaExceeded(quota)

        folder, used = await self._transact(prepare)
        with disk_faults():
            blob = Incoming(folder, check_quota)
        arriving.add(blob)
        try:
            yield blob
        finally:
            arriving.remove(blob)
            blob.discard()

    async def keep_up(self) -> list[upkeep.OpenJob]:
        """Call it now and then. It deletes what has expired, and lists the jobs to be done."""
        with suppress(DiskFull):
            await self._transact(partial(upkeep.expire, max_age_s=self._limits.max_data_age))
        await self._transact(lambda transaction: transaction.folder.keep_spare())
        return await self._transact(upkeep.open_jobs)

    async def claim(self, job: upkeep.OpenJob) -> bool:
        """If true, no other server works on the job for as long as this one runs."""
        return await self._transact(partial(upkeep.claim, job=job))

    def close(self) -> None:
        self._thread.submit(lambda: self._database.close() if self._database else None)
        self._thread.shutdown()
        if self._folder:
            self._folder.move_out()

    def quota_of(self, key: KeySettings) -> int:
        return self._limits.max_data if key.max_data is None else key.max_data

    async def _transact(self, work: Callable[[Transaction], T]) -> T:
        """If this is cancelled, it waits for the outcome, so that no blob is dropped under it."""
        outcome = asyncio.wrap_future(self._thread.submit(self._open_and_commit, work))
        try:
            return await asyncio.shield(outcome)
        except asyncio.CancelledError:
            await asyncio.wait([outcome])
            outcome.exception()  # or asyncio would log it as never retrieved
            raise

    def _open_and_commit(self, work: Callable[[Transaction], T]) -> T:
        if (folder := self._folder) is None:
            raise InvalidRequest(NOT_A_KEEPER, code="no_data_dir")
        if self._database is None:
            with disk_faults():
                folder.make()
                self._database = connect(folder.database, any(folder.blobs.iterdir()))
            self._open_and_commit(upkeep.sweep)
            with suppress(DiskFull):
                expire = partial(upkeep.expire, max_age_s=self._limits.max_data_age)
                while self._open_and_commit(expire):
                    pass
        transaction = Transaction(self._database, folder, self._gone)
        try:
            return _commit(transaction, work)
        except DiskFull:
            if transaction.taken or transaction.needs_quota or not transaction.has_removed:
                raise
        with folder.lending_spare():
            return _commit(Transaction(self._database, folder, self._gone), work)


def _commit(transaction: Transaction, work: Callable[[Transaction], T]) -> T:
    database, blobs = transaction.database, transaction.folder.blobs

    def drop_if_unnamed(names: list[str]) -> None:
        for name in names:
            if not database.execute("SELECT 1 FROM things WHERE blob = ?", [name]).fetchall():
                (blobs / name).unlink(missing_ok=True)

    with disk_faults():
        database.execute("BEGIN IMMEDIATE")
        try:
            result = work(transaction)
            if transaction.taken:
                sync_folder(blobs)
            database.execute("COMMIT")
        except BaseException:
            database.rollback()
            drop_if_unnamed([path.name for path in transaction.taken])
            raise
        if transaction.let_go:
            drop_if_unnamed(list(transaction.let_go))
            sync_folder(blobs)
    return result
