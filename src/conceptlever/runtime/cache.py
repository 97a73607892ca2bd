"""The cache folder, for what can be computed again: features, checkpoints, scratch files."""

import logging
import os
import sqlite3
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from conceptlever.core.errors import LeverError

DEFAULT_GIGABYTES = 10.0
# A read renews an entry's time of last use only after this long, so most reads write nothing.
SECONDS_BETWEEN_NOTES = 60.0
SECONDS_TO_WAIT = 60.0
KEYS_PER_QUERY = 500
DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)

# The times have a table of their own, so that noting a read does not write the value again.
# Nothing is synced to disk. That is safe if a process is killed, and a checksum shows what a
# power cut has damaged.
SET_UP = """
    PRAGMA page_size = 16384;
    PRAGMA auto_vacuum = FULL;
    BEGIN IMMEDIATE;
    CREATE TABLE IF NOT EXISTS entries (
        id INTEGER PRIMARY KEY, key BLOB UNIQUE, checksum INTEGER, value BLOB);
    CREATE TABLE IF NOT EXISTS uses (
        id INTEGER PRIMARY KEY REFERENCES entries ON DELETE CASCADE, time REAL);
    CREATE INDEX IF NOT EXISTS by_time ON uses (time);
    COMMIT;
"""


def cache_folder() -> Path:
    return Path(os.environ.get("CONCEPTLEVER_CACHE") or Path.home() / ".cache" / "conceptlever")


def size_limit() -> float:
    """How large the `Cache` may grow, in bytes."""
    given = os.environ.get("CONCEPTLEVER_CACHE_GB") or DEFAULT_GIGABYTES
    with suppress(ValueError):
        if float(given) >= 0:
            return float(given) * 1e9
    raise LeverError(f"CONCEPTLEVER_CACHE_GB must be a number of gigabytes, not {given!r}.")


class Cache:
    """Bytes by key, in one SQLite file. Beyond the size limit, the least recently used go first.

    Any number of threads and processes may share the file. If it cannot be used, that costs one
    warning and never an error.
    """

    def __init__(self) -> None:
        self.path, self.limit = cache_folder() / "features.sqlite", size_limit()
        self._warned = False

    def read(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        """The values of those keys that have one."""
        found: dict[bytes, bytes] = {}
        if not self.limit:
            return found
        now, to_note = time.time(), []
        with self._forgiving(), self._opened() as database:
            for start in range(0, len(keys), KEYS_PER_QUERY):
                some = keys[start : start + KEYS_PER_QUERY]
                for entry, key, checksum, value, used in database.execute(
                    "SELECT id, key, checksum, value, time FROM entries JOIN uses USING (id) "
                    f"WHERE key IN ({','.join('?' * len(some))})",
                    some,
                ):
                    if checksum == zlib.crc32(key + value):
                        found[key] = value
                        if now - used >= SECONDS_BETWEEN_NOTES:
                            to_note.append((now, entry))
            if to_note:
                database.executemany("UPDATE uses SET time = ? WHERE id = ?", to_note)
        return found

    def write(self, values: Mapping[bytes, bytes]) -> None:
        """Store all of these values or none, and then make room if the file is too large."""
        if not self.limit:
            return
        with self._forgiving(), self._opened() as database:
            for key, value in values.items():
                entry = database.execute(
                    "REPLACE INTO entries VALUES (NULL, ?, ?, ?)",
                    (key, zlib.crc32(key + value), value),
                ).lastrowid
                database.execute("REPLACE INTO uses VALUES (?, ?)", (entry, time.time()))
            oldest = "SELECT id FROM uses ORDER BY time LIMIT 1"
            while _size(database) > self.limit:
                if not database.execute(f"DELETE FROM entries WHERE id = ({oldest})").rowcount:
                    break

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        """One transaction. A lasting connection would not survive a fork, or a deleted folder."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        connection = sqlite3.connect(self.path, SECONDS_TO_WAIT, isolation_level="IMMEDIATE")
        with closing(connection) as database, database:
            database.executescript("PRAGMA synchronous = OFF; PRAGMA foreign_keys = ON;")
            if not database.execute("SELECT 1 FROM sqlite_master").fetchall():
                database.executescript(SET_UP)
            yield database

    @contextmanager
    def _forgiving(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            if getattr(error, "sqlite_errorcode", 0) & 0xFF in DAMAGED:
                with suppress(OSError):  # the next write starts a new file
                    self.path.unlink()
            if not self._warned:
                message = "Cannot use the cache %s: %s. Going on without it."
                logging.getLogger(__name__).warning(message, self.path, error)
            self._warned = True


def _size(database: sqlite3.Connection) -> int:
    """The file's size once this transaction has given its free pages back."""
    pages = "pragma_page_count, pragma_freelist_count, pragma_page_size"
    query = f"SELECT (page_count - freelist_count) * page_size FROM {pages}"
    return database.execute(query).fetchone()[0]
