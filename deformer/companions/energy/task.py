"""The loss and the scores of an energy model."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from deformer.companions.energy.metrics import all_scores
from deformer.companions.energy.network import Curves, Network
from deformer.companions.energy.remix import Remix
from deformer.companions.energy.settings import TrainSettings
from deformer.companions.energy.windows import appliance_watts, read_curves
from deformer.companions.tab_vae import TabVAE
from deformer.datasets import Dataset
from deformer.draws import uniform
from deformer.precision import autocast
from deformer.training.base_task import BaseTask, Loss, TestReport

REMAINDER_WEIGHT = 0.1  # It is there to give the last latent row a meaning, and is never reported.


class EnergyTask(BaseTask):
    """A training example is the middle of a window; the others are gap-free stretches. Losses are in nats
    per sample, summed over the appliances."""

    model: Network
    settings: TrainSettings

    def __init__(self, model: Network, data: Dataset, settings: TrainSettings) -> None:
        super().__init__(model, data, settings)
        self.remix = Remix(data.streams["train"], self.model, settings)
        self.weights = torch.tensor([1.0] * (model.rows - 1) + [REMAINDER_WEIGHT], device=self.device)

    def loss(self, rows: Tensor) -> Loss:
        model, settings = self.model, self.settings
        mains, watts = self.remix(self.examples(rows))
        if not isinstance(model, TabVAE):
            return self._nll(model(mains), watts[:, model.answers]), len(rows)
        keep = self._kept_rows(len(rows))
        curves, kl, correlation, discriminator_loss = model.sampled(mains, keep)
        # The discriminator's loss is its own: it lends its gradient, and stays out of the log.
        shared = settings.tc_weight * correlation + discriminator_loss - discriminator_loss.detach()
        penalty = settings.kl_weight * kl.sum() / mains.shape[1] + shared * len(rows)
        return self._nll(curves, watts * keep[:, None]) + penalty, len(rows)

    def _nll(self, curves: Curves, watts: Tensor) -> Tensor:
        return (self.model.nll(curves, watts).mean(1) * self.weights).sum()

    def _kept_rows(self, batch: int) -> Tensor:
        """Some windows keep one latent row alone, and must give that row's curve and zero for the others."""
        masked, row = uniform((batch, 2), self.device).T[..., None]
        alone = (row * self.model.rows).long() == torch.arange(self.model.rows, device=self.device)
        return (alone | (masked >= self.settings.mask_share)).float()

    def validate(self, limit: int | None = None) -> float:
        stream = self._stream("valid", self.valid_rows[:limit])
        return self._mean_nll(self._curves(stream), stream)

    def test(self) -> TestReport:
        stream, model = self._stream("test", self.test_rows), self.model
        curves = self._curves(stream)
        predicted = appliance_watts(model, curves)
        scores: dict[str, Any] = all_scores(stream[:, 1:], predicted, model.spec.appliances, model.spec.step)
        if isinstance(model, TabVAE):
            scores |= self._alone(stream)
        return TestReport(self._mean_nll(curves, stream), scores, {})

    def _alone(self, stream: np.ndarray) -> dict[str, float]:
        """With one latent row: the share of the predicted energy that is its appliance's, and that F1."""
        spec, found = self.model.spec, {}
        for row, name in enumerate(spec.appliances):
            watts = appliance_watts(self.model, self._curves(stream, only=row))
            energy = np.nansum(watts, 0, dtype=float)
            scores = all_scores(
                stream[:, 1 + row, None], watts[:, row, None], {name: spec.appliances[name]}, spec.step
            )
            if scores:
                found[f"{name}_alone_share"] = energy[row] / energy.sum() if energy.any() else 0.0
                found[f"{name}_alone_f1"] = scores[f"{name}_f1"]
        return found

    def _stream(self, split: str, rows: np.ndarray) -> np.ndarray:
        """These stretches, each with the gap that ends it."""
        stream = self.data.streams[split]
        return np.concatenate([stream[first : end + 1] for first, end in getattr(self.data, split)[rows]])

    def _curves(self, stream: np.ndarray, only: int | None = None) -> Curves:
        with autocast(self.settings.eval_precision, self.device):
            return read_curves(self.model, stream[:, 0], only)

    def _mean_nll(self, curves: Curves, stream: np.ndarray) -> float:
        watts = torch.from_numpy(stream).to(self.device).roll(-1, 1)  # The mains stands in for the remainder.
        present = ~watts[:, -1].isnan()
        nll = self.model.nll(curves, watts)[present, :-1].double().sum(0)
        return (nll / (~watts[:, :-1].isnan()).sum(0).clamp(min=1)).sum().item()
