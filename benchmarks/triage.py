"""Measure triage plans for a tuned black box on test rows, beside asking every case alike.

    python benchmarks/triage.py DATA [--expert TABLE] [--seeds 0 1 2]

It prints each way of asking with its accuracy and its mean number of questions, for each seed.
"""

import argparse

import pandas as pd

import conceptlever as cl
from conceptlever.data.tables.expert_table.reading import read_expert
from conceptlever.interventions.experts import Answers, answers_for
from conceptlever.interventions.simulation import InterventionPlan, run_interventions
from conceptlever.interventions.triage.preparation import cases_of
from conceptlever.interventions.triage.sweep import sweep

TARGET, BUDGETS, SAME_FOR_ALL = 0.97, (0.4, 0.6), (0, 1, 2, 3)


def on_test_rows(
    plans: dict[str, cl.TriagePlan], data: cl.ConceptData, answers: Answers
) -> dict[str, tuple[float, float]]:
    """(accuracy, mean questions) of each plan, and of so many questions by expected change."""
    model, count = next(iter(plans.values())).model, len(data.concept_set)
    cases = cases_of(model, data, data.rows("test")[answers.covered], answers.values)
    found = {}
    for name, plan in plans.items():
        outcome = sweep(plan.rule, model, cases)
        found[name] = outcome.right[-1].double().mean(), outcome.questions[-1].double().mean()
    numbers = (*SAME_FOR_ALL, count)
    alike = InterventionPlan("expected-change", shares=tuple(n / count for n in numbers))
    curve = run_interventions(model, cases.state, cases.answers, cases.labels, alike)
    for number, logits in zip(numbers, curve, strict=True):
        found[f"{number} for every case"] = (
            (logits.argmax(1) == cases.labels).double().mean(),
            number,
        )
    return {name: (100 * float(right), float(asked)) for name, (right, asked) in found.items()}


def measure(model: cl.LeverModel, data: cl.ConceptData, expert: str | None) -> pd.DataFrame:
    plans = {f"accuracy={TARGET}": cl.triage(model, data, accuracy=TARGET)}
    plans |= {f"questions={budget}": cl.triage(model, data, questions=budget) for budget in BUDGETS}
    data, rows = data.aligned_to(model.schema), data.rows("test")
    on_validation = {name: (100 * p.accuracy.value, p.questions) for name, p in plans.items()}
    parts = {
        "validation": on_validation,
        "test": on_test_rows(plans, data, answers_for(None, data, rows)),
    }
    if expert:
        real = answers_for(read_expert(expert, data), data, rows)
        labels = Answers("labels", real.covered, data.concepts[rows[real.covered]])
        parts[f"{len(real.values)} rows, simulated"] = on_test_rows(plans, data, labels)
        plans[f"accuracy={TARGET}, expert="] = cl.triage(
            model, data, accuracy=TARGET, expert=expert
        )
        parts[f"{len(real.values)} rows, real"] = on_test_rows(plans, data, real)
    columns = ["accuracy", "questions"]
    return pd.concat({name: pd.DataFrame(part, columns).T for name, part in parts.items()})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data")
    parser.add_argument("--expert")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    arguments = parser.parse_args()
    data, tables = cl.load_data(arguments.data), {}
    for seed in arguments.seeds:
        model = cl.tune(cl.train(data, "blackbox", seed=seed), data, seed=seed)
        tables[f"seed {seed}"] = measure(model, data, arguments.expert)
    tables["mean"] = sum(tables.values()) / len(tables)
    print(pd.concat(tables, axis=1).round(2).to_string())


if __name__ == "__main__":
    main()
