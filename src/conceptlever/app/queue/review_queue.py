"""Which cases are in the queue, in what order, and which of them are done."""

import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, wait
from itertools import chain, islice
from typing import NamedTuple

import torch

from conceptlever.app.cases.background_reader import BackgroundReader
from conceptlever.app.cases.cases import Case, Cases
from conceptlever.app.log.review import UNREVIEWED, Review, Reviews
from conceptlever.app.log.steps import person_key
from conceptlever.app.queue.outcomes import Outcome, Outcomes, unsure_before_answers
from conceptlever.app.queue.planner import Planner
from conceptlever.app.schemas.queue import QueueInfo, Stage
from conceptlever.app.workers import Worker

# How long a reply waits for outcomes. After that it says that it is incomplete.
PATIENCE_SECONDS = 0.3
# For this long after someone was on a case, "Next" skips it for their colleagues.
TAKEN_SECONDS = 120


class Snapshot(NamedTuple):
    """The queue at one moment. `done` has the names of the cases that need no more work."""

    cases: Sequence[Case]
    done: set[str]
    info: QueueInfo


class ReviewQueue:
    """The uploads and then the rows that the plan sends, the least sure rows first.

    A case's place depends on no answer, so cases that are done stay where they were.
    """

    def __init__(
        self,
        cases: Cases,
        readers: Mapping[str, BackgroundReader],
        planner: Planner,
        outcomes: Outcomes,
        fitting_worker: Worker,
    ) -> None:
        self._cases, self._readers, self._planner = cases, readers, planner
        self._outcomes, self._fitting_worker = outcomes, fitting_worker
        self._lock, self._batches_seen = threading.Lock(), 0
        # The rows that are sent: the probability of each one's class by its name, and their order.
        self._confidence: dict[str, float] = {}
        self._rows: list[Case] = []
        # By name, the review that settled a case. Every poll counts, so it skips these cases.
        self._settled: dict[str, Review] = {}
        # By person, the id of the case that they were on last, and when.
        self._whereabouts: dict[str, tuple[str, float]] = {}

    def open(self) -> None:
        self._planner.fit_on(self._fitting_worker)

    def snapshot(self, reviews: Reviews) -> Snapshot:
        info = self._planner.info
        if info.state != "ready" or info.model is None:
            return Snapshot([], set(), info)
        is_read = self._readers[info.model].progress(ranking=False) is None
        rows, uploads = self._sent_rows(), self._cases.uploads()
        started = {name: review for name, review in reviews.items() if name in self._confidence}
        done = {name for name, r in started.items() if r.classes or self._settled.get(name) is r}
        in_work = [self._cases.by_name[name] for name in started if name not in done]
        outcomes, is_counted = self.outcomes([*uploads, *in_work], reviews, urgent=False)
        uploads = [case for case in uploads if (own := outcomes[case.id]) and own.sent]
        for case in (*uploads, *in_work):
            if self.stage(case, reviews.get(case.name, UNREVIEWED), outcomes[case.id]) != "open":
                done.add(case.name)
                if is_counted:  # or else the outcome may be that of earlier answers
                    self._settled[case.name] = reviews[case.name]
        cases = [*uploads, *rows] if uploads else rows
        counts = {"done": len(done), "total": len(cases), "complete": is_read and is_counted}
        return Snapshot(cases, done, info.model_copy(update=counts))

    def outcomes(
        self, cases: Sequence[Case], reviews: Reviews, urgent: bool = True
    ) -> tuple[dict[str, Outcome | None], bool]:
        """By case id, the best outcome that is known soon; and whether all are up to date."""
        futures = [self._outcomes.of(c, reviews.get(c.name, UNREVIEWED), urgent) for c in cases]
        late = wait([future for future in futures if not future.done()], PATIENCE_SECONDS).not_done
        pairs = zip(cases, futures, strict=True)
        return {case.id: self._outcomes.best_known(case, f) for case, f in pairs}, not late

    def outcome(self, case: Case, review: Review) -> Future[Outcome]:
        return self._outcomes.of(case, review, urgent=True)

    def stage(self, case: Case, review: Review, outcome: Outcome | None) -> Stage | None:
        if agreeing := [vote for vote in review.classes if vote.value == review.reviewed_class]:
            return "checked" if all(vote.checked for vote in agreeing) else "given"
        is_sent = case.name in self._confidence or (outcome is not None and outcome.sent)
        if not is_sent:
            return None
        return "settled" if review and outcome and outcome.question is None else "open"

    def note_visit(self, person: str, case: Case) -> None:
        self._whereabouts[person_key(person)] = (case.id, time.monotonic())

    def next_case(self, reviews: Reviews, person: str, after: str | None) -> Case | None:
        """The next open case, going round. Those that colleagues are on come last."""
        cases, done, _ = self.snapshot(reviews)
        places = (at for at, case in enumerate(cases if after else ()) if case.id == after)
        start = next(places, -1) + 1
        in_turn = chain(islice(cases, start, None), islice(cases, start))
        left = (case for case in in_turn if case.name not in done and case.id != after)
        if (first := next(left, None)) is None:
            return None
        with self._lock:
            since = time.monotonic() - TAKEN_SECONDS
            others = {**self._whereabouts, person_key(person): ("", since)}
            taken = {case_id for case_id, when in others.values() if when > since}
            case = next((case for case in chain([first], left) if case.id not in taken), first)
            self.note_visit(person, case)
        return case

    def _sent_rows(self) -> list[Case]:
        """The rows that are sent, of those that the plan's model has read so far."""
        plan = self._planner.plan
        assert plan is not None
        with self._lock:
            if batches := self._readers[plan.model].logits[self._batches_seen :]:
                cases = [case for batch, _ in batches for case in batch]
                parts = (unsure_before_answers(plan.rule, logits) for _, logits in batches)
                sent, confidence = map(torch.cat, zip(*parts, strict=True))
                new = [cases[at] for at in sent.nonzero()[:, 0].tolist()]
                known = self._confidence
                known.update(zip((c.name for c in new), confidence[sent].tolist(), strict=True))
                self._rows = sorted([*self._rows, *new], key=lambda case: known[case.name])
                self._batches_seen += len(batches)
            return self._rows
