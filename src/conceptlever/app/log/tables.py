"""The tables of the SQLite file, and the upgrade of older files."""

import sqlite3
from pathlib import Path

from conceptlever.core.errors import LeverError

APPLICATION_ID = int.from_bytes(b"CLVR")
VERSION_1 = (
    """CREATE TABLE steps (
        step INTEGER PRIMARY KEY, input TEXT NOT NULL, digest TEXT NOT NULL, author TEXT NOT NULL,
        time TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP)""",
    "CREATE INDEX steps_by_input ON steps (input, digest)",
    """CREATE TABLE entries (
        step INTEGER NOT NULL REFERENCES steps ON DELETE CASCADE, concept TEXT NOT NULL,
        value TEXT, cleared INTEGER NOT NULL, PRIMARY KEY (step, concept))""",
    """CREATE TABLE uploads (
        digest TEXT PRIMARY KEY, title TEXT NOT NULL, form TEXT NOT NULL, content BLOB NOT NULL)""",
    f"PRAGMA application_id = {APPLICATION_ID}",
)
APPEND_ONLY = """CREATE TRIGGER no_{action}_in_{table} BEFORE {action} ON {table}
    BEGIN SELECT RAISE(ABORT, 'the log only grows'); END"""
# It only adds, so no stored row is rewritten. A server of version 1 that still has the file open
# can go on adding steps, but the triggers stop its undo, which deletes.
VERSION_2 = (
    "ALTER TABLE steps ADD COLUMN kind TEXT NOT NULL DEFAULT 'overwrite'",
    "ALTER TABLE steps ADD COLUMN target INTEGER REFERENCES steps",
    "ALTER TABLE steps ADD COLUMN title TEXT",
    "ALTER TABLE steps ADD COLUMN sender TEXT",
    "ALTER TABLE steps ADD COLUMN number INTEGER",
    """CREATE TABLE classes (
        step INTEGER NOT NULL REFERENCES steps, checked INTEGER NOT NULL, value TEXT,
        PRIMARY KEY (step, checked))""",
    *(
        APPEND_ONLY.format(action=action, table=table)
        for table in ("steps", "entries", "classes", "uploads")
        for action in ("delete", "update")
    ),
)
# The statements that lead to each version from the one before. A new file goes through them all.
UPGRADES = (VERSION_1, VERSION_2)
VERSION = len(UPGRADES)


class StoreError(LeverError):
    """The file cannot be read or written."""


def upgrade(db: sqlite3.Connection, path: Path) -> bool:
    """Bring a file to `VERSION`, and say if it was older. Call it in a transaction."""
    (application,), (version,) = (
        db.execute(f"PRAGMA {name}").fetchone() for name in ("application_id", "user_version")
    )
    if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
        version = 0
    elif application != APPLICATION_ID:
        raise StoreError(f"{path} is some other program's database. Choose another file.")
    elif not 1 <= version <= VERSION:
        raise StoreError(
            f"{path} has format {version}, but this conceptlever reads formats up to {VERSION}. "
            "Upgrade conceptlever, or choose another file."
        )
    for reached, statements in enumerate(UPGRADES[version:], version + 1):
        for statement in (*statements, f"PRAGMA user_version = {reached}"):
            db.execute(statement)
    return version < VERSION


def delete_upload(db: sqlite3.Connection, digest: str) -> None:
    """The one exception to the triggers. Call it in a transaction."""
    db.execute("DROP TRIGGER no_delete_in_uploads")
    db.execute("DELETE FROM uploads WHERE digest = ?", (digest,))
    db.execute(APPEND_ONLY.format(action="delete", table="uploads"))
