"""One key's things, for the length of one transaction. No method reaches those of another key."""

import sqlite3
import time
from collections import Counter, OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeAlias, TypeVar

import msgspec

from gateway.contract.errors import InvalidRequest, NotFound
from gateway.storage.data.database import PAGE_BYTES
from gateway.storage.data.folder import DataFolder
from gateway.storage.data.incoming import Incoming
from gateway.storage.data.things import Thing, tag_of

T = TypeVar("T", bound=Thing)
Address: TypeAlias = tuple[str, str, str, str]  # tenant, parent, kind and id

AT_ADDRESS = "tenant = ? AND parent = ? AND kind = ? AND id = ?"
MAX_GONE = 20_000


@dataclass
class Transaction:
    """What must be done to the folder if it commits, or undone if it does not."""

    database: sqlite3.Connection
    folder: DataFolder
    # Where deleted things stood. Clients delete what they list, and then ask for the next page.
    gone: OrderedDict[Address, int]
    taken: list[Path] = field(default_factory=list)  # blobs that it moved in
    let_go: set[str] = field(default_factory=set)  # blobs that it may have left with no name
    has_removed: bool = False
    needs_quota: bool = False

    def delete(self, condition: str, *values: object) -> None:
        self.has_removed = True
        rows = self.database.execute(f"DELETE FROM things WHERE {condition} RETURNING blob", values)
        self.let_go.update(blob for (blob,) in rows if blob)

    def remove(self, address: Address) -> None:
        tenant, parent, _, thing_id = address
        found = self.database.execute(f"SELECT number FROM things WHERE {AT_ADDRESS}", address)
        for (number,) in found.fetchall():
            self.gone[address] = number
            if len(self.gone) > MAX_GONE:
                self.gone.popitem(last=False)
        self.delete(AT_ADDRESS, *address)
        if not parent:  # a child's id is its own only among its siblings
            self.delete("tenant = ? AND parent = ?", tenant, thing_id)
            self.delete("source = ? AND +tenant = ?", thing_id, tenant)


@dataclass(frozen=True)
class Stretch:
    """A page of a list. The cursors are ids."""

    limit: int | None = None
    order: Literal["asc", "desc"] = "asc"
    after: str | None = None
    before: str | None = None


EVERYTHING = Stretch()


@dataclass(frozen=True)
class Census:
    by_status: Counter[str]
    num_bytes: int
    stamp: tuple[int, int]  # it differs once any of them has come, gone or changed


class Shelf:
    def __init__(self, transaction: Transaction, tenant: str) -> None:
        self._transaction, self._tenant = transaction, tenant
        self._sql, self._folder = transaction.database.execute, transaction.folder

    def find(self, kind: type[T], thing_id: str, parent: str = "") -> T | None:
        address = self._address(kind, thing_id, parent)
        row = self._sql(f"SELECT body FROM things WHERE {AT_ADDRESS}", address).fetchone()
        return row and msgspec.json.decode(row[0], type=kind)

    def get(self, kind: type[T], thing_id: str, parent: str = "", param: str | None = None) -> T:
        if (thing := self.find(kind, thing_id, parent)) is None:
            raise NotFound(
                f"No {kind.noun} has the id '{thing_id[:80]}'. It may have been deleted, or have "
                "expired.",
                param=param,
                code="not_found",
            )
        return thing

    def page(
        self,
        kind: type[T],
        parent: str = "",
        stretch: Stretch = EVERYTHING,
        *,
        status: str | None = None,
        group: str | None = None,
        ids: Sequence[str] | None = None,
    ) -> tuple[list[T], bool]:
        """In the order in which they were added, or against it; and whether there are more."""
        condition, values = self._among(kind, parent, ids, status=status, grouped=group)
        is_rising = stretch.order == "asc"
        for name, is_above in (("after", is_rising), ("before", not is_rising)):
            if cursor := getattr(stretch, name):
                condition += f" AND number {'>' if is_above else '<'} ?"
                values.append(self._number_of(kind, cursor, parent, name))
        looks_back = bool(stretch.before and not stretch.after)  # so its page ends at the cursor
        direction = "ASC" if is_rising != looks_back else "DESC"
        rows = self._sql(
            f"SELECT body FROM things WHERE {condition} ORDER BY number {direction} LIMIT ?",
            [*values, stretch.limit + 1 if stretch.limit else -1],
        ).fetchall()
        things = [msgspec.json.decode(body, type=kind) for (body,) in rows[: stretch.limit]]
        return things[::-1] if looks_back else things, len(rows) > len(things)

    def census(
        self, kind: type[Thing], parent: str = "", *, ids: Sequence[str] | None = None
    ) -> Census:
        condition, values = self._among(kind, parent, ids)
        rows = self._sql(
            "SELECT status, count(*), sum(num_bytes), max(changed_ns) FROM things "
            f"WHERE {condition} GROUP BY status",
            values,
        ).fetchall()
        by_status = Counter({status: count for status, count, _, _ in rows})
        stamp = by_status.total(), max((row[3] for row in rows), default=0)
        return Census(by_status, sum(row[2] for row in rows), stamp)

    def add(self, thing: Thing, blob: Incoming | None = None, is_owed: bool = False) -> None:
        """The transaction fails if it ends past the quota, unless the thing is owed to the key."""
        self._transaction.needs_quota |= not is_owed
        columns = self._columns(thing, blob)
        self._sql(
            f"INSERT INTO things (tenant, parent, kind, id, padding, {', '.join(columns)}) "
            f"VALUES (?, ?, ?, ?, zeroblob({PAGE_BYTES}){', ?' * len(columns)})",
            [*self._address_of(thing), *columns.values()],
        )

    def save(self, thing: Thing, blob: Incoming | None = None) -> None:
        """For one that this transaction has read. Only a new blob is held to the quota."""
        self._transaction.needs_quota |= blob is not None
        address = self._address_of(thing)
        [(old_blob, worker)] = self._sql(
            f"SELECT blob, worker FROM things WHERE {AT_ADDRESS}", address
        )
        columns = self._columns(thing, blob, worker)
        changes = ", ".join(f"{name} = ?" for name in columns)
        self._sql(f"UPDATE things SET {changes} WHERE {AT_ADDRESS}", [*columns.values(), *address])
        if old_blob and old_blob != thing.blob:
            self._transaction.let_go.add(old_blob)

    def remove(self, thing: Thing) -> None:
        """With its children, and what was made from it."""
        self._transaction.remove(self._address_of(thing))

    def empty(self, thing: Thing) -> None:
        """Removes its children."""
        self._transaction.delete("tenant = ? AND parent = ?", self._tenant, thing.id)

    def path_of(self, thing: Thing) -> Path:
        """Of its blob. Outside the transaction, it may be gone at any time unless it is open."""
        assert thing.blob is not None
        return self._folder.blobs / thing.blob

    def usage(self) -> int:
        found = self._sql("SELECT num_bytes FROM usage WHERE tenant = ?", [self._tenant]).fetchone()
        return int(found[0]) if found else 0

    def _address(self, kind: type[Thing], thing_id: str, parent: str) -> Address:
        return self._tenant, parent, tag_of(kind), thing_id

    def _address_of(self, thing: Thing) -> Address:
        return self._address(type(thing), thing.id, thing.parent)

    def _among(
        self, kind: type[Thing], parent: str, ids: Sequence[str] | None, **columns: str | None
    ) -> tuple[str, list[Any]]:
        wanted = {"tenant": self._tenant, "parent": parent, "kind": tag_of(kind)}
        wanted |= {name: value for name, value in columns.items() if value}
        condition, values = " AND ".join(f"{name} = ?" for name in wanted), list(wanted.values())
        if ids is not None:
            condition += " AND id IN (SELECT value FROM json_each(?))"
            values.append(msgspec.json.encode(ids).decode())
        return condition, values

    def _number_of(self, kind: type[Thing], thing_id: str, parent: str, param: str) -> int:
        address = self._address(kind, thing_id, parent)
        row = self._sql(f"SELECT number FROM things WHERE {AT_ADDRESS}", address).fetchone()
        if (number := row[0] if row else self._transaction.gone.get(address)) is None:
            raise InvalidRequest(f"'{param}' must be an id from this list.", param=param)
        return int(number)

    def _columns(
        self, thing: Thing, blob: Incoming | None, worker: str | None = None
    ) -> dict[str, object]:
        """A new job is this server's, which has the models that it was checked against."""
        if blob:
            thing.blob, thing.blob_bytes = blob.name, blob.num_bytes
            self._transaction.taken.append(blob.path.rename(self.path_of(thing)))
        if thing.is_job and worker is None:
            self._folder.move_in()
            worker = self._folder.server_id
        body = msgspec.json.encode(thing)
        return {
            "source": thing.source or None,
            "status": thing.status,
            "grouped": thing.group,
            "blob": thing.blob,
            "num_bytes": PAGE_BYTES + len(body) + thing.blob_bytes,
            "changed_ns": time.time_ns(),
            "expires_at": thing.expires_at,
            "empties_at": thing.empties_at,
            "worker": worker if thing.is_job else None,
            "body": body,
        }
