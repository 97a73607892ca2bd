import conceptlever as cl


def test_a_bounded_model_keeps_its_bound(made, data, monkeypatch, caplog):
    monkeypatch.setattr("conceptlever.studies.label_curve.FEWEST_LABELLED", len(data))
    monkeypatch.setattr("conceptlever.methods.recipes.bounded.OTHER_BOUNDS", ())
    # Under this bound answers change nothing. Without it, the toy gains over ten points.
    curve = cl.label_curve(cl.tune(made("attached"), data, max_influence=1e-6), data)
    assert curve["gain"].tolist() == [0]
    assert "max_influence" not in caplog.text
