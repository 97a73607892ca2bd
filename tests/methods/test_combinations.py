"""One feature on top of another: doubted answers, erased concepts, reviewed rows, old splits."""

import copy
from dataclasses import replace

from conceptlever.attacks.concepts.transfer import transfer
from conceptlever.data.case_keys import case_keys
from conceptlever.data.concept_data import without_reviewed
from conceptlever.data.splits import split_digest


def doubting(model):
    model = copy.deepcopy(model)
    model.settings["trust"] = 0.25
    return model


def test_a_change_of_readings_transfers_at_full_weight_whatever_the_trust(made, held_out):
    x, labels, _ = held_out
    model = doubting(made("cbm"))
    source = model, model.encode(x)
    assert transfer(source, source, labels)[0].fooled.value > 0.97


def test_reviewed_rows_are_hidden_by_the_split_that_the_model_was_trained_on(data):
    earlier = data.earlier_split.split
    row = int(((earlier == "test") & (data.split == "train")).argmax())
    schema = replace(
        data.schema,
        split=split_digest(earlier),
        split_rule="position",
        reviewed_inputs=(f"{case_keys(data.inputs)[row]:016x}",),
    )
    assert (without_reviewed(data, schema).labels < 0).nonzero().tolist() == [[row]]
