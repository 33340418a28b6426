"""The `deformer` command: options only. Commands import their work when run, so that help is instant."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from deformer.errors import plain_errors

app = typer.Typer(
    help="Reproduce benchmarks, and score, sample and draw figures with a trained DEformer.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Model = Annotated[
    Path, typer.Argument(metavar="MODEL", help="A job folder, or a job's name in $DEFORMER_EXPERIMENTS_DIR.")
]
Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="The same seed gives the same draws.")]


@app.command()
def reproduce(
    name: Annotated[
        str,
        typer.Argument(
            metavar="NAME",
            help="digits, mnist, cifar10, power, power-ardm, gas, physionet, one of the Twenty Datasets, "
            "twenty (all of those) or paper (the paper's table).",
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
    from deformer.reproduce import reproduce

    keys = {"fold": fold, "missing_ratio": missing_ratio, "eval_examples": examples}
    reproduce(name, recipe, minutes, out, {key: value for key, value in keys.items() if value is not None})


@app.command()
def score(
    model: Model,
    data: Annotated[
        Path | None, typer.Argument(metavar="DATA", help="A .npy array of examples, NaN where unknown.")
    ] = None,
    out: Annotated[Path | None, typer.Option("--out", "-o", help="A .csv file.")] = None,
    examples: Annotated[
        int | None, typer.Option(min=1, help="Test examples to score, in place of the job's eval_examples.")
    ] = None,
) -> None:
    """Score the job's test split, or each example in DATA."""
    from deformer import commands

    commands.score(model, data, out, examples)


@app.command()
def sample(
    model: Model,
    n: Annotated[int, typer.Option("-n", min=1, help="The number of draws, for each example if --given.")],
    given: Annotated[
        Path | None, typer.Option(help="A .npy array of examples whose NaN cells are drawn.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="A .csv or .npy file, or .png for images.")
    ] = None,
    seed: Seed = 0,
) -> None:
    """Draw new examples, or completions of given ones."""
    from deformer import commands

    commands.sample(model, n, given, out, seed)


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
    from deformer.figures import write_figures

    for path in write_figures(find_model(model), out, seed, orders):
        print(path)


def main() -> None:
    with plain_errors():
        app(prog_name="deformer")
