"""The task for a user's series. An example is one visible cell, predicted with a hole cut around it."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from deformer.datasets import Dataset
from deformer.draws import seeded
from deformer.models import Model
from deformer.settings import TrainSettings
from deformer.timelines.curves import LEVELS, MIDDLE, Curves, levels_on
from deformer.timelines.holes import Holes
from deformer.timelines.model import Prediction, TunedTimeline
from deformer.timelines.predictions import batch_size
from deformer.training.base_task import EVAL_SEED, TestReport
from deformer.training.tasks import Task

HELD_OUT_CELLS = 30_000  # About; they are still seen as neighbours.
VALIDATION_CELLS = 12_000
BLOCK = 96  # Rows, at most.
TRUSTS = (0.0, 0.25, 0.5, 0.75, 0.9, 1.0)
PROOF = 2.75  # Standard errors.
CAUTIONS = (0.7, 4.0)  # Much less would shrink the rare jumps of a variable that mostly stands still.
CATEGORY_WEIGHT = 0.3  # Of a nat, against an error of one standard unit.


class TimelineTask(Task):
    """Rows come in blocks, and each member never learns to predict some of the blocks. Losses are quantile
    losses in standard units, with the nats of categories weighted to match."""

    model: TunedTimeline

    def __init__(self, model: Model, data: Dataset, settings: TrainSettings) -> None:
        super().__init__(model, data, settings)
        self.timeline = timeline = self.model.timeline(self.train_data)  # On the device, even if large.
        self.train_data = (~timeline.values.isnan()).flatten().nonzero()[:, 0]
        self.members = torch.arange(model.spec.settings.members, device=self.device)
        rows, variables = timeline.values.shape
        size = min(max(rows // 16, 1), BLOCK)
        self.block = torch.arange(rows, device=self.device) // size
        groups = max(8, len(self.members), len(self.train_data) * len(self.members) // HELD_OUT_CELLS)
        with seeded(EVAL_SEED, self.device):
            self.holes = Holes(timeline)
            # Shuffled, or a member's blocks might all fall on one day of the week.
            self.holder = torch.randperm(int(self.block[-1]) + 1, device=self.device)[self.block] % groups
            held = self.train_data[self.holder[self.train_data // variables] < len(self.members)]
            held = held if len(held) else self.train_data
            # A short series lends each cell several times, with different holes.
            count = min(max(len(held), 2000), HELD_OUT_CELLS)
            cells = held[torch.randperm(max(count, len(held)), device=self.device)[:count] % len(held)]
            question = self.holes.around(cells // variables, cells % variables)
        # A hole that reached into learned rows would reward a network that knows them by heart.
        row, begins = question.row, self.block[question.row] * size
        self.held_out = question._replace(
            start=question.start.maximum(begins),
            stop=question.stop.where(
                question.stop == timeline.end[row], question.stop.minimum(begins + size)
            ),
        )
        self.valid_rows, self.test_rows = np.arange(min(count, VALIDATION_CELLS)), np.arange(count)
        levels = levels_on(self.device).float()
        weights = (levels * (1 - levels)).rsqrt()
        weights[MIDDLE] *= 20  # The median is the fill.
        self.weights = weights / weights.sum() * 2

    def loss(self, rows: Tensor) -> tuple[Tensor, int]:
        cells, variables = self.examples(rows), len(self.timeline.variables)
        row, variable = cells // variables, cells % variables
        predicted = self.model(self.timeline, self.holes.around(row, variable))
        losses = self._losses(predicted, self.timeline.value(row, variable), variable)
        return (losses * (self.holder[row] != self.members[:, None])).mean(0).sum(), len(rows)

    def _losses(self, predicted: Prediction, truth: Tensor, variable: Tensor) -> Tensor:
        is_number = self.model.ordered[variable]
        losses = (
            Curves(predicted.spread).pinball((truth - predicted.base).float() - predicted.shift)
            * self.weights
        ).sum(-1)
        if self.model.levels:
            level = (truth * ~is_number).long().expand_as(losses)
            nats = F.cross_entropy(predicted.logits.mT, level, reduction="none")
            losses = losses.where(is_number, CATEGORY_WEIGHT * nats)
        return losses

    def validate(self, limit: int | None = None) -> float:
        """This also sets how far the model leaves interpolation, and how wide its intervals are."""
        model, (predicted, truth, row, variable) = self.model, self._predict(limit or VALIDATION_CELLS)
        misses, is_number = (truth - predicted.base).float(), model.ordered[variable]
        trusts = misses.new_tensor(TRUSTS)[:, None]
        gains = (misses.abs() - (misses - trusts * predicted.shift).abs()) / predicted.scale.sqrt()
        for gap, trust in enumerate(model.trust):
            own = is_number & (predicted.gap == gap)
            trust.copy_(_trusts(gains[:, own], self.block[row[own]], variable[own], len(trust)))
        misses = misses - model.calibrated(predicted, variable).shift
        # How many times wider each 90% interval would have to be to hold its value, once it is rounded.
        low, high = (predicted.spread[..., LEVELS.index(level)] for level in (0.05, 0.95))
        beyond = misses.abs() - (model.precision / model.unit / 2)[variable]
        needed = (beyond / high.where(misses > 0, -low).clamp(min=1e-30))[0]
        _calibrate(model.caution, *(each[is_number] for each in (needed, predicted.gap, variable, row)))
        return self._losses(model.calibrated(predicted, variable), truth, variable).mean().item()

    def test(self) -> TestReport:
        """Each variable's error beside that of interpolation: mean absolute, or the share wrong."""
        model, (predicted, truth, row, variable) = self.model, self._predict(HELD_OUT_CELLS)
        predicted = model.calibrated(predicted, variable)
        numbers = torch.stack([predicted.base + predicted.shift[0], predicted.base])
        levels = torch.stack([predicted.logits[0].argmax(1), predicted.nearest])
        misses = ((numbers - truth).abs() * model.unit[variable]).where(
            model.ordered[variable], levels != truth
        )
        errors = {}
        for index in np.unique(variable.cpu()).tolist():
            ours, baseline = misses[:, variable == index].mean(1).tolist()
            cells = len(row[variable == index].unique())
            errors[self.data.columns[index]] = {"error": ours, "baseline": baseline, "cells": cells}
        return TestReport(self._losses(predicted, truth, variable).mean().item(), {"columns": errors}, {})

    def _predict(self, limit: int) -> tuple[Prediction, Tensor, Tensor, Tensor]:
        """Held-out cells, each by the member that has not learned it, with values, rows and variables."""
        question, size, parts = self.held_out.part(slice(limit)), batch_size(self.model), []
        with self.predictor.evaluating():
            for start in range(0, len(question.row), size):
                some = question.part(slice(start, start + size))
                member = self.holder[some.row].clamp(max=len(self.members) - 1)
                cells = torch.arange(len(member), device=self.device)
                found = self.model(self.timeline, some)
                parts.append([each if each.ndim == 1 else each[member, cells][None] for each in found])
        predicted = Prediction(
            *(torch.cat(each, min(each[0].ndim - 1, 1)) for each in zip(*parts, strict=True))
        )
        return (
            predicted,
            self.timeline.value(question.row, question.variable),
            question.row,
            question.variable,
        )


def _calibrate(caution: Tensor, needed: Tensor, gap: Tensor, variable: Tensor, row: Tensor) -> None:
    """From all cells; and from those of one kind of gap, and of one variable, where there are enough."""
    caution.fill_(needed.quantile(0.9) if len(row.unique()) >= 20 else 1.5)
    for kind, own in ((kind, gap == kind) for kind in range(len(caution))):
        groups: list[tuple[slice | int, Tensor]] = [
            (i, own & (variable == i)) for i in range(caution.shape[1])
        ]
        for index, cells in [(slice(None), own), *groups]:
            if len(row[cells].unique()) >= 150:
                caution[kind, index] = needed[cells].quantile(0.9)
    caution.clamp_(*CAUTIONS)


def _trusts(gains: Tensor, block: Tensor, variable: Tensor, variables: int) -> Tensor:
    """Interpolation is right for a random walk, so it is left only for a gain that is clearly not chance:
    the variable's own, or that of all together. `gains` is (trusts, cells)."""
    overall = _best_trust(gains, block, PROOF)
    trusts = gains.new_full((variables,), overall)
    for index in (variable.bincount() >= 100).nonzero()[:, 0].tolist():
        own = variable == index
        trusts[index] = _best_trust(gains[:, own], block[own], 0 if overall else PROOF + 0.5)
    return trusts


def _best_trust(gains: Tensor, block: Tensor, proof: float) -> float:
    """The cells of a block err together, so blocks are what is counted."""
    blocks, index = block.unique(return_inverse=True)
    if len(blocks) < 4:
        return 0.0
    sums = gains.new_zeros(len(gains), len(blocks)).index_add_(1, index, gains)
    proven = sums.mean(1) > proof * sums.std(1) / len(blocks) ** 0.5
    return TRUSTS[int((sums.mean(1) * proven).argmax())]
