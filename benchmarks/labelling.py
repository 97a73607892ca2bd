"""Measure how far the labeller agrees with the people who labelled CUB's colour attributes.

    python benchmarks/labelling.py CUB_FOLDER [--species 50] [--images 320]

Variants of the rule are compared on the training and validation rows. The two rules of
`conceptlever label` are then scored on the official test rows.
"""

import argparse
from functools import cache

import torch
from torch import Tensor

import conceptlever as cl
from conceptlever.data.inputs.images import ImageFiles
from conceptlever.labelling.label import sample_rows
from conceptlever.labelling.rules import RULES, centred, standardised
from conceptlever.labelling.vision_language import DEFAULT_MODEL, VisionLanguageModel

FEWEST_POSITIVES = 10
THRESHOLDS = (0, 0.25, 0.5, 0.75, 1, 1.25, 1.5)
RESAMPLES = 1000


def phrase_of(attribute: str) -> str:
    part, colour = attribute.removeprefix("has_").replace("_", " ").split(" color::")
    return f"a mostly {colour} bird" if part == "primary" else f"a bird with {colour} {part}"


def kappa(said: Tensor, truth: Tensor) -> float:
    """Cohen's kappa, as the mean over the attributes where it is defined."""
    ours, theirs = said.float().mean(0), truth.float().mean(0)
    chance = ours * theirs + (1 - ours) * (1 - theirs)
    return float((((said == truth).float().mean(0) - chance) / (1 - chance)).nanmean())


def report(name: str, said: Tensor, truth: Tensor) -> None:
    seeded = torch.Generator().manual_seed(0)
    draws = torch.randint(len(said), (RESAMPLES, len(said)), generator=seeded)
    kappas = torch.tensor([kappa(said[rows], truth[rows]) for rows in draws])
    low, high = kappas.quantile(torch.tensor([0.025, 0.975]))
    shares = (said == truth, said[truth], truth[said], said)
    figures = "".join(f"{share.float().mean():11.3f}" for share in shares)
    print(f"{name:15}{kappa(said, truth):6.3f} ({low:6.3f} to {high:5.3f}){figures}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cub", help="the folder of CUB-200-2011")
    parser.add_argument("--species", type=int, default=50)
    parser.add_argument("--images", type=int, default=320)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    arguments = parser.parse_args()
    data = cl.load_data(arguments.cub, species=arguments.species)
    rows = sample_rows(len(data), arguments.images).sort().values
    fit, people = torch.from_numpy(data.split != "test")[rows], data.concepts[rows] == 1
    common = people[fit].sum(0) >= FEWEST_POSITIVES
    columns = [k for k, name in enumerate(data.concept_names) if "_color::" in name and common[k]]
    truth, phrases = people[:, columns], [phrase_of(data.concept_names[k]) for k in columns]

    encoder = VisionLanguageModel(arguments.model)
    embed = cache(encoder.embed_phrases)
    encoder.embed_phrases = lambda texts: embed(tuple(texts))
    paths = tuple(data.inputs.paths[row] for row in rows)
    images = encoder.embed_images(ImageFiles(paths, tuple(map(str, paths))))
    similarity = images @ encoder.embed_phrases(phrases).T
    negated = images @ encoder.embed_phrases([f"not {phrase}" for phrase in phrases]).T
    scores = {
        "plain": similarity,
        "less negation": similarity - negated,
        "centred": centred(similarity),
    }
    print(f"{len(phrases)} attributes. Kappa on {fit.sum()} training rows, by threshold:")
    print(" " * 15 + "".join(f"{threshold:7.2f}" for threshold in THRESHOLDS))
    for name, score in scores.items():
        standing = standardised(score, fit)[fit]
        print(f"{name:15}" + "".join(f"{kappa(standing > t, truth[fit]):7.3f}" for t in THRESHOLDS))

    print(f"\n{(~fit).sum()} test rows, where people said yes to {truth[~fit].float().mean():.3f}:")
    print(f"{'':15} kappa (95% interval)     agreement     recall  precision   says yes")
    for name, rule in RULES.items():
        report(name, rule(encoder, images, phrases, fit)[~fit], truth[~fit])
    report("always no", torch.zeros_like(truth[~fit]), truth[~fit])
    # For scale: what the labels that people gave to other birds of the species would score.
    same = data.labels[rows][:, None] == data.labels[others := data.rows("train", "val")]
    votes = same.float() @ (data.concepts[others][:, columns] - 0.5) > 0
    report("species' vote", votes[~fit], truth[~fit])


if __name__ == "__main__":
    main()
