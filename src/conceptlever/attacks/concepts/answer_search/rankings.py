"""Plans made as if effects added up: rank the concepts, and set them from the top.

The *effect* of an answer is the change of the logits when it alone is given. Here effects are laid
out as N rows x C classes x A answers. Where they do add up, sorting them also proves a lower bound.
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from conceptlever.attacks.concepts.answer_search.problem import AnswerProblem
from conceptlever.core.concepts import ConceptSet

# With no target, a ranking is made for each of this many rival classes.
RIVALS = 2
# With a target, the classes that it must beat are reweighted this many times.
ROUNDS = 12
# A proof must hold by this share of the logits' size, so that rounding cannot undo it.
ROUNDING = 1e-5


@dataclass(frozen=True)
class Ranking:
    """The order in which to set each row's concepts, and what to set them to.

    Attributes:
        answers: N x Q. An answer for every concept.
        rank: N x Q. 0 for the concept to set first, 1 for the next, and so on.
        expected_count: N. How many concepts would succeed if effects added up.
    """

    answers: Tensor
    rank: Tensor
    expected_count: Tensor


def follow_rankings(problem: AnswerProblem) -> None:
    """Offer the top concepts of a few rankings. For additive effects, prove a bound as well."""
    if not len(rows := problem.open_rows()):
        return
    concepts, effects = problem.concepts, problem.effects[rows].transpose(1, 2)
    logits = problem.logits[rows].to(effects)
    slack = rounding_slack(problem, rows)
    if problem.target is None:
        rankings, at_least = _plan_untargeted(concepts, logits, effects, slack)
    else:
        rankings, at_least = _plan_targeted(concepts, logits, effects, slack, problem.target[rows])
    if problem.additive:
        problem.prove(rows, at_least.to(problem.count))
    else:
        rankings.append(_contradict_readings(concepts, problem.model.read(problem.state)[rows]))
    for ranking in rankings:
        _offer_from_the_top(problem, rows, ranking)


def rounding_slack(problem: AnswerProblem, rows: Tensor) -> Tensor:
    """How far below a tie a sum of effects may fall and still be a flip in the model (R x 1)."""
    size = problem.logits[rows].abs().amax(1) + problem.effects[rows].abs().amax((1, 2))
    return max(ROUNDING, 2 * torch.finfo(problem.logits.dtype).eps) * size[:, None]


def _answers_to_gain(concepts: ConceptSet, gains: Tensor, needed: Tensor) -> Tensor:
    """The fewest answers whose `gains` (N x C x A) add up to `needed` (N x C); Q + 1 if none do."""
    best = concepts.best_answers(gains.flatten(0, 1))[0].view(*needed.shape, len(concepts))
    totals = best.clamp(min=0).sort(2, descending=True).values.cumsum(2)
    return (totals < needed[..., None]).sum(2) + (needed > 0)


def _plan_untargeted(
    concepts: ConceptSet, logits: Tensor, effects: Tensor, slack: Tensor
) -> tuple[list[Ranking], Tensor]:
    """For each rival, rank concepts by how much their best answer lifts it over the prediction.

    Returns:
        The rankings for the rivals that need fewest answers, and the lower bound (N).
    """
    predicted = logits.argmax(1, keepdim=True)
    margin = (logits.gather(1, predicted) - logits).scatter(1, predicted, torch.inf)
    gains = effects - effects.take_along_dim(predicted[..., None], 1)
    needed = _answers_to_gain(concepts, gains, margin - slack)
    # Among rivals that need equally many answers, prefer the nearest.
    cost = needed * logits.shape[1] + margin.argsort(dim=1, stable=True).argsort(1)
    rankings = []
    for rival in cost.topk(min(RIVALS, logits.shape[1] - 1), largest=False).indices.split(1, 1):
        gain, answers = concepts.best_answers(gains.take_along_dim(rival[..., None], 1)[:, 0])
        rankings.append(Ranking(answers, _ranks(gain), needed.gather(1, rival)[:, 0]))
    return rankings, needed.amin(1)


def _plan_targeted(
    concepts: ConceptSet, logits: Tensor, effects: Tensor, slack: Tensor, target: Tensor
) -> tuple[list[Ranking], Tensor]:
    """Rank concepts by how much their best answer lifts the target over the other classes.

    The target must beat all of them, so the gain is a weighted mean over these classes. It starts
    with all weight on the predicted class. Each round moves weight to the class that the target
    failed to beat, and the ranking that needed the fewest answers is kept.

    Returns:
        That ranking, and the lower bound (N): what the hardest class, or mean of classes, needs.
    """
    classes, target = logits.shape[1], target[:, None]
    gains = effects.take_along_dim(target[..., None], 1) - effects
    behind = logits - logits.gather(1, target)
    at_least = _answers_to_gain(concepts, gains, behind - slack).amax(1)
    margin = (-behind).scatter(1, target, torch.inf)
    weights = F.one_hot(logits.argmax(1), classes).to(logits)
    fewest = torch.full_like(at_least, len(concepts) + 2)
    kept = target.new_zeros(2, len(logits), len(concepts))
    counts = torch.arange(1, len(concepts) + 1, device=logits.device)
    for turn in range(ROUNDS):
        mean_gains, mean_behind = weights[:, None] @ gains, (weights * behind).sum(1, keepdim=True)
        bound = _answers_to_gain(concepts, mean_gains, mean_behind - slack)[:, 0]
        at_least = at_least.maximum(bound)
        gain, answer = concepts.best_answers(mean_gains[:, 0])
        order = gain.argsort(dim=1, descending=True, stable=True)
        steps = gains.take_along_dim(answer.gather(1, order)[:, None], 2)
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
    return [Ranking(kept[0], kept[1], fewest)], at_least


def _contradict_readings(concepts: ConceptSet, readings: Tensor) -> Ranking:
    """Give each concept its least likely value, first where the model is surest.

    This finds flips where no single answer has any effect, but many together do.
    """
    surprise, answers = concepts.best_answers(-concepts.to_value_probabilities(readings))
    return Ranking(answers, _ranks(surprise), torch.ones_like(answers[:, 0]))


def _ranks(scores: Tensor) -> Tensor:
    return scores.argsort(dim=1, descending=True, stable=True).argsort(1)


def _offer_from_the_top(problem: AnswerProblem, rows: Tensor, ranking: Ranking) -> None:
    """Offer the top k free concepts. k doubles until it works, and is then lowered by bisection."""
    concepts, expected = problem.concepts, ranking.expected_count.to(problem.count)
    values = concepts.from_value_indices(ranking.answers).to(problem.edits)
    rank = (ranking.rank + len(concepts) * problem.locked).argsort(1).argsort(1)
    limit = (problem.count[rows] - 1).clamp(max=problem.free_concepts)
    fails, works = problem.at_least[rows] - 1, torch.full_like(limit, torch.inf)
    while True:
        doubled = torch.minimum((2 * fails).clamp(min=1), limit)
        # Do not jump over the expected count: more answers may overshoot into a third class.
        doubled = torch.where(fails < expected, expected.minimum(doubled), doubled)
        k = torch.where(works.isinf(), doubled, ((fails + works) / 2).floor())
        if not (tried := k > fails).any():
            return
        edits = concepts.reveal(values, rank < k[:, None])
        flips = problem.offer(rows, edits[:, None], tried[:, None])[0][:, 0]
        works, fails = k.where(flips, works), k.where(tried & ~flips, fails)
