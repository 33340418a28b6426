"""Fit a model to a user's table or series, as an ordinary job."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import numpy as np
import pandas as pd

from deformer import fitting
from deformer.datasets import Dataset
from deformer.errors import DeformerError, tell, tell_notes
from deformer.models import Model
from deformer.scales import Scale, fit_scale
from deformer.settings import Defaults, Kind, ModelSettings, Reading, TrainSettings
from deformer.tables.axes import Axes
from deformer.tables.columns import Cells, infer_columns
from deformer.tables.frame_model import Description, FrameModel
from deformer.tables.kinds import kind_notes
from deformer.tables.limits import check_variables
from deformer.tables.model import TableModel, to_places
from deformer.tables.series_cells import SeriesCells, Wide, series_cells
from deformer.tables.series_model import SeriesDescription, TimeSeriesModel
from deformer.tables.sizing import defaults_for, series_defaults
from deformer.tables.spellings import match_names
from deformer.training.job import Job
from deformer.training.loop import train
from deformer.training.report import say
from deformer.training.table_task import TableTask, held_out_rows
from deformer.training.tasks import Task
from deformer.training.timeline_task import TimelineTask

if TYPE_CHECKING:
    from deformer.tables.sheets import Sheet

EXAMPLE_ROWS = 500  # At most, in a sampled series whose times are not given.


class Typed(ABC):
    """A frame with its columns typed, and the job that suits it."""

    kind: Kind
    task: Callable[[Model, Dataset, TrainSettings], Task]
    fitted: Callable[[Model, dict[str, Any]], FrameModel]
    cells: Cells
    defaults: Defaults

    def __init__(self, frame: pd.DataFrame, reading: Reading) -> None:
        self.reading, self.columns = reading, infer_columns(frame, reading)
        self.modelled = [column for column in self.columns if column.modelled]
        if not self.modelled:
            raise DeformerError(
                f"there is nothing to learn from {len(frame)} sample(s): no column of numbers, dates or "
                "categories has two different values"
            )
        self.notes = kind_notes(self.columns, reading)

    @abstractmethod
    def dataset(self, name: str, settings: ModelSettings) -> Dataset: ...

    def job(self, source: Path, keys: dict[str, Any]) -> dict[str, Any]:
        """`keys` are those of `train`."""
        reading = self.reading.model_dump(mode="json", exclude_defaults=True)
        return fitting.job_content(self.kind, source, reading | keys, self.defaults)

    def run(self, job: Job) -> FrameModel:
        settings = job.settings
        data = self.dataset(Path(settings.train.dataset).name, settings.model)
        model = job.build_model(data)
        return self.fitted(model, train(job, self.task(model, data, settings.train)))

    def _dataset(
        self, name: str, x: np.ndarray, held_out: np.ndarray, scales: list[Scale], described: Description
    ) -> Dataset:
        return Dataset(
            name,
            x,
            held_out,
            held_out,
            columns=tuple(column.name for column in self.modelled),
            protocol={"train_size": len(x), "test_rows": "the validation rows"},
            scales=tuple(scales),
            table=described.model_dump(mode="json"),
        )


class Table(Typed):
    kind, task, fitted = "tabular", TableTask, TableModel

    def __init__(self, frame: pd.DataFrame, reading: Reading) -> None:
        super().__init__(frame, reading)
        self.cells = Cells(frame, self.columns, reading)
        self.used = np.flatnonzero(~np.isnan(self.cells.values).all(1))
        self.defaults = defaults_for(len(self.used), len(self.modelled))

    def dataset(self, name: str, settings: ModelSettings) -> Dataset:
        # Shuffled, because the first rows are held out and set the statistics, and a file may be sorted.
        values = self.cells.values[np.random.RandomState(0).permutation(self.used)]
        scales = [
            Scale(levels=len(column.levels))
            if column.levels
            else fit_scale(cells, column.step, settings.bins)
            for column, cells in zip(self.modelled, values.T, strict=True)
        ]
        places = to_places(scales, values)
        described = Description(
            columns=self.columns, numeric=self.reading.numeric, missing=self.reading.missing
        )
        return self._dataset(
            name, places, places[held_out_rows(len(places), settings.members)], scales, described
        )


class Series(Typed):
    kind, task, fitted = "csdi", TimelineTask, TimeSeriesModel
    cells: SeriesCells

    def __init__(self, frame: pd.DataFrame, reading: Reading) -> None:
        self.axes = axes = Axes(frame, reading)
        wide = Wide(frame, axes)
        if axes.variable:  # Its other columns pass through anyway.
            ignored = [name for name in reading.ignore if not match_names([name], frame.columns)]
            reading = reading.model_copy(update={"ignore": tuple(ignored)})
        with wide.locating():
            super().__init__(wide.frame if axes.variable else frame.drop(columns=axes.names), reading)
        check_variables(len(self.modelled))
        self.cells = series_cells(wide, self.columns, reading)
        self.defaults = series_defaults(int((~np.isnan(self.cells.values)).sum()))

    def dataset(self, name: str, settings: ModelSettings) -> Dataset:
        axes, data = self.axes, self.cells.timeline()
        scales = [
            Scale(levels=len(column.levels))
            if column.levels
            else Scale(step=column.step, low=np.nanmin(cells), high=np.nanmax(cells))
            for column, cells in zip(self.modelled, data[:, 2:].T, strict=True)
        ]
        lengths = np.bincount(data[:, 0].astype(int))
        typical = self.cells.wide.first[data[:, 0] == lengths.argsort(kind="stable")[len(lengths) // 2]]
        distinct = typical[np.unique(axes.times[typical], return_index=True)[1]]
        described = SeriesDescription(
            columns=self.columns,
            numeric=self.reading.numeric,
            missing=self.reading.missing,
            names=tuple(self.cells.source.columns),
            time=axes.columns,
            id=tuple(axes.id),
            variable=axes.variable,
            value=axes.value,
            dated=axes.dated,
            example=axes.parts[distinct[:EXAMPLE_ROWS]].tolist(),
        )
        return self._dataset(name, data, data[:0], scales, described)


def typed_table(frame: pd.DataFrame, reading: Reading) -> Typed:
    return Series(frame, reading) if reading.of_series else Table(frame, reading)


def noted_table(sheet: "Sheet", reading: Reading, to: Callable[[str], None] = tell) -> Typed:
    """The sheet's notes come first, since they may explain why a column cannot be typed."""
    tell_notes(sheet.notes, to)
    table = typed_table(sheet.frame, reading)
    tell_notes(table.notes + table.cells.notes, to)
    return table


def load_table(job: Job) -> Dataset:
    """Read the file that `train.dataset` names, and fit the keys that the job leaves out to its size."""
    from deformer.tables.sheets import read_sheet

    table = noted_table(read_sheet(job.dataset_path, job.settings.train), job.settings.train, say)
    fitting.size_job(job, table.defaults)
    return table.dataset(job.dataset_path.name, job.settings.model)


def fit_in_folder(table: Typed, source: Path, keys: dict[str, Any], folder: Path) -> FrameModel:
    return fitting.run_in_folder(folder, table.kind, table.job(source, keys), table.run)


def fit(table: Typed, keys: dict[str, Any], log: TextIO | None = None) -> FrameModel:
    """Leaves nothing on disk."""
    return fitting.run_unsaved(table.kind, table.job(Path("table.csv"), keys), table.run, log)
