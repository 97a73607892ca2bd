"""A model of your own: a stochastic concept bottleneck (Vandenhirtz et al., 2024), on the digits.

    python examples/own_model.py [FOLDER]

Its concept logits are jointly normal, η ~ N(μ(x), Σ). So an answer to one concept also moves the
concepts that are correlated with it. The model is trained, checked, audited, saved, loaded and
tuned, all through the public names.
"""

import sys
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn

import conceptlever as cl


class StochasticBottleneck(cl.LeverModel):
    """A concept bottleneck with one covariance Σ for all inputs. It predicts with the mean."""

    def __init__(self, schema, backbone, confidence=0.95):
        super().__init__(schema, backbone, confidence=confidence)  # saved, and passed back by load
        columns = schema.concepts.width
        self.mean = nn.Linear(backbone.width, columns)
        self.head = nn.Linear(columns, len(schema.classes))
        self.register_buffer("covariance", torch.eye(columns))

    def lift(self, features):
        return {"concept_logits": self.mean(features["z"])}

    def read(self, state):
        return self.concept_set.activate(state["concept_logits"])

    def decide(self, state):
        return self.head(self.read(state))

    def intervene(self, state, edits):
        """Set η on the answered columns S. The rest get μ_R + Σ_RS Σ_SS⁻¹ (η_S − μ_S)."""
        mean, answered = state["concept_logits"], ~edits.isnan()
        gap = torch.where(answered, self.answer_logits(edits) - mean, 0)
        # Each row has its own S. With the identity outside S, one batched solve serves all rows.
        identity = torch.eye(mean.shape[1]).to(mean)
        within = torch.where(answered[:, :, None] & answered[:, None], self.covariance, identity)
        return {"concept_logits": mean + torch.linalg.solve(within, gap) @ self.covariance}

    def answer_logits(self, concepts):
        """logit(0.05) for "no", and logit(0.95) for "yes"."""
        return concepts.logit(eps=1 - self.settings["confidence"])

    def refit(self, rows):
        """After training, estimate Σ from how the true concepts differ from the predicted ones."""
        truth, read = rows.concepts, self.read(self.lift(rows.features))
        errors = (self.answer_logits(truth) - self.answer_logits(read)).nan_to_num()
        covariance = errors.T @ errors / len(errors)
        ridge = 0.1 * covariance.diag().mean() + 1e-6  # keeps Σ_SS invertible
        self.covariance.copy_(covariance + ridge * torch.eye(len(covariance)).to(covariance))


def loss(model, batch):
    """The concept loss, and the class loss for a sample of η around its mean."""
    mean = model.lift(batch.features)["concept_logits"]
    sample = {"concept_logits": mean + torch.randn_like(mean)}
    concept_loss = model.concept_set.loss(mean, batch.concepts)
    return F.cross_entropy(model.decide(sample), batch.labels) + 5 * concept_loss


def main(folder):
    data = cl.load_data("digits")
    backbone = nn.Sequential(nn.Flatten(), nn.Linear(64, 32), nn.ReLU())
    model = cl.train(data, StochasticBottleneck, backbone=backbone, loss=loss, epochs=30)
    print(model.history.tail(3), end="\n\n")
    print(cl.check_model(model, data), end="\n\n")

    # One answer moves the other concepts.
    x = data.inputs.take(data.rows("test")[:1])
    predictions = {"before": model.predict(x), "after": model.predict(x, {"loops": "two"})}
    concepts = {when: p.to_frame().loc[0, model.concept_names] for when, p in predictions.items()}
    for name in model.concept_names:
        print(f"{name:24} {concepts['before'][name]:.2f} -> {concepts['after'][name]:.2f}")

    model.save(folder / "model", overwrite=True)
    loaded = cl.load(folder / "model")
    assert torch.equal(loaded(x), model(x))

    tuned = cl.tune(loaded, data)
    report = cl.audit({"stochastic": loaded, "tuned": tuned}, data, attack_rows=16)
    report.save(folder / "audit", overwrite=True)
    print(f"\n{report}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "own-model"))
