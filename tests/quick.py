"""Less work, for tests that need a step to run but do not judge how good its result is.

Each of these is a `with` block or a test's decorator. As a decorator it leaves fixtures alone.
"""

from contextlib import contextmanager

import pytest
from matplotlib.figure import Figure

# Some modules copy a constant as they are imported, which must not happen while it is patched.
import conceptlever.methods.harden  # noqa: F401
from conceptlever.fitting import loop
from conceptlever.metrics import ceiling


@contextmanager
def _patched(values):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in values.items():
            patch.setattr(f"conceptlever.{name}", value)
        yield


def quick_audits():
    """Every section runs, with shorter searches and a rougher ceiling.

    So short an input attack can fail the check "attack-weak" on a sound model. A test that expects
    that check to fail, or a gate on the attack to be missed, needs the full audit.
    """
    return _patched(
        {
            "attacks.concepts.answer_search.search.MOST_EDITS": 200,
            "auditing.audit.CeilingCache": ceiling.CeilingCache,  # not the one that tests share
            "auditing.sections.concept_attacks.MOST_EDITS": 10_000,
            "auditing.sections.expert.triage.MOST_ROWS": 50,
            "auditing.sections.input_attacks.effort.EFFORT": 30,
            "metrics.ceiling.SCALES": ceiling.SCALES[-1:],
            "metrics.ceiling.epochs_for": lambda *_, **__: 1,
        }
    )


def quick_probes():
    """One short fit and one strength. Take no model from `made` inside, as it would be kept."""
    return _patched(
        {
            "fitting.probes.PENALTIES": (1e-3,),
            "fitting.probes.STEPS": 10,
            "methods.probe_fitting.STRENGTHS": (30.0,),
        }
    )


def quick_epochs():
    """An epoch ends after two batches. Take no model from `made` inside."""
    return _patched({"fitting.loop._batches": lambda *args, usual=loop._batches: usual(*args)[:2]})


class _UnsavedFigure(Figure):
    def savefig(self, *_, **__):
        pass


def blank_charts():
    """A report's charts are plotted, but not turned into images."""
    return _patched({"auditing.render.charts.Figure": _UnsavedFigure})
