"""The few sentences with which a report opens, written from a model's entry in it."""

import math
from typing import Any

Entry = dict[str, Any]


def verdict(entry: Entry) -> list[str]:
    return [_on_findings(entry), _on_interventions(entry), *_on_attacks(entry)]


def _counted(n: int, what: str) -> str:
    return f"{n} {what}{'' if n == 1 else 's'}"


def _on_findings(entry: Entry) -> str:
    severities = [finding["severity"] for finding in entry["findings"]]
    serious, warnings = severities.count("serious"), severities.count("warning")
    if serious:
        return f"Not ready to rely on: {_counted(serious, 'serious finding')}."
    return f"No serious finding, and {_counted(warnings, 'warning') if warnings else 'no warning'}."


def _on_interventions(entry: Entry) -> str:
    text = f"It is right on {entry['accuracy']:.1%} of the test rows"
    if entry["corrected_accuracy"] is None:
        return f"{text}; corrections could not be tried, as those rows have no concept labels."
    text += f", and on {entry['corrected_accuracy']:.1%} once their labelled concepts are corrected"
    gain = entry["figures"]["correction_gain"]
    return (
        f"{text}, a difference within chance." if gain["low"] <= 0 <= gain["high"] else f"{text}."
    )


def _on_attacks(entry: Entry) -> list[str]:
    sentences = []
    if entry["wrong_answers_median"] is not None:
        count = _counted(math.ceil(entry["wrong_answers_median"]), "wrong answer")
        sentences.append(
            f"Someone who can edit concepts can flip {entry['flippable_share']:.1%} of the "
            f"{entry['figures']['flippable_share']['n']} correct predictions tried, half of those "
            f"with no more than {count}."
        )
    elif entry["flippable_share"] is not None:
        sentences.append("The search found no wrong answers that flip it, which is no proof.")
    if attack := entry["input_attack"]:
        sentences.append(
            f"Someone who can change the input by {attack['epsilon']:.3g} ({attack['norm']}) "
            f"brings accuracy on {entry['figures']['robust_accuracy']['n']} rows to "
            f"{entry['robust_accuracy']:.1%} or less."
        )
    else:
        sentences.append("Attacks on its input were not measured.")
    return sentences
