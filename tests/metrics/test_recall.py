import numpy as np
import pytest
import torch
from sklearn.metrics import balanced_accuracy_score, recall_score

from conceptlever.metrics import recall


def test_the_values_are_scikit_learns():
    random = np.random.default_rng(0)
    labels = random.choice([0, 1, 3], 200, p=[0.8, 0.15, 0.05])
    old, new = (np.where(random.random(200) < p, labels, 0) for p in (0.5, 0.8))
    before, after, classes = map(torch.tensor, (old == labels, new == labels, labels))
    mean = [balanced_accuracy_score(labels, given) for given in (old, new)]
    least = [recall_score(labels, given, average=None).min() for given in (old, new)]
    assert recall.balanced_accuracy(after, classes).value == pytest.approx(mean[1])
    assert recall.worst_recall(after, classes).value == pytest.approx(least[1])
    pair = before, after, classes
    assert recall.gain_in_balanced_accuracy(*pair).value == pytest.approx(mean[1] - mean[0])
    assert recall.gain_in_worst_recall(*pair).value == pytest.approx(least[1] - least[0])


TRIALS = 100
# For each class: its rows, its recall before, and the shares of its rows lost and won.
CASES = {
    "one rare class": [(200, 0.95, 0.02, 0.02), (10, 0.7, 0.2, 0.02)],
    "many alike": [(10, 0.9, 0.05, 0.03)] * 12,
    "the worst changes": [(40, 0.6, 0.0, 0.3), (40, 0.9, 0.25, 0.0), (100, 0.99, 0.005, 0.0)],
}


@pytest.mark.parametrize("case", CASES)
def test_the_intervals_cover_the_truth(case):
    rows, old, lost, won = np.array(CASES[case]).T
    new, labels = old - lost + won, np.repeat(np.arange(len(rows)), rows.astype(int))
    truths = new.mean(), new.min(), (new - old).mean(), new.min() - old.min()
    covered = []
    for draw in np.random.default_rng(0).random((TRIALS, len(labels))):
        before = draw < old[labels]
        after = (draw >= lost[labels]) & (draw < (old + won)[labels])
        pair = [torch.tensor(part) for part in (before, after, labels)]
        found = (
            recall.balanced_accuracy(*pair[1:]),
            recall.worst_recall(*pair[1:]),
            recall.gain_in_balanced_accuracy(*pair),
            recall.gain_in_worst_recall(*pair),
        )
        covered.append([e.low <= truth <= e.high for e, truth in zip(found, truths, strict=True)])
    assert np.mean(covered, 0).min() >= 0.9, np.mean(covered, 0)
