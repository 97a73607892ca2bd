"""The log in memory: which steps stand, and what each person can undo and redo."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Literal

from conceptlever.app.log.steps import Key, Step, person_key

Direction = Literal["undo", "redo"]


class History:
    """The result of all the steps, which must be added in order.

    Attributes:
        revision: The id of the last step.
        changed: For each step that changed a case's answers, the case.
        titles: By digest, the title of each upload that a step names; None if it is removed.
        sent: For each person and sender, the steps by their numbers, which rise.
    """

    def __init__(self) -> None:
        self.revision = 0
        self.changed: list[Key] = []
        self.titles: dict[str, str | None] = {}
        self.sent: dict[tuple[str, str], dict[int, Step]] = defaultdict(dict)
        self.steps: dict[int, Step] = {}
        self._spellings: dict[str, str] = {}
        self._standing: dict[Key, set[int]] = defaultdict(set)
        self._stacks: dict[tuple[str, Direction], list[Step]] = defaultdict(list)

    @property
    def people(self) -> list[str]:
        return list(self._spellings.values())

    def spelling(self, name: str) -> str:
        """A person's name as it was first saved."""
        return self._spellings.get(person_key(name), name)

    def add(self, step: Step) -> None:
        author = self._spellings.setdefault(person_key(step.author), step.author)
        step, action = replace(step, author=author), step.action
        self.revision, self.steps[step.id] = step.id, step
        if step.ticket:
            self.sent[author, step.ticket.sender][step.ticket.number] = step
        if action.kind in ("add", "rename", "remove"):
            self.titles[action.key.digest] = action.title
        elif action.kind != "idle":
            self._change_answers(step)

    def standing(self, key: Key) -> list[Step]:
        """A case's steps that are not undone. A redone step is back in its old place."""
        return [self.steps[step] for step in sorted(self._standing.get(key, ()))]

    def next_to(
        self, direction: Direction, author: str, among: Callable[[Key], bool]
    ) -> Step | None:
        """The step that the author would undo or redo, on the cases that `among` accepts."""
        stack = self._stacks.get((self.spelling(author), direction), [])
        return next((step for step in reversed(stack) if among(step.action.key)), None)

    def _change_answers(self, step: Step) -> None:
        author, action = step.author, step.action
        can_undo, can_redo = self._stacks[author, "undo"], self._stacks[author, "redo"]
        target = step if action.target is None else self.steps[action.target]
        if action.kind == "undo":
            can_undo.remove(target)
            can_redo.append(target)
            self._standing[action.key].remove(target.id)
        else:
            can_redo[:] = [s for s in can_redo if action.kind == "redo" and s is not target]
            can_undo.append(target)
            self._standing[action.key].add(target.id)
        self.changed.append(action.key)
