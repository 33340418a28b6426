"""Run a benchmark as an ordinary job, and print its result beside the published ones."""

import statistics
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import torch

from deformer import recipes, storage
from deformer.files import experiments_dir
from deformer.precision import has_bfloat16
from deformer.recipes import BENCHMARKS, GROUPS
from deformer.training.job import Job
from deformer.training.loop import train
from deformer.training.report import plus_minus
from deformer.training.tasks import benchmark_task

GPU_SPEED = 30.0  # Against two CPU cores. An estimate: no recipe has been tuned on a GPU.
LABELS = {
    "nll": "nll, mean over 10 single orders",
    "nll_ensemble": "nll_ensemble, probabilities averaged over {ensemble_orders} orders",
}


def reproduce(
    name: str, recipe: str, minutes: float | None, out: Path | None, options: dict[str, Any]
) -> None:
    """`options` are `train` keys that override the recipe's. The log goes to standard error."""
    names = GROUPS.get(name, (name,))
    ensembles = []
    for each in names:
        keys = {k: v for k, v in options.items() if each == "physionet" or k not in ("fold", "missing_ratio")}
        folder = out / each if out and len(names) > 1 else out or default_folder(each, recipe, minutes, keys)
        with redirect_stdout(sys.stderr):
            results = run(each, write_job(each, recipe, minutes, keys, folder))
        print("\n".join(comparison(each, results, folder)), end="\n\n", flush=True)
        ensembles.append(results["test"].get("nll_ensemble"))
    if names == GROUPS["twenty"]:
        published = recipes.read("published")
        theirs = [published[each]["nll"]["ID-SPN"] for each in names]
        wins = sum(ours <= other for ours, other in zip(ensembles, theirs, strict=True))
        print(
            f"Mean nll_ensemble {statistics.mean(ensembles):.2f}, against {statistics.mean(theirs):.2f} for "
            f"ID-SPN, a single model; at or below it on {wins} of {len(names)}."
        )


def default_folder(name: str, recipe: str, minutes: float | None, keys: dict[str, Any]) -> Path:
    budget = [f"{minutes:g}min"] if minutes else []
    return experiments_dir() / "-".join([name, recipe, *budget, *(f"{k}{v}" for k, v in keys.items())])


def device_speed() -> float:
    device = storage.default_device()
    if device.type == "cuda":
        return GPU_SPEED
    return (torch.get_num_threads() / 2) ** 0.7 * (1 if has_bfloat16(device) else 0.35)


def write_job(name: str, recipe: str, minutes: float | None, keys: dict[str, Any], folder: Path) -> Path:
    on_cpu = not torch.cuda.is_available()
    job = recipes.job_for(BENCHMARKS[name], recipe, minutes, device_speed(), on_cpu, keys)
    return Job.create(folder, BENCHMARKS[name].kind, job).folder


def run(name: str, folder: Path) -> dict[str, Any]:
    kind = BENCHMARKS[name].kind
    with Job(folder, kind) as job:
        print(f"Running {job.file}")
        data = job.load_data()
        return train(job, benchmark_task(job.build_model(data), data, job.settings.train))


def comparison(name: str, results: dict[str, Any], folder: Path) -> list[str]:
    protocol, test, hardware = results["protocol"], results["test"], results["hardware"]
    lines = [
        f"{name}: {results['train_seconds'] / 60:.1f} minutes on {hardware['name']}; the job is {folder}"
    ]
    key = f"physionet {protocol['missing_ratio']:g}" if name == "physionet" else protocol["dataset"]
    published = recipes.read("published").get(key, {})
    scores = dict.fromkeys(
        [*results["standard_errors"], *(k for k in (*published, "bits_per_dim") if k in test)]
    )
    labels = LABELS if "ensemble_orders" in test else {}
    for score in scores:
        error = plus_minus(results["standard_errors"].get(score))
        lines += [f"  {labels.get(score, score).format(**test)}", f"    {test[score]:9.4f}  this job{error}"]
        if not protocol.get("subset"):
            lines += [f"    {value:9g}  {source}" for source, value in published.get(score, {}).items()]

    if results["eval_precision"] != "float32":
        repeat = "; `deformer score` repeats it in float32" * (name in BENCHMARKS)
        lines.append(f"  The test ran in bfloat16{repeat}.")
    if "note" in protocol:
        lines.append(f"  {protocol['note']}")
    if protocol.get("subset"):
        lines.append("  This is a smoke run on a subset of the data, not a result.")
    if protocol.get("reconstruction"):
        lines.append("  POWER is a reconstruction from the raw text; the published figures use MAF's array.")
    if protocol["test_examples"] < protocol["test_size"]:
        lines.append(
            "  Only {test_examples} of the {test_size} test examples were scored.".format(**protocol)
        )
    if name == "physionet":
        lines.append(
            "  Fold {fold}, missing ratio {missing_ratio}, {train_size} training patients. "
            "CSDI averages five folds and trains on 2797.".format(**protocol)
        )
    return lines
