"""The job files behind `deformer reproduce`, and how they are fitted to a device and a budget."""

import difflib
import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from importlib import resources
from typing import Any

import yaml

from deformer.datasets import TWENTY
from deformer.errors import DeformerError
from deformer.settings import Kind


@dataclass(frozen=True)
class Benchmark:
    kind: Kind
    dataset: str
    tuned: str  # The job files, by name.
    paper: str
    paper_cpu_examples: int  # As many as a CPU scores at paper size in a few minutes.
    # By recipe, the `train` keys in which this benchmark differs from others that share its job file.
    own_keys: dict[str, dict[str, Any]] = field(default_factory=dict)
    # Other tuned job files, each with the `train` key and the open range that call for it.
    variants: dict[str, tuple[str, float, float]] = field(default_factory=dict)

    def tuned_file(self, keys: dict[str, Any]) -> str:
        suited = (name for name, (key, low, high) in self.variants.items() if low < keys.get(key, low) < high)
        return next(suited, self.tuned)


# The Twenty Datasets that have fewer training rows than their job file has steps.
_FEW_ROWS = {"dna": 1600, "tmovie": 4524, "cwebkb": 2803, "bbc": 1670, "ad": 2461}


def _one_of_twenty(name: str) -> Benchmark:
    own_keys = {"paper": {"batch_size": 1}}  # Their rows are as long as images.
    if name in _FEW_ROWS:
        own_keys["tuned"] = {"max_steps": _FEW_ROWS[name]}
    return Benchmark("tabular", name, "twenty", "power", 32, own_keys)


BENCHMARKS = {
    "digits": Benchmark("image", "digits", "digits", "mnist", 300),
    "mnist": Benchmark("image", "mnist", "mnist", "mnist", 32),
    "cifar10": Benchmark("image", "cifar10", "cifar10", "mnist", 4),
    "power": Benchmark("tabular", "power", "power", "power", 4000),
    "power-ardm": Benchmark("ardm", "power", "power-ardm", "power", 4000),
    "gas": Benchmark("tabular", "gas", "power", "power", 4000),
    "physionet": Benchmark(
        "csdi",
        "physionet",
        "physionet",
        "physionet",
        799,
        {},
        {"physionet-half": ("missing_ratio", 0.3, 0.7)},
    ),
} | {name: _one_of_twenty(name) for name in TWENTY}
GROUPS = {"twenty": TWENTY, "paper": ("mnist", "power", "power-ardm", "physionet")}


def check_name(name: str, options: Collection[str], other_names: Iterable[str]) -> None:
    names = [*GROUPS, *BENCHMARKS, *other_names]
    if name not in names:
        close = difflib.get_close_matches(name, names, n=1)
        hint = f"did you mean {close[0]}?" if close else f"choose from {', '.join(names)}"
        raise DeformerError(f"there is no benchmark {name!r}: {hint}")
    if "physionet" not in GROUPS.get(name, (name,)) and {"fold", "missing_ratio"} & {*options}:
        raise DeformerError("--fold and --missing-ratio apply only to physionet")


def text(path: str) -> str:
    return resources.files(__name__).joinpath(f"{path}.yaml").read_text("utf-8")


def read(path: str) -> dict[str, Any]:
    return yaml.safe_load(text(path))


def job_for(
    benchmark: Benchmark,
    recipe: str,
    minutes: float | None,
    speed: float,
    on_cpu: bool,
    keys: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """`keys` override those of `train`. A `speed` of 1 is that of two CPU cores with bfloat16."""
    keys = keys or {}
    tuned = read(f"tuned/{benchmark.tuned_file(keys)}")
    own_minutes = tuned["train"]["max_minutes"]
    job = tuned if recipe == "tuned" else read(f"paper/{benchmark.paper}")
    train = job["train"]
    train |= {"dataset": benchmark.dataset, "max_minutes": minutes or own_minutes}
    train |= benchmark.own_keys.get(recipe, {})
    if recipe == "tuned":
        _resize(train, job["model"], speed * train["max_minutes"] / own_minutes)
    elif on_cpu:
        train["eval_examples"] = benchmark.paper_cpu_examples
    if keys.get("eval_examples", math.inf) < train.get("valid_examples", 0):
        del train["valid_examples"]
    train |= keys
    return job


def _resize(train: dict[str, Any], model: dict[str, Any], compute: float) -> None:
    """For this multiple of the arithmetic that the job file was sized for."""
    # A cap on steps marks data that runs out before time does; a larger model would only overfit.
    compute = min(compute, 1) if "max_steps" in train else compute
    if "valid_examples" in train and compute < 1:  # Or validation would use up a short budget.
        train["valid_examples"] = math.ceil(train["valid_examples"] * compute**0.7)
    if model.get("recipe") == "tuned":
        growth = min(compute**0.22, 3)
        for key in ("width", "dim_feedforward"):
            model[key] = max(round(model[key] * growth / 32), 1) * 32
        train["batch_size"] = max(round(train["batch_size"] * compute**0.35 / 8), 1) * 8
