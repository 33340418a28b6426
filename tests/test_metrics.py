"""The published scores, against worked examples."""

import math

import numpy as np
import pytest
import torch

from deformer.metrics import likelihood_scores, series_scores


def test_crps_of_the_worked_example():
    samples = np.array([[0, 1, 2, 3, 4], [-2, -1, 0, 1, 2]])
    quantiles = torch.from_numpy(np.quantile(samples, np.arange(1, 20) / 20, axis=1).T)
    scores, _ = series_scores(quantiles, np.array([[[1.0]], [[-3.0]]]), np.ones((2, 1, 1), bool))
    assert scores["crps"] == pytest.approx(0.752632, abs=1e-6)
    assert (scores["mae"], scores["rmse"]) == pytest.approx((2, math.sqrt(5)))


def test_errors_pool_cells_and_a_series_without_targets_adds_nothing():
    x = np.array([[[1.0, 1, 1]], [[5, np.nan, 9]], [[7, 7, 7]]])
    hidden = np.array([[[1, 1, 1]], [[1, 0, 0]], [[0, 0, 0]]], bool)
    scores, errors = series_scores(torch.zeros(4, 1), x, hidden)
    assert (scores["mae"], scores["rmse"], scores["targets"]) == pytest.approx((2, math.sqrt(7), 4))
    assert scores["crps"] == pytest.approx(1)  # For a point: the absolute error over the absolute truth.
    assert all(map(math.isfinite, errors.values()))


def test_nll_averages_the_first_ten_orders_and_the_ensemble_all_probabilities():
    log_probs = -torch.rand(16, 30, generator=torch.Generator().manual_seed(0)).double() * 9
    scores, errors = likelihood_scores(log_probs)
    by_example = -log_probs[:10].mean(0)
    assert scores["nll"] == pytest.approx(by_example.mean().item())
    assert errors["nll"] == pytest.approx(by_example.std().item() / math.sqrt(30))
    assert scores["nll_ensemble"] == pytest.approx(-log_probs.exp().mean(0).log().mean().item())
    assert (scores["ensemble_orders"], scores["examples"]) == (16, 30)


def test_the_ensemble_does_not_underflow():
    scores, _ = likelihood_scores(torch.full((10, 1), -5000.0))
    assert scores["nll_ensemble"] == pytest.approx(5000)
