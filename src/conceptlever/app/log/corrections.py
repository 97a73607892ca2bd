"""The saved answers that match the served data, concepts and classes."""

from collections.abc import Iterator
from contextlib import contextmanager

from conceptlever.app.cases.cases import UPLOAD_PREFIX, Case, Cases
from conceptlever.app.log.history import Direction, History
from conceptlever.app.log.review import UNREVIEWED, Review, disagree
from conceptlever.app.log.steps import Action, Key, Kind, Step, Ticket
from conceptlever.app.log.store import Store
from conceptlever.app.names import check_answers
from conceptlever.app.schemas.answers import (
    Change,
    Personal,
    PersonsAnswer,
    PersonsClass,
    Saved,
    StepInfo,
)
from conceptlever.core.errors import LeverError, argument, listed, unknown_name
from conceptlever.core.schema import Schema


class Corrections:
    """A view of the store. It ignores answers about other inputs or concepts, but keeps them."""

    def __init__(self, store: Store, cases: Cases, schema: Schema) -> None:
        self.store, self.cases = store, cases
        self._concepts, self._classes = schema.concepts, schema.classes
        # `_reviews` takes in the first `_seen` changes of `_history`.
        self._history, self._seen = History(), 0
        self._reviews: dict[str, Review] = {}

    def check(self) -> list[str]:
        """Refuse a store that was made for other data. Returns a warning if only part matches."""
        with self._current() as history:
            removed = {UPLOAD_PREFIX + d for d, title in history.titles.items() if title is None}
            keys = [key for key in dict.fromkeys(history.changed) if key.name not in removed]
            stored = {key: len(Review.after(history.standing(key))) for key in keys}
            shown = {
                key: len(self._reviews.get(key.name, ())) * self._is_served(key) for key in keys
            }
        total, used = sum(stored.values()), sum(shown.values())
        if total == used:
            return []
        names = listed((key.name for key in keys if stored[key] != shown[key]), 3)
        cause = f"other inputs, inputs that have changed since, or other concepts ({names})"
        if not used:
            raise LeverError(
                f"{self.store.path} belongs to other data: its corrections are for {cause}. "
                f"Name another file with {argument('corrections')}."
            )
        return [
            f"{total - used} of the {total} saved answers are for {cause}. They stay in "
            f"{self.store.path.name}, but are neither shown nor exported."
        ]

    def for_case(self, case: Case) -> tuple[Review, int]:
        """The case's review, and the log's revision."""
        with self._current() as history:
            return self._reviews.get(case.name, UNREVIEWED), history.revision

    def by_case(self) -> tuple[dict[str, Review], int]:
        """The review of every case that has one, by the case's name; and the log's revision."""
        with self._current() as history:
            uploads, rows = self.cases.upload_titles(), self.cases.by_name
            served = {
                name: r for name, r in self._reviews.items() if name in rows or name in uploads
            }
            return served, history.revision

    def saved(self, case: Case, author: str) -> Saved:
        """A case's answers as one person sees them."""
        with self._current() as history:
            review, me = self._reviews.get(case.name, UNREVIEWED), history.spelling(author)
            return Saved(
                answers=review.answers,
                mine=review.answers_of(me),
                people={
                    concept: [PersonsAnswer(person=p, value=v, time=t) for p, v, t, _ in votes]
                    for concept, votes in review.concepts.items()
                },
                disputed=[concept for concept, votes in review.concepts.items() if disagree(votes)],
                classes=[PersonsClass(**vote._asdict()) for vote in review.classes],
                reviewed_class=review.reviewed_class,
                class_disputed=disagree(review.classes),
                can_undo=any(step.author == me for step in history.standing(case.key)),
                **dict(self._personal(history, author)),
            )

    def personal(self, author: str) -> Personal:
        with self.store.history() as history:
            return self._personal(history, author)

    def people(self) -> list[str]:
        with self.store.history() as history:
            return history.people

    def apply(self, case: Case, author: str, change: Change, ticket: Ticket | None = None) -> None:
        """Check the names and values in a change, and save it as one step."""
        check_answers(dict.fromkeys(change.clear) | change.answers, self._concepts)
        fields = {False: "given_class", True: "checked_class"}.items()
        classes = {k: getattr(change, f) for k, f in fields if f in change.model_fields_set}
        for name in (name for name in classes.values() if name not in (None, *self._classes)):
            raise unknown_name("class", name, self._classes)
        if change.given_class is not None and change.checked_class is not None:
            raise LeverError("A class is either given or checked. Send one of the two.")
        clear = frozenset(change.clear) - change.answers.keys()
        if change.reset or change.answers or clear or classes:
            kind: Kind = "reset" if change.reset else "answer"
            self.store.record(
                Action(kind, case.key, change.answers, clear, classes), author, ticket
            )

    def move(
        self, direction: Direction, author: str, ticket: Ticket | None, case: Case | None = None
    ) -> StepInfo | None:
        """Undo or redo one of the author's steps: on this case, or else on any that is served."""
        among = self._is_served if case is None else case.key.__eq__
        return self._info(self.store.move(direction, author, among, ticket))

    def _personal(self, history: History, author: str) -> Personal:
        undo, redo = (history.next_to(way, author, self._is_served) for way in ("undo", "redo"))
        return Personal(
            me=history.spelling(author),
            undo=self._info(undo),
            redo=self._info(redo),
            revision=history.revision,
        )

    @contextmanager
    def _current(self) -> Iterator[History]:
        """The store's history, with the reviews brought up to it."""
        with self.store.history() as history:
            if history is not self._history:
                self._history, self._seen, self._reviews = history, 0, {}
            for key in set(history.changed[self._seen :]):
                if self._is_row(key) or not key.digest:  # an upload's key has no digest
                    review = Review.after(history.standing(key)).only(self._is_known, self._classes)
                    self._reviews[key.name] = review
                    if not review:
                        del self._reviews[key.name]
            self._seen = len(history.changed)
            yield history

    def _is_row(self, key: Key) -> bool:
        case = self.cases.by_name.get(key.name)
        try:
            return case is not None and case.key == key
        except LeverError:  # its file has become unreadable, which must not stop the other cases
            return False

    def _is_served(self, key: Key) -> bool:
        return self._is_row(key) or key.name in self.cases.upload_titles()

    def _is_known(self, concept: str, value: str | None) -> bool:
        known = self._concepts.by_name
        return concept in known and value in (None, *known[concept].values)

    def _info(self, step: Step | None) -> StepInfo | None:
        if step is None:
            return None
        action, name = step.action, step.action.key.name
        if case := self.cases.by_name.get(name):
            return StepInfo(case=case.id, title=case.title, text=_in_words(action))
        title = self.cases.upload_titles().get(name, "a removed case")
        return StepInfo(case=name, title=title, text=_in_words(action))


def _in_words(action: Action) -> str:
    parts = ["reset"] if action.kind == "reset" else []
    if len(action.answers) > 1:
        parts.append(f"{len(action.answers)} answers")
    else:
        said = {c: "can't tell" if value is None else value for c, value in action.answers.items()}
        parts += [f"{concept}: {value}" for concept, value in said.items()]
    if len(action.clear) > 1:
        parts.append(f"taking back {len(action.clear)} answers")
    else:
        parts += [f"taking back {concept}" for concept in action.clear]
    for checked, value in action.classes.items():
        if value is None:
            parts.append(f"taking back the {'check' if checked else 'class'}")
        else:
            parts.append(f"checked as {value}" if checked else f"class: {value}")
    return ", ".join(parts)
