"""Which model the first screen tells the reader to use, for comparisons whose outcome is known."""

import pytest

from conceptlever.auditing.render.opening.choice import Comparisons, choose


def model(name, *faults, baseline=False):
    findings = [{"id": text, "severity": "serious", "text": text} for text in faults]
    return {"name": name, "baseline": baseline, "findings": findings, "requirements": []}


def pair(name, against, distrusted=None, **intervals):
    differences = {
        key: {"value": low and (low + high) / 2, "low": low, "high": high, "distrusted": distrusted}
        for key, (low, high) in intervals.items()
    }
    return {"model": name, "against": against, "differences": differences}


def chosen(models, *pairs):
    choice = choose(models, Comparisons(list(pairs)))
    return choice.use, " ".join([choice.decision, *choice.reasons])


A, B, C = model("a"), model("b"), model("c")
ABOVE, BELOW = (0.01, 0.1), (-0.1, -0.01)


@pytest.mark.parametrize(
    ("comparison", "use"),
    [
        (pair("a", "b", accuracy=ABOVE), ["a"]),
        (pair("a", "b", accuracy=BELOW), ["b"]),
        (pair("b", "a", accuracy=ABOVE), ["b"]),
        (pair("a", "b", one_answer_flip_share=ABOVE), ["b"]),
        (pair("a", "b", accuracy=(-0.01, 0.3)), ["a", "b"]),
        (pair("a", "b", accuracy=(0, 0.3)), ["a", "b"]),
        (pair("a", "b", accuracy=(None, None)), ["a", "b"]),
        (pair("a", "b", "its gradients are hidden", robust_accuracy=ABOVE), ["a", "b"]),
    ],
)
def test_only_a_trusted_interval_that_leaves_out_zero_decides(comparison, use):
    found, words = chosen([A, B], comparison)
    assert found == use
    assert ("cannot tell them apart" in words) == (len(use) == 2)


def test_a_trade_off_names_the_other_model_and_when_to_take_it():
    assert chosen([A, B], pair("a", "b", corrected_accuracy=ABOVE, robust_accuracy=BELOW)) == (
        ["a"],
        "Use “a”. It is right more often after corrections than “b”. In accuracy alone, they "
        "cannot be told apart. If inputs can come from an attacker, consider “b”, which "
        "withstands a changed input more often.",
    )


@pytest.mark.parametrize(
    ("gain", "flips", "use"), [(0.015, 0.65, "b"), (0.015, 0.1, "a"), (0.05, 0.65, "a")]
)
def test_a_small_gain_from_corrections_does_not_outweigh_far_more_flips(gain, flips, use):
    figures = {"corrected_accuracy": (gain, gain), "one_answer_flip_share": (flips, flips)}
    found, words = chosen([A, B], pair("a", "b", **figures))
    assert found == [use]
    assert ("If every answer can be trusted, consider “a”" in words) == (use == "b")
    assert ("If answers may be wrong, consider “b”" in words) == (use == "a")


def test_the_chosen_model_is_not_credited_with_anothers_advantage():
    pairs = pair("b", "c", accuracy=ABOVE), pair("a", "b", corrected_accuracy=ABOVE)
    use, words = chosen([A, B, C], *pairs)
    assert use == ["a"]
    assert "“b” is right more often than “c”." in words


def test_a_model_with_a_serious_finding_is_never_chosen():
    better = pair("a", "b", accuracy=ABOVE)
    use, words = chosen([model("a", "It is random."), B], better)
    assert use == ["b"]
    assert "“a” has a serious fault. It is random." in words
    use, words = chosen([model("a", "It is random."), model("b", "It is dead.")], better)
    assert use == []
    assert words.startswith("Rely on none")
    assert "If one must be used, take “a”." in words


@pytest.mark.parametrize(
    ("intervals", "use", "said"),
    [
        ({"accuracy": BELOW}, ["old"], "Keep the earlier model"),
        ({"accuracy": ABOVE}, ["a"], "“a” is right more often."),
        ({"accuracy": ABOVE, "robust_accuracy": BELOW}, ["a"], "but the earlier model withstands"),
        ({"accuracy": (-0.1, 0.1)}, ["a"], "cannot tell “a” from the earlier model"),
    ],
)
def test_the_baseline_stays_only_if_it_is_plainly_better(intervals, use, said):
    found, words = chosen([A, model("old", baseline=True)], pair("a", "old", **intervals))
    assert found == use
    assert said in words
