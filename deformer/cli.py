"""The `deformer` command: options only. Commands import their work when run, so that help is instant."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from deformer import companions
from deformer.companions.cli import add_commands
from deformer.companions.sequences.cli import score_text
from deformer.errors import DeformerError, plain_errors
from deformer.options import (
    Array,
    Categorical,
    Data,
    DayFirst,
    Decimal,
    Encoding,
    Header,
    Id,
    Ignore,
    Minutes,
    Missing,
    Model,
    Numeric,
    Seed,
    Steps,
    Time,
    Value,
    Variable,
    given,
)

if TYPE_CHECKING:
    from deformer.settings import Reading

app = typer.Typer(
    help="Fill, score and sample your own tables, series and images; reproduce the DEformer's benchmarks.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.command()
def reproduce(
    name: Annotated[
        str,
        typer.Argument(
            metavar="NAME",
            help="digits, mnist, cifar10, power, power-ardm, gas, physionet, one of the Twenty Datasets, "
            "twenty (all of those) or paper (the paper's table). For the companion systems: "
            f"{', '.join(companions.BENCHMARKS)}.",
        ),
    ],
    minutes: Annotated[float | None, typer.Option(min=0.001, help="The training budget of each job.")] = None,
    recipe: Annotated[
        Literal["tuned", "paper"], typer.Option(help="Ours, or the original's settings.")
    ] = "tuned",
    fold: Annotated[int | None, typer.Option(help="PhysioNet's test fold, 0 to 4.")] = None,
    missing_ratio: Annotated[float | None, typer.Option(help="PhysioNet's share of hidden cells.")] = None,
    examples: Annotated[int | None, typer.Option(min=1, help="Validate and test on this many only.")] = None,
    out: Annotated[Path | None, typer.Option("--out", "-o", help="The job's folder.")] = None,
) -> None:
    """Train on a benchmark, and print the result beside the published ones."""
    from deformer.recipes import check_name

    keys = {"fold": fold, "missing_ratio": missing_ratio, "eval_examples": examples}
    name, keys = name.lower(), {key: value for key, value in keys.items() if value is not None}
    check_name(name, keys, companions.BENCHMARKS)
    if name in companions.BENCHMARKS:
        from deformer.companions.reproduce import reproduce
    else:
        from deformer.reproduce import reproduce
    reproduce(name, recipe, minutes, out, keys)


@app.command()
def fit(
    context: typer.Context,
    data: Data,
    out: Annotated[Path, typer.Option("--out", "-o", metavar="MODEL", help="The model's folder.")],
    categorical: Categorical = None,
    numeric: Numeric = None,
    ignore: Ignore = None,
    missing: Missing = None,
    header: Header = None,
    day_first: DayFirst = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    time: Time = None,
    id: Id = None,
    variable: Variable = None,
    value: Value = None,
    array: Array = None,
    steps: Steps = None,
    minutes: Minutes = None,
    seed: Seed = 0,
) -> None:
    """Fit a model to a table, series or images, and print how well it does on held-out data."""
    from deformer.images.formats import holds_images

    keys = {"max_steps": steps, "max_minutes": minutes, "seed": seed}
    if holds_images(data):
        _refuse_reading(context)
        from deformer.images import commands as images

        images.fit(data, out, array, keys)
    else:
        _refuse(context, "images", "array")
        from deformer.tables import commands

        commands.fit(data, out, _reading(context), keys)


@app.command()
def impute(
    context: typer.Context,
    data: Data,
    model: Annotated[
        Path | None, typer.Option("--model", "-m", help="What `fit` wrote. Without it, DATA is fitted first.")
    ] = None,
    out: Annotated[Path | None, typer.Option("--out", "-o", help="Its suffix names the format.")] = None,
    estimate: Annotated[Literal["median", "mean"], typer.Option(help="For numbers and dates.")] = "median",
    interval: Annotated[
        float | None, typer.Option(help="Add NAME_low and NAME_high at this level, such as 0.9.")
    ] = None,
    draws: Annotated[int | None, typer.Option(min=1, help="Write this many drawn completions.")] = None,
    plot: Annotated[Path | None, typer.Option(help="A .png of observed against filled values.")] = None,
    mask: Annotated[Path | None, typer.Option(help="A picture or an array: white pixels are filled.")] = None,
    array: Array = None,
    categorical: Categorical = None,
    numeric: Numeric = None,
    ignore: Ignore = None,
    missing: Missing = None,
    header: Header = None,
    day_first: DayFirst = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    time: Time = None,
    id: Id = None,
    variable: Variable = None,
    value: Value = None,
    steps: Steps = None,
    minutes: Minutes = None,
    seed: Seed = 0,
) -> None:
    """Fill the gaps in a table or series, or in-paint images."""
    from deformer.commands import find_model
    from deformer.images.formats import holds_images

    if holds_images(data):
        _refuse_reading(context)
        _refuse(context, "tables", "interval", "plot", "steps", "minutes")
        from deformer.images import commands as images

        images.impute(data, find_model(model) if model else None, out, mask, array, estimate, draws, seed)
        return
    _refuse(context, "images", "mask", "array")
    from deformer.tables import commands
    from deformer.tables.loading import load_frame_model

    fitted = load_frame_model(find_model(model)) if model else None
    keys = {"max_steps": steps, "max_minutes": minutes, "seed": seed}
    commands.impute(data, fitted, out, _reading(context), keys, estimate, interval, draws, plot)


@app.command()
def score(
    context: typer.Context,
    model: Model,
    data: Annotated[
        Path | None,
        typer.Argument(
            metavar="DATA", help="A table, images or text; for a benchmark's model, a .npy array."
        ),
    ] = None,
    out: Annotated[Path | None, typer.Option("--out", "-o", help="A .csv file.")] = None,
    examples: Annotated[
        int | None, typer.Option(min=1, help="Test examples to score, in place of the job's eval_examples.")
    ] = None,
    orders: Annotated[
        int | None, typer.Option(min=1, help="For images: orders to average; 1 by default.")
    ] = None,
    array: Array = None,
    missing: Missing = None,
    header: Header = None,
    day_first: DayFirst = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    time: Time = None,
    id: Id = None,
    variable: Variable = None,
    value: Value = None,
) -> None:
    """Score each example in DATA, or the job's test split."""
    from deformer import ImageModel, Predictor, commands, load

    if companions.kind_of(folder := commands.find_model(model)):
        _refuse_reading(context)
        _refuse(context, "the DEformer's models", "examples", "orders", "array")
        score_text(folder, data, out)
        return
    loaded = load(folder)
    if isinstance(loaded, ImageModel) and loaded.reads_as_images(data):
        _refuse_reading(context)
        from deformer.images import commands as images

        images.score(folder, loaded, data, out, array, orders, examples)
        return
    _refuse(context, "images in DATA", "orders", "array")
    if isinstance(loaded, Predictor):
        _refuse_reading(context)
        commands.score(folder, loaded, data, out, examples)
    elif examples:
        raise DeformerError("--examples applies to a benchmark's test split")
    else:
        from deformer.tables.commands import score

        score(loaded, data, out, _reading(context))


@app.command()
def sample(
    context: typer.Context,
    model: Model,
    n: Annotated[int, typer.Option("-n", min=1, help="The number of draws, for each example if --given.")],
    given: Annotated[
        Path | None,
        typer.Option(
            help="A table with any of the columns, partly transparent pictures, or a .npy array with NaNs."
        ),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            "--out", "-o", help="A table; else .csv or .npy, and for images a .png grid or a folder."
        ),
    ] = None,
    seed: Seed = 0,
    array: Array = None,
    missing: Missing = None,
    header: Header = None,
    day_first: DayFirst = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    time: Time = None,
    id: Id = None,
    variable: Variable = None,
    value: Value = None,
) -> None:
    """Draw new examples, or completions of given ones."""
    from deformer import ImageModel, Predictor, commands, load

    if isinstance(loaded := load(commands.find_model(model)), ImageModel):
        _refuse_reading(context)
        from deformer.images import commands as images

        images.sample(loaded, n, given, out, array, seed)
        return
    _refuse(context, "images", "array")
    if isinstance(loaded, Predictor):
        _refuse_reading(context)
        commands.sample(loaded, n, given, out, seed)
    else:
        from deformer.tables.commands import sample

        sample(loaded, n, given, out, seed, _reading(context))


def _reading(context: typer.Context) -> "Reading":
    """The command's options that say how a table is read."""
    from deformer.settings import Reading

    return Reading.model_validate(given(context, Reading.model_fields))


def _refuse_reading(context: typer.Context) -> None:
    if named := _reading(context).model_fields_set:
        raise DeformerError(
            f"--{min(named).replace('_', '-')} applies only to the model of a table in a file"
        )


def _refuse(context: typer.Context, use: str, *options: str) -> None:
    for option in options:
        if context.params[option] is not None:
            raise DeformerError(f"--{option} applies only to {use}")


@app.command()
def figures(
    model: Model,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="A folder; the job's own by default.")
    ] = None,
    seed: Seed = 0,
    orders: Annotated[int, typer.Option(min=1, help="Orders in the NLL that sorts images.")] = 10,
) -> None:
    """Draw the job's figures, and print their paths."""
    from deformer.commands import find_model
    from deformer.companions.loss_plot import draw_losses
    from deformer.figures import write_figures

    if companions.kind_of(folder := find_model(model)):
        print(draw_losses(folder, out))
    else:
        print(*write_figures(folder, out, seed, orders), sep="\n")


@app.command()
def jobs(
    folder: Annotated[Path | None, typer.Argument(help="$DEFORMER_EXPERIMENTS_DIR by default.")] = None,
) -> None:
    """List the jobs in the experiments folder."""
    from deformer.training.listing import listing

    print(listing(folder))


add_commands(app)


def main() -> None:
    with plain_errors():
        app(prog_name="deformer")
