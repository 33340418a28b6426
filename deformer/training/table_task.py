"""The task for a user's table. No row is wasted on validation: each member holds out different ones."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from deformer.datasets import Dataset
from deformer.distributions import Places
from deformer.draws import part_of, seeded
from deformer.errors import DeformerError
from deformer.factors import GROUPS, by_group
from deformer.models import Model
from deformer.precision import fixed_shapes
from deformer.settings import TrainSettings
from deformer.training.base_task import EVAL_SEED, Loss, TestReport
from deformer.training.tasks import Task
from deformer.tuned_mixed import TunedMixed

HELD_OUT = 512  # Rows, at most, for each member.
VALIDATION_CELLS, REPORT_CELLS = 2000, 20_000
CONFIDENCES = (1.0, 0.95, 0.9, 0.85, 0.8, 0.7, 0.6, 0.4, 0.2)


def held_out_rows(rows: int, members: int) -> np.ndarray:
    first = np.arange(min(rows, GROUPS * HELD_OUT))
    return first[first % GROUPS < members]


class TableTask(Task):
    """Member m never trains on the first rows of group m, and is scored on them. Losses are nats per cell."""

    model: TunedMixed

    def __init__(self, model: Model, data: Dataset, settings: TrainSettings) -> None:
        if model.spec.settings.members > GROUPS:
            raise DeformerError(f"model.members: a table's model has at most {GROUPS}")
        with seeded(settings.seed, torch.device("cpu")):
            super().__init__(model, data, settings)
        self.groups = by_group(self.train_data).to(self.device)
        self.members = torch.arange(model.spec.settings.members, device=self.device)

    def loss(self, rows: Tensor) -> Loss:
        part = part_of(rows)
        x, rank, hidden, weights = self._draw_batch(part.generator(self.device))
        # Each part of a step takes the same stretch of every group, and its share of the whole count.
        depth, edges = x.shape[1], part.own.indices(len(part.batch))[:2]
        start, stop = (-(-depth * edge // len(part.batch)) for edge in edges)
        count = weights.sum().floor().clamp(min=1).double() * ((stop - start) / depth)
        own = slice(start, stop) if stop > start else slice(1)
        most = self.model.spec.settings.cells_per_example
        x, rank, hidden = (each[:, own].flatten(0, 1) for each in (x, rank, hidden))
        weights = weights[:, :, own].flatten(1, 2) * (stop > start)
        if fixed_shapes(self.device):  # Cells that are not asked have no weight.
            column = rank.argsort(1)[:, :most]
            row = torch.arange(len(x), device=self.device)[:, None].expand_as(column).flatten()
            column = column.flatten()
        else:
            row, column = (~x.isnan() & (rank < hidden.clamp(max=most))).nonzero().T
        visible = x.masked_fill(rank < hidden, torch.nan).unflatten(0, (GROUPS, -1))
        logits = self.model.member_logits(visible, row, column, slice(GROUPS))
        bins = x[row, column].nan_to_num().long().expand(len(logits), -1)
        losses = F.cross_entropy(logits.flatten(0, 1), bins.flatten(), reduction="none").view_as(bins)
        return (losses * weights[:, row, column]).sum(), count

    def _draw_batch(self, generator: torch.Generator | None) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """A whole step's rows (groups, rows, columns), the order in which their cells are hidden, how many
        are, and each member's weight for each cell."""
        # The factor model wants equally many rows of each group, so the loop's choice cannot be used.
        shape, device = (GROUPS, -(-self.settings.batch_size // GROUPS)), self.device
        group = torch.arange(GROUPS, device=device)[:, None].expand(shape)
        sizes = ((len(self.train_data) - group + GROUPS - 1) // GROUPS).clamp(min=1)
        index = torch.randint(2**62, shape, device=device, generator=generator) % sizes
        x = self.groups[group, index]
        present = ~x.isnan()
        rank = (torch.rand(x.shape, device=device, generator=generator) + ~present).argsort(2).argsort(2)
        # Filling gaps needs long contexts most, and sampling needs every length.
        share = torch.rand(*shape, 1, device=device, generator=generator) ** 2.5
        hidden = (present.sum(2, keepdim=True) * share).floor() + 1
        asked = present & (rank < hidden.clamp(max=self.model.spec.settings.cells_per_example))
        held_out = (group == self.members[:, None, None]) & (index < HELD_OUT)
        # A category holds few nats beside a number, and would get too little of the network.
        weights = torch.where(self.model.context.ordered, 1.0, 2.5) * asked * ~held_out[..., None]
        return x, rank, hidden, weights

    def validate(self, limit: int | None = None) -> float:
        """This also sets the model's confidence to what suits the held-out cells best."""
        logits, column, truth = self._predict_held_out(limit or VALIDATION_CELLS)
        losses = {}
        for confidence in CONFIDENCES:
            self.model.confidence.fill_(confidence)
            losses[confidence] = -Places(self.model.shares(logits, column)).log_prob(truth).mean().item()
        best = min(losses, key=losses.__getitem__)
        self.model.confidence.fill_(best**0.5)  # Halfway, as averaging the members softens them too.
        return losses[best]

    def test(self) -> TestReport:
        """Each column's error beside that of its median or mode: mean absolute, or the share wrong."""
        logits, columns, truth = self._predict_held_out(min(REPORT_CELLS, 500 * self.model.n_cells))
        predicted = Places(self.model.shares(logits, columns).cpu())
        column, truth = columns.cpu().numpy(), truth.cpu()
        usual = Places(self.model.context.log_shares.exp().cpu()[column])
        fills = np.stack([self.model.point(each, column, "median") for each in (predicted, usual)])
        errors = {}
        for index in np.unique(column):
            scale, own = self.data.scales[index], column == index
            misses = np.abs(fills[:, own] - scale.values(truth[own].double().numpy()))
            ours, baseline = (misses > 0 if scale.levels else misses).mean(1).tolist()
            errors[self.data.columns[index]] = {"error": ours, "baseline": baseline, "cells": int(own.sum())}
        return TestReport(-predicted.log_prob(truth).mean().item(), {"columns": errors}, {})

    def _predict_held_out(self, cells: int) -> tuple[Tensor, Tensor, Tensor]:
        """About this many cells, each from the rest of its row, by the one member that has not seen it."""
        members = len(self.members)
        x, parts = self.groups[:members, :HELD_OUT], []
        present = ~x.isnan().flatten(1)
        with seeded(EVAL_SEED, self.device), self.predictor.evaluating():
            chosen = (torch.rand(present.shape, device=self.device) + ~present).argsort(1)
            chosen = chosen[:, : min(-(-cells // members), int(present.sum(1).max()))]
            for some in chosen.split(self.model.batch_size(members, members), dim=1):
                column, member = some % x.shape[2], self.members[:, None].expand_as(some)
                rows = x[member, some // x.shape[2]]
                truth = rows.gather(2, column[..., None])[..., 0]
                rows.scatter_(2, column[..., None], torch.nan)
                real = ~truth.isnan()
                row = real.flatten().nonzero()[:, 0]
                logits = self.model.member_logits(rows, row, column[real], slice(members))
                own = logits[member[real], torch.arange(len(row), device=self.device)]
                parts.append((own, column[real], truth[real]))
        logits, column, truth = (torch.cat(each) for each in zip(*parts, strict=True))
        return logits, column, truth
