"""Arguments and options that several commands take."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

Model = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A job folder, or a job's name in $DEFORMER_EXPERIMENTS_DIR.")
]
Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="The same seed gives the same result.")]
Data = Annotated[
    Path,
    typer.Argument(
        metavar="DATA",
        help="A table (CSV, TSV, gzipped CSV, Parquet, xlsx) or images (a file, a folder, .npy, .npz, .h5).",
    ),
]
Array = Annotated[str | None, typer.Option(metavar="NAME", help="The images' array in a .npz or .h5 file.")]
Categorical = Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="Read it as a category.")]
Numeric = Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="Read it as numbers.")]
Ignore = Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="Pass it through.")]
Missing = Annotated[list[str] | None, typer.Option(metavar="TEXT", help="A spelling of a gap, such as -200.")]
Header = Annotated[bool | None, typer.Option("--header/--no-header", help="Whether a row names the columns.")]
DayFirst = Annotated[
    bool | None,
    typer.Option("--day-first/--month-first", " /--year-first", help="How to read 01/02/2024 and 24-01-31."),
]
Decimal = Annotated[Literal[".", ","] | None, typer.Option(help="The decimal mark.")]
Encoding = Annotated[str | None, typer.Option(metavar="NAME", help="Of a text file, such as cp1252.")]
Time = Annotated[
    list[str] | None, typer.Option(metavar="COLUMN", help="Makes the rows a series. It may be Date,Time.")
]
Id = Annotated[list[str] | None, typer.Option(metavar="COLUMN", help="Tells several series apart.")]
Variable = Annotated[str | None, typer.Option(metavar="COLUMN", help="What a row of a long file measures.")]
Value = Annotated[str | None, typer.Option(metavar="COLUMN", help="The measurement in a long file.")]
Steps = Annotated[
    int | None, typer.Option(min=1, help="The training budget; by default it follows the size.")
]
Minutes = Annotated[
    float | None, typer.Option(min=0.001, help="A budget in time, which does not repeat exactly.")
]


def given(context: typer.Context, names: Iterable[str]) -> dict[str, Any]:
    """Those of these options that the user has set."""
    return {name: context.params[name] for name in names if context.params.get(name) not in (None, (), [])}
