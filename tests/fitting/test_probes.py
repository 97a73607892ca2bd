import torch
from torch import nn

import conceptlever as cl


def test_a_rare_concepts_probabilities_are_those_of_the_true_model():
    random = torch.Generator().manual_seed(0)
    x = torch.randn(4000, 2, generator=random)
    chance = (1.5 * x[:, :1] - 3.5).sigmoid()
    concepts, labels = chance.bernoulli(generator=random), (x[:, 1] > 0).long()
    network = nn.Sequential(nn.Identity(), nn.Linear(2, 2))
    network[1].weight.data = torch.tensor([[0.0, -1], [0, 1]])
    model = cl.attach(network, "0", cl.ConceptData.from_tensors(x, labels, concepts))
    assert (model.predict(x).concepts - chance).abs().mean() < 0.015
