"""What the commands do with a user's table."""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from deformer.errors import DeformerError
from deformer.files import check_not_input
from deformer.settings import Reading
from deformer.tables import fitting
from deformer.tables.columns import Cells
from deformer.tables.model import Estimate, TableModel, check_request
from deformer.tables.sheets import Sheet, check_output, read_sheet, write_frame


def fit(data: Path, out: Path, reading: Reading, keys: dict[str, Any]) -> None:
    if out.exists() and not out.is_dir():
        raise DeformerError(f"{out} is a file, and a model is a folder")
    _, table = _read_new(data, reading)
    model = fitting.fit_in_folder(table, data, keys, out)
    print(model.report(), f"The model is in {out}.", sep="\n", file=sys.stderr)


def impute(
    data: Path,
    model: TableModel | None,
    out: Path | None,
    reading: Reading,
    keys: dict[str, Any],
    estimate: Estimate,
    interval: float | None,
    draws: int | None,
    plot: Path | None,
) -> None:
    check_request(estimate, interval, draws)
    check_output(out)
    if plot and (plot.suffix.lower() != ".png" or not plot.parent.is_dir()):
        raise DeformerError(f"{plot}: --plot must name a .png file in a folder that exists")
    if model is None:
        sheet, table = _read_new(data, reading)
        cells = table.cells
        # Without gaps the output does not depend on the weights.
        model = fitting.fit(table, keys if cells.gaps.any() else {"max_steps": 0})
        if cells.gaps.any():
            print(model.report(), file=sys.stderr)
    else:
        if reading.categorical or reading.ignore or keys["max_steps"] or keys["max_minutes"]:
            raise DeformerError("--categorical, --ignore, --steps and --minutes apply to fitting, not to -m")
        sheet, cells = _read(data, model, reading)
    filled = model.impute(cells, estimate=estimate, interval=interval, draws=draws, seed=keys["seed"])
    sheet.write(filled, out)
    print(f"Gaps filled: {cells.gaps.sum():,}.", file=sys.stderr)
    if plot:
        from deformer.figures import write_png
        from deformer.tables.plot import observed_and_filled

        first = filled.iloc[: len(cells.values)]
        values = Cells(first, model.columns, _with_fitted(reading, model)).values
        write_png(plot, observed_and_filled(model.modelled, values, cells.gaps))


def score(model: TableModel, data: Path | None, out: Path | None, reading: Reading) -> None:
    if data is None:
        if out:
            raise DeformerError("-o applies to the scores of DATA")
        print(model.report())
        return
    check_output(out)
    check_not_input(out, data)
    scores = model.score(_read(data, model, reading)[1])
    scores.insert(0, "row", scores.index + 1)
    write_frame(scores.round({"log_likelihood": 4}), out)


def sample(
    model: TableModel, n: int, given: Path | None, out: Path | None, seed: int, reading: Reading
) -> None:
    check_output(out)
    check_not_input(out, given)
    if given is None:
        write_frame(model.sample(n, seed=seed), out)
    else:
        sheet, cells = _read(given, model, reading, partial=True)
        sheet.write(model.sample(n, given=cells, seed=seed), out)


def _read_new(data: Path, reading: Reading) -> tuple[Sheet, fitting.Table]:
    sheet = read_sheet(data, reading)
    table = fitting.Table(sheet.frame, reading)
    _note(sheet.notes + table.cells.notes)
    return sheet, table


def _read(data: Path, model: TableModel, reading: Reading, partial: bool = False) -> tuple[Sheet, Cells]:
    reading = _with_fitted(reading, model)
    sheet = read_sheet(data, reading, [column.name for column in model.columns])
    cells = Cells(sheet.frame, model.columns, reading, partial)
    _note(sheet.notes + cells.notes)
    return sheet, cells


def _with_fitted(reading: Reading, model: TableModel) -> Reading:
    return model.reading.model_copy(update=reading.model_dump(exclude_defaults=True))


def _note(notes: Iterable[str]) -> None:
    for note in notes:
        print(f"note: {note}", file=sys.stderr)
