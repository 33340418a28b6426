"""Both recipes on the same few examples, at several budgets, with a plot of test score against time.

    python benchmarks/time_to_quality.py [NAME ...] [--tuned MINUTES ...] [--paper MINUTES ...] [--plot FILE]

Budgets count training alone. Points are kept in the experiments folder, so that none is measured twice.
"""

import argparse
import json
import math
import sys
from contextlib import redirect_stdout
from pathlib import Path

import torch
import yaml
from matplotlib.figure import Figure

import deformer
from deformer import recipes, reproduce
from deformer.files import experiments_dir, write_json
from deformer.training.job import Job

EXAMPLES = {"mnist": 32, "power": 4000, "physionet": 200}


def run(name: str, job: dict, folder: Path) -> dict:
    kind = recipes.BENCHMARKS[name].kind
    (folder / "job.yaml").write_text(yaml.safe_dump(job))
    with Job(folder, kind) as opened, redirect_stdout(sys.stderr):
        data = opened.load_data()
        model = deformer.build_model(opened.model_spec(data))
        task = (deformer.SeriesTask if kind == "csdi" else deformer.DensityTask)(
            model, data, opened.settings.train
        )
        task.test_passes = 1  # Ten orders at the paper's size would take longer than the training.
        return deformer.train(opened, task) | {"cells": 1 if kind == "csdi" else math.prod(data.shape)}


def measure(name: str, recipe: str, minutes: float) -> list[float]:
    """Minutes of training alone, and the validation and test scores: NLL per example, or MAE."""
    # The paper's rate does not depend on the budget, so one job serves all of them, in rising order.
    folder = experiments_dir() / f"quality-{name}-{recipe}{'' if recipe == 'paper' else f'-{minutes:g}'}"
    point, results_file = folder / f"{minutes:g}.json", folder / "results.json"
    if not point.exists():
        folder.mkdir(parents=True, exist_ok=True)
        on_cpu, count = not torch.cuda.is_available(), EXAMPLES[name]
        job = recipes.job_for(recipes.BENCHMARKS[name], recipe, minutes, reproduce.device_speed(), on_cpu)
        train = job["train"]
        train |= {
            "eval_examples": count,
            "valid_examples": count,
            "eval_precision": "auto",
            "epoch_steps": 10**9,
        }
        if not results_file.exists():
            run(name, job | {"train": train | {"max_steps": 0}}, folder)
        progress = torch.load(folder / "checkpoint.pth")["progress"]
        train["max_minutes"] += (progress["valid_seconds"] + progress["last_valid_seconds"]) / 60
        results = run(name, job, folder)
        scores = [results[key] * results["cells"] for key in ("best_valid_loss", "test_loss")]
        write_json(point, [(results["train_seconds"] - results["valid_seconds"]) / 60, *scores])
    return json.loads(point.read_bytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(EXAMPLES))
    parser.add_argument("--tuned", nargs="*", type=float, default=[0.1, 0.3, 1])
    parser.add_argument("--paper", nargs="*", type=float, default=[1, 3, 10, 20])
    parser.add_argument("--plot")
    arguments = parser.parse_args()

    figure = Figure(figsize=(3.4 * len(arguments.names), 2.8), layout="constrained")
    print("| Data | Recipe | Minutes of training | Validation | Test |\n|---|---|--:|--:|--:|")
    for name, axes in zip(
        arguments.names, figure.subplots(1, len(arguments.names), squeeze=False)[0], strict=True
    ):
        for recipe in ("tuned", "paper"):
            points = [measure(name, recipe, minutes) for minutes in sorted(getattr(arguments, recipe))]
            for trained, valid, test in points:
                print(f"| {name} | {recipe} | {trained:.1f} | {valid:.3f} | {test:.3f} |", flush=True)
            axes.semilogx([point[0] for point in points], [point[2] for point in points], "o-", label=recipe)
        axes.set(
            title=name, xlabel="minutes of training", ylabel=f"test {'MAE' if name == 'physionet' else 'NLL'}"
        )
        axes.xaxis.set_major_formatter("{x:g}")
        axes.legend()
    if arguments.plot:
        figure.savefig(arguments.plot, dpi=100)


if __name__ == "__main__":
    main()
