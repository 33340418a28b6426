"""The published scores, each with its standard error over examples."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from deformer.distributions import Quantiles

Scores = tuple[dict[str, Any], dict[str, float | None]]


def pooled(numerators: Tensor, denominators: Tensor) -> tuple[float, float | None]:
    """A ratio of sums over examples, and its standard error. Cells of one example are not independent."""
    ratio, count = numerators.sum() / denominators.sum(), len(numerators)
    if count < 2:
        return ratio.item(), None
    variance = (numerators - ratio * denominators).square().sum() * count / (count - 1)
    return ratio.item(), (variance.sqrt() / denominators.sum()).item()


def nll_by_example(log_probs: Tensor) -> dict[str, Tensor]:
    """From (orders, examples). `nll` is the paper's figure, the mean over ten orders. `nll_ensemble`
    averages probabilities over all the orders, which scores better and is not comparable with it."""
    log_probs = log_probs.double()
    return {"nll": -log_probs[:10].mean(0), "nll_ensemble": math.log(len(log_probs)) - log_probs.logsumexp(0)}


def likelihood_scores(log_probs: Tensor) -> Scores:
    scores: dict[str, Any] = {}
    errors = {}
    for name, nll in nll_by_example(log_probs).items():
        scores[name], errors[name] = pooled(nll, torch.ones_like(nll))
    return scores | {"ensemble_orders": len(log_probs), "examples": log_probs.shape[1]}, errors


def series_scores(quantiles: Tensor, x: np.ndarray, hidden: np.ndarray) -> Scores:
    """MAE, RMSE and CSDI's normalised CRPS of the quantiles predicted for `x[hidden]`."""
    predicted, truth = Quantiles(quantiles.double()), torch.from_numpy(x[hidden]).double()
    example = torch.from_numpy(hidden.nonzero()[0])

    def by_example(values: Tensor) -> Tensor:
        return truth.new_zeros(len(x)).index_add_(0, example, values)

    miss, targets = predicted.median - truth, by_example(torch.ones_like(truth))
    mae, mae_error = pooled(by_example(miss.abs()), targets)
    mse, mse_error = pooled(by_example(miss.square()), targets)
    crps, crps_error = pooled(by_example(predicted.pinball(truth)), by_example(truth.abs()))
    rmse = math.sqrt(mse)
    scores = {"mae": mae, "rmse": rmse, "crps": crps, "quantiles": quantiles.shape[1]}
    errors = {"mae": mae_error, "rmse": mse_error and mse_error / (2 * rmse or 1), "crps": crps_error}
    return scores | {"examples": len(x), "targets": len(truth)}, errors
