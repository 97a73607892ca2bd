"""The log of steps, and the uploads, in one SQLite file.

No step is ever changed or deleted: an undo is a step too. Only a removed upload's content is
erased. Before each use, the store reads the steps that it has not seen yet, so several servers can
share the file.
"""

import sqlite3
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from conceptlever.app.log.history import Direction, History
from conceptlever.app.log.review import changes_nothing
from conceptlever.app.log.steps import Action, Key, Step, Ticket
from conceptlever.app.log.tables import StoreError, delete_upload, upgrade
from conceptlever.core.errors import LeverError

STEP_COLUMNS = "author, input, digest, kind, target, title, sender, number"


class OutOfOrderError(LeverError):
    """A step's ticket is used up, or lies before one that is saved."""


class Store:
    """Whatever a method writes is on disk when it returns, or else when `writing` ends.

    Args:
        upgrade_now: If False, the store's first use must be `upgrading`.
    """

    def __init__(self, path: Path, upgrade_now: bool = True) -> None:
        self.path, self._lock, self._history = path, threading.RLock(), History()
        with self._using():
            self._db = sqlite3.connect(path, 30, isolation_level=None, check_same_thread=False)
            # No write-ahead log, so that even after a crash this one file holds everything.
            self._db.executescript("PRAGMA foreign_keys = ON; PRAGMA synchronous = FULL")
            # Without this, the bytes of a removed upload would stay in the file's free pages.
            self._db.execute("PRAGMA secure_delete = ON")
        if upgrade_now:
            with self.writing():
                upgrade(self._db, path)

    def close(self) -> None:
        with self._lock:
            self._db.close()

    @contextmanager
    def history(self) -> Iterator[History]:
        """The history up to now. Other threads wait, so use it briefly, and only in the block."""
        with self._using():
            for step in self._steps_after(self._history.revision):
                self._history.add(step)
            yield self._history

    @contextmanager
    def writing(self) -> Iterator[None]:
        """A transaction, or a part of the one that is open. Several steps can so share one sync."""
        with self._using():
            if self._db.in_transaction:
                yield
                return
            written = self._db.total_changes
            try:
                with self._db:
                    self._db.execute("BEGIN IMMEDIATE")
                    yield
            except BaseException:
                if self._db.total_changes != written:  # it may hold steps that were rolled back
                    self._history = History()
                raise

    @contextmanager
    def upgrading(self) -> Iterator[None]:
        """Upgrade the file for this block. If the block raises, the file stays as it was."""
        with self.writing():
            if upgrade(self._db, self.path):
                yield
                return
        yield  # with no upgrade to take back, other servers need not wait

    def record(self, action: Action, author: str, ticket: Ticket | None = None) -> None:
        """Add a step. With a ticket, a repeat is dropped, and one that changes nothing is idle."""
        idle = replace(action, kind="idle")
        with self.writing(), self.history() as history:
            if not _saved_before(history, author, ticket, lambda saved: saved in (action, idle)):
                is_idle = ticket and changes_nothing(
                    history.standing(action.key), action, history.spelling(author)
                )
                self._append(idle if is_idle else action, author, ticket)

    def move(
        self,
        direction: Direction,
        author: str,
        among: Callable[[Key], bool],
        ticket: Ticket | None = None,
    ) -> Step | None:
        """Undo or redo one of the author's steps, on a case that `among` accepts. Returns it."""
        idle = Action("idle", Key("", ""))
        with self.writing(), self.history() as history:
            saved = _saved_before(
                history, author, ticket, lambda a: a.kind == direction or a == idle
            )
            if saved:
                return None if saved.action.target is None else history.steps[saved.action.target]
            if step := history.next_to(direction, author, among):
                self._append(Action(direction, step.action.key, target=step.id), author, ticket)
            elif ticket:
                self._append(idle, author, ticket)
            return step

    def add_upload(
        self, digest: str, title: str, form: str, content: bytes, author: str = ""
    ) -> bool:
        """False if it is there already. One that was removed comes back, with its answers."""
        with self.writing():
            if digest in self.uploads(form):
                return False
            row = (digest, title, form, content)
            self._db.execute("INSERT OR IGNORE INTO uploads VALUES (?, ?, ?, ?)", row)
            self._append(Action("add", Key("", digest), title=title), author)
            return True

    def rename_upload(self, digest: str, title: str, author: str = "") -> None:
        with self.writing(), self.history() as history:
            if history.titles.get(digest, title) is not None:  # else it was removed just now
                self._append(Action("rename", Key("", digest), title=title), author)

    def remove_upload(self, digest: str, author: str = "") -> None:
        """Erase its content. Its steps stay, with its titles and answers."""
        with self.writing():
            self._append(Action("remove", Key("", digest)), author)
            delete_upload(self._db, digest)

    def uploads(self, form: str) -> dict[str, str]:
        """Each upload's title by its digest, the newest first. `form` is an `UploadForm.name`."""
        query = "SELECT digest, title FROM uploads WHERE form = ? ORDER BY rowid DESC"
        with self.history() as history:
            titles = {d: history.titles.get(d, title) for d, title in self._rows(query, form)}
        return {digest: title for digest, title in titles.items() if title is not None}

    def content(self, digest: str) -> bytes:
        if not (rows := self._rows("SELECT content FROM uploads WHERE digest = ?", digest)):
            raise LeverError("This case has just been removed.")
        return rows[0][0]

    def _append(self, action: Action, author: str, ticket: Ticket | None = None) -> None:
        row = (author, *action.key, action.kind, action.target, action.title)
        insert = f"INSERT INTO steps ({STEP_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
        step = self._db.execute(insert, (*row, *(ticket or (None, None)))).lastrowid
        entries = [(step, concept, value, False) for concept, value in action.answers.items()]
        entries += [(step, concept, None, True) for concept in sorted(action.clear)]
        self._db.executemany("INSERT INTO entries VALUES (?, ?, ?, ?)", entries)
        classes = [(step, *item) for item in action.classes.items()]
        self._db.executemany("INSERT INTO classes VALUES (?, ?, ?)", classes)

    def _steps_after(self, seen: int) -> Iterator[Step]:
        query = f"SELECT step, time, {STEP_COLUMNS} FROM steps WHERE step > ? ORDER BY step"
        if not (rows := self._rows(query, seen)):
            return
        # These are read second, so they cover those steps whatever another server adds meanwhile.
        entries, classes = (self._rows_by_step(table, seen) for table in ("entries", "classes"))
        for step, time, author, name, digest, kind, target, title, sender, number in rows:
            action = Action(
                kind,
                Key(name, digest),
                answers={c: value for c, value, cleared in entries[step] if not cleared},
                clear=frozenset(concept for concept, _, cleared in entries[step] if cleared),
                classes={bool(checked): value for checked, value in classes[step]},
                target=target,
                title=title,
            )
            ticket = None if sender is None else Ticket(sender, number)
            yield Step(step, author, f"{time.replace(' ', 'T')}Z", action, ticket)

    def _rows_by_step(self, table: str, seen: int) -> dict[int, list[Any]]:
        found = defaultdict(list)
        for step, *rest in self._rows(f"SELECT * FROM {table} WHERE step > ?", seen):
            found[step].append(rest)
        return found

    def _rows(self, query: str, *arguments: object) -> list[Any]:
        with self._using():
            return self._db.execute(query, arguments).fetchall()

    @contextmanager
    def _using(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except sqlite3.Error as error:
                raise StoreError(f"Cannot keep corrections in {self.path}: {error}.") from error


def _saved_before(
    history: History, author: str, ticket: Ticket | None, is_same: Callable[[Action], bool]
) -> Step | None:
    """The step that has this ticket, if this is a repeat. A step that was overtaken is refused."""
    if ticket is None:
        return None
    sent = history.sent.get((history.spelling(author), ticket.sender), {})
    if step := sent.get(ticket.number):
        if not is_same(step.action):
            raise OutOfOrderError("This step was not saved, as another one has its number.")
    elif sent and ticket.number < next(reversed(sent)):
        raise OutOfOrderError("This step was not saved, as a later one of yours arrived first.")
    return step
