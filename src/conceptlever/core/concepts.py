"""Concepts' names and values, and the arithmetic on tensors of concept probabilities.

Three counts recur. Q *concepts* are the questions that an expert is asked. They fill K *columns* of
a concept tensor: one for a concept with two values, and otherwise a *group* with one for each
value. Together they have A *answers*, an answer being one possible value of one concept.

    concepts (Q = 2):  round        colour
    columns  (K = 4):  round        colour=red, colour=green, colour=blue
    answers  (A = 5):  no, yes      red, green, blue

NaN is "not labelled" in data, and "no intervention" in edits.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from conceptlever.core.errors import LeverError, listed
from conceptlever.core.layout import Layout

YES_NO = ("no", "yes")
# As in `size=small`. In `age>=60` or `pH = 7`, the sign is part of a yes/no concept's name.
NAME_AND_VALUE = re.compile(r"[\w:./ -]*\w=\w[\w./ -]*")


@dataclass(frozen=True)
class Concept:
    """One concept: its name, its values, and its columns in a concept tensor.

    With one column, that column is the probability of `values[1]`. A categorical concept has a
    column for each value, and they sum to 1.
    """

    name: str
    values: tuple[str, ...]
    columns: tuple[int, ...]

    @property
    def is_group(self) -> bool:
        return len(self.columns) > 1

    @property
    def column_names(self) -> list[str]:
        if self.values == YES_NO and not self.is_group:
            return [self.name]
        return [f"{self.name}={value}" for value in self.values[-len(self.columns) :]]

    @property
    def family(self) -> str:
        """The part before `::`, which related concepts share, as in `has_wing_color::black`."""
        return self.name.partition("::")[0]


@dataclass(frozen=True)
class ConceptSet:
    """The concepts of a data set or a model, in order.

    Attributes:
        given_columns: The user's own column names, if a two-valued concept came in two columns,
            of which one is kept. An edit tensor with all those columns is still accepted.
    """

    items: tuple[Concept, ...]
    given_columns: tuple[str, ...] = field(default=(), compare=False, repr=False)
    _layouts: dict[torch.device, Layout] = field(default_factory=dict, compare=False, repr=False)

    def __post_init__(self) -> None:
        twice = [name for name, n in Counter(c.name for c in self.items).items() if n > 1]
        if twice:
            raise LeverError(f"Concept names must differ, but these repeat: {listed(twice)}.")

    def __reduce__(self) -> tuple:
        # Without the layouts, whose device may be absent or remapped where a pickle is opened.
        return ConceptSet, (self.items, self.given_columns)

    @classmethod
    def from_values(cls, concepts: Iterable[tuple[str, Sequence[str]]]) -> "ConceptSet":
        """From (name, values) pairs, whose columns follow each other in that order."""
        items, start = [], 0
        for name, values in concepts:
            width = 1 if len(values) == 2 else len(values)
            items.append(Concept(name, tuple(values), tuple(range(start, start + width))))
            start += width
        return cls(tuple(items))

    @classmethod
    def from_columns(cls, names: Sequence[str]) -> "ConceptSet":
        """One name for each column. `colour=red`, `colour=blue`, ... form a categorical concept."""
        stems = Counter(name.partition("=")[0] for name in names if "=" in name)
        groups: dict[str, dict[str, int]] = {}
        items = []
        for column, name in enumerate(names):
            stem, equals, value = name.partition("=")
            if equals and stems[stem] > 1 and value not in groups.setdefault(stem, {}):
                groups[stem][value] = column
            else:
                items.append(Concept(name, YES_NO, (column,)))
        items += [Concept(stem, tuple(g), tuple(g.values())) for stem, g in groups.items()]
        return cls(tuple(sorted(items, key=lambda concept: concept.columns)))

    def compact(self) -> "ConceptSet":
        """The same concepts, with one column for each that has two values, as a table gives them.

        Of `size=big` and `size=small`, the first column is dropped. A lone `size=small` becomes
        the concept `size`, whose other value is called "not small".
        """
        spare = [c.columns[0] for c in self if len(c.columns) == 2]
        place = {k: at for at, k in enumerate(k for k in range(self.width) if k not in spare)}
        stems = Counter(concept.name.partition("=")[0] for concept in self)
        items = []
        for concept in self:
            stem, _, value = concept.name.partition("=")
            if stems[stem] == 1 and NAME_AND_VALUE.fullmatch(concept.name):
                concept = Concept(stem, (f"not {value}", value), concept.columns)
            columns = tuple(place[k] for k in concept.columns if k in place)
            items.append(replace(concept, columns=columns))
        return ConceptSet(tuple(items), tuple(self.column_names) if spare else ())

    def __iter__(self) -> Iterator[Concept]:
        return iter(self.items)

    def __len__(self) -> int:
        return len(self.items)

    @cached_property
    def by_name(self) -> dict[str, Concept]:
        return {concept.name: concept for concept in self}

    @cached_property
    def column_names(self) -> list[str]:
        named = [pair for c in self for pair in zip(c.columns, c.column_names, strict=True)]
        return [name for _, name in sorted(named)]

    @property
    def width(self) -> int:
        return len(self.column_names)

    @cached_property
    def groups(self) -> list[list[int]]:
        return [list(concept.columns) for concept in self if concept.is_group]

    @cached_property
    def answers(self) -> list[tuple[str, str]]:
        """(concept, value) for each answer."""
        return [(concept.name, value) for concept in self for value in concept.values]

    def layout(self, device: torch.device) -> Layout:
        if device not in self._layouts:
            if torch.compiler.is_compiling():  # tensors made while tracing hold no values
                return Layout.of(self.items, device)
            # Indices made in inference mode could never be used in a backward pass.
            with torch.inference_mode(False):
                self._layouts[device] = Layout.of(self.items, device)
        return self._layouts[device]

    def activate(self, logits: Tensor) -> Tensor:
        """Concept logits to probabilities (N x K): a sigmoid, or a softmax within a group."""
        return self._log_columns(logits).exp() if self.groups else logits.sigmoid()

    def _log_columns(self, logits: Tensor) -> Tensor:
        logs = F.logsigmoid(logits)
        for group in self.groups:
            logs[:, group] = logits[:, group].log_softmax(1).to(logs.dtype)
        return logs

    def to_value_probabilities(self, concepts: Tensor) -> Tensor:
        """Each answer's probability (N x A)."""
        layout = self.layout(concepts.device)
        taken = concepts.index_select(1, layout.answer_column)
        return torch.where(layout.answer_negated, 1 - taken, taken)

    def from_value_indices(self, answers: Tensor) -> Tensor:
        """From the index of each concept's answer (N x Q) to a tensor of 0 and 1 (N x K)."""
        layout = self.layout(answers.device)
        on = (~layout.answer_negated[answers]).float()
        return on.new_zeros(on.shape[0], self.width).scatter(1, layout.answer_column[answers], on)

    def best_answers(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        """For scores of answers (N x A), each concept's top score and its answer (both N x Q)."""
        owner = self.layout(scores.device).answer_concept.expand_as(scores)
        top = scores.new_empty(scores.shape[0], len(self))
        top = top.scatter_reduce(1, owner, scores, "amax", include_self=False)
        index = torch.arange(scores.shape[1], device=scores.device)
        index = torch.where(scores == top.gather(1, owner), index, -1)
        which = index.new_empty(top.shape).scatter_reduce(
            1, owner, index, "amax", include_self=False
        )
        return top, which

    def confidence(self, concepts: Tensor) -> Tensor:
        """For concept probabilities (N x K), that of each concept's likeliest value (N x Q)."""
        return self.best_answers(self.to_value_probabilities(concepts))[0]

    def rounded(self, concepts: Tensor) -> Tensor:
        """Round each concept to its likeliest value. Unknown stays unknown."""
        _, answers = self.best_answers(self.to_value_probabilities(concepts.nan_to_num()))
        return torch.where(
            concepts.isnan(), concepts, self.from_value_indices(answers).to(concepts)
        )

    def sum_answers(self, scores: Tensor) -> Tensor:
        """Sum scores of answers (N x A) within each concept (N x Q)."""
        owner = self.layout(scores.device).answer_concept
        return scores.new_zeros(scores.shape[0], len(self)).index_add(1, owner, scores)

    def normalise(self, odds: Tensor) -> Tensor:
        """Scale scores of answers (N x A) so that each concept's sum to 1."""
        return odds / self.sum_answers(odds)[:, self.layout(odds.device).answer_concept]

    def from_value_weights(self, odds: Tensor) -> Tensor:
        """Positive scores of answers (N x A) to concept probabilities (N x K)."""
        layout = self.layout(odds.device)
        own = self.normalise(odds) * ~layout.answer_negated
        return odds.new_zeros(odds.shape[0], self.width).index_add(1, layout.answer_column, own)

    def known(self, concepts: Tensor) -> Tensor:
        """Which concepts are set (N x Q)."""
        return ~concepts.isnan()[:, self.layout(concepts.device).first_column]

    def reveal(self, concepts: Tensor, chosen: Tensor) -> Tensor:
        """Keep the `chosen` concepts (N x Q), and make the others unknown."""
        keep = chosen[:, self.layout(concepts.device).column_concept]
        return torch.where(keep, concepts, torch.nan)

    def concept_totals(self, values: Tensor) -> Tensor:
        """For each column of `values` (N x K), the sum over all columns of its concept."""
        owner = self.layout(values.device).column_concept
        return values.new_zeros(values.shape[0], len(self)).index_add(1, owner, values)[:, owner]

    def complete(self, edits: Tensor, readings: Tensor) -> Tensor:
        """Fill in partly set groups: unset values share the rest, in proportion to `readings`.

        With the readings (0.5, 0.3, 0.2), the edit (1, NaN, NaN) becomes (1, 0, 0), and (0, NaN,
        NaN) becomes (0, 0.6, 0.4).
        """
        if not self.groups:
            return edits
        unset, total = edits.isnan(), self.concept_totals
        to_fill = unset & (total((~unset).to(edits.dtype)) > 0)
        left = (1 - total(edits.nan_to_num())).clamp(min=0)
        weights = (readings.detach().to(edits.dtype).nan_to_num() + 1e-6) * unset
        return torch.where(to_fill, left * weights / total(weights).clamp(min=1e-6), edits)

    def loss(self, logits: Tensor, labels: Tensor, weights: Tensor | None = None) -> Tensor:
        """The mean cross-entropy of concept logits (N x K), over the concepts that have a label.

        Args:
            weights: One for each value of each concept, in order; a yes/no concept has two.
        """
        layout = self.layout(logits.device)
        logs = self._log_columns(logits).index_select(1, layout.answer_column)
        # log(1 - sigmoid(l)) = log(sigmoid(l)) - l
        logs = logs - layout.answer_negated * logits.index_select(1, layout.answer_column)
        targets = self.to_value_probabilities(labels).nan_to_num()
        weighted = targets if weights is None else targets * weights
        return -(weighted * logs).sum() / targets.sum().clamp(min=1)

    def balancing_weights(self, labels: Tensor) -> Tensor:
        """Loss weights (A) that count rare answers more.

        An answer with the frequency p, of a concept with V values, gets 0.4 / (V p), but at least
        1 and at most 20.
        """
        owner = self.layout(labels.device).answer_concept
        share = self.to_value_probabilities(labels).nanmean(0).nan_to_num(1.0)
        even = 1 / torch.bincount(owner)[owner]
        return (0.4 * even / share.clamp(min=1e-6)).clamp(1, 20)
