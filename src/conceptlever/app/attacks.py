"""Finds an adversarial example for one case, and shows what every model predicts for it.

The example is checked as an upload would be read, so it fools the model when it is added as a case.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from conceptlever.app.advice import largest_moves
from conceptlever.app.cases.cases import Case, Cases
from conceptlever.app.cases.pictures import heat_map, png_url
from conceptlever.app.schemas.attacks import Attack, AttackOutcome
from conceptlever.app.workers import Models
from conceptlever.attacks.inputs.attack import InputChange
from conceptlever.attacks.inputs.grid.image_file import LEVELS, Preprocess, frame_of
from conceptlever.attacks.inputs.smallest_change import smallest_input_change
from conceptlever.attacks.spaces.input_space import InputSpace
from conceptlever.attacks.spaces.search import smallest_change_in
from conceptlever.auditing.render.pictures import data_url, png
from conceptlever.core.errors import LeverError
from conceptlever.core.schema import Schema
from conceptlever.core.status import Status
from conceptlever.data.inputs.base import Inputs, TensorInputs
from conceptlever.data.inputs.preprocessing import Preprocessing
from conceptlever.data.tables.coding.input_columns import TableInputs
from conceptlever.models.base import LeverModel

# The attack's budget of network passes. It is below an audit's, since someone is waiting.
EFFORT = 100
# The new class must lead by this share of the range of the case's logits. Right on the decision
# boundary, another batch size or number of threads could round to the old class.
LEAD = 0.002


class Attacker:
    """Attacks the cases. Only the thread of one worker may use it."""

    def __init__(self, cases: Cases) -> None:
        self._cases = cases
        self._spaces: dict[str, InputSpace] = {}

    def attack(self, models: Models, name: str, case: Case) -> Attack:
        """The smallest L2 change found that changes model `name`'s class, without any answers."""
        model, cases = models[name], self._cases
        if cases.kind == "text":
            raise LeverError("Only images and numbers can be attacked, not text.")
        if cases.kind == "image":
            result, changed = _on_image(model, cases, case)
        else:
            result, changed = _on_numbers(model, cases, case, self._space(name, model.schema, case))
        if changed is None:
            return result
        x = case.input_for(model.schema)
        outcomes = {
            other_name: _outcome(other_name, other, case, changed)
            for other_name, other in models.items()
            # Another size or crop could change a model's class by itself, so those are left out.
            if other.schema.input_shape == model.schema.input_shape
            and _shares_columns(other.schema, model.schema)
            and (cases.kind != "image" or torch.equal(case.input_for(other.schema), x))
        }
        if outcomes[name].before == outcomes[name].after:
            return Attack(status="not_found")
        result.outcomes = list(outcomes.values())
        return result

    def _space(self, name: str, schema: Schema, case: Case) -> InputSpace:
        """Working it out reads every row, so it is kept. An upload may lie outside it."""
        if case.uploaded:
            return _spanned_by([*self._cases.sources, case.inputs], schema)
        if name not in self._spaces:
            self._spaces[name] = _spanned_by(self._cases.sources, schema)
        return self._spaces[name]


def _on_image(model: LeverModel, cases: Cases, case: Case) -> tuple[Attack, Inputs | None]:
    """The result; and the changed picture's file, opened as an upload."""
    steps = Preprocessing.of(model.schema)
    frame = frame_of(case.inputs.for_model(model.schema), case.row, steps)
    net = nn.Sequential(Preprocess(steps), model)
    logits = model(case.input_for(model.schema))
    if net(frame).argmax() != logits.argmax():
        raise LeverError("This image gets another class just by being saved as an 8-bit file.")
    with _head_start(net, logits):
        change = smallest_input_change(
            net, frame, logits.argmax(1), levels=LEVELS, effort=EFFORT, gives="logits"
        )
    if change.status[0] != Status.SOLVED:
        return Attack(status="not_found"), None
    before, after = frame[0], change.changed[0]
    result, file = _solved(change), png(after)
    result.pictures = {
        "original": data_url(before),
        "changed": png_url(file),
        "heat": data_url(heat_map(before, after)),
    }
    return result, cases.form.inputs(lambda: file)


def _on_numbers(
    model: LeverModel, cases: Cases, case: Case, space: InputSpace
) -> tuple[Attack, Inputs | None]:
    x = case.input_for(model.schema)
    logits = model(x)
    with _head_start(model, logits):
        change = smallest_change_in(space, model, x, logits.argmax(1), EFFORT)
    if change.status[0] != Status.SOLVED:
        return Attack(status="not_found"), None
    result, columns = _solved(change), list(model.schema.input_columns) or cases.form.columns
    result.moves = largest_moves(columns, x.to(change.changed).flatten(), change.changed.flatten())
    return result, TensorInputs(change.changed, columns=model.schema.input_columns)


def _spanned_by(sources: list[Inputs], schema: Schema) -> InputSpace:
    """As in an audit, a table's columns keep their ranges and types."""
    sources = [inputs.for_model(schema) for inputs in sources]
    lows, highs = zip(*(inputs.bounds for inputs in sources), strict=True)
    bounds = min(lows), max(highs)
    if not sources[0].are_table:
        return InputSpace(2, bounds)
    stated = bounds if any(inputs.stated_bounds for inputs in sources) else None
    rows = torch.cat([inputs.take(torch.arange(len(inputs))) for inputs in sources])
    table = TableInputs(rows, stated, columns=schema.input_columns, coding=schema.input_coding)
    return InputSpace.of(table, 2)


def _head_start(net: nn.Module, logits: Tensor) -> RemovableHandle:
    """Within this context, the network favours the class that these `logits` give."""
    start = LEAD * (logits.max() - logits.min()) * F.one_hot(logits.argmax(1), logits.shape[1])
    return net.register_forward_hook(lambda _, __, output: output + start)


def _solved(change: InputChange) -> Attack:
    largest = float(change.delta.abs().max())
    return Attack(status="solved", distance=float(change.distance[0]), largest=largest)


def _shares_columns(first: Schema, second: Schema) -> bool:
    """False where two models encode a table differently. A model of tensors names no columns."""
    ours, theirs = set(first.input_columns), set(second.input_columns)
    return not ours or not theirs or ours == theirs


def _outcome(name: str, model: LeverModel, case: Case, changed: Inputs) -> AttackOutcome:
    pair = case.input_for(model.schema), changed.for_model(model.schema).take(torch.tensor([0]))
    probabilities, classes = torch.cat([model(x) for x in pair]).double().softmax(1).max(1)
    return AttackOutcome(
        model=name,
        before=model.classes[classes[0]],
        before_probability=float(probabilities[0]),
        after=model.classes[classes[1]],
        after_probability=float(probabilities[1]),
    )
