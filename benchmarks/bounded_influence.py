"""Measure what a bound on one answer's influence gains and costs, on test rows.

    python benchmarks/bounded_influence.py DATA [--seeds 0 1 2] [--species N] [--triage]

For each seed, a black box on frozen features is tuned without a bound, and with each of several.
The chosen bound is the largest at which one wrong answer flips at most 15% on validation rows.
"""

import argparse

import pandas as pd
import torch

import conceptlever as cl
from conceptlever.attacks.concepts.one_answer import flipped_by_one_answer
from conceptlever.interventions.triage.preparation import cases_of
from conceptlever.interventions.triage.sweep import sweep
from conceptlever.metrics.evaluation import Evaluation

MOST_FLIPPED = 0.15
GOALS = {"questions": 0.5, "accuracy": 0.97}


@torch.no_grad()
def on_test_rows(model: cl.LeverModel, data: cl.ConceptData, seed: int) -> dict[str, float]:
    test = Evaluation.of(model, data)
    curve = cl.correction_curve(model, data, shares=(0, 0.5, 1), seed=seed)["accuracy"]
    corrected = test.model.decide(test.model.edit(test.state, test.truth)).argmax(1) == test.labels
    alone = flipped_by_one_answer(test.model, test.state)[test.correct]
    altered = flipped_by_one_answer(test.model, test.state, test.truth)[corrected]
    figures = {
        "unedited": curve[0],
        "half answered": curve[1],
        "all answered": curve[2],
        "all, a tenth wrong": cl.correction_curve(
            model, data, shares=[1], error_rate=0.1, seed=seed
        )["accuracy"][0],
        "one wrong answer": alone.float().mean().item(),
        "one altered answer": altered.float().mean().item(),
    }
    if model.max_influence is not None:
        right = test.subset(test.correct)
        found = cl.fewest_wrong_answers(right.model, right.state)
        least = model.least_wrong_answers(right.logits)
        figures["median, margin / bound"] = least.median().item()
        figures["median, exact"] = found.count.median().item()
        figures["proven exact"] = found.exact.float().mean().item()
    return figures


def triage_on_test_rows(model: cl.LeverModel, data: cl.ConceptData, seed: int) -> dict[str, float]:
    """What triage plans, which are fitted on validation rows, ask and reach."""
    data, figures = data.aligned_to(model.schema), {}
    rows = data.rows("test")
    for name, goal in GOALS.items():
        plan = cl.triage(model, data, **{name: goal}, seed=seed)
        cases = cases_of(plan.model, data, rows, data.concepts[rows])
        outcome = sweep(plan.rule, plan.model, cases)
        figures |= {
            f"{name}={goal}: questions": outcome.questions[-1].double().mean().item(),
            f"{name}={goal}: accuracy": outcome.right[-1].double().mean().item(),
        }
        if name == "accuracy":
            figures["reached on validation"] = float(plan.reached)
    return figures


def measure(data: cl.ConceptData, seed: int, triage: bool) -> pd.DataFrame:
    black_box = cl.train(data, "blackbox", seed=seed)
    val = cl.tune(black_box, data, max_influence=1.0, seed=seed).influence_range
    allowed = val.index[val["one_answer_flip_share"] <= MOST_FLIPPED]
    chosen = allowed.max() if len(allowed) else val.index.min()
    print(f"Seed {seed}, validation rows. Chosen: {chosen}\n{val.round(3).to_string()}", flush=True)
    rows = {}
    for bound in (*val.index, None):
        model = cl.tune(black_box, data, max_influence=bound, seed=seed)
        rows[str(bound)] = on_test_rows(model, data, seed)
        if triage:
            rows[str(bound)] |= triage_on_test_rows(model, data, seed)
    table = pd.DataFrame({**rows, "chosen": rows[str(chosen)]}).T
    print(f"Seed {seed}, test rows\n{table.round(3).to_string()}\n", flush=True)
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--species", type=int, help="For CUB, how many species to take.")
    parser.add_argument("--triage", action="store_true", help="Also count the questions.")
    arguments = parser.parse_args()
    data = cl.load_data(arguments.data, species=arguments.species)
    tables = [measure(data, seed, arguments.triage) for seed in arguments.seeds]
    mean = sum(tables[1:], tables[0]) / len(tables)
    print(f"{data}, mean on {len(data.rows('test'))} test rows\n{mean.round(4).to_string()}")


if __name__ == "__main__":
    main()
