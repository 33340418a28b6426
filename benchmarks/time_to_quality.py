"""Both recipes on the same few examples, at several budgets, with a plot of test score against time.

    python benchmarks/time_to_quality.py [NAME ...] [--tuned 1 ...] [--paper 20 ...] [--plot FILE]

Jobs stay in the experiments folder, so that a finished one is not run again.
"""

import argparse
import math
import sys
from contextlib import redirect_stdout

from matplotlib.figure import Figure

from deformer import datasets, reproduce
from deformer.files import experiments_dir
from deformer.recipes import BENCHMARKS


def measure(name: str, recipe: str, minutes: float) -> tuple[float, float, float]:
    """Minutes of training alone, and the validation and test scores: NLL per example, or MAE."""
    examples = BENCHMARKS[name].paper_cpu_examples
    folder = experiments_dir() / f"quality-{name}-{recipe}-{minutes:g}"
    reproduce.write_job(
        name, recipe, minutes, {"eval_examples": examples, "valid_examples": examples}, folder
    )
    with redirect_stdout(sys.stderr):
        results = reproduce.run(name, folder)
    cells = math.prod(datasets.load(name).shape) if "nll" in results["test"] else 1
    trained = (results["train_seconds"] - results["valid_seconds"]) / 60
    return trained, results["best_valid_loss"] * cells, results["test_loss"] * cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=["mnist", "power", "physionet"])
    parser.add_argument("--tuned", nargs="+", type=float, default=[1])
    parser.add_argument("--paper", nargs="+", type=float, default=[20])
    parser.add_argument("--plot")
    arguments = parser.parse_args()

    figure = Figure(figsize=(3.6 * len(arguments.names), 3), layout="constrained")
    print("| Data | Recipe | Minutes of training | Validation | Test |\n|---|---|--:|--:|--:|")
    for name, axes in zip(
        arguments.names, figure.subplots(1, len(arguments.names), squeeze=False)[0], strict=True
    ):
        for recipe in ("tuned", "paper"):
            points = [measure(name, recipe, minutes) for minutes in getattr(arguments, recipe)]
            for trained, valid, test in points:
                print(f"| {name} | {recipe} | {trained:.1f} | {valid:.3f} | {test:.3f} |", flush=True)
            axes.semilogx([point[0] for point in points], [point[2] for point in points], "o-", label=recipe)
        axes.set(
            title=name, xlabel="minutes of training", ylabel=f"test {'MAE' if name == 'physionet' else 'NLL'}"
        )
        axes.legend()
    if arguments.plot:
        figure.savefig(arguments.plot, dpi=110)


if __name__ == "__main__":
    main()
