"""For cases with answers, and for uploads: each model's class now, and the plan's next question."""

from concurrent.futures import Future
from functools import partial
from typing import NamedTuple

import torch

from conceptlever.app.cases.cases import Case
from conceptlever.app.cases.states import States
from conceptlever.app.log.review import Review
from conceptlever.app.predictions import TopClass, edit_tensor, require_finite, top_classes
from conceptlever.app.queue.planner import Plan, Planner
from conceptlever.app.schemas.base import Answers
from conceptlever.app.workers import Batcher, Models, Worker, together_or_alone
from conceptlever.core.errors import LeverError
from conceptlever.interventions.corrections import corrected_logits
from conceptlever.interventions.triage.rule import SETTLED, Rule
from conceptlever.models.base import LeverModel
from conceptlever.models.state import State, join
from conceptlever.runtime.devices import reference_tensor


class Outcome(NamedTuple):
    """What the models and the plan make of a case.

    Attributes:
        now: The class after the answers, by model.
        sent: The plan asks about the case before any answer.
        unsure: After the answers, the class is still under the plan's threshold.
    """

    now: dict[str, TopClass]
    sent: bool = False
    unsure: bool = False
    question: str | None = None


class Request(NamedTuple):
    case: Case
    answers: Answers
    plan: Plan | None


class Outcomes:
    """Works them out in batches, and again only when a case's agreed answers or the plan change."""

    def __init__(self, worker: Worker, states: States, planner: Planner) -> None:
        self._states, self._planner = states, planner
        # Urgent requests have their own line, so a person need not wait for the queue's counting.
        self._batchers = {urgent: Batcher(worker, self._job) for urgent in (True, False)}
        self._latest: dict[str, tuple[Request, bool, Future[Outcome]]] = {}
        self._last_known: dict[str, Outcome] = {}

    def of(self, case: Case, review: Review, urgent: bool) -> Future[Outcome]:
        request = Request(case, review.answers, self._planner.plan)
        if latest := self._latest.get(case.id):
            old, was_urgent, future = latest
            is_same = old.plan is request.plan and (
                old.answers is request.answers or old.answers == request.answers
            )
            if is_same and (was_urgent or not urgent or future.done()):
                return future
        future = self._batchers[urgent].submit(request)
        self._latest[case.id] = (request, urgent, future)
        return future

    def best_known(self, case: Case, future: Future[Outcome]) -> Outcome | None:
        """The future's result; or, while it is worked on, the case's outcome before that."""
        if not future.done():
            return self._last_known.get(case.id)
        return None if future.exception() else future.result()

    def _job(self, models: Models, requests: list[Request]) -> list[Outcome | LeverError]:
        outcomes = list(together_or_alone(partial(self._outcomes, models), requests))
        for request, outcome in zip(requests, outcomes, strict=True):
            # One from before there was a plan has no question, and would pass for settled.
            if request.plan and isinstance(outcome, Outcome):
                self._last_known[request.case.id] = outcome
        return outcomes

    def _outcomes(self, models: Models, requests: list[Request]) -> list[Outcome]:
        of_cases = [self._states.of(models, request.case) for request in requests]
        states = {name: join([states[name] for states in of_cases]) for name in models}
        answers = [request.answers for request in requests]
        logits = {name: _logits(model, states[name], answers) for name, model in models.items()}
        tops = zip(*(top_classes(models[name], logits[name]) for name in models), strict=True)
        now = [dict(zip(models, of_case, strict=True)) for of_case in tops]
        if (plan := self._planner.plan) is None:
            return [Outcome(of_case) for of_case in now]
        name = plan.model
        asked = _questions(plan.rule, models[name], states[name], answers, logits[name])
        return [Outcome(of_case, *rest) for of_case, rest in zip(now, asked, strict=True)]


def unsure_before_answers(rule: Rule, logits: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Which cases the rule sends to a person, and their classes' calibrated probabilities."""
    classes = rule.calibration.classes(logits, logits.new_zeros(len(logits), dtype=torch.bool))
    nothing_asked = torch.zeros_like(rule.costs, dtype=torch.bool)[None]
    return rule.needs_person(classes, nothing_asked), classes.amax(1)


def _logits(model: LeverModel, state: State, answers: list[Answers]) -> torch.Tensor:
    edits = edit_tensor(model.concept_set, answers).to(reference_tensor(model))
    return require_finite(corrected_logits(model, state, edits))


def _questions(
    rule: Rule, model: LeverModel, state: State, answers: list[Answers], logits: torch.Tensor
) -> list[tuple[bool, bool, str | None]]:
    """For each case, an `Outcome`'s fields after `now`. "Can't tell" counts as asked."""
    names, like = list(model.concept_set.by_name), reference_tensor(model)
    edits = edit_tensor(model.concept_set, answers).to(like)
    asked = torch.tensor([[name in given for name in names] for given in answers])
    sent, _ = unsure_before_answers(rule, model.decide(state))
    unsure = rule.classes(logits, edits).amax(1) < rule.threshold
    chosen = rule.next_concepts(model, state, edits, asked.to(like.device)).tolist()
    questions = (None if concept == SETTLED else names[concept] for concept in chosen)
    return list(zip(sent.tolist(), unsure.tolist(), questions, strict=True))
