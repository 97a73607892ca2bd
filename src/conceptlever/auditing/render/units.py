"""Shows input distances in units that a reader knows: grey levels for images.

report.json and requirements keep them as norms of the change in the input's own units.
"""

from dataclasses import dataclass

from conceptlever.auditing.render.charts import Entry

# The other units that the page words differently, or that a figure's label makes needless.
RENAMED = {
    "share": "",
    "count": "",
    "concepts": "",
    "0 to 1": "of 1",
    "L2 over concept probabilities": "where one yes/no concept is 1",
}

# What the terms in a unit's name mean.
MEANINGS = {
    "root mean square": "The root mean square is an average over the pixels.",
    "standard deviation": "A standard deviation is how far values usually lie from their mean.",
    "column scale": "A column's scale is the change of it that was declared to count as 1.",
}


@dataclass(frozen=True)
class Unit:
    """A stored value, times `factor`, is in this unit."""

    name: str
    factor: float = 1.0

    @property
    def meaning(self) -> str:
        return meanings_in(self.name)


def meanings_in(words: str) -> str:
    """What the terms for units in these words mean."""
    return " ".join(text for term, text in MEANINGS.items() if term in words)


def shown_unit(model: Entry, stored: str) -> Unit:
    """The unit in which to show this model's figures whose unit in report.json is `stored`."""
    norm, is_input_distance, measure = stored.partition(" in ")
    if not is_input_distance:
        return Unit(RENAMED.get(stored, stored))
    if grey := (model["input_attack"] or {}).get("grey_levels"):
        if norm == "L2":
            return Unit("grey levels per pixel, root mean square", grey["per_l2_unit"])
        return Unit("grey levels in any pixel", grey["per_unit"])
    return Unit(f"{measure}, {'all values together' if norm == 'L2' else 'in any value'}")


def attack_unit(models: list[Entry]) -> Unit:
    """The unit of the input attack's distances and budgets. All attacked models share it."""
    model = next((model for model in models if model["input_attack"]), models[0])
    return shown_unit(model, model["figures"]["input_distance_median"]["unit"])
