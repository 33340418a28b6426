"""The laws of the model of a user's table, and of its scales and linear guesses."""

import itertools

import numpy as np
import pytest
import torch

import deformer
from deformer.datasets import Dataset
from deformer.distributions import Places
from deformer.factors import ALL_ROWS, GROUPS, Factors, by_group
from deformer.heads import deal
from deformer.scales import Scale, fit_scale
from deformer.settings import ModelSettings, ModelSpec, TrainSettings
from deformer.tables.close_calls import decide

RANDOM = np.random.RandomState(0)
COLUMNS = {
    "normal": (RANDOM.randn(500), 0),
    "far from zero": (RANDOM.randn(500) + 1e12, 0),
    "tiny": (RANDOM.rand(500) * 1e-30, 0),
    "one outlier": (np.r_[RANDOM.randn(500), 1e18], 0),
    "mostly zero": (RANDOM.exponential(size=500) * (RANDOM.rand(500) < 0.2), 0),
    "counts": (RANDOM.geometric(0.05, 500).astype(float), 1),
    "cents": ((RANDOM.randn(500) * 3).round(2), 0.01),
    "two values": (np.array([0.0, 10.0]), 1),
    "neighbours": (np.array([1.0, 2.0, 2.0]), 1),
}


@pytest.mark.parametrize("name", COLUMNS)
def test_a_value_comes_back_from_its_place(name):
    values, step = COLUMNS[name]
    scale = fit_scale(values, step, 24)
    places = scale.places(values).astype(np.float32)
    bins = places.astype(int)
    assert 0 < bins.min() <= bins.max() < scale.size - 1 < 60
    assert (
        np.abs(scale.values(places.astype(float)) - values) <= np.diff(scale.bounds)[bins] * 2e-4 + step / 2
    ).all()
    anywhere = scale.values(np.linspace(0, scale.size, 1000))
    assert (np.diff(anywhere) >= 0).all()
    assert (anywhere.min(), anywhere.max()) == pytest.approx((values.min(), values.max()), rel=1e-12, abs=0)
    assert len(np.unique(bins)) >= min(len(np.unique(values)), 12)


def test_an_outlier_does_not_stretch_the_bins_of_ordinary_values():
    values = COLUMNS["one outlier"][0]
    scale = fit_scale(values, 0, 24)
    assert np.diff(scale.bounds)[scale.places(values[:-1]).astype(int)].max() < 3


def test_the_slope_is_that_of_the_places():
    scale = fit_scale(COLUMNS["normal"][0], 0, 24)
    x = np.linspace(-30, 30, 999)
    slopes = (scale.places(x + 1e-7) - scale.places(x)) / 1e-7
    assert np.median(np.abs(np.log(slopes[slopes > 0]) - scale.log_slopes(x)[slopes > 0])) < 1e-4


def test_a_common_value_is_returned_exactly():
    scale = fit_scale(COLUMNS["mostly zero"][0], 0, 24)
    assert (scale.values(int(scale.places(np.zeros(1))[0]) + np.array([0.01, 0.99])) == 0).all()


def test_linear_guesses_are_the_gaussians_conditionals():
    torch.manual_seed(0)
    mixing = torch.randn(4, 4) + 2 * torch.eye(4)
    y, covariance = by_group(torch.randn(4000, 4) @ mixing + 1)[None], mixing.T @ mixing
    factors = Factors(1, 4, 16)
    factors.fit(y, (torch.rand_like(y) < 0.7).float())
    mean, variance = factors(
        torch.tensor([[[[2.0, 0, 99, 99]]]]), torch.tensor([[[[1.0, 1, 0, 0]]]]), ALL_ROWS
    )
    slopes = covariance[2:, :2] @ covariance[:2, :2].inverse()
    assert mean.flatten()[2:] == pytest.approx(1 + slopes @ torch.tensor([1.0, -1]), abs=0.15)
    assert variance.flatten()[2:] == pytest.approx(
        (covariance[2:, 2:] - slopes @ covariance[:2, 2:]).diag(), rel=0.1
    )


def small_task(members=2):
    scales = (Scale(levels=3), fit_scale(np.arange(4.0).repeat(3), 1, 8), Scale(levels=2))
    places = (RANDOM.randint([0, 1, 0], [3, 5, 2], (64, 3)) + 0.5).astype(np.float32)
    places[RANDOM.rand(*places.shape) < 0.1] = np.nan
    settings = ModelSettings(
        recipe="tuned", width=8, dim_feedforward=8, num_layers=1, members=members, bins=8
    )
    model = deformer.build_model(ModelSpec(kind="tabular", shape=(3,), scales=scales, settings=settings))
    torch.manual_seed(0)
    for parameter in model.parameters():
        parameter.data += torch.randn_like(parameter) / 2
    data = Dataset("made up", places, places, places, columns=tuple("abc"), scales=scales)
    return deformer.TableTask(model, data, TrainSettings(dataset="a.csv", learning_rate=1, batch_size=64))


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_probabilities_sum_to_one_in_every_order(job, order):
    task = small_task()
    rows = torch.cartesian_prod(*(torch.arange(scale.size) + 0.5 for scale in task.data.scales))
    assert task.predictor.log_prob(rows, order).exp().sum() == pytest.approx(1, abs=1e-5)


def test_no_value_reaches_its_own_or_an_earlier_prediction(job):
    model, order = small_task().model.eval(), torch.tensor([[2, 1, 0]])
    before, after = (
        model(torch.tensor([values]), order).shares[0] for values in ([0.5, 1.5, 2.5], [0.5, 3.5, 0.5])
    )
    assert before[:2].equal(after[:2])
    assert not before[2].allclose(after[2])


def test_filling_equals_the_next_step_of_scoring(job):
    model = small_task().model.eval()
    scored = model(torch.tensor([[1.5, 2.5, 0.5]]), torch.tensor([[2, 1, 0]])).shares[0, 1]
    filled = model.predict(
        torch.tensor([[torch.nan, torch.nan, 1.5]]), torch.tensor([0, 0]), torch.tensor([0, 1])
    )
    assert filled.shares[1].allclose(scored, atol=1e-6)


def test_a_busy_column_neither_pads_the_others_nor_changes_them(job):
    column = torch.tensor([1] * 500 + [0, 2])
    hands, slots, room = deal(column)
    assert len(hands) * room < 3 * len(column)
    assert hands[slots // room].equal(column)
    assert len(slots.unique()) == len(column)
    model, x, row = small_task().model.eval(), torch.full((1, 3), torch.nan), torch.zeros_like(column)
    alone = model.predict(x, row[-3:], column[-3:]).shares
    assert model.predict(x, row, column).shares[-3:].allclose(alone, atol=1e-6)


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_fills_do_not_depend_on_units(job, unit):
    x = np.random.RandomState(0).randn(40, 2)
    x[0, 0] = np.nan
    plain, scaled = (deformer.DEformerImputer(max_steps=1).fit_transform(each) for each in (x, x * unit))
    assert scaled[0, 0] / unit == pytest.approx(plain[0, 0], abs=0.02)


def test_a_member_learns_nothing_from_its_held_out_rows(job):
    task, gradients = small_task(GROUPS), []
    for change in (0, 1):
        task.groups[3, :, 2] = 0.5 + change
        torch.manual_seed(0)
        task.model.zero_grad()
        task.loss(torch.arange(1))[0].backward()
        gradients.append(task.model.context.summary.grad.clone())
    assert [a.allclose(b, atol=1e-6) for a, b in zip(*gradients, strict=True)] == [
        m == 3 for m in range(GROUPS)
    ]


def test_draws_are_as_often_round_as_the_data():
    random = np.random.RandomState(0)
    ages = random.uniform(1, 900, 1000)
    ages = np.where(random.rand(1000) < 0.85, ages.round(), ages.round(2))
    scale = fit_scale(ages, 0.01, 24)
    drawn = scale.drawn(random.uniform(1, scale.size - 1, 2000))
    assert (drawn % 1 == 0).mean() == pytest.approx(0.85, abs=0.05)
    assert fit_scale(random.uniform(1, 900, 1000).round(2), 0.01, 24).habit == (0, 0)


def test_a_close_call_follows_the_likelihood_of_the_other_cells():
    """Three bits that each copy a fourth with a chance of 0.8, as a model that knows this predicts them."""

    def predict(places, row, column):
        bits = places[row].astype(float).round(1) - 0.5
        odds = np.where(column == 0, np.nansum(2 * bits[:, 1:] - 1, 1), 2 * bits[:, 0] - 1) * np.log(4)
        return Places(torch.tensor(np.stack([0 * odds, odds], 1)).softmax(1))

    bits = np.array(list(itertools.product([0, 1], repeat=3)))
    rows = np.column_stack([np.full(8, np.nan), bits + 0.5]).astype(np.float32)
    for levels in ([0, 1], [1, 0]):
        chosen = decide(predict, rows, np.zeros(8, int), np.tile(levels, (8, 1)), np.zeros((8, 2)))
        assert (chosen == (bits.sum(1) > 1)).all()


def test_intervals_of_whole_numbers_hold_their_level_on_average():
    scale, random = fit_scale(np.arange(20.0).repeat(10), 1, 32), np.random.RandomState(0)
    ends = np.sort(random.uniform(2, 17, (2, 2000)), axis=0)
    low, high = (scale.interval_end(scale.places(each), scale.places(ends.mean(0))) for each in ends)
    median = scale.values(scale.places(ends.mean(0)))
    assert (low <= median).all() and (median <= high).all()
    assert (high - low + 1).mean() == pytest.approx(np.diff(ends, axis=0).mean(), abs=0.1)
