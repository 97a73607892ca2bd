import copy

import pytest
import torch
from toys import toy_network

import conceptlever as cl
from conceptlever.models.backbones.backbone import Backbone
from conceptlever.models.kinds.bottleneck import BottleneckModel

attacks = pytest.mark.parametrize("attack", [cl.concept_distance, cl.fewest_wrong_answers])


@attacks
def test_inputs_give_the_result_of_their_state(attack, made, held_out):
    model, x = made("cbm"), held_out[0][:12]
    expected = attack(model, model.encode(x), "melon").to_frame()
    for given in (x, x.double().numpy(), x.tolist()):
        assert attack(model, given, "melon").to_frame().equals(expected)
    assert len(attack(model, x[:0]).status) == 0


@attacks
def test_dropout_is_off_and_the_mode_is_left_as_found(attack, made, held_out):
    model, x = copy.deepcopy(made("sequential")), held_out[0][:4]
    expected = attack(model, x).to_frame()
    model.head = torch.nn.Sequential(torch.nn.Dropout(0.5), model.head)
    assert attack(model.train(), x).to_frame().equals(expected)
    assert model.head[0].training


@attacks
@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"state": torch.zeros(3, 7)}, r"shape \(8,\)"),
        ({"state": torch.full((3, 8), torch.nan)}, "NaN"),
        ({"state": ["a text"]}, "array of numbers"),
        ({"device": "nowhere"}, "device='nowhere'"),
    ],
)
def test_mistakes_are_named(attack, mistake, message, made):
    with pytest.raises(cl.LeverError, match=message):
        attack(made("cbm"), **{"state": torch.zeros(3, 8)} | mistake)


@attacks
def test_a_plain_network_is_sent_to_attach(attack):
    with pytest.raises(cl.LeverError, match="attach"):
        attack(toy_network(), torch.zeros(3, 8))


class LetterCounts(Backbone):
    def forward(self, texts):
        return {"z": torch.tensor([[float(text.count(c)) for c in "oe"] for text in texts])}


@attacks
def test_texts_give_the_result_of_their_state(attack):
    texts, labels = ["good soup", "very cold", "eel", "no"] * 3, torch.arange(12) % 2
    data = cl.ConceptData.from_tensors(texts, labels, labels[:, None])
    model = BottleneckModel(data.schema, LetterCounts(torch.nn.Identity(), width=2))
    model.head.load_state_dict({"weight": torch.tensor([[0.0], [1]]), "bias": torch.eye(2)[0] / 2})
    assert attack(model, texts).to_frame().equals(attack(model, model.encode(texts)).to_frame())
    with pytest.raises(cl.LeverError, match="takes text"):
        attack(model, "good soup")
