"""The SQLite file: its tables, and the settings that make a commit last and a deletion erase."""

import sqlite3
from pathlib import Path

from gateway.storage.data.faults import unusable

FORMAT_VERSION = 1
BUSY_TIMEOUT_S = 30  # for another server's transaction
# `secure_delete` zeroes what is deleted, but not the copies that SQLite leaves behind when it moves
# rows between pages. It never moves what a row has beyond one page. So each body comes after a page
# of padding, and pages are small.
PAGE_BYTES = 1024

SCHEMA = """
CREATE TABLE things (
    number INTEGER PRIMARY KEY AUTOINCREMENT,
    tenant TEXT NOT NULL,
    parent TEXT NOT NULL,
    kind TEXT NOT NULL,
    id TEXT NOT NULL,
    source TEXT,
    status TEXT NOT NULL,
    grouped TEXT NOT NULL,
    blob TEXT,
    num_bytes INTEGER NOT NULL,
    changed_ns INTEGER NOT NULL,
    expires_at INTEGER,
    empties_at INTEGER,
    worker TEXT,
    padding BLOB NOT NULL,
    body BLOB NOT NULL,
    UNIQUE (tenant, parent, kind, id)
);
CREATE INDEX in_order ON things (tenant, parent, kind);
CREATE INDEX by_status
    ON things (tenant, parent, kind, status, number, num_bytes, changed_ns);
CREATE INDEX by_source ON things (source) WHERE source IS NOT NULL;
CREATE INDEX by_blob ON things (blob) WHERE blob IS NOT NULL;
CREATE INDEX by_age ON things (changed_ns) WHERE parent = '';
CREATE INDEX by_expiry ON things (expires_at) WHERE expires_at IS NOT NULL;
CREATE INDEX by_emptying ON things (empties_at) WHERE empties_at IS NOT NULL;
CREATE INDEX jobs ON things (worker) WHERE worker IS NOT NULL;

CREATE TABLE usage (tenant TEXT PRIMARY KEY, num_bytes INTEGER NOT NULL);
CREATE TRIGGER added AFTER INSERT ON things BEGIN
    INSERT INTO usage VALUES (new.tenant, new.num_bytes)
    ON CONFLICT (tenant) DO UPDATE SET num_bytes = num_bytes + new.num_bytes;
END;
CREATE TRIGGER changed AFTER UPDATE OF num_bytes ON things BEGIN
    UPDATE usage SET num_bytes = num_bytes + new.num_bytes - old.num_bytes
    WHERE tenant = new.tenant;
END;
CREATE TRIGGER deleted AFTER DELETE ON things BEGIN
    UPDATE usage SET num_bytes = num_bytes - old.num_bytes WHERE tenant = old.tenant;
END;
"""


def connect(path: Path, has_blobs: bool) -> sqlite3.Connection:
    """It uses a rollback journal. A write-ahead log would hold on to deleted text."""
    database = sqlite3.connect(path, timeout=BUSY_TIMEOUT_S, isolation_level=None)
    try:
        for setting in ("secure_delete = ON", "synchronous = EXTRA", "temp_store = MEMORY"):
            database.execute(f"PRAGMA {setting}")
        if _version_of(database) == 0:
            _create(database, path, has_blobs)
        if (version := _version_of(database)) != FORMAT_VERSION:
            problem = f"it is in format {version}, and this release reads format {FORMAT_VERSION}"
            raise unusable(problem, "The operator should upgrade inhouse.")
    except BaseException:
        database.close()
        raise
    return database


def _version_of(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])


def _create(database: sqlite3.Connection, path: Path, has_blobs: bool) -> None:
    if has_blobs:  # a new database names none of them, so they would all be swept away
        cure = "The operator should restore it from a backup, or move the folder away."
        raise unusable(f"it holds files, and {path} is missing or empty", cure)
    database.execute(f"PRAGMA page_size = {PAGE_BYTES}")
    database.execute("PRAGMA auto_vacuum = FULL")
    try:
        database.executescript(
            f"BEGIN IMMEDIATE; {SCHEMA} PRAGMA user_version = {FORMAT_VERSION}; COMMIT;"
        )
    except sqlite3.OperationalError:
        database.rollback()
        if _version_of(database) == 0:  # or else another server has just made it
            raise
