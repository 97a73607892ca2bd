"""Rankings of the concepts for `fewest_wrong_answers`, each with the wrong value to give them.

They are planned from the *effect* of each answer: the change of the logits when that answer alone
is given (N rows x C classes x A answers). Planning assumes that effects add up.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from conceptlever.core.concepts import ConceptSet
from conceptlever.interventions.corrections import logits_after_each
from conceptlever.models.base import LeverModel
from conceptlever.models.state import State, row_blocks, take
from conceptlever.runtime.progress import track

# With no target, a ranking is made for each of this many rival classes.
RIVALS = 2
# With a target, the classes that it must beat are reweighted this many times.
ROUNDS = 12


@dataclass(frozen=True)
class Ranking:
    """The order in which to set each row's concepts, and what to set them to.

    Attributes:
        values: N x K. A value for every concept.
        rank: N x Q. 0 for the concept to set first, 1 for the next, and so on.
        expected_count: N. How many concepts would reach the target if effects added up.
    """

    values: Tensor
    rank: Tensor
    expected_count: Tensor | None = None


def candidate_rankings(
    model: LeverModel, state: State, logits: Tensor, target: Tensor | None, locked: Tensor
) -> list[Ranking]:
    """Rankings that lead to `target`, or to the nearest rivals. `locked` concepts (Q) rank last."""
    concepts, plans = model.concept_set, []
    alone = concepts.answer_edits(logits)
    free = ~locked[concepts.layout(logits.device).answer_concept]
    blocks = row_blocks(state, concepts.width + logits.shape[1], copies=len(concepts.answers))
    for rows in track(blocks, "Weighing each answer"):
        after = logits_after_each(model, take(state, rows), alone.expand(len(rows), -1, -1))
        effect = ((after - logits[rows, None]) * free[:, None]).transpose(1, 2)
        if target is None:
            plans.append(_plan_untargeted(concepts, logits[rows], effect))
        else:
            plans.append(_plan_targeted(concepts, logits[rows], effect, target[rows]))
    answers, ranks, rival_or_count = (torch.cat(part) for part in zip(*plans, strict=True))
    count, rival = (None, rival_or_count) if target is None else (rival_or_count, target)
    rankings = [
        Ranking(concepts.from_value_indices(answer).to(logits), rank, count)
        for answer, rank in zip(answers.unbind(1), ranks.unbind(1), strict=True)
    ]
    rankings.append(_imitate_rival(concepts, model.read(state), logits, rival))
    last = len(concepts) * locked
    return [
        Ranking(r.values, (r.rank + last).argsort(1).argsort(1), r.expected_count) for r in rankings
    ]


def _plan_untargeted(
    concepts: ConceptSet, logits: Tensor, effect: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """For each rival, rank concepts by how much their best answer lifts it over the prediction.

    Returns:
        The answers and the ranks for the rivals that need fewest answers (both N x RIVALS x Q),
        and the rival that needs fewest of all (N).
    """
    rows, classes = logits.shape
    predicted = logits.argmax(1, keepdim=True)
    margin = logits.gather(1, predicted) - logits
    effect = effect - effect.take_along_dim(predicted[..., None], 1)
    gain, answer = concepts.best_answers(effect.flatten(0, 1))
    gain, order = gain.view(rows, classes, len(concepts)).sort(2, descending=True)
    total = gain.clamp(min=0).cumsum(2)
    needed = (total <= margin[..., None]).sum(2)
    # Among rivals that need equally many answers, prefer the one that ends up furthest ahead.
    reach = total.gather(2, needed.clamp(max=len(concepts) - 1)[..., None])[..., 0]
    cost = (needed + margin / (margin + reach).clamp(min=1e-30)).scatter(1, predicted, torch.inf)
    best = cost.topk(min(RIVALS, classes - 1), largest=False).indices
    answers = answer.view_as(order).take_along_dim(best[..., None], 1)
    return answers, order.take_along_dim(best[..., None], 1).argsort(2), best[:, 0]


def _plan_targeted(
    concepts: ConceptSet, logits: Tensor, effect: Tensor, target: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Rank concepts by how much their best answer lifts the target over the other classes.

    The target must beat all of them, so the gain is a weighted mean over these classes. It starts
    with all weight on the predicted class. Each round moves weight to the class that the target
    failed to beat, and the ranking that needed the fewest answers is kept.

    Returns:
        That ranking's answers and ranks (both N x 1 x Q), and how many answers it needs (N).
    """
    classes, target = logits.shape[1], target[:, None]
    effect = effect.take_along_dim(target[..., None], 1) - effect
    margin = (logits.gather(1, target) - logits).scatter(1, target, torch.inf)
    weights = F.one_hot(logits.argmax(1), classes).to(logits)
    fewest = torch.full_like(logits[:, 0], torch.inf)
    kept = target.new_zeros(2, len(logits), len(concepts))
    counts = torch.arange(1, len(concepts) + 1, device=logits.device)
    for turn in range(ROUNDS):
        gain, answer = concepts.best_answers((weights[:, None] @ effect)[:, 0])
        order = gain.argsort(1, descending=True)
        steps = effect.take_along_dim(answer.gather(1, order)[:, None], 2)
        # After each count of answers (N x Q): the target's worst margin, and against which class.
        worst, strongest = (margin[..., None] + steps.cumsum(2)).min(1)
        needed = ((worst > 0).cumsum(1) == 0).sum(1) + 1
        better = needed < fewest
        kept[:, better] = torch.stack([answer, order.argsort(1)])[:, better]
        fewest = torch.minimum(fewest, needed)
        # Of the counts that fail, take the one that comes closest, and the class that wins there.
        failing = counts < needed[:, None].clamp(min=2)
        closest = worst.where(failing, -torch.inf).argmax(1, keepdim=True)
        unbeaten = F.one_hot(strongest.gather(1, closest)[:, 0], classes).to(weights)
        weights = weights.lerp(unbeaten, 1 / (turn + 2))
    return kept[0, :, None], kept[1, :, None], fewest


def _imitate_rival(
    concepts: ConceptSet, readings: Tensor, logits: Tensor, rival: Tensor
) -> Ranking:
    """Give the values that are typical of the rival class, first where they differ most.

    This finds flips where no single answer has any effect, but many together do. What is typical
    is the mean reading over these rows, weighted by each row's probability of that class.
    """
    weights = logits.log_softmax(1).softmax(0)
    typical = concepts.rounded(weights.T @ readings)[rival]
    agreement = concepts.sum_answers(
        concepts.to_value_probabilities(typical) * concepts.to_value_probabilities(readings)
    )
    return Ranking(typical, agreement.argsort(1).argsort(1))
