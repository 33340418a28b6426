"""The DEformer's tasks on the benchmarks."""

import math

import numpy as np
import torch
from torch import Tensor

from deformer.datasets import Dataset
from deformer.draws import part_of, seeded, uniform
from deformer.errors import DeformerError
from deformer.inference import Predictor, published_orders, random_orders
from deformer.metrics import likelihood_scores, series_scores
from deformer.models import DensityModel, Model, SeriesModel
from deformer.precision import fixed_shapes
from deformer.series_tokens import Room
from deformer.settings import TrainSettings
from deformer.training.base_task import EVAL_SEED, BaseTask, Loss, TestReport
from deformer.training.memory import send


class Task(BaseTask):
    """A task for one of the DEformer's models."""

    model: Model
    settings: TrainSettings

    def __init__(self, model: Model, data: Dataset, settings: TrainSettings) -> None:
        super().__init__(model, data, settings)
        model.spec = model.spec.model_copy(update={"own_parts": model.own_parts()})
        self.predictor = Predictor(model, settings.eval_precision)


class DensityTask(Task):
    """Maximum likelihood in random orders. Losses are in nats per cell."""

    model: DensityModel

    def __init__(self, model: Model, data: Dataset, settings: TrainSettings) -> None:
        data.check_complete()
        # The paper's recipe keeps its data: the floor under a new mixture's deviations hides the grid.
        tuned = model.spec.settings.recipe == "tuned"
        super().__init__(model, data.off_grid() if tuned else data, settings)
        self.noise = torch.tensor(data.noise, device=self.device) if tuned and data.noise else None
        if self.noise is not None:
            self.lowest = self.train_data.amin(0).to(self.device)
        self.test_passes = settings.ensemble_orders
        with seeded(EVAL_SEED, torch.device("cpu")):
            self.valid_orders = random_orders(len(self.valid_rows), model.n_cells)

    def loss(self, rows: Tensor) -> Loss:
        x = self.examples(rows).flatten(1).float()
        if self.noise is not None:
            # Fixed noise would give each row a name by which to learn it by heart.
            steps = ((x - self.lowest) / self.noise).floor() + uniform(x.shape, self.device)
            x = (self.lowest + steps * self.noise).where(self.noise > 0, x)
        return self.model.loss(x, uniform(x.shape, self.device).argsort(dim=1)).sum(), len(x)

    def validate(self, limit: int | None = None) -> float:
        rows, orders = self.valid_rows[:limit], self.valid_orders[:limit]
        own = self.processes.share(len(rows))
        log_probs = self.predictor.log_prob(self.data.valid[rows[own]], orders[own])
        return -torch.cat(self.processes.gather(log_probs)).double().mean().item() / self.model.n_cells

    def test(self) -> TestReport:
        x = self.data.test[self.test_rows[self.processes.share(len(self.test_rows))]]
        by_order, by_cell = [], []
        for order in published_orders(self.model.n_cells, self.test_passes):
            log_probs = self.predictor.cell_log_probs(x, order).double()
            by_order.append(log_probs.sum(1))
            by_cell.append(log_probs.sum(0) / len(self.test_rows))
        scores, errors = likelihood_scores(torch.cat(self.processes.gather(torch.stack(by_order)), dim=1))
        if self.data.columns:
            by_column = -torch.stack(self.processes.gather(torch.stack(by_cell[:10]).mean(0))).sum(0)
            scores["nll_by_column"] = dict(zip(self.data.columns, by_column.tolist(), strict=True))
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
                    f"no {split} series has a hidden cell: score more examples, or raise missing_ratio"
                )
        observed = torch.from_numpy((~np.isnan(data.train)).sum((1, 2)))
        to_hide = (observed.double() * settings.missing_ratio).ceil().long()
        self.to_hide = to_hide.to(self.train_data.device)
        self.room = Room(int(observed.max()), int(to_hide.max()))

    def loss(self, rows: Tensor) -> Loss:
        settings, part = self.model.spec.settings, part_of(rows)
        batch = part.batch
        if settings.recipe == "paper":  # The paper draws with replacement.
            generator = part.generator(batch.device)
            batch = torch.randint(len(self.train_data), batch.shape, generator=generator, device=batch.device)
        x, to_hide = self.examples(batch[part.own]), send(self.to_hide[batch], self.device)
        observed = ~x.isnan().flatten(1)
        draws = uniform(observed.shape, self.device).masked_fill(~observed, 2)
        threshold = draws.sort().values.gather(1, (to_hide[part.own, None] - 1).clamp(min=0))
        hidden = (observed & (draws <= threshold)).view_as(x)
        share = settings.cells_per_example * len(batch) / to_hide.sum()
        return self.model.loss(x, hidden, share, self.room if fixed_shapes(self.device) else None)

    def _scores(self, x: np.ndarray, hidden: np.ndarray | None, rows: np.ndarray) -> TestReport:
        assert hidden is not None
        x, hidden, own = x[rows], hidden[rows], self.processes.share(len(rows))
        quantiles = torch.cat(self.processes.gather(self.predictor.quantiles(x[own], hidden[own])))
        scores, errors = series_scores(quantiles, x, hidden)
        return TestReport(scores["mae"], scores, errors)

    def validate(self, limit: int | None = None) -> float:
        return self._scores(self.data.valid, self.data.valid_hidden, self.valid_rows[:limit]).loss

    def test(self) -> TestReport:
        return self._scores(self.data.test, self.data.test_hidden, self.test_rows)


def benchmark_task(model: Model, data: Dataset, settings: TrainSettings) -> Task:
    return (SeriesTask if isinstance(model, SeriesModel) else DensityTask)(model, data, settings)
