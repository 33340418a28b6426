"""Run a companion's benchmark as an ordinary job, and print its result beside the published ones."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from deformer import companions, recipes
from deformer.reproduce import comparison, default_folder
from deformer.training.loop import train


def reproduce(
    name: str, recipe: str, minutes: float | None, out: Path | None, options: dict[str, Any]
) -> None:
    """`options` are `train` keys that override the recipe's. The log goes to standard error."""
    content, folder = recipes.read(f"{recipe}/{name}"), out or default_folder(name, recipe, minutes, options)
    own_minutes = recipes.read(f"tuned/{name}")["train"]["max_minutes"]
    content["train"] |= {"max_minutes": minutes or own_minutes} | options
    with companions.job_type(companions.BENCHMARKS[name]).create(folder, content) as job:
        with redirect_stdout(sys.stderr):
            print(f"Running {job.file}")
            data = job.load_data()
            model = job.build_model(data)
            results = train(job, job.task(model, data))
        job.report(model, data, results)
    print("\n".join(comparison(name, results, folder)))
