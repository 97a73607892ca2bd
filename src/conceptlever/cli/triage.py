"""`conceptlever triage`."""

from pathlib import Path

import conceptlever as cl
from conceptlever.cli.shared.device import with_device_flag
from conceptlever.cli.shared.networks import Network, load_model
from conceptlever.cli.shared.options import (
    DEFAULT_DATA_OPTIONS,
    Data,
    DataOptions,
    Expert,
    Overwrite,
    Seed,
    comma_separated,
)
from conceptlever.core.errors import LeverError
from conceptlever.runtime.files import refuse_existing


@with_device_flag
def triage(
    model: Path,
    *,
    data: Data,
    out: Path | None = None,
    accuracy: float | None = None,
    questions: float | None = None,
    costs: list[str] | None = None,
    expert: Expert = None,
    max_questions: int = 20,
    network: Network = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
    options: DataOptions = DEFAULT_DATA_OPTIONS,
) -> int:
    """Fit a plan that says which cases go to the expert, what to ask, and when to stop.

    `ask` applies it to new cases. If the target cannot be reached, the exit status is 3.

    Args:
        model: A model folder.
        out: The JSON file to write the plan to.
        accuracy: The accuracy to reach, such as 0.97.
        questions: Instead, a budget: the mean number of questions for each case, such as 0.5.
            With --costs it is their mean cost.
        costs: What asking about each concept costs, as size=2,colour=0.5. Others cost 1, and one
            that costs inf is never asked.
        max_questions: The most questions for one case.
    """
    prices = dict(_parse_cost(pair) for text in costs or [] for pair in comma_separated(text))
    if out is not None:
        refuse_existing(out, overwrite)
    loaded = load_model(model, network)
    plan = cl.triage(
        loaded,
        options.load(data, loaded),
        accuracy=accuracy,
        questions=questions,
        costs=prices,
        expert=expert,
        max_questions=max_questions,
        seed=seed,
    )
    print(plan)
    if out is not None:
        plan.save(out, overwrite=overwrite)
        print(f"Saved the plan to {out}")
    return 0 if plan.reached else 3


def _parse_cost(pair: str) -> tuple[str, float]:
    try:
        name, cost = pair.rsplit("=", 1)
        return name.strip(), float(cost)
    except ValueError as error:
        raise LeverError(f"--costs takes concept=number, not {pair!r}.") from error
