"""Wrong answers to a chosen class, and with locked concepts, against trying every edit."""

from itertools import product

import pytest
import torch

from conceptlever.attacks.concepts.access import Access
from conceptlever.attacks.concepts.wrong_answers import fewest_wrong_answers
from conceptlever.core.concepts import ConceptSet
from conceptlever.core.errors import LeverError
from conceptlever.interventions.corrections import logits_after_each

NAN = [float("nan")]
COLOURS = [NAN * 3, [1, 0, 0], [0, 1, 0], [0, 0, 1]]
EDITS = torch.tensor([[*flags, *c] for *flags, c in product(*[[*NAN, 0, 1]] * 3, COLOURS)])


@torch.no_grad()
def brute_force(model, state, wanted, edits=EDITS):
    classes = logits_after_each(model, state, edits.expand(len(wanted), -1, -1)).argmax(2)
    counts = edits[:, :4].isfinite().sum(1).float()
    return counts.where(wanted.gather(1, classes), torch.inf).amin(1)


@pytest.mark.parametrize("kind", ["cbm", "attached", "cem"])
def test_answers_reach_the_chosen_class_and_are_near_the_least(kind, made, held_out):
    model, x, target = made(kind), held_out[0][:45], torch.arange(45) % 3
    found = fewest_wrong_answers(model, model.encode(x), target)
    fewest = brute_force(model, model.encode(x), torch.eye(3).bool()[target])
    reached = found.count.isfinite()
    assert torch.equal(model.predict(x, found.edits).logits.argmax(1) == target, reached)
    assert torch.equal(found.edits[reached, :4].isfinite().sum(1).float(), found.count[reached])
    assert (found.status == "already").tolist() == (model(x).argmax(1) == target).tolist()
    assert (found.count >= fewest).all()
    assert (found.count == fewest).float().mean() >= 0.85


def test_locked_concepts_are_never_set(made, held_out):
    model, x = made("cbm"), held_out[0][:40]
    state = model.encode(x)
    found = fewest_wrong_answers(model, state, access=Access(locked=["colour", "large"]))
    assert found.edits[:, 2:].isnan().all()
    others = ~torch.eye(3).bool()[model(x).argmax(1)]
    allowed = EDITS[EDITS[:, 2:].isnan().all(1)]
    assert torch.equal(found.count, brute_force(model, state, others, allowed))
    assert set(fewest_wrong_answers(model, state, access=Access(only=[])).status) == {"not_found"}


def test_access_goes_by_name_or_by_family():
    concepts = ConceptSet.from_columns(
        ["wing::red", "wing::blue", "size=s", "size=l", "bill::long"]
    )
    assert Access(locked=["wing"]).locked_columns(concepts) == [0, 1]
    assert Access(only=["wing", "size"], locked="wing::red").locked_columns(concepts) == [0, 4]
    costs = {"wing::blue": 5, "wing": 2, "size": 3}
    assert Access(costs=costs).column_costs(concepts) == [2, 5, 3, 3, 1]
    with pytest.raises(LeverError, match="Nearest: 'wing'"):
        Access(locked=["wings"]).locks(concepts)
