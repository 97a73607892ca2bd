"""What `tune` makes by default: a model that weighs an expert's answers as evidence."""

from abc import abstractmethod
from typing import Any, Self

import torch
from torch import Tensor, nn

from conceptlever.core.schema import Schema
from conceptlever.models.backbones.backbone import Backbone
from conceptlever.models.base import LeverModel, RefitRows
from conceptlever.models.layers import perceptron
from conceptlever.models.registry import build_model
from conceptlever.models.state import State

HIDDEN = 128
TERMS = 5
KNOTS = 4
# The name of `answer_classifier` in model folders.
SAVED_NAME = "witness"


class EvidenceModel(LeverModel, abstract=True):
    """An untouched base model, plus the evidence in whatever concepts an expert has answered.

    Without answers the base logits are only scaled, so no class changes.

    Attributes:
        rates: C x A. How often each answer is given in each class.
    """

    rates: Tensor

    def __init__(
        self,
        schema: Schema,
        backbone: Backbone,
        base: str,
        base_settings: dict[str, Any],
        **settings: Any,
    ) -> None:
        super().__init__(schema, backbone, base=base, base_settings=base_settings, **settings)
        self.base = build_model(base, schema, backbone, base_settings)
        self.reads_concepts, self.erased = self.base.reads_concepts, self.base.erased
        # The base holds the backbone too. Registered twice, its weights would be saved twice.
        vars(self)["backbone"] = self._modules.pop("backbone")
        self.register_buffer("rates", torch.ones(len(schema.classes), len(schema.concepts.answers)))

    @classmethod
    def around(cls, base: LeverModel, **settings: Any) -> Self:
        model = cls(base.schema, base.backbone, base.kind, base.settings, **settings)
        model.base = base
        return model

    @property
    def untuned(self) -> LeverModel:
        return self.base

    @property
    def max_influence(self) -> float | None:
        """The most by which one answer moves the log-odds of two classes; None for no bound."""
        return self.settings.get("max_influence")

    @abstractmethod
    def unanswered_logits(self, state: State) -> Tensor:
        """The logits if no concept were answered."""

    @abstractmethod
    def tuned_again(self, rows: RefitRows) -> LeverModel:
        """A model like this one, fitted anew around the same base model."""

    def refit(self, rows: RefitRows) -> None:
        self.base.refit(rows)
        fresh = self.tuned_again(rows)
        self.settings = {**fresh.settings, "base_settings": self.base.settings}
        self.load_state_dict(fresh.state_dict())

    def lift(self, features: State) -> State:
        state = self.base.lift(features)
        readings = self.base.read(state)
        return {
            "logits": self.base.decide(state),
            "concept_logits": self.base.concept_logits(state),
            "readings": readings,
            "answers": torch.full_like(readings, torch.nan),
        }

    def intervene(self, state: State, edits: Tensor) -> State:
        answers = self.without_erased(edits)
        edited = {**state, "answers": torch.where(answers.isnan(), state["answers"], answers)}
        if self.erased:  # their answers are no evidence, and only replace their readings
            edited["readings"] = edits.where(answers.isnan() & ~edits.isnan(), state["readings"])
        return edited

    def read(self, state: State) -> Tensor:
        """The answers; and the other concepts, updated for the change in the class probabilities.

        Each predicted value is multiplied by P(value | classes after) / P(value | classes before).
        """
        readings, answers, concepts = state["readings"], state["answers"], self.concept_set
        if _unanswered(answers):
            return readings
        before = self.unanswered_logits(state).softmax(1) @ self.rates
        after = self.decide(state).softmax(1) @ self.rates
        moved = concepts.from_value_weights(
            concepts.to_value_probabilities(readings) * after / before
        )
        kept = answers.isnan().all(1, keepdim=True) | self.without_erased(readings).isnan()
        moved = torch.where(kept, readings, moved)
        return torch.where(answers.isnan(), moved, answers)


class TunedModel(EvidenceModel):
    """Its logits are a weighted sum of the base model's logits and four evidence terms (`terms`).

    The weights depend on the share of concepts answered: they are interpolated between a few
    fixed shares (knots).

    Attributes:
        mix: KNOTS x TERMS. The weights; that of the base logits is kept as its logarithm.
    """

    kind = "tuned"

    def __init__(
        self, schema: Schema, backbone: Backbone, base: str, base_settings: dict[str, Any]
    ) -> None:
        super().__init__(schema, backbone, base, base_settings)
        answers, classes = len(schema.concepts.answers), len(schema.classes)
        self.add_module(SAVED_NAME, perceptron([answers, HIDDEN, HIDDEN, classes]))
        self.mix = nn.Parameter(torch.zeros(KNOTS, TERMS))

    @property
    def answer_classifier(self) -> nn.Module:
        """Predicts the class from answers alone (N x A). An unanswered concept enters as zeros."""
        return self.get_submodule(SAVED_NAME)

    def tuned_again(self, rows: RefitRows) -> LeverModel:
        return rows.fit_tuned_model(self.base)

    def unanswered_logits(self, state: State) -> Tensor:
        return state["logits"] * self.mix[0, 0].exp()

    def decide(self, state: State) -> Tensor:
        if _unanswered(state["answers"]):
            return self.unanswered_logits(state)
        return self.logits_from_terms(self.terms(state), self.knot_weights(state))

    def terms(self, state: State) -> Tensor:
        """N x TERMS x C: the base logits, and then two terms from each of two classifiers.

        Naive Bayes needs few rows; `answer_classifier` learns how concepts interact. Each gives
        the change in its logits from no answers to the expert's answers, and from the base model's
        predicted concepts to the corrected ones. The second leaves out what the base logits have
        counted already.
        """
        readings = self.without_erased(state["readings"])
        readings = self.concept_set.to_value_probabilities(readings).nan_to_num()
        answers = self.concept_set.to_value_probabilities(state["answers"])
        given, filled = answers.nan_to_num(), torch.where(answers.isnan(), readings, answers)
        log_rates = self.rates.log() - self.rates.log().mean(0)
        evidence = [
            given @ log_rates.T,
            (filled - readings) @ log_rates.T,
            self.answer_classifier(given) - self.answer_classifier(torch.zeros_like(given[:1])),
            self.answer_classifier(filled) - self.answer_classifier(readings),
        ]
        edited = ~answers.isnan().all(1, keepdim=True)
        return torch.stack([state["logits"], *(term * edited for term in evidence)], dim=1)

    def knot_weights(self, state: State) -> Tensor:
        """N x KNOTS: linear interpolation weights, in the square root of the share answered."""
        share = self.concept_set.known(state["answers"]).to(self.mix.dtype).mean(1, keepdim=True)
        steps = torch.arange(KNOTS, device=share.device)
        return (1 - (share.sqrt() * (KNOTS - 1) - steps).abs()).clamp(min=0)

    def logits_from_terms(self, terms: Tensor, knots: Tensor) -> Tensor:
        weights = knots @ self.mix
        weights = torch.cat([weights[:, :1].exp(), weights[:, 1:]], dim=1)
        return (weights[..., None] * terms).sum(1)


def _unanswered(answers: Tensor) -> bool:
    """Whether the evidence can be skipped. A traced program cannot branch on values."""
    return not torch.compiler.is_compiling() and bool(answers.isnan().all())
