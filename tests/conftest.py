import pytest
from toys import toy_data, toy_network

import conceptlever as cl

# Every kind of model. The contract tests run over all of them.
MAKERS = {
    "cbm": lambda data: cl.train(data, epochs=30),
    "blackbox": lambda data: cl.train(data, "blackbox", epochs=10),
    "attached": lambda data: cl.attach(toy_network(), "1", data),
}


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CONCEPTLEVER_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def data():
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
