import math
from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

import conceptlever as cl
from conceptlever.core.errors import LeverError
from conceptlever.fitting.schedule import Schedule
from conceptlever.methods.recipes import spectra
from conceptlever.methods.recipes.spectra import Spectra, stability_loss
from conceptlever.models.kinds.bottleneck import BottleneckModel
from conceptlever.studies.spectra.head_figures import head_figures
from conceptlever.studies.spectra.trainer import SpectraTrainer

SHORT = Schedule(6, 1e-2, 128, optimiser="adam", warmup=1)


def batch():
    random = torch.Generator().manual_seed(0)
    parts = [torch.randn(*s, generator=random).double() for s in [(4, 5), (4,), (9, 5)]]
    return *(part.requires_grad_() for part in parts), torch.arange(9) % 4


def test_the_loss_is_equation_5_and_its_gradient_equation_7():
    weight, bias, concepts, labels = batch()
    loss = stability_loss(weight, bias, concepts, labels)
    (gradient,) = torch.autograd.grad(loss, weight)
    weight, bias, total, expected = weight.detach(), bias.detach(), 0, torch.zeros_like(weight)
    for c, y in zip(concepts.detach(), labels.tolist(), strict=True):
        beta, apart = (weight[y] - weight) @ c + bias[y] - bias, (weight - weight[y]).norm(dim=1)
        rho, t = min((abs(beta[t]) / apart[t], t) for t in range(4) if t != y)
        sign = (torch.eye(4)[y] - torch.eye(4)[t])[:, None]
        d_beta, d_apart = sign * c, -sign * (weight[t] - weight[y]) / apart[t]
        d_rho = (beta[t].sign() * d_beta - rho * d_apart) / apart[t]
        total, expected = total - math.log(1 + rho**2), expected - 2 * rho / (1 + rho**2) * d_rho
    assert loss.item() == pytest.approx(total / 9)
    assert_close(gradient, expected / 9)


def test_the_gradient_matches_finite_differences_and_survives_merged_classes():
    *parts, labels = batch()
    assert torch.autograd.gradcheck(lambda *p: stability_loss(*p, labels), parts)
    weight = torch.ones(4, 5, requires_grad=True)
    stability_loss(weight, torch.arange(4.0), parts[2].float(), labels).backward()
    assert weight.grad.isfinite().all()


def test_the_loss_widens_margins_and_the_l1_weight_shrinks_the_head(data):
    trainer = SpectraTrainer(data, "small", schedule=SHORT)

    def figures(settings):
        model = trainer.train(settings, seed=0)
        return head_figures(trainer.measure(model, "val"))

    plain = figures(Spectra(0))
    assert figures(Spectra(1, "predicted"))["single_nearest"] > 1.05 * plain["single_nearest"]
    at_truth = figures(Spectra(1, "true"))["single_at_truth_nearest"]
    assert at_truth > 1.05 * plain["single_at_truth_nearest"]
    assert figures(Spectra(0, sparsity=5))["mean_weight"] < 0.5 * plain["mean_weight"]
    assert figures(Spectra(0)) == plain


@pytest.fixture
def strengths(monkeypatch):
    """λ_s at each step: the slope of the whole loss in the stability loss."""
    seen = []

    def stand_in(*_):
        loss = torch.zeros((), requires_grad=True)
        loss.register_hook(lambda slope: seen.append(slope.item()))
        return loss

    monkeypatch.setattr(spectra, "stability_loss", stand_in)
    return seen


def test_the_strength_warms_up_and_backs_off_when_accuracy_falls(data, strengths, monkeypatch):
    training = SpectraTrainer(data, "small").training
    model = BottleneckModel(data.schema, training.backbone).to(training.labels.device)
    accuracies = iter([0.8, 0.9, 0.7, 0.7, 0.9, 0.9])
    monkeypatch.setattr(spectra, "validation_scores", lambda *_: (0, next(accuracies)))
    step_an_epoch = replace(SHORT, batch_size=len(data))
    Spectra(1.0, warmup=50 / 3, accuracy_budget=0.05).fit(model, training, step_an_epoch)
    assert strengths == pytest.approx([0.25, 0.75, 1, 0.5, 0.25, 0.3125])


@pytest.mark.parametrize("way", ["train", "harden", "sweep"])
def test_a_short_run_spends_a_tenth_of_its_steps_warming_up(way, data, strengths):
    settings = Spectra(1.0)
    if way == "train":
        cl.train(data, settings, epochs=3)
    elif way == "harden":
        cl.harden(cl.train(data, epochs=1), data, method=settings, epochs=3, show=False)
    else:
        SpectraTrainer(data, "small", schedule=spectra.PAPER_SCHEDULE.lasting(3)).train(
            settings, seed=0
        )
    assert strengths == pytest.approx([min(1, (step + 0.5) / 5.1) for step in range(51)])


def test_unknown_concepts_are_masked_and_mistakes_are_named(data):
    gaps = data.concepts.masked_fill((torch.arange(len(data)) % 3 == 0)[:, None], torch.nan)
    trainer = SpectraTrainer(
        replace(data, concepts=gaps), "small", schedule=replace(SHORT, epochs=20)
    )
    model = trainer.train(Spectra(accuracy_budget=0.02), seed=0)
    assert head_figures(trainer.measure(model, "test"))["accuracy"] > 0.6
    curved = BottleneckModel(data.schema, trainer.training.backbone, head="mlp")
    with pytest.raises(LeverError, match="linear head"):
        Spectra().fit(curved, trainer.training, SHORT)
    with pytest.raises(LeverError, match="strength"):
        Spectra(math.nan)
    with pytest.raises(LeverError, match="Nearest: 'predicted'"):
        Spectra(variant="predict")
