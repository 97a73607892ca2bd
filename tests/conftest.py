"""The toys are imported late: xdist's controller reads this file too, and needs no torch."""

import copy
import gc
import os
from functools import cache
from unittest import mock
from uuid import uuid4

import pytest

import conceptlever as cl


def pytest_xdist_setupnodes():
    # Workers that each took every core would spend their time waiting on each other.
    os.environ["OMP_NUM_THREADS"] = "1"
    # glibc then reuses a freed tensor's memory, instead of returning it and faulting it in again.
    os.environ.update(MALLOC_TOP_PAD_=str(2**26), MALLOC_MMAP_THRESHOLD_=str(2**25))


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    # Imports make millions of objects that never die. The garbage collector need not visit them.
    gc.set_threshold(100_000)
    result = yield
    gc.freeze()
    return result


def pytest_sessionfinish():
    gc.freeze()


@cache
def cbm(data):
    return cl.train(data, epochs=30)


def two_stage(data, method, **options):
    with mock.patch("conceptlever.methods.recipes.standard.HEAD_STEPS", 200):
        return cl.train(data, method, epochs=20, **options)


@cache
def _attached(data):
    from toys import toy_network

    return cl.attach(toy_network(), "1", data)


def attached(data):
    return copy.deepcopy(_attached(data))


def wrapped(data, takes="probabilities"):
    import wrapped_toys

    return wrapped_toys.wrapped(data, takes)


def erased(data):
    with mock.patch("conceptlever.methods.further_training.EPOCH_STEPS", 2):
        return cl.erase(cbm(data), data, "large", train_backbone=False, show=False)


# Every kind of model. The contract tests run over all of them.
MAKERS = {
    "cbm": cbm,
    "blackbox": lambda data: cl.train(data, "blackbox", epochs=10),
    "attached": attached,
    "sequential": lambda data: two_stage(data, "cbm-sequential", head="mlp"),
    "hard": lambda data: two_stage(data, "cbm-independent", hard=True),
    "cem": lambda data: cl.train(data, "cem", epochs=15),
    "tuned": lambda data: cl.tune(attached(data), data),
    "tuned-cbm": lambda data: cl.tune(cl.train(data, epochs=15), data),
    "bounded": lambda data: cl.tune(attached(data), data, max_influence=2.0),
    "finetune-i": lambda data: cl.tune(attached(data), data, "finetune-i", epochs=20),
    "finetune-mt": lambda data: cl.tune(attached(data), data, "finetune-mt", epochs=30),
    "finetune-a": lambda data: cl.tune(attached(data), data, "finetune-a", epochs=40),
    "posthoc": lambda data: cl.tune(attached(data), data, "posthoc-cbm-residual", epochs=40),
    "erased": erased,
    "wrapped": wrapped,
    "wrapped-logits": lambda data: wrapped(data, "logits"),
}


@pytest.fixture(autouse=True)
def _own_cache(tmp_path_factory, monkeypatch):
    # Only a name: making a `tmp_path` takes longer than most tests.
    folder = tmp_path_factory.getbasetemp() / "caches" / uuid4().hex
    monkeypatch.setenv("CONCEPTLEVER_CACHE", str(folder))


@pytest.fixture(scope="session", autouse=True)
def _short_tuning():
    """The toys need only a part of the steps and simulations that `tune` takes for real data."""
    from conceptlever.methods.recipes import bounded, evidence

    usual = {name: getattr(evidence, name) for name in ("epochs_for", "MIX_ROWS")}
    evidence.epochs_for = lambda steps, *sizes: usual["epochs_for"](steps // 6, *sizes)
    evidence.MIX_ROWS //= 4
    bounded.OTHER_BOUNDS, bounded.MOST_CASES = (0.5,), 1000
    return usual


@pytest.fixture(scope="session", autouse=True)
def _one_ceiling_cache():
    """Many tests audit the same toy. The cache changes no result, so they can share one."""
    from conceptlever.auditing import audit

    shared = audit.CeilingCache()
    audit.CeilingCache = lambda: shared


@pytest.fixture
def full_tuning(_short_tuning, monkeypatch):
    """`tune` as users get it. Take no tuned model from `made` with it, as that would be kept."""
    for name, value in _short_tuning.items():
        monkeypatch.setattr(f"conceptlever.methods.recipes.evidence.{name}", value)


@pytest.fixture(scope="session")
def data():
    from toys import toy_data

    return toy_data()


@pytest.fixture(scope="session")
def made(data):
    """Gives the toy model of a kind, which is trained once. Tests must not change it."""
    models = {}

    def get(kind):
        if kind not in models:
            models[kind] = MAKERS[kind](data)
        return models[kind]

    return get


@pytest.fixture(params=list(MAKERS))
def model(request, made):
    return made(request.param)


@pytest.fixture(scope="session")
def held_out(data):
    rows = data.rows("test")
    return data.inputs.take(rows), data.labels[rows], data.concepts[rows]
