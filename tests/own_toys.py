"""A user's own model and method, written against the public names alone."""

from dataclasses import dataclass

import torch
from torch import nn

import conceptlever as cl


class Plain(cl.LeverModel):
    head_takes_concepts = True

    def __init__(self, schema, backbone, temperature=1.0):
        super().__init__(schema, backbone, temperature=temperature)
        self.reader = nn.Linear(backbone.width, schema.concepts.width)
        self.head = nn.Linear(schema.concepts.width, len(schema.classes))

    def lift(self, features):
        logits = self.reader(features["z"]) / self.settings["temperature"]
        return {"concepts": self.concept_set.activate(logits)}

    def read(self, state):
        return state["concepts"]

    def intervene(self, state, edits):
        return {"concepts": torch.where(edits.isnan(), state["concepts"], edits)}

    def decide(self, state):
        return self.head(state["concepts"])

    def affine_head(self, state):
        return self.head.weight, self.head.bias


@dataclass
class Sparse(cl.Method):
    penalty: float = 1.0

    def loss(self, model, batch):
        return super().loss(model, batch) + self.penalty * model.head.weight.abs().sum()
