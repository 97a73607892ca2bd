"""A table's row with a category, a whole number and a blank."""

import numpy as np
import pandas as pd
import pytest

import conceptlever as cl


@pytest.fixture(scope="module")
def table(train_briefly):
    """The site alone gives the class."""
    site = np.resize(["arm", "leg", "face"], 90)
    age = [np.nan, *np.resize([20, 31, 47, 48], 89)]
    frame = pd.DataFrame({"age": age, "site": site, "sunny": site == "face"})
    frame["label"] = np.where(frame["sunny"], "burnt", "well")
    data = cl.load_data(frame, inputs="age,site")
    return train_briefly(data, epochs=30), data


def cells(client, case):
    return {cell["name"]: cell["value"] for cell in client.ask(f"cases/{case}")["cells"]}


def test_a_row_is_shown_as_the_table_has_it(serve, table):
    client = serve(*table)
    assert cells(client, client.id(0)) == {"age": None, "site": "arm"}
    assert cells(client, client.id(1)) == {"age": 20, "site": "leg"}
    assert client.ask("about")["table_columns"][1]["values"] == ["arm", "face", "leg"]
    for site, shown in [
        ([0, 1, 0], {"site": "face"}),
        ([0, 0, 0], {"site": None}),
        ([1, 1, 0], {"site=arm": 1, "site=face": 1, "site=leg": 0}),
    ]:
        added = client.post("/api/cases", json={"numbers": [33, *site]}).json()
        assert cells(client, added["id"]) == {"age": 33} | shown


def test_an_attack_switches_a_category_whole(serve, table):
    client = serve(*table)
    found = client.post(f"/api/cases/{client.id(1)}/attack").json()
    assert {move["name"]: move["after"] for move in found["moves"]} == {
        "site=leg": 0,
        "site=face": 1,
    }
    assert found["outcomes"][0]["after"] == "burnt"
