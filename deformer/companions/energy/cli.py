"""`deformer disaggregate`: options only."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from deformer.options import DayFirst, Decimal, Encoding, Header, Missing, Model, given


def disaggregate(
    context: typer.Context,
    model: Model,
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="Mains readings: CSV, Parquet, xlsx, or NILMTK's HDF5.")
    ],
    out: Annotated[Path | None, typer.Option("--out", "-o", help="Its suffix names the format.")] = None,
    plot: Annotated[Path | None, typer.Option(help="A .png of the mains and each appliance.")] = None,
    mains: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="The mains; several, as A,B, are added up.")
    ] = None,
    unit: Annotated[Literal["W", "kW", "Wh", "kWh"] | None, typer.Option(help="Energy is per row.")] = None,
    time: Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="It may be Date,Time.")] = None,
    file_step: Annotated[
        float | None,
        typer.Option(min=0.001, max=86400, help="Seconds between rows, if the file has no times."),
    ] = None,
    building: Annotated[int | None, typer.Option(help="Its number in an HDF5 file.")] = None,
    only: Annotated[
        str | None, typer.Option(metavar="APPLIANCE", help="Mask all the other latent rows.")
    ] = None,
    missing: Missing = None,
    header: Header = None,
    day_first: DayFirst = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
) -> None:
    """Split a house's mains power into appliances: the file, with a column of watts for each."""
    from deformer.companions.energy import commands
    from deformer.companions.energy.settings import MeterReading

    reading = MeterReading.of(given(context, MeterReading.model_fields))
    commands.disaggregate(model, file, out, plot, only, building, reading)
