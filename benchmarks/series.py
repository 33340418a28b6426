"""DEformerImputer with its defaults against the usual ways to fill series, with a tenth of the values hidden.

    pip install pypots
    python benchmarks/series.py FOLDER [--series NAME ...] [--methods NAME ...] [--log FILE]
    python benchmarks/series.py FOLDER --walks
    python benchmarks/series.py FOLDER --scaling

FOLDER holds tables/AirQualityUCI.csv and power/household_power_consumption.txt.xz. PhysioNet comes from
$DEFORMER_DATA_DIR. Runs that are in the log are not repeated.
"""

import argparse
import json
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from process import command
from series_data import PATTERNS, SERIES, hide, load
from series_peers import PEERS, interpolation
from tables import is_continuous

from deformer import DEformerImputer


def measure(truth: pd.DataFrame, pattern: str, method: str, budget: float) -> dict[str, float]:
    values, hidden = truth.iloc[:, 2:], hide(truth, pattern, 0)
    axes, given, found = truth.iloc[:, :2], values.mask(hidden), {}
    start = time.perf_counter()
    if method == "deformer":
        imputer, frame = DEformerImputer(time="time", id="id"), pd.concat([axes, given], axis=1)
        filled, found["seconds"] = imputer.fit_transform(frame)[values.columns], time.perf_counter() - start
        low, high = (end[values.columns] for end in imputer.interval(frame, 0.9))
        covered = ((low <= values) & (values <= high)).to_numpy()
        found["coverage"] = covered[hidden].mean()
        found["continuous"] = covered[hidden & values.apply(is_continuous).to_numpy()].mean()
    else:
        step = truth.time[1] - truth.time[0]
        day = pd.Timedelta(days=1) // step if isinstance(step, pd.Timedelta) else 24
        standard = PEERS[method](pd.concat([axes, (given - given.mean()) / given.std()], axis=1), day, budget)
        filled = pd.DataFrame(standard, columns=values.columns) * given.std() + given.mean()
        found["seconds"] = time.perf_counter() - start
    return found | {"mae": ((filled - values).abs() / values.std()).to_numpy()[hidden].mean()}


def compare(folder: Path, names: list[str], methods: list[str], log: Path | None) -> None:
    keys = ["series", "pattern", "method"]
    earlier = [json.loads(line) for line in log.read_text().splitlines()] if log and log.exists() else []
    runs = {tuple(run[key] for key in keys): run for run in earlier}
    for name in names:
        truth = load(folder, name)
        for case in [(name, pattern, method) for pattern in PATTERNS for method in methods]:
            if case not in runs:
                budget = 2 * runs[*case[:2], "deformer"]["seconds"] if case[2] == "SAITS" else 0
                runs[case] = dict(zip(keys, case, strict=True)) | measure(truth, *case[1:], budget)
                if log:
                    with log.open("a") as file:
                        print(json.dumps(runs[case]), file=file)
    found = pd.DataFrame(runs.values()).set_index(keys).sort_index()
    print(found.round(4).to_string())
    errors = found.mae.unstack()
    if "deformer" in errors:
        print(
            "\nOurs over the best peer's:", (errors.pop("deformer") / errors.min(axis=1)).round(3), sep="\n"
        )


def walks(count: int = 10, steps: int = 200) -> None:
    """Linear interpolation is the best that can be done here."""
    for pattern in PATTERNS:
        ratios, covered = [], []
        for seed in range(count):
            truth = pd.DataFrame(
                {"id": 0, "time": range(steps), "x": np.random.RandomState(seed).randn(steps).cumsum()}
            )
            hidden = hide(truth, pattern, seed)[:, 0]
            hidden[100:124] |= not hidden.any()
            given, imputer = truth.assign(x=truth.x.mask(hidden)), DEformerImputer(time="time", id="id")
            fills = imputer.fit_transform(given).x, interpolation(given)[:, 0]
            ours, line = ((each - truth.x).abs().mean() for each in fills)
            low, high = imputer.interval(given)
            ratios.append(ours / line)
            covered += list(truth.x.between(low.x, high.x)[hidden])
        print(f"{pattern}: MAE over interpolation's {np.round(ratios, 3)}, coverage {np.mean(covered):.3f}")


def scaling(folder: Path) -> None:
    """The commands on a month of POWER, and on that month ten times over."""
    truth = load(folder, "power")
    month = truth.iloc[:, 2:].mask(hide(truth, "outages", 0))
    with tempfile.TemporaryDirectory() as scratch:
        data, out = Path(scratch) / "in.csv", Path(scratch) / "out.csv"
        for times in (1, 10):
            frame, model = pd.concat([month] * times), Path(scratch) / f"model-{times}"
            frame.assign(time=pd.date_range("2008", periods=len(frame), freq="min")).to_csv(data, index=False)
            command(f"{len(frame):,} rows, `fit`", "fit", data, "-o", model, "--time", "time")
            command(f"{len(frame):,} rows, `impute -m`", "impute", data, "-m", model, "-o", out)
            command(f"{len(frame):,} rows, `score`", "score", model, data, "-o", out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--series", nargs="+", choices=SERIES, default=list(SERIES))
    parser.add_argument("--methods", nargs="+", default=["deformer", *PEERS])
    parser.add_argument("--log", type=Path)
    parser.add_argument("--walks", action="store_true")
    parser.add_argument("--scaling", action="store_true")
    arguments = parser.parse_args()
    if arguments.walks:
        walks()
    elif arguments.scaling:
        scaling(arguments.folder)
    else:
        compare(arguments.folder, arguments.series, arguments.methods, arguments.log)


if __name__ == "__main__":
    main()
