"""Time and memory of the table commands and the estimator. Commands include their start-up.

    python benchmarks/table_speed.py FOLDER [penguins] [housing] [wide] [power]

FOLDER holds the tables. The raw POWER file is read from the data folder.
"""

import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
import pandas as pd
from process import command
from tables import hide, load

from deformer import DEformerImputer
from deformer.files import data_dir


def housing(folder: Path, scratch: Path) -> None:
    truth = load(folder, "housing")
    given = truth.mask(hide(truth, "random", 0))
    imputer = DEformerImputer().fit(given)
    row = given[given.isna().any(axis=1)].head(1)
    for label, work, rows in [
        ("`transform`", lambda: imputer.transform(given), len(given)),
        ("`score_samples`", lambda: imputer.score_samples(truth), len(truth)),
        ("`sample`", lambda: imputer.sample(len(truth)), len(truth)),
    ]:
        print(
            f"| housing, {label} | {rows / np.median(timeit.repeat(work, number=1, repeat=3)):,.0f} rows/s |"
        )
    seconds = np.median(timeit.repeat(lambda: imputer.transform(row), number=1, repeat=50))
    print(f"| housing, `transform` of one row | {1000 * seconds:.1f} ms |")
    imputer.save(scratch / "model")
    for times in (1, 10):
        pd.concat([given] * times).to_csv(scratch / "in.csv", index=False)
        words = ("impute", scratch / "in.csv", "-m", scratch / "model", "-o", scratch / "out.csv")
        command(f"housing × {times}, `impute -m`", *words)


def wide(scratch: Path) -> None:
    """Twenty factors, bent and with noise, in 2,000 rows of 1,000 columns."""
    random = np.random.RandomState(0)
    signal = random.randn(2000, 20) @ random.randn(20, 1000) / 20**0.5
    truth = pd.DataFrame((signal + np.abs(signal) / 2 + random.randn(2000, 1000) * 0.3).round(3)).add_prefix(
        "c"
    )
    hidden = random.rand(*truth.shape) < 0.2
    truth.mask(hidden).to_csv(scratch / "in.csv", index=False)
    command("1,000 columns, `impute`", "impute", scratch / "in.csv", "-o", scratch / "out.csv")
    misses = [
        (fill - truth).abs().to_numpy()[hidden].mean()
        for fill in (pd.read_csv(scratch / "out.csv"), truth.median())
    ]
    print("| 1,000 columns, MAE | {:.3f}; the median's is {:.3f}, and the noise's 0.239 |".format(*misses))


def main(tables: str, *names: str) -> None:
    print("| Work | Result |\n|---|---|")
    with tempfile.TemporaryDirectory() as name:
        folder, scratch = Path(tables), Path(name)
        out, power = scratch / "out.csv", data_dir() / "household_power_consumption.txt"
        parts = {
            "penguins": lambda: command("penguins, `impute`", "impute", folder / "penguins.csv", "-o", out),
            "housing": lambda: housing(folder, scratch),
            "wide": lambda: wide(scratch),
            "power": lambda: command("raw POWER, `impute`", "impute", power, "-o", out),
        }
        for part in names or parts:
            parts[part]()


if __name__ == "__main__":
    main(*sys.argv[1:])
