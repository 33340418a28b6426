"""What the commands do with a user's table or series."""

from pathlib import Path
from typing import Any

from deformer.errors import DeformerError, tell, tell_notes
from deformer.files import check_not_input
from deformer.settings import Reading
from deformer.tables import fitting
from deformer.tables.columns import Cells
from deformer.tables.frame_model import Estimate, FrameModel, check_request, check_room
from deformer.tables.kinds import overrides
from deformer.tables.sheets import Sheet, check_output, read_sheet, write_frame


def fit(data: Path, out: Path, reading: Reading, keys: dict[str, Any]) -> None:
    table = fitting.noted_table(read_sheet(data, reading), reading)
    model = fitting.fit_in_folder(table, data, keys, out)
    tell(f"{model.report()}\nThe model is in {out}.")


def impute(
    data: Path,
    model: FrameModel | None,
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
        sheet = read_sheet(data, reading)
        table = fitting.noted_table(sheet, reading)
        cells = table.cells
        check_room(cells, interval, draws)
        # Without gaps the output does not depend on the weights.
        model = fitting.fit(table, keys if cells.gaps.any() else {"max_steps": 0})
        if cells.gaps.any():
            tell(model.report())
    else:
        if reading.categorical or reading.ignore or keys["max_steps"] or keys["max_minutes"]:
            raise DeformerError("--categorical, --ignore, --steps and --minutes apply to fitting, not to -m")
        _check_numeric(reading, model)
        sheet, cells = _read(data, model, reading)
    filled = model.impute(cells, estimate=estimate, interval=interval, draws=draws, seed=keys["seed"])
    sheet.write(filled, out, cells.source_columns())
    tell_notes(cells.unfilled())
    tell(f"Gaps filled: {cells.count_fills():,}.")
    if plot:
        from deformer.plots import write_png
        from deformer.tables.plot import observed_and_filled

        values = model.cells(filled.iloc[: len(cells.source)], _with_fitted(reading, model)).values
        write_png(plot, observed_and_filled(model.modelled, values, cells.gaps))


def score(model: FrameModel, data: Path | None, out: Path | None, reading: Reading) -> None:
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
    model: FrameModel, n: int, given: Path | None, out: Path | None, seed: int, reading: Reading
) -> None:
    check_output(out)
    check_not_input(out, given)
    cells = _read(given, model, reading, partial=True)[1] if given else None
    if cells and not len(cells.frame):
        raise DeformerError(f"{given} has a header and no rows, so there is nothing to draw for")
    write_frame(model.sample(n, given=cells, seed=seed), out)


def _read(data: Path, model: FrameModel, reading: Reading, partial: bool = False) -> tuple[Sheet, Cells]:
    if reading.of_series and not model.reading.of_series:
        raise DeformerError("the model is of a table, not of series: fit again with --time")
    reading = _with_fitted(reading, model)
    sheet = read_sheet(data, reading, model.names)
    tell_notes(sheet.notes)
    cells = model.cells(sheet.frame, reading, partial)
    tell_notes(cells.notes)
    return sheet, cells


def _check_numeric(reading: Reading, model: FrameModel) -> None:
    """A fitted kind cannot change, so the option only lets words stay in a column of numbers or dates."""
    named = overrides([column.name for column in model.columns], reading)
    for column in model.columns:
        if column.name in named and column.kind not in ("number", "date"):
            raise DeformerError(
                f"--numeric names {column.name!r}, which the model read as {column.describe()}: fit again"
            )


def _with_fitted(reading: Reading, model: FrameModel) -> Reading:
    given = reading.model_dump(exclude_defaults=True) | {"numeric": model.reading.numeric + reading.numeric}
    return model.reading.model_copy(update=given)
