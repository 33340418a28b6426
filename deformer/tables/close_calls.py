"""A second opinion on a category whose two likeliest levels are close.

A model of any order can also ask how well each level explains the rest of the row. Its errors there are not
those of its direct prediction, so the two together choose better than either.
"""

from collections.abc import Callable, Sequence

import numpy as np
import torch

from deformer.distributions import Places
from deformer.scales import Scale

Predict = Callable[[np.ndarray, np.ndarray, np.ndarray], Places]  # From places, and the asked cells in them.
CLOSE = 0.37  # The runner-up's share, over the favourite's. Calls that are less close seldom change.
TWO_WAY = 0.8  # The least share of the two together. Where the row says less, so does a second opinion.
EVIDENCE = 0.25  # The weight of each other cell's likelihood, since they all tell much the same.
MOST_COLUMNS = 32  # A call takes three predictions for each.


def columns_of(scales: Sequence[Scale]) -> np.ndarray:
    """Which columns get second opinions."""
    return np.array([scale.levels > 0 for scale in scales]) & (len(scales) <= MOST_COLUMNS)


def find_close(predicted: Places) -> tuple[np.ndarray, np.ndarray]:
    """Which predictions are close, and the two likeliest levels of each."""
    shares, levels = predicted.shares.topk(2)
    return ((shares[:, 1] > CLOSE * shares[:, 0]) & (shares.sum(1) > TWO_WAY)).numpy(), levels.numpy()


def decide(
    predict: Predict, rows: np.ndarray, column: np.ndarray, levels: np.ndarray, usual: np.ndarray
) -> np.ndarray:
    """For the gap in `column` of each row, one of its two `levels`, whose own log-shares are `usual`."""
    call, other = (~np.isnan(rows)).nonzero()
    each, context = np.arange(len(call)), rows[call]
    value, context[each, other] = torch.from_numpy(context[each, other]), np.nan
    # For each other cell: the gap without that cell, and then that cell given either level.
    prior = predict(context, each, column[call]).shares.gather(1, torch.from_numpy(levels[call])).log()
    likelihoods = []
    for level in levels[call].T:
        context[each, column[call]] = level + 0.5
        likelihoods.append(predict(context, each, other).log_prob(value))
    lead, evidence = prior.diff()[:, 0].numpy(), (likelihoods[1] - likelihoods[0]).numpy()

    def total(terms: np.ndarray) -> np.ndarray:
        return np.bincount(call, terms, len(rows))

    by_bayes = total(lead + evidence) / np.bincount(call, minlength=len(rows)).clip(1)
    upset = by_bayes + EVIDENCE * (total(evidence) + np.diff(usual)[:, 0]) > 0
    return np.where(upset, levels[:, 1], levels[:, 0])
