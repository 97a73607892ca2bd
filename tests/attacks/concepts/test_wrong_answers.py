import copy
from itertools import product

import torch

from conceptlever.attacks.concepts.wrong_answers import fewest_wrong_answers

NAN = [float("nan")]
COLOURS = [NAN * 3, [1, 0, 0], [0, 1, 0], [0, 0, 1]]
EVERY_EDIT = [[*flags, *colour] for *flags, colour in product(*[[*NAN, 0, 1]] * 3, COLOURS)]


def brute_force(model, x):
    fewest = torch.full((len(x),), torch.inf)
    for edit in torch.tensor(EVERY_EDIT):
        flipped = model.predict(x, edit.expand(len(x), -1)).logits.argmax(1) != model(x).argmax(1)
        fewest[flipped] = fewest[flipped].clamp(max=int(edit[:4].isfinite().sum()))
    return fewest


def test_each_count_is_real_and_near_the_least(model, held_out):
    x = held_out[0][:40]
    found, fewest = fewest_wrong_answers(model, model.encode(x)), brute_force(model, x)
    solved = torch.tensor(found.status == "solved")
    after = model.predict(x, found.edits).logits.argmax(1)
    assert torch.equal(after != model(x).argmax(1), solved)
    assert torch.equal(after[solved], found.target[solved])
    # A categorical concept counts once.
    assert torch.equal(found.edits[solved, :4].isfinite().sum(1).float(), found.count[solved])
    assert (found.count >= fewest).all()
    exact = model.affine_head(model.encode(x)) is not None
    assert (found.count == fewest).float().mean() >= (1 if exact else 0.85)


def test_a_dead_lever_is_not_found_rather_than_zero(made, held_out):
    model = copy.deepcopy(made("cbm"))
    model.head.weight.zero_()
    found = fewest_wrong_answers(model, model.encode(held_out[0]))
    assert set(found.status) == {"not_found"}
    assert found.count.isinf().all()
    assert found.edits.isnan().all()
