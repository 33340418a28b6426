"""The fitted model of a user's series."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch

from deformer.errors import DeformerError
from deformer.models import Model
from deformer.settings import Reading
from deformer.tables import fills
from deformer.tables.axes import Axes
from deformer.tables.columns import Cells, Column
from deformer.tables.frame_model import Description, Estimate, FrameModel, check_room, numbered
from deformer.tables.series_cells import SeriesCells, Wide, series_cells
from deformer.tables.spellings import match_names
from deformer.timelines import predictions
from deformer.timelines.model import TunedTimeline


class SeriesDescription(Description):
    names: tuple[str, ...]  # Of the frame's columns; in a long one, `columns` are its variables.
    time: tuple[Column, ...]
    id: tuple[str, ...]
    variable: str | None
    value: str | None
    dated: bool  # Whether times are seconds, to which the calendar's cycles apply.
    example: tuple[tuple[float, ...], ...]  # The cells of the time columns in a new series.


class TimeSeriesModel(FrameModel):
    model: TunedTimeline
    description: SeriesDescription
    baseline = "interpolation's"

    def __init__(self, model: Model, results: dict[str, Any]) -> None:
        super().__init__(model, results, described := SeriesDescription.model_validate(model.spec.table))
        self.names = list(described.names)
        axes = described.model_dump(include={"id", "variable", "value"})
        self.reading = self.reading.model_copy(
            update=axes | {"time": tuple(each.name for each in described.time)}
        )

    def cells(self, frame: pd.DataFrame, reading: Reading, partial: bool = False) -> SeriesCells:
        if partial and not match_names(reading.id, frame.columns):
            reading = reading.model_copy(update={"id": ()})
        if partial and reading.variable and not match_names([reading.variable], frame.columns):
            names = [column.name for column in self.modelled]
            frame = frame.merge(pd.DataFrame({reading.variable: names, reading.value: None}), how="cross")
        axes = Axes(frame, reading, self.description.time)
        if (axes.series < 0).all():
            raise DeformerError(f"no row has a time in {axes.time[0]!r}")
        if axes.dated != self.description.dated:
            raise DeformerError("the model's times and these are not both numbers or both dates")
        variables = [column.name for column in self.columns]
        return series_cells(Wide(frame, axes, variables), self.columns, reading, partial)

    def estimates(self, cells: Cells, wanted: Sequence[Estimate | float]) -> np.ndarray:
        series = _series(cells)
        return series.in_place(predictions.estimates(self.model, _data(series), _gaps(series), wanted))

    def drawn(self, cells: Cells, copies: int, seed: int | None) -> np.ndarray:
        series = _series(cells)
        return series.in_place(predictions.drawn(self.model, _data(series), _gaps(series), copies, seed))

    def scores(self, cells: Cells) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        series = _series(cells)
        scorer = predictions.Scorer(self.model, _data(series))
        surprise, expected = scorer.surprises()
        return _by_row(series, scorer), series.in_place(surprise, -np.inf), series.in_place(expected)

    def log_prob(self, x: Any) -> np.ndarray:
        """Each row's log-likelihood in nats given the earlier rows. They sum to that of their series."""
        series = _series(self.read(x))
        return _by_row(series, predictions.Scorer(self.model, _data(series)))

    def sample(self, n: int, *, given: Any = None, seed: int | None = None) -> pd.DataFrame:
        """`n` new series, numbered in `draw`; or `n` completions of `given`, which needs only its times."""
        given = self._example() if given is None else given
        cells = _series(self.read(given, partial=True))
        check_room(cells, None, n)
        values = self.drawn(cells, n, seed)
        if cells.wide.axes.variable:
            return numbered(cells.copies(values).reset_index(drop=True), n)
        placed, axes = np.sort(cells.wide.order), cells.wide.axes.names
        rows, values = np.tile(placed, n), values[:, placed]
        times = cells.frame[axes].take(rows).reset_index(drop=True)
        return numbered(pd.concat([times, cells.completed(np.concatenate(values), rows)], axis=1), n)

    def _example(self) -> pd.DataFrame:
        described = self.description
        parts = zip(described.time, np.array(described.example).T, strict=True)
        return pd.DataFrame({column.name: fills.typed(column, values) for column, values in parts})


def _series(cells: Cells) -> SeriesCells:
    assert isinstance(cells, SeriesCells)
    return cells


def _data(series: SeriesCells) -> torch.Tensor:
    return torch.from_numpy(series.timeline())


def _by_row(series: SeriesCells, scorer: predictions.Scorer) -> np.ndarray:
    return series.totals(series.in_place(scorer.log_probs(), 0))


def _gaps(series: SeriesCells) -> torch.Tensor:
    return torch.from_numpy(series.gaps[series.wide.order])
