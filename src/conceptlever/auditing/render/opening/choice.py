"""Which model to use, and why.

One model is called better than another only if the 95% interval of their paired difference leaves
out 0, and the audit trusts both figures.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from conceptlever.auditing.render.charts import Entry
from conceptlever.auditing.render.opening.table import CRITERIA, Criterion

CORRECTED, FLIPPED = CRITERIA[1:3]
# A lead in corrected accuracy up to `SMALL_LEAD` does not decide, if the other model's lead in
# withstanding one wrong answer is at least `FLIPS_PER_GAIN` times as large.
SMALL_LEAD, FLIPS_PER_GAIN = 0.03, 10


def joined(words: Iterable[str], last: str = "and") -> str:
    """Such as "a, b and c"."""
    *first, final = words
    return f"{', '.join(first)} {last} {final}" if first else final


def quoted(names: Iterable[str], last: str = "and") -> str:
    return joined((f"“{name}”" for name in names), last)


def serious_findings(model: Entry) -> list[Entry]:
    """A missed requirement is one of them."""
    return [finding for finding in model["findings"] if finding["severity"] == "serious"]


@dataclass(frozen=True)
class Comparisons:
    """Answers questions on the pairs in report.json's `comparisons`. Models go by name."""

    pairs: list[Entry]

    def lead(self, name: str, other: str, criterion: Criterion) -> float:
        """By how much `name` is better; 0 unless it is clearly so."""
        for pair in self.pairs:
            found = pair["differences"].get(criterion.key)
            if {pair["model"], pair["against"]} == {name, other} and found:
                if found["distrusted"] or found["low"] is None or found["high"] is None:
                    return 0
                sign = criterion.sign if pair["model"] == name else -criterion.sign
                is_clear = min(sign * found["low"], sign * found["high"]) > 0
                return sign * found["value"] if is_clear else 0
        return 0

    def beats(self, name: str, other: str, criterion: Criterion) -> bool:
        return self.lead(name, other, criterion) > 0

    def is_outweighed(self, name: str, other: str, criterion: Criterion) -> bool:
        """Whether `name` pays for a small lead in corrected accuracy with far more flips."""
        gain, flips = self.lead(name, other, CORRECTED), self.lead(other, name, FLIPPED)
        return criterion is CORRECTED and 0 < gain <= min(SMALL_LEAD, flips / FLIPS_PER_GAIN)

    def drops(self, name: str, other: str, criterion: Criterion) -> bool:
        return self.beats(name, other, criterion) and not self.is_outweighed(name, other, criterion)

    def advantages(self, name: str, other: str) -> list[Criterion]:
        return [criterion for criterion in CRITERIA if self.beats(name, other, criterion)]

    def dominates(self, name: str, other: str) -> bool:
        return bool(self.advantages(name, other)) and not self.advantages(other, name)

    def best_of(self, names: list[str]) -> list[str]:
        """Those that remain when each criterion in turn drops the models that another beats."""
        for criterion in CRITERIA:
            unbeaten = [a for a in names if not any(self.drops(b, a, criterion) for b in names)]
            names = unbeaten or names
        return names


@dataclass(frozen=True)
class Choice:
    """Models go by name.

    Attributes:
        use: The models to use: none, one, or several that cannot be told apart.
        described: The model whose figures the first screen puts into words.
        decision: One short sentence. The `reasons` follow it.
    """

    use: list[str]
    described: str
    decision: str
    reasons: list[str]


def choose(models: list[Entry], comparisons: Comparisons) -> Choice:
    """The best of the models with the fewest serious findings. Only with none is it to be used."""
    judged = [model for model in models if not model["baseline"]]
    fewest = min(len(serious_findings(model)) for model in judged)
    rivals = [model["name"] for model in judged if len(serious_findings(model)) == fewest]
    best = comparisons.best_of(rivals)
    ranking = _ranking(best, rivals, comparisons)
    faults = _faults([model for model in judged if serious_findings(model)], len(models) > 1)
    baseline = next((model for model in models if model["baseline"]), None)
    history = [_against_baseline(best[0], baseline["name"], comparisons)] if baseline else []

    if fewest:
        if not judged[1:]:
            return Choice([], best[0], f"Do not rely on {quoted(best)} yet.", faults + history)
        ranking = f"If one must be used, take {quoted(best, 'or')}. {ranking}".strip()
        decision = f"Rely on {'no new model' if baseline else 'none of these models'} yet."
        return Choice([], best[0], decision, [*faults, ranking, *history])
    if baseline and not serious_findings(baseline):
        old = baseline["name"]
        if all(comparisons.dominates(old, name) for name in rivals):
            return Choice([old], old, f"Keep the earlier model, “{old}”.", history + faults)
    ranking = ranking or "What was tested shows no serious fault in it."
    return Choice(best, best[0], f"Use {quoted(best, 'or')}.", [ranking, *faults, *history])


def _ranking(best: list[str], rivals: list[str], comparisons: Comparisons) -> str:
    """Why these are the best of the rivals, and when another would do better."""
    others = [name for name in rivals if name not in best]
    sentences = ["These test rows cannot tell them apart."] if best[1:] else []
    # Each other model is named once, under the first criterion on which all of the best beat it.
    reasons, left = [], others
    for criterion in CRITERIA:
        if beaten := [o for o in left if all(comparisons.beats(b, o, criterion) for b in best)]:
            reasons.append(f"{criterion.advantage} than {quoted(beaten)}")
            left = [name for name in left if name not in beaten]
    if reasons:
        sentences.append(f"{'Each' if best[1:] else 'It'} {', and '.join(reasons)}.")
    if others and not any(comparisons.beats(a, b, CRITERIA[0]) for a in rivals for b in rivals):
        sentences.append("In accuracy alone, they cannot be told apart.")
    for name in left:
        winner, criterion = next(
            (rival, c) for c in CRITERIA for rival in rivals if comparisons.drops(rival, name, c)
        )
        sentences.append(f"“{winner}” {criterion.advantage} than “{name}”.")
    return " ".join([*sentences, *_alternatives(best, others, comparisons)])


def _alternatives(best: list[str], others: list[str], comparisons: Comparisons) -> list[str]:
    """A sentence for each situation in which another model does better than the chosen ones."""
    sentences: dict[str, str] = {}
    for criterion in CRITERIA:
        if better := [o for o in others if any(comparisons.beats(o, b, criterion) for b in best)]:
            names = comparisons.best_of(better)
            when = criterion.matters
            if any(comparisons.is_outweighed(name, b, criterion) for name in names for b in best):
                when = "every answer can be trusted"
            text = f"If {when}, consider {quoted(names, 'or')}, which "
            sentences.setdefault(when, f"{text}{criterion.advantage}.")
    return list(sentences.values())


def _faults(unfit: list[Entry], with_names: bool) -> list[str]:
    """Each model's first serious finding. Of several of one kind, only the first is spelt out."""
    by_kind: dict[str, list[Entry]] = {}
    for model in unfit:
        by_kind.setdefault(serious_findings(model)[0]["id"], []).append(model)
    sentences = []
    for first, *alike in by_kind.values():
        missed = [gate["text"] for gate in first["requirements"] if not gate["met"]]
        text = missed[0] if missed else serious_findings(first)[0]["text"]
        fault = "misses a requirement" if missed else "has a serious fault"
        if with_names:
            text = f"“{first['name']}” {fault}. {text}"
        if alike:
            also = "A requirement is also missed by" if missed else "The same kind of fault is in"
            text += f" {also} {quoted(model['name'] for model in alike)}."
        sentences.append(text)
    return sentences


def _against_baseline(name: str, baseline: str, comparisons: Comparisons) -> str:
    gains, losses = comparisons.advantages(name, baseline), comparisons.advantages(baseline, name)
    old = f"the earlier model, “{baseline}”"
    if not gains and not losses:
        return f"These test rows cannot tell “{name}” from {old}."
    if not losses:
        return f"Compared with {old}, “{name}” {_advantages(gains)}."
    if not gains:
        return f"Compared with “{name}”, {old}, {_advantages(losses)}."
    return (
        f"Compared with {old}, “{name}” {_advantages(gains)}; "
        f"but the earlier model {_advantages(losses)}."
    )


def _advantages(criteria: Sequence[Criterion]) -> str:
    return joined(criterion.advantage for criterion in criteria)
