from statistics import mean, stdev

import pytest
import torch
from own_toys import Plain, Sparse
from toys import accuracy

import conceptlever as cl


def test_the_table_has_the_mean_and_sd_of_the_seeds_models(data):
    table = cl.compare(data, ["cem", Sparse(0.0), Plain], seeds=(3, 4), split="val", epochs=1)
    assert table.index.tolist() == ["cem", "Sparse", "Plain"]
    rows = data.rows("val")
    x, labels = data.inputs.take(rows), data.labels[rows]
    models = [cl.train(data, "cem", epochs=1, seed=seed) for seed in (3, 4)]
    for figure, edits in (("accuracy", None), ("corrected_accuracy", data.concepts[rows])):
        values = [accuracy(model.predict(x, edits).logits, labels) for model in models]
        assert table.loc["cem", figure].tolist() == pytest.approx(
            [mean(values), stdev(values)], 1e-4
        )


def test_a_function_makes_its_own_model_for_each_seed(data, made, held_out):
    table = cl.compare(data, {"mine": lambda data, seed: made("finetune-a")}, seeds=2)
    expected = accuracy(made("finetune-a")(held_out[0]), held_out[1])
    assert table.loc["mine", "accuracy"].tolist() == pytest.approx([expected, 0])
    assert table["concept_auroc"].isna().all(axis=None)


@pytest.mark.parametrize(
    ("methods", "seeds", "message"),
    [
        (["cbm", "cme"], 1, "Nearest: 'cem'"),
        ([Sparse(0), Sparse(1)], 1, "same name"),
        ({"mine": lambda data, seed: None}, 1, "keywords 'seed', 'epochs'"),
        ([torch.nn.Linear(1, 1)], 1, "use `audit`"),
        ([], 1, "at least one method"),
        ("cbm", [1, 1], "none twice"),
    ],
)
def test_mistakes_are_refused_before_any_training(methods, seeds, message, data):
    with pytest.raises(cl.LeverError, match=message):
        cl.compare(data, methods, seeds=seeds, epochs=0)


def test_a_loss_is_not_silently_given_to_the_baselines(data):
    with pytest.raises(cl.LeverError, match="every method"):
        cl.compare(data, ["cbm"], loss=Sparse().loss)


def test_a_tuned_model_is_not_measured_on_the_rows_that_it_learnt_from(data):
    with pytest.raises(cl.LeverError, match="'finetune-mt' learns from the validation rows"):
        cl.compare(data, ["cbm", "finetune-mt"], split="val", epochs=0)
