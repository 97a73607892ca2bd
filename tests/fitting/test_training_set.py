from dataclasses import replace

import torch
from toys import write_image_table

import conceptlever as cl
from conceptlever.fitting import training_set
from conceptlever.models.backbones.named import new_backbone


def test_many_rows_are_read_from_the_file_and_sampled(tmp_path, monkeypatch):
    data = cl.load_data(write_image_table(tmp_path), image_size=16)
    unlabelled = data.rows("train")[:20]
    data = replace(data, concepts=data.concepts.index_fill(0, unlabelled, torch.nan))
    backbone, at = new_backbone(data, None), torch.tensor([40, 3, 17])
    monkeypatch.setattr(training_set, "MOST_HELD_ROWS", 20)
    training = training_set.TrainingSet(data, backbone, frozen=True)
    torch.testing.assert_close(training.features(at), backbone(data.inputs.take(training.rows[at])))
    assert "_cached" not in vars(training)

    few = training.sample()
    assert (len(few.train), len(few.val)) == (16, 4)
    assert few.has_concepts.all()
    assert set(data.split[few.rows[few.train]]) == {"train"}


def test_photographs_in_bfloat16_learn_what_they_do_in_float32(tmp_path, monkeypatch):
    data = cl.load_data(write_image_table(tmp_path, rows=30), image_size=16)
    x = data.inputs.take(data.rows("test"))
    monkeypatch.setattr("conceptlever.data.inputs.base.SMALLEST_PHOTOGRAPH", 16)
    readings = []
    for halved in (False, True):
        monkeypatch.setattr(training_set, "_has_bfloat16", lambda _, halved=halved: halved)
        readings.append(cl.train(data, backbone="small", epochs=20).predict(x).concepts)
    assert 0 < (readings[0] - readings[1]).abs().max() < 0.05
