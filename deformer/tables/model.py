"""The fitted model of a user's table, whose rows are independent."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch

from deformer.distributions import Places
from deformer.inference import Predictor
from deformer.models import Model
from deformer.scales import Scale
from deformer.settings import Reading
from deformer.tables import close_calls
from deformer.tables.columns import Cells, new_frame
from deformer.tables.frame_model import Description, Estimate, FrameModel
from deformer.tables.limits import check_copies
from deformer.tuned_mixed import TunedMixed


def to_places(scales: Sequence[Scale], values: np.ndarray) -> np.ndarray:
    places = np.empty(values.shape, np.float32)
    for index, scale in enumerate(scales):
        places[:, index] = scale.places(values[:, index])
    return places


class TableModel(FrameModel):
    model: TunedMixed
    baseline = "median's or mode's"

    def __init__(self, model: Model, results: dict[str, Any]) -> None:
        super().__init__(model, results, Description.model_validate(model.spec.table))

    def cells(self, frame: pd.DataFrame, reading: Reading, partial: bool = False) -> Cells:
        return Cells(frame, self.columns, reading, partial)

    def estimates(self, cells: Cells, wanted: Sequence[Estimate | float]) -> np.ndarray:
        return self._estimates(cells.values, cells.gaps, wanted)

    def _estimates(
        self, values: np.ndarray, gaps: np.ndarray, wanted: Sequence[Estimate | float]
    ) -> np.ndarray:
        result, rows = np.full((len(wanted), *values.shape), np.nan), np.flatnonzero(gaps.any(1))
        may_call, calls = close_calls.columns_of(self.scales), []
        for batch in self._batches(rows, int(gaps.sum()) // max(len(rows), 1) + 1):
            (row, column), places = gaps[batch].nonzero(), to_places(self.scales, values[batch])
            predicted = self._predict(places, row, column)
            for each, statistic in zip(result, wanted, strict=True):
                each[batch[row], column] = self.model.point(predicted, column, statistic)
            if len(own := np.flatnonzero(may_call[column] & ~np.isnan(places).all(1)[row])):
                close, levels = close_calls.find_close(Places(predicted.shares[own]))
                calls.append(np.column_stack([batch[row[own]], column[own], levels])[close])
        if calls:
            for row, column, levels in self._decided(values, np.concatenate(calls)):
                result[:, row, column] = levels
        return result

    def _decided(self, values: np.ndarray, calls: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
        """A call is a row, a column and two levels. They are too rare to decide batch by batch."""
        count, log_shares = len(self.scales), self.model.context.log_shares.cpu().numpy()
        for batch in self._batches(calls, count, count):
            (row, column), levels = batch.T[:2], batch[:, 2:]
            places, usual = to_places(self.scales, values[row]), log_shares[column[:, None], levels]
            yield row, column, close_calls.decide(self._predict, places, column, levels, usual)

    def sample(self, n: int, *, given: Any = None, seed: int | None = None) -> pd.DataFrame:
        """`n` new rows; or `n` for each row of `given`, which may hold any of the columns, and gaps."""
        cells = None if given is None else self.read(given, partial=True)
        check_copies(n, len(cells.values) if cells else 1, len(self.columns))
        if cells is None:
            return new_frame(self.columns, self._completed(np.full((n, len(self.scales)), np.nan), seed))
        rows = np.arange(len(cells.values)).repeat(n)
        return cells.completed(self._completed(cells.values[rows], seed), rows)

    def log_prob(self, x: Any, order: Any = None) -> np.ndarray:
        """Each row's log-likelihood in nats, as a density in the columns' units. Gaps are marginalised out.

        `order` is a permutation of the modelled columns, or one for each row.
        """
        values = self.read(x).values
        # In float32 the last digits depend on a row's place in its batch, which scikit-learn forbids.
        model, count = copy.deepcopy(self.model).double(), len(self.scales)
        predictor = Predictor(model, "float32", model.batch_size(count, count))
        log_probs = predictor.cell_log_probs(to_places(self.scales, values), order).double().sum(1).numpy()
        slopes = (scale.log_slopes(cells) for scale, cells in zip(self.scales, values.T, strict=True))
        return log_probs + sum(np.nan_to_num(slope) for slope in slopes)

    def scores(self, cells: Cells) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        values, count = cells.values, len(self.scales)
        surprise = np.full(values.shape, -np.inf)
        for batch in self._batches(np.arange(len(values)), count, count):
            places = to_places(self.scales, values[batch])
            row, column = (~np.isnan(places)).nonzero()
            others, each = places[row], np.arange(len(row))
            others[each, column] = np.nan
            if len(row):
                predicted = self._predict(others, each, column)
                surprise[batch[row], column] = predicted.surprise(torch.from_numpy(places[row, column]))
        for index, scale in enumerate(self.scales):
            surprise[:, index] += np.nan_to_num(scale.depths(values[:, index]))
        worst = (np.arange(count) == surprise.argmax(1)[:, None]) & (surprise > -np.inf)
        expected = self._estimates(np.where(worst, np.nan, values), worst, ["median"])[0]
        return self.log_prob(cells), surprise, expected

    def drawn(self, cells: Cells, copies: int, seed: int | None) -> np.ndarray:
        drawn = self._completed(np.tile(cells.values, (copies, 1)), seed)
        return drawn.reshape(copies, *cells.values.shape)

    def _completed(self, values: np.ndarray, seed: int | None) -> np.ndarray:
        places, gaps = to_places(self.scales, values), np.isnan(values).sum(1)
        # A batch takes as many passes as its emptiest row has gaps, so like rows go together.
        rows = gaps.argsort(kind="stable")[(gaps == 0).sum() :]
        predictor = Predictor(self.model, "float32", self.model.batch_size(1))
        places[rows] = predictor.impute(places[rows], draws=1, seed=seed)[0].numpy()
        drawn = [scale.drawn(each.astype(float)) for scale, each in zip(self.scales, places.T, strict=True)]
        return np.stack(drawn, axis=1)

    def _predict(self, places: np.ndarray, row: np.ndarray, column: np.ndarray) -> Places:
        with torch.no_grad():
            arguments = (torch.from_numpy(each).to(self.model.device) for each in (places, row, column))
            return Places(self.model.predict(*arguments).shares.cpu())

    def _batches(self, rows: np.ndarray, cells: int, contexts: int = 1) -> Iterator[np.ndarray]:
        size = self.model.batch_size(cells, contexts)
        return (rows[start : start + size] for start in range(0, len(rows), size))
