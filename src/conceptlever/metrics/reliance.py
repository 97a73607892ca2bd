"""What a model relies on: how its predictions change as one concept goes through its values."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from conceptlever.core.concepts import ConceptSet
from conceptlever.core.errors import LeverError, argument
from conceptlever.data.concept_data import ConceptData
from conceptlever.metrics.evaluation import Evaluation
from conceptlever.metrics.intervals import Estimate, share_of
from conceptlever.metrics.tcav import tcav
from conceptlever.models.base import LeverModel, require_lever
from conceptlever.models.encoding import Encoder
from conceptlever.models.state import State, floats_per_row, length, row_blocks, take
from conceptlever.runtime.blocks import BLOCK_ROWS, rows_per_block
from conceptlever.runtime.devices import Device, using_device
from conceptlever.runtime.isolation import isolated, working_copy

FEWEST_ROWS, MOST_ROWS = 32, 1000
# What trying values may cost in an audit: floats of edited states, and edits. About a second.
WORK_FLOATS, WORK_EDITS = 2**25, 25_000
# `reliance` may cost this many times as much.
PATIENCE = 10
# An audit measures so many concepts, those that matter most.
LEADERS = 16


def reliance(
    model: LeverModel,
    data: ConceptData,
    *,
    rows: int | None = None,
    seed: int = 0,
    device: Device = None,
) -> pd.DataFrame:
    """How much the model's predictions on the test rows rest on each concept.

    Each concept alone is set to each of its values in turn, so no concept labels are needed. A
    tuned model is measured as it was before tuning, which is how it decides without an expert.
    Concepts that go together share the credit: either may look unimportant while the other stays.

    Args:
        rows: The most test rows to use. By default 1,000, or as few as 32 where edits are costly.
        device: Where to run, such as "cpu" or "cuda:1". By default CUDA if there is one.

    Returns:
        A row for each concept, indexed by its name, with the largest `flip_share` first. That is
        the share of predictions that some value changes; `low` and `high` are its 95% interval on
        `rows` rows. For a probed network and labelled concepts, `tcav` is the TCAV score of the
        value `tcav_value` for the class that it raises most, `tcav_class`. `tcav_p` is the p-value
        of that rise against random directions. Elsewhere these four are NaN.
    """
    require_lever(model)
    if rows is not None and (not isinstance(rows, int) or rows < 1):
        raise LeverError(f"{argument('rows')} must be a whole number from 1, not {rows!r}.")
    with using_device(device), isolated(seed):
        test = Evaluation.of(model.untuned, data).sample(max(rows or 0, MOST_ROWS))
        concepts = test.model.concept_set
        affordable = PATIENCE * _affordable_rows(test.model, test.state, len(concepts.answers))
        state = test.sample(rows or max(FEWEST_ROWS, affordable)).state
        shares = flip_shares(test.model, state, range(len(concepts)))
        table = pd.DataFrame(
            [(share.value, share.low, share.high, share.n) for share in shares.values()],
            index=pd.Index(list(shares), name="concept"),
            columns=["flip_share", "low", "high", "rows"],
        )
        return table.join(tcav(test)).sort_values("flip_share", ascending=False, kind="stable")


def contributions(
    model: LeverModel, data: ConceptData, x: Any, *, device: Device = None
) -> pd.DataFrame:
    """What each concept adds, in one case, to the predicted class's log-odds against the next.

    It is those log-odds, minus their mean when the concept is set to each of its values, weighted
    by how common the value is. For a linear head this is weight * (reading - mean label). As in
    `reliance`, a tuned model is taken untuned, and concepts that go together share the credit.

    Args:
        data: Its training rows say how common each value is. Without labels, all count alike.
        x: A batch of one case, as for `predict`.
        device: Where to run, such as "cpu" or "cuda:1". By default CUDA if there is one.

    Returns:
        A row for each concept, indexed by its name, with the largest in size first: the likeliest
        `value` and its `probability`, and the `contribution`. A positive one speaks for the class
        `predicted`, and a negative one for the `runner_up`.
    """
    require_lever(model)
    batch = model.checked_inputs(x)
    if len(batch) != 1:
        raise LeverError(f"Contributions are for one case at a time, but got {len(batch)}.")
    with using_device(device), isolated(), torch.no_grad():
        model = working_copy(model.untuned)
        concepts, state = model.concept_set, Encoder(model, batch).state()
        logits = model.decide(state)[0]
        if not logits.isfinite().all():
            raise LeverError("The model gives NaN or infinite logits. Check its weights.")
        frequencies = value_frequencies(data.aligned_to(model.schema))
        added = concept_contributions(model, state, frequencies)[0]
        probability, answer = concepts.best_answers(
            concepts.to_value_probabilities(model.read(state))
        )
    first, second = logits.topk(2).indices.tolist()
    columns = {
        "value": [concepts.answers[a][1] for a in answer[0].tolist()],
        "probability": probability[0].tolist(),
        "contribution": added.tolist(),
        "predicted": model.classes[first],
        "runner_up": model.classes[second],
    }
    table = pd.DataFrame(columns, index=pd.Index(list(concepts.by_name), name="concept"))
    return table.sort_values("contribution", key=abs, ascending=False, kind="stable")


def value_frequencies(data: ConceptData) -> Tensor:
    """How common each answer is on the training rows (A). One unseen row is spread over all."""
    concepts = data.concept_set
    counts = concepts.normalise(torch.ones(1, len(concepts.answers)))
    for rows in data.rows("train").split(BLOCK_ROWS):
        counts = counts + concepts.to_value_probabilities(data.concepts[rows]).nansum(0)
    return concepts.normalise(counts)[0]


@torch.no_grad()
def concept_contributions(model: LeverModel, state: State, frequencies: Tensor) -> Tensor:
    """`contributions` for each row of a state, which may be an edited one (N x Q)."""
    concepts, falls = model.concept_set, []
    for now, after in _try_answers(model, state, torch.arange(len(concepts.answers))):
        leading = now.topk(2).indices[:, None]
        change = (after - now[:, None]).take_along_dim(leading, 2)
        falls.append(concepts.sum_answers((change[..., 1] - change[..., 0]) * frequencies.to(now)))
    return torch.cat(falls)


@torch.no_grad()
def flip_shares(model: LeverModel, state: State, chosen: Sequence[int]) -> dict[str, Estimate]:
    """By name, for the concepts at these positions: the share of rows that some value flips."""
    concepts = model.concept_set
    answers = _answers_of(concepts, chosen)
    blocks = _try_answers(model, state, answers)
    flips = torch.cat([after.argmax(2) != now.argmax(1, True) for now, after in blocks]).cpu()
    by_concept = flips.split([len(concepts.items[q].values) for q in sorted(chosen)], dim=1)
    names = (concepts.items[q].name for q in sorted(chosen))
    return {name: share_of(part.any(1)) for name, part in zip(names, by_concept, strict=True)}


@torch.no_grad()
def leading_flip_shares(test: Evaluation) -> dict[str, Estimate]:
    """The `LEADERS` largest flip shares, largest first, at a cost that suits an audit.

    Where all concepts would cost too much, a few rows first show which of them move the logits
    furthest, and only those are measured.
    """
    model, concepts = test.model, test.model.concept_set
    chosen = list(range(len(concepts)))
    affordable = _affordable_rows(model, test.state, len(concepts.answers))
    if len(chosen) > LEADERS and affordable < min(len(test.rows), MOST_ROWS // 4):
        trials = _try_answers(model, test.sample(affordable).state, _answers_of(concepts, chosen))
        changes = (after - now[:, None] for now, after in trials)
        swings = torch.cat([change.amax(2) - change.amin(2) for change in changes])
        chosen = concepts.best_answers(swings)[0].mean(0).topk(LEADERS).indices.tolist()
        affordable = _affordable_rows(model, test.state, len(_answers_of(concepts, chosen)))
    shares = flip_shares(model, test.sample(max(FEWEST_ROWS, affordable)).state, chosen)
    return dict(sorted(shares.items(), key=lambda item: -(item[1].value or 0))[:LEADERS])


def _answers_of(concepts: ConceptSet, chosen: Sequence[int]) -> Tensor:
    owner = concepts.layout(torch.device("cpu")).answer_concept
    return torch.isin(owner, torch.tensor(list(chosen))).nonzero()[:, 0]


def _is_affine(model: LeverModel, state: State) -> bool:
    return model.head_takes_concepts and model.affine_head(take(state, slice(1))) is not None


def _affordable_rows(model: LeverModel, state: State, answers: int) -> int:
    """On how many rows an audit can try so many answers."""
    edits = WORK_FLOATS // len(model.classes)
    if not _is_affine(model, state):
        floats = floats_per_row(state) + model.concept_set.width + len(model.classes)
        edits = min(WORK_EDITS, WORK_FLOATS // floats)
    return min(MOST_ROWS, max(1, edits // answers))


def _try_answers(
    model: LeverModel, state: State, answers: Tensor
) -> Iterator[tuple[Tensor, Tensor]]:
    """For each block of rows, its logits (N x C) and those after each answer alone (N x M x C)."""
    try_on = _affine_logits if _is_affine(model, state) else _edited_logits
    for at in row_blocks(state, 4 * len(answers) * len(model.classes)):
        block = take(state, at)
        now = model.decide(block)
        yield now, try_on(model, block, now, answers.to(now.device))


def _affine_logits(model: LeverModel, state: State, now: Tensor, answers: Tensor) -> Tensor:
    """An answer takes its concept's term out of the logits, and puts its own weights in."""
    layout, head = model.concept_set.layout(now.device), model.affine_head(state)
    assert head is not None
    weights, terms = head[0].T, now.new_zeros(len(now), len(model.concept_set), now.shape[1])
    terms.index_add_(1, layout.column_concept, model.read(state)[..., None] * weights)
    own = weights[layout.answer_column[answers]] * ~layout.answer_negated[answers, None]
    return now[:, None] + (own - terms[:, layout.answer_concept[answers]])


def _edited_logits(model: LeverModel, state: State, now: Tensor, answers: Tensor) -> Tensor:
    """Edits are made for a block of pairs of row and answer at a time, as all could be gigabytes."""
    layout, logits = model.concept_set.layout(now.device), []
    columns = torch.arange(model.concept_set.width, device=now.device)
    pairs = torch.cartesian_prod(torch.arange(length(state), device=now.device), answers)
    for block in pairs.split(rows_per_block(floats_per_row(state) + len(columns))):
        row, answer = block[:, 0], block[:, 1:]
        on = (columns == layout.answer_column[answer]) & ~layout.answer_negated[answer]
        edits = on.to(now).where(layout.column_concept == layout.answer_concept[answer], torch.nan)
        logits.append(model.decide(model.edit(take(state, row), edits)))
    return torch.cat(logits).view(len(now), len(answers), -1)
