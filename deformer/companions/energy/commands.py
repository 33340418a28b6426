"""What `deformer disaggregate` does."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from deformer import companions
from deformer.companions.commands import find_companion
from deformer.companions.energy import nilmtk
from deformer.companions.energy.disaggregator import Disaggregator
from deformer.companions.energy.grid import longest_hold
from deformer.companions.energy.meters import on_grid
from deformer.companions.energy.settings import MeterReading
from deformer.companions.energy.tables import MeterTable
from deformer.errors import DeformerError, tell, tell_notes
from deformer.files import check_not_input
from deformer.tables.sheets import check_output, read_sheet, write_frame


def disaggregate(
    folder: Path,
    file: Path,
    out: Path | None,
    plot: Path | None,
    only: str | None,
    building: int | None,
    reading: MeterReading,
) -> None:
    _check_outputs(file, out, plot)
    folder = find_companion(folder, "tab_vae")
    model: Disaggregator = companions.load(folder)
    if nilmtk.is_hdf5(file):
        sheet, frame = None, _building_frame(file, building, reading, model)
        reading = MeterReading(unit="W")
    elif building is not None:
        raise DeformerError("--building applies only to NILMTK's HDF5 files")
    else:
        sheet = read_sheet(file, reading.for_table())
        frame = sheet.frame
        tell_notes(sheet.notes)
    try:
        names = [f"{name}_predicted" for name in model.appliances]
        for name in frame.columns.intersection(names):
            raise DeformerError(f"it already has a column {name!r}, which would be lost")
        table = MeterTable(frame, reading)
        watts = model.by_row(table, only)
    except DeformerError as error:
        raise DeformerError(f"cannot split {file}: {error}") from None
    tell_notes(table.notes)
    # Whole watts need no decimal mark, so they suit any table.
    split = frame.assign(
        **{name: pd.array(each.round(), "Int64") for name, each in zip(names, watts.T, strict=True)}
    )
    sheet.write(split, out) if sheet else write_frame(split, out)
    tell(_summary(table, model.appliances, watts))
    if plot:
        _plot(plot, table, model.appliances, watts)


def _check_outputs(file: Path, out: Path | None, plot: Path | None) -> None:
    check_output(out)
    check_not_input(out, file)
    if out and nilmtk.is_hdf5(out):
        raise DeformerError(f"cannot write {out}: the result is a table, such as a .csv or .parquet file")
    if plot and (plot.suffix.lower() != ".png" or not plot.parent.is_dir() or plot.is_dir()):
        raise DeformerError(f"{plot}: --plot must name a .png file in a folder that exists")
    if plot and plot.exists() and file.exists() and plot.samefile(file):
        raise DeformerError(f"{plot} is the input: choose another file for --plot")


def _building_frame(
    file: Path, number: int | None, reading: MeterReading, model: Disaggregator
) -> pd.DataFrame:
    """Its mains and those of the model's appliances that it meters, on the model's grid."""
    for option in sorted(reading.model_fields_set - {"mains"}):
        raise DeformerError(f"--{option.replace('_', '-')} does not apply to NILMTK's HDF5 files")
    with nilmtk.buildings(file, reading.mains) as buildings:
        name = next(iter(buildings)) if number is None and len(buildings) == 1 else str(number)
        if name not in buildings:
            raise DeformerError(f"choose one of its buildings with --building: {', '.join(buildings)}")
        house = buildings[name]
        groups = {"mains": house.mains()} | {n: m for n in model.appliances if (m := house.appliance(n, ()))}
    tell_notes(house.notes)
    # On a finer grid than its own, a coarse meter would pass for a fine one.
    grid, watts = on_grid(list(groups.values()), max(model.step, *(meter.step for meter in groups["mains"])))
    frame = pd.DataFrame(watts.astype(float).round(1), columns=list(groups))
    frame.insert(0, "time", pd.to_datetime((1000 * grid.times()).round(), unit="ms", utc=True))
    return frame[frame.mains.notna()].reset_index(drop=True)


def _summary(table: MeterTable, names: Sequence[str], watts: np.ndarray) -> str:
    def kwh(values: np.ndarray) -> str:
        return f"{np.nansum(values) * table.clock.step / 3.6e6:,.2f} kWh"

    read = f"{np.isfinite(table.watts).sum():,} readings of {' + '.join(map(repr, table.mains_columns))}"
    parts = ", ".join(f"{name} {kwh(each)}" for name, each in zip(names, watts.T, strict=True))
    how = f"in {table.unit or 'W'}, {table.clock.step:g} s apart"
    return f"Split {read}, {how}: {kwh(table.watts)}, with {parts}."


def _plot(path: Path, table: MeterTable, names: Sequence[str], watts: np.ndarray) -> None:
    from deformer.companions.energy.plot import split_figure
    from deformer.plots import write_png

    unmetered = np.full(len(table.times), np.nan)
    truth = [sum(m.watts for m in meters) if (meters := table.appliance(n, ())) else unmetered for n in names]
    columns = [table.clock.seconds[table.placed], table.watts[table.placed], watts[table.placed], *truth]
    rows = np.column_stack(columns)[table.times.argsort()]
    # An empty row after each gap's start breaks the lines there.
    gaps = np.flatnonzero(np.diff(rows[:, 0]) > longest_hold(table.clock.step))
    rows = np.insert(
        rows, gaps + 1, np.pad(rows[gaps, :1], ((0, 0), (0, rows.shape[1] - 1)), constant_values=np.nan), 0
    )
    seconds = rows[:, 0]
    times = (1000 * seconds).astype("M8[ms]") if table.clock.dated else (seconds - seconds[0]) / 3600
    write_png(path, split_figure(times, rows[:, 1], names, *np.split(rows[:, 2:], 2, axis=1)))
