"""Concept bottleneck models of the toy problem, trained without conceptlever."""

import copy
from functools import cache

import torch
import torch.nn.functional as F
from torch import nn
from toys import toy_tensors

from conceptlever.methods.wrap import wrap


def activate(logits):
    return torch.cat([logits[:, :3].sigmoid(), logits[:, 3:].softmax(1)], dim=1)


def foreign_parts(takes="probabilities"):
    """A predictor of logits, and a head: linear on probabilities, or a perceptron on logits."""
    return copy.deepcopy(_trained(takes))


def wrapped(data, takes="probabilities"):
    return wrap(*foreign_parts(takes), data, takes=takes)


@cache
def _trained(takes):
    x, labels, truth = toy_tensors(seed=1)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        predictor, head = nn.Linear(8, 6), nn.Linear(6, 3)
        if takes == "logits":
            head = nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 3))
    optimiser = torch.optim.Adam([*predictor.parameters(), *head.parameters()], lr=0.1)
    for _ in range(80):
        logits = predictor(x)
        given = logits if takes == "logits" else activate(logits)
        loss = F.binary_cross_entropy(activate(logits), truth)
        (loss + F.cross_entropy(head(given.detach()), labels)).backward()
        optimiser.step()
        optimiser.zero_grad()
    return predictor.requires_grad_(False), head.requires_grad_(False)
