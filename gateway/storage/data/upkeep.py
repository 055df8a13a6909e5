"""Transactions over every key's things: expiry, sweeping up after a kill, and handing out jobs."""

import shutil
import time
from dataclasses import dataclass

import msgspec

from gateway.storage.data.shelf import AT_ADDRESS, Transaction
from gateway.storage.data.things import KeptBatch, KeptStore, now, tag_of

MOST_AT_ONCE = 500  # deletions, so that requests wait little for the database


@dataclass(frozen=True)
class OpenJob:
    tenant: str
    thing: KeptBatch | KeptStore


def expire(transaction: Transaction, max_age_s: float | None) -> bool:
    """Returns whether there may be more to do."""
    sql, columns = transaction.database.execute, "tenant, parent, kind, id"
    oldest_ns = time.time_ns() - int(min(max_age_s, now()) * 1e9) if max_age_s else 0
    due = sql(
        f"SELECT {columns} FROM things WHERE expires_at <= ? UNION ALL "
        f"SELECT {columns} FROM things INDEXED BY by_age "
        "WHERE parent = '' AND changed_ns < ? AND worker IS NULL LIMIT ?",
        [now(), oldest_ns, MOST_AT_ONCE],
    ).fetchall()
    for address in due:
        transaction.remove(address)
    emptied = "SELECT number, tenant, id FROM things WHERE empties_at <= ?"
    for number, tenant, thing_id in sql(emptied, [now()]).fetchall():
        transaction.delete("tenant = ? AND parent = ?", tenant, thing_id)
        sql("UPDATE things SET empties_at = NULL WHERE number = ?", [number])
    return len(due) == MOST_AT_ONCE


def sweep(transaction: Transaction) -> None:
    """Deletes what a kill left: unfinished blobs, and those whose last thing was just deleted."""
    folder = transaction.folder
    named = transaction.database.execute("SELECT blob FROM things WHERE blob IS NOT NULL")
    for name in {path.name for path in folder.blobs.iterdir()} - {blob for (blob,) in named}:
        (folder.blobs / name).unlink(missing_ok=True)
    for dead in folder.roll_call()[1]:
        shutil.rmtree(dead, ignore_errors=True)


def open_jobs(transaction: Transaction) -> list[OpenJob]:
    """Those of this server, and of any that has stopped. The oldest comes first."""
    alive, dead = transaction.folder.roll_call()
    if dead:
        sweep(transaction)
    others = alive - {transaction.folder.server_id}
    rows = transaction.database.execute(
        "SELECT number, tenant, worker, body FROM things WHERE worker IS NOT NULL"
    )
    return [
        OpenJob(tenant, msgspec.json.decode(body, type=KeptBatch | KeptStore))
        for _, tenant, worker, body in sorted(rows)
        if worker not in others
    ]


def claim(transaction: Transaction, job: OpenJob) -> bool:
    """False if it has ended, or another server has taken it."""
    folder, sql = transaction.folder, transaction.database.execute
    address = job.tenant, "", tag_of(type(job.thing)), job.thing.id
    (worker,) = sql(f"SELECT worker FROM things WHERE {AT_ADDRESS}", address).fetchone() or [None]
    if worker == folder.server_id:
        return True
    if worker is None or worker in folder.roll_call()[0]:
        return False
    folder.move_in()
    sql(f"UPDATE things SET worker = ? WHERE {AT_ADDRESS}", [folder.server_id, *address])
    return True
