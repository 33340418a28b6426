"""The paper's models against the original's sizes and outputs."""

from pathlib import Path

import numpy as np
import pytest
import torch

import deformer
from deformer.embeddings import pixel_coordinates
from deformer.heads import MIN_DEVIATION, MixtureHead
from deformer.inference import published_orders
from deformer.settings import ModelSettings, ModelSpec

GOLDEN = Path(__file__).parents[2] / "shared" / "golden"
needs_golden = pytest.mark.skipif(not GOLDEN.exists(), reason="the original's outputs are not at hand")


@pytest.mark.parametrize(
    ("kind", "shape", "levels", "count"),
    [
        ("image", (28, 28), 2, 19_244_929),
        ("image", (3, 32, 32), 256, 19_376_000),
        ("tabular", (6,), None, 19_479_994),
        ("tabular", (8,), None, 19_480_034),
        ("ardm", (6,), None, 19_315_279),
        ("csdi", (48, 35), None, 19_250_493),
    ],
)
def test_parameter_counts(kind, shape, levels, count):
    settings = ModelSettings(mlp_layers=[128, 256, 512], nhead=8, dim_feedforward=2048, num_layers=6)
    with torch.device("meta"):
        model = deformer.build_model(ModelSpec(kind=kind, shape=shape, levels=levels, settings=settings))
    assert sum(tensor.numel() for tensor in model.state_dict().values()) == count


@needs_golden
@pytest.mark.parametrize("job", ["mnist", "power", "power_ardm"])
def test_golden_log_probabilities(job):
    expected = np.load(GOLDEN / job / "expected.npz")
    by_cell = deformer.load(GOLDEN / job).cell_log_probs(expected["x"], expected["order"]).numpy()
    assert np.abs(np.take_along_axis(by_cell, expected["order"], 1) - expected["log_prob"]).max() < 1e-4


@needs_golden
def test_golden_series_predictions():
    expected = np.load(GOLDEN / "csdi" / "expected.npz")
    points = deformer.load(GOLDEN / "csdi").quantiles(expected["x"], expected["hidden"])[:, 0].numpy()
    assert np.abs(points - expected["prediction"][expected["hidden"]]).max() < 1e-4


def test_published_orders():
    assert published_orders(784)[:2, :5].tolist() == [[670, 509, 741, 10, 502], [57, 297, 684, 353, 486]]
    power = " ".join("".join(map(str, order)) for order in published_orders(6).tolist())
    assert power == "432150 245031 213405 240153 140523 013245 540231 054132 204351 254310"


def test_a_distant_value_has_a_finite_loss_and_gradient():
    head = MixtureHead(4, 3, min_deviation=0)
    loss = -head(torch.zeros(1, 4), None).log_prob(torch.tensor([40.0]))
    loss.backward()
    assert loss.item() == pytest.approx(800.919, abs=1e-3) and head.bias.grad.isfinite().all()


def test_new_mixtures_cannot_collapse():
    collapsed = MixtureHead(4, 1).distribution(torch.tensor([[0.0, 0.0, -100.0]]))
    assert collapsed.stddev.item() == pytest.approx(MIN_DEVIATION)


def test_colour_cells_get_their_true_position_unless_imported():
    i = torch.arange(3072)
    true = torch.stack([i % 1024 // 32 / 31, i % 32 / 31, i // 1024 / 2], 1)
    torch.testing.assert_close(pixel_coordinates((3, 32, 32), imported=False), 2 * true - 1)
    old = torch.stack([i // 96, i // 3 % 32, i % 3], 1).float()
    assert pixel_coordinates((3, 32, 32), imported=True).equal(old)
