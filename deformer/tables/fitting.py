"""Fit a model to a user's table, as an ordinary job."""

import io
import signal
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import numpy as np
import pandas as pd
import torch

from deformer import storage
from deformer.datasets import Dataset
from deformer.errors import DeformerError
from deformer.scales import Scale, fit_scale
from deformer.settings import ModelSettings, Reading, check_job, find_job_file, read_job
from deformer.tables.columns import Cells, Column, infer_columns
from deformer.tables.kinds import kind_notes
from deformer.tables.model import Description, TableModel, to_places
from deformer.tables.sizing import defaults_for
from deformer.training.job import Job
from deformer.training.loop import train
from deformer.training.report import logging_to, say
from deformer.training.table_task import TableTask, held_out_rows

if TYPE_CHECKING:
    from deformer.tables.sheets import Sheet

LOG = "train.log"


class Table:
    """A frame with its columns typed."""

    def __init__(self, frame: pd.DataFrame, reading: Reading) -> None:
        self.reading, self.columns = reading, infer_columns(frame, reading)
        self.modelled = [column for column in self.columns if column.modelled]
        if not self.modelled:
            raise DeformerError(
                f"there is nothing to learn from {len(frame)} sample(s): no column of numbers, dates or "
                "categories has two different values"
            )
        self.notes = kind_notes(self.columns, reading)
        self.cells = Cells(frame, self.columns, reading)
        self.used = np.flatnonzero(~np.isnan(self.cells.values).all(1))
        self.defaults = defaults_for(len(self.used), len(self.modelled))

    def dataset(self, name: str, settings: ModelSettings) -> Dataset:
        # Shuffled, because the first rows are held out and set the statistics, and a file may be sorted.
        values = self.cells.values[np.random.RandomState(0).permutation(self.used)]
        scales = _scales(self.modelled, values, settings.bins)
        places = to_places(scales, values)
        held_out = places[held_out_rows(len(places), settings.members)]
        description = Description(
            columns=self.columns, numeric=self.reading.numeric, missing=self.reading.missing
        )
        return Dataset(
            name,
            places,
            held_out,
            held_out,
            columns=tuple(column.name for column in self.modelled),
            protocol={"train_size": len(places), "test_rows": "the validation rows"},
            scales=scales,
            table=description.model_dump(mode="json"),
        )


def _scales(columns: Sequence[Column], values: np.ndarray, bins: int) -> tuple[Scale, ...]:
    return tuple(
        Scale(levels=len(column.levels)) if column.levels else fit_scale(cells, column.step, bins)
        for column, cells in zip(columns, values.T, strict=True)
    )


def noted_table(sheet: "Sheet", reading: Reading, tell: Callable[[str], None]) -> Table:
    """The sheet's notes come first, since they may explain why a column cannot be typed."""
    tell_notes(sheet.notes, tell)
    table = Table(sheet.frame, reading)
    tell_notes(table.notes + table.cells.notes, tell)
    return table


def tell_notes(notes: Sequence[str], tell: Callable[[str], None]) -> None:
    for note in notes:
        tell(f"note: {note}")


def load_table(job: Job) -> Dataset:
    """Read the file that `train.dataset` names, and fit the keys that the job leaves out to its size."""
    from deformer.tables.sheets import read_sheet

    settings = job.settings.train
    path = Path(settings.dataset).expanduser()
    sheet = read_sheet(job.folder / path if (job.folder / path).exists() else path, settings)
    table = noted_table(sheet, settings, say)
    if saved := storage.read_model(job.folder):  # Its sizes outlast a change to the defaults.
        table.defaults["model"] = {key: getattr(saved[0].settings, key) for key in table.defaults["model"]}
    job.settings = read_job(job.file, job.kind, defaults=table.defaults)
    return table.dataset(path.name, job.settings.model)


def fit_in_folder(table: Table, source: Path, keys: dict[str, Any], folder: Path) -> TableModel:
    """`keys` are those of `train`. The folder gets a job file that the tabular script can run on."""
    if storage.weights_file(folder) and not find_job_file(folder).exists():
        raise DeformerError(f"{folder} already holds a model: choose another folder with -o")
    with _create_job(table, source, keys, folder) as job, (folder / LOG).open("a", encoding="utf-8") as log:
        return _run(job, table, log)


def fit(table: Table, keys: dict[str, Any], log: TextIO | None = None) -> TableModel:
    """Leaves nothing on disk."""
    with (
        tempfile.TemporaryDirectory() as folder,
        _create_job(table, Path("table.csv"), keys, Path(folder)) as job,
    ):
        try:
            return _run(job, table, log or io.StringIO())
        except SystemExit as stop:
            # There is no job to resume, so the signal does what it would have done in the caller's program.
            interruption = signal.Signals(int(stop.code or 0) - 128)
    signal.raise_signal(interruption)
    raise DeformerError(f"the fit was stopped by {interruption.name}")


def _create_job(table: Table, source: Path, keys: dict[str, Any], folder: Path) -> Job:
    given = {key: value for key, value in keys.items() if value is not None}
    chosen = (
        {"dataset": str(source.absolute())}
        | table.reading.model_dump(mode="json", exclude_defaults=True)
        | given
    )
    settings = check_job({"train": chosen}, "tabular", defaults=table.defaults).train
    sized = settings.model_dump(include={*table.defaults["train"], *given}, exclude_none=True)
    return Job.create(folder, "tabular", {"train": chosen | sized, "model": table.defaults["model"]})


def _run(job: Job, table: Table, log: TextIO) -> TableModel:
    settings = job.settings
    data = table.dataset(Path(settings.train.dataset).name, settings.model)
    # The caller may have switched gradients off.
    with logging_to(log), torch.inference_mode(False), torch.enable_grad():
        model = storage.build_model(job.model_spec(data), settings.train.seed)
        return TableModel(model, train(job, TableTask(model, data, settings.train)))
