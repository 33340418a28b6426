"""What the loop needs to know of a model and its data: a loss, a validation score and a test."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from deformer.datasets import Dataset
from deformer.deformer import DensityModel, Model, SeriesModel
from deformer.errors import DeformerError
from deformer.inference import Predictor, published_orders, random_orders, seeded
from deformer.metrics import likelihood_scores, series_scores
from deformer.settings import TrainSettings
from deformer.storage import default_device

EVAL_SEED = 2010  # Not the job's seed, so that all jobs are scored on the same examples and orders.


@dataclass
class TestReport:
    loss: float  # In the units of the log.
    scores: dict[str, Any]
    standard_errors: dict[str, float]


def eval_subset(examples: int, limit: int | None) -> np.ndarray:
    """A random subset, because a split may be sorted: MNIST's test images are, by digit."""
    return np.sort(np.random.RandomState(EVAL_SEED).permutation(examples)[:limit])


class Task(ABC):
    test_passes = 1  # Over the test examples, for the estimate of its duration.

    def __init__(self, model: Model, data: Dataset, settings: TrainSettings) -> None:
        self.data, self.settings, self.device = data, settings, default_device()
        model.prepare(torch.from_numpy(data.train))
        self.model = model.to(self.device)
        self.train_data = torch.from_numpy(data.train).to(self.device)
        self.predictor = Predictor(model, settings.eval_precision)
        self.valid_rows = eval_subset(len(data.valid), settings.valid_examples or settings.eval_examples)
        self.test_rows = eval_subset(len(data.test), settings.eval_examples)

    @abstractmethod
    def loss(self, rows: Tensor) -> tuple[Tensor, int]:
        """The summed loss of these training examples, and the number of terms in the sum."""

    @abstractmethod
    def validate(self, limit: int | None = None) -> float:
        """The mean loss of the validation examples, or of the first `limit`. It must not vary by call."""

    @abstractmethod
    def test(self) -> TestReport: ...


class DensityTask(Task):
    """Maximum likelihood in random orders. Losses are in nats per cell."""

    model: DensityModel

    def __init__(self, model: Model, data: Dataset, settings: TrainSettings) -> None:
        # The paper's recipe keeps its data: the floor under a new mixture's deviations hides the grid.
        tuned = model.spec.settings.recipe == "tuned"
        super().__init__(model, data.off_grid() if tuned else data, settings)
        self.noise = torch.tensor(data.noise, device=self.device) if tuned and data.noise else None
        if self.noise is not None:
            self.lowest = self.train_data.amin(0)
        self.test_passes = settings.ensemble_orders
        with seeded(EVAL_SEED, torch.device("cpu")):
            self.valid_orders = random_orders(len(self.valid_rows), model.n_cells)

    def loss(self, rows: Tensor) -> tuple[Tensor, int]:
        x = self.train_data[rows].flatten(1).float()
        if self.noise is not None:
            # Fixed noise would give each row a name by which to learn it by heart.
            steps = ((x - self.lowest) / self.noise).floor() + torch.rand_like(x)
            x = (self.lowest + steps * self.noise).where(self.noise > 0, x)
        return self.model.loss(x, random_orders(len(x), self.model.n_cells, self.device)).sum(), len(x)

    def validate(self, limit: int | None = None) -> float:
        log_probs = self.predictor.log_prob(
            self.data.valid[self.valid_rows[:limit]], self.valid_orders[:limit]
        )
        return -log_probs.double().mean().item() / self.model.n_cells

    def test(self) -> TestReport:
        x, by_order, by_cell = self.data.test[self.test_rows], [], []
        for order in published_orders(self.model.n_cells, self.test_passes):
            log_probs = self.predictor.cell_log_probs(x, order).double()
            by_order.append(log_probs.sum(1))
            by_cell.append(log_probs.mean(0))
        scores, errors = likelihood_scores(torch.stack(by_order))
        if self.data.columns:
            by_column = (-torch.stack(by_cell[:10]).mean(0)).tolist()
            scores["nll_by_column"] = dict(zip(self.data.columns, by_column, strict=True))
        if (self.data.levels or 0) > 2:
            scores["bits_per_dim"] = scores["nll"] / self.model.n_cells / math.log(2)
        return TestReport(scores["nll"] / self.model.n_cells, scores, errors)


class SeriesTask(Task):
    """Predict observed cells that are hidden at random. Losses pool all hidden cells."""

    model: SeriesModel

    def __init__(self, model: Model, data: Dataset, settings: TrainSettings) -> None:
        super().__init__(model, data, settings)
        splits = {
            "validation": (data.valid_hidden, self.valid_rows),
            "test": (data.test_hidden, self.test_rows),
        }
        for split, (hidden, rows) in splits.items():
            if hidden is None or not hidden[rows].any():
                raise DeformerError(
                    f"no {split} series has a hidden cell: raise train.eval_examples or missing_ratio"
                )

    def loss(self, rows: Tensor) -> tuple[Tensor, int]:
        if self.model.spec.settings.recipe == "paper":
            rows = torch.randint_like(rows, len(self.train_data))  # The paper draws with replacement.
        x = self.train_data[rows]
        observed = ~x.isnan().flatten(1)
        draws = torch.rand(observed.shape, device=self.device).masked_fill(~observed, 2)
        count = (observed.sum(1, keepdim=True).double() * self.settings.missing_ratio).ceil().long()
        threshold = draws.sort().values.gather(1, (count - 1).clamp(min=0))
        hidden = (observed & (draws <= threshold)).view_as(x)
        losses = self.model.losses(x, hidden)
        return losses.sum(), len(losses)

    def _scores(self, x: np.ndarray, hidden: np.ndarray | None, rows: np.ndarray) -> TestReport:
        assert hidden is not None
        x, hidden = x[rows], hidden[rows]
        scores, errors = series_scores(self.predictor.quantiles(x, hidden), x, hidden)
        return TestReport(scores["mae"], scores, errors)

    def validate(self, limit: int | None = None) -> float:
        return self._scores(self.data.valid, self.data.valid_hidden, self.valid_rows[:limit]).loss

    def test(self) -> TestReport:
        return self._scores(self.data.test, self.data.test_hidden, self.test_rows)
