"""Flip shares: how many predictions change as one concept goes through its values."""

from collections.abc import Sequence

import pandas as pd
import torch
from torch import Tensor

from conceptlever.core.concepts import ConceptSet
from conceptlever.core.errors import LeverError, argument
from conceptlever.data.concept_data import ConceptData
from conceptlever.metrics.evaluation import Evaluation
from conceptlever.metrics.intervals import Estimate, share_of
from conceptlever.metrics.reliance.tcav import tcav
from conceptlever.metrics.reliance.trials import is_affine, try_answers
from conceptlever.models.base import LeverModel, require_lever
from conceptlever.models.state import State, floats_per_row
from conceptlever.runtime.devices import Device, using_device
from conceptlever.runtime.isolation import isolated

FEWEST_ROWS, MOST_ROWS = 32, 1000
# What trying values may cost in an audit: floats of edited states, and edits. About a second.
WORK_FLOATS, WORK_EDITS = 2**25, 25_000
# `reliance` may cost this many times as much.
RELIANCE_FACTOR = 10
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
        affordable = _affordable_rows(test.model, test.state, len(concepts.answers))
        state = test.sample(rows or max(FEWEST_ROWS, RELIANCE_FACTOR * affordable)).state
        shares = flip_shares(test.model, state, range(len(concepts)))
        table = pd.DataFrame(
            [(share.value, share.low, share.high, share.n) for share in shares.values()],
            index=pd.Index(list(shares), name="concept"),
            columns=["flip_share", "low", "high", "rows"],
        )
        return table.join(tcav(test)).sort_values("flip_share", ascending=False, kind="stable")


@torch.no_grad()
def flip_shares(model: LeverModel, state: State, chosen: Sequence[int]) -> dict[str, Estimate]:
    """By name, for the concepts at these positions: the share of rows that some value flips."""
    concepts = model.concept_set
    answers = _answers_of(concepts, chosen)
    blocks = try_answers(model, state, answers)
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
        trials = try_answers(model, test.sample(affordable).state, _answers_of(concepts, chosen))
        changes = (after - now[:, None] for now, after in trials)
        swings = torch.cat([change.amax(2) - change.amin(2) for change in changes])
        chosen = concepts.best_answers(swings)[0].mean(0).topk(LEADERS).indices.tolist()
        affordable = _affordable_rows(model, test.state, len(_answers_of(concepts, chosen)))
    shares = flip_shares(model, test.sample(max(FEWEST_ROWS, affordable)).state, chosen)
    return dict(sorted(shares.items(), key=lambda item: -(item[1].value or 0))[:LEADERS])


def _answers_of(concepts: ConceptSet, chosen: Sequence[int]) -> Tensor:
    owner = concepts.layout(torch.device("cpu")).answer_concept
    return torch.isin(owner, torch.tensor(list(chosen))).nonzero()[:, 0]


def _affordable_rows(model: LeverModel, state: State, answers: int) -> int:
    """On how many rows an audit can try so many answers."""
    edits = WORK_FLOATS // len(model.classes)
    if not is_affine(model, state):
        floats = floats_per_row(state) + model.concept_set.width + len(model.classes)
        edits = min(WORK_EDITS, WORK_FLOATS // floats)
    return min(MOST_ROWS, max(1, edits // answers))
