"""Laws of the series model, on random weights."""

import numpy as np
import pytest
import torch

from deformer.scales import Scale
from deformer.settings import ModelSettings, ModelSpec
from deformer.storage import build_model
from deformer.timelines import predictions, statistics
from deformer.timelines.curves import LEVELS, Curves
from deformer.timelines.holes import Holes


def made_up(lengths=(90, 1, 40), seed=0):
    """Two numbers and a category, with gaps, at uneven hours."""
    random = np.random.RandomState(seed)
    series = np.repeat(np.arange(len(lengths)), lengths)
    times = np.concatenate([random.choice([1, 1, 2, 5], length).cumsum() for length in lengths]) * 3600.0
    values = np.c_[random.randn(len(series), 2).cumsum(0).round(1), random.randint(3, size=len(series))]
    values[random.rand(*values.shape) < 0.2] = np.nan
    return torch.tensor(np.c_[series, times, values])


@pytest.fixture(scope="module")
def model():
    settings = ModelSettings(recipe="tuned", width=16, dim_feedforward=16, num_layers=1, members=2)
    scales = Scale(step=0.1), Scale(step=0.1), Scale(levels=3)
    model = build_model(
        ModelSpec(kind="csdi", shape=(5,), scales=scales, table={"dated": True}, settings=settings)
    )
    model.prepare(made_up())
    assert model.periods[0] > 0
    generator = torch.Generator().manual_seed(0)
    for parameter in model.parameters():
        parameter.data += 0.3 * torch.randn(parameter.shape, generator=generator)
    return model.eval()


def outputs(model, data, question):
    with torch.no_grad():
        return torch.cat([each.flatten() for each in model(model.timeline(data), question)])


def test_no_value_in_a_hole_or_in_another_series_reaches_the_prediction(model):
    torch.manual_seed(0)
    data = made_up()
    timeline = model.timeline(data)
    cells = (~timeline.values.isnan()).nonzero()
    questions = Holes(timeline).around(*cells[torch.randint(len(cells), (150,))].T)
    assert questions.stride.max() > 1 and questions.shown.any()
    for index in range(150):
        question = questions.part(slice(index, index + 1))
        row, variable, start, stop, shared, shown, _ = (each[0] for each in question)
        hidden = (data[:, :1] != data[row, 0]).repeat(1, 3)
        hidden[start:stop] = shared
        hidden[row] &= ~shown
        hidden[start:stop, variable] = True
        changed = data.clone()
        changed[:, 2:] = ((data[:, 2:] + 1) % 3).where(hidden, data[:, 2:])
        before = outputs(model, data, question)
        assert not before.isnan().any()
        assert outputs(model, changed, question) == pytest.approx(before, abs=1e-4)


def test_a_hole_is_the_same_as_a_real_gap(model):
    data, row, variable = made_up(), torch.tensor([30]), torch.tensor([1])
    alone = model.timeline(data).alone(row, variable)
    hole = alone._replace(start=row - 4, stop=row + 7, shared=~alone.shared)
    gapped = data.clone()
    gapped[26:37, 2:] = torch.nan
    assert outputs(model, data, hole) == pytest.approx(outputs(model, gapped, alone), abs=1e-4)


def test_a_hidden_value_of_a_million_does_not_move_its_prediction(model):
    data = made_up()
    data[5, 2] = 1.0
    changed = data.clone()
    changed[5, 2] = 1e6
    (_, expected), (surprise, again) = (
        predictions.Scorer(model, each).surprises() for each in (data, changed)
    )
    assert again[5, 0] == pytest.approx(expected[5, 0], abs=1e-4)
    assert np.isfinite(surprise[5, 0])


def test_a_row_is_scored_without_the_later_ones(model):
    data = made_up()
    assert predictions.Scorer(model, data[:50]).log_probs() == pytest.approx(
        predictions.Scorer(model, data).log_probs()[:50], abs=1e-3
    )


@pytest.mark.parametrize(("variable", "step"), [(0, 0.1), (2, 1)])
def test_the_probabilities_of_a_cell_sum_to_one(model, variable, step):
    values = torch.arange(3.0) if variable == 2 else torch.arange(-3000, 3000) * step
    timeline, rows = model.timeline(made_up()), torch.full((len(values),), 20)
    answer = predictions.Answer(model, timeline, timeline.in_order(rows, rows * 0 + variable))
    assert answer.log_prob(values.double()).exp().sum() * step == pytest.approx(1, abs=1e-3)


def test_a_series_gets_what_it_gets_alone_beside_an_empty_one(model):
    data = made_up((30, 10))
    data[30:, 2:] = torch.nan
    gaps = data[:, 2:].isnan()
    both, alone = (
        predictions.estimates(model, data[:n], gaps[:n], ["median", "mean", 0.9]) for n in (40, 30)
    )
    assert np.isfinite(both[:, gaps]).all()
    assert both[:, :30] == pytest.approx(alone, abs=1e-4, nan_ok=True)


def test_quantiles_and_masses_agree():
    curves = Curves(torch.rand(6, len(LEVELS), generator=torch.Generator().manual_seed(0)).double().cumsum(1))
    low, high = (curves.icdf(torch.full((6,), level).double()) for level in (0.001, 0.73))
    assert curves.log_mass(low, high).exp() == pytest.approx([0.729] * 6)


@pytest.mark.parametrize("period", [7, 12, 24, 37.5, None])
def test_a_cycle_is_found_in_numbered_times_and_none_in_a_random_walk(period):
    random, times = np.random.RandomState(0), np.arange(1500.0)
    cycle = 5 * np.sin(2 * np.pi * times / period) ** 3 if period else 0
    data = torch.tensor(np.c_[times * 0, times, cycle + random.randn(1500).cumsum()])
    found = statistics.periods(data, 1.0, False, torch.tensor([True]))
    assert found.tolist() == pytest.approx([period] if period else [], rel=0.005)
