"""DEformerImputer with its defaults against today's imputers, on public tables with 20% of the cells hidden.

    pip install lightgbm==4.5.0 miceforest  # Its mean matching fails under LightGBM 4.7.
    python benchmarks/tables.py FOLDER [--tables NAME ...] [--seeds N ...] [--methods NAME ...] [--log FILE]

FOLDER holds the tables under their published names. Runs that are in the log are not repeated. TabularARGN
runs if $ARGN_PYTHON names the Python of an environment with mostlyai-engine.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import pandas as pd
from table_peers import DRAWS, PEERS, Fills

from deformer import DEformerImputer

UCI = {"header": None, "na_values": "?"}
# Each table's file, how pandas reads it, its ids and free text, and the categories that are coded as numbers.
TABLES = {
    "penguins": ("penguins.csv", {}, [], []),
    "automobiles": ("imports-85.data", UCI, [], []),
    "abalone": ("abalone.data", UCI, [], []),
    "white-wine": ("winequality-white.csv", {"sep": ";"}, [], []),
    "housing": ("housing.csv.gz", {}, [], []),
    "adult": ("adult.data.gz", UCI | {"skipinitialspace": True}, [], []),
    # The defaults were fixed without these.
    "titanic": ("titanic.csv", {}, ["PassengerId", "Name", "Ticket", "Cabin"], ["Survived", "Pclass"]),
    "red-wine": ("winequality-red.csv", {"sep": ";"}, [], []),
    "diamonds": ("diamonds.csv.gz", {}, [], []),
}
HIDDEN = 0.2


def load(folder: Path, name: str) -> pd.DataFrame:
    file, options, dropped, coded = TABLES[name]
    frame = pd.read_csv(folder / file, **options).drop(columns=dropped).drop_duplicates(ignore_index=True)
    kinds = {
        c: "category" if c in coded or cells.dtype.kind not in "if" else float for c, cells in frame.items()
    }
    return frame.astype(kinds).set_axis([f"c{index}" for index in range(frame.shape[1])], axis=1)


def hide(frame: pd.DataFrame, pattern: str, seed: int) -> pd.DataFrame:
    """Where `dependent`, the chance is logistic in a quarter of the columns, which stay complete."""
    random, chance = np.random.RandomState(seed), np.full(frame.shape, HIDDEN)
    if pattern == "dependent":
        causes = random.permutation(frame.shape[1])[: max(frame.shape[1] // 4, 1)]
        ranks = frame.iloc[:, causes].apply(lambda c: c.cat.codes if c.dtype == "category" else c).rank()
        drive = (ranks - ranks.mean()).fillna(0).to_numpy() @ random.randn(len(causes), frame.shape[1])
        chance = 1 / (1 + np.exp(1.5 - 1.5 * drive / drive.std(0)))
        chance[:, causes] = 0
        chance *= HIDDEN / chance.mean()
    return frame.notna() & (random.rand(*frame.shape) < chance)


def is_continuous(cells: pd.Series) -> bool:
    shares = cells.value_counts(normalize=True)
    return len(shares) > 50 and shares.max() < 0.1


def errors(truth: pd.DataFrame, hidden: pd.DataFrame, fills: Fills) -> dict[str, float]:
    numbers, categories = (truth.select_dtypes(kind).columns for kind in ("number", "category"))

    def misses(filled: pd.DataFrame) -> np.ndarray:
        standardised = (filled[numbers] - truth[numbers]) / truth[numbers].std()
        return standardised.to_numpy()[hidden[numbers].to_numpy()]

    found = {
        "mae": np.abs(misses(fills.median)).mean(),
        "rmse": np.sqrt((misses(fills.median if fills.mean is None else fills.mean) ** 2).mean()),
    }
    if hidden[categories].any(axis=None):
        wrong = fills.median[categories].astype(str) != truth[categories].astype(str)
        found["wrong"] = wrong.to_numpy()[hidden[categories].to_numpy()].mean()
    if fills.draw:  # The unbiased estimate, so that few draws cost nothing on average.
        draws = np.stack([misses(each) for each in fills.draw()])
        found["crps"] = np.abs(draws).mean() - np.abs(draws[:, None] - draws).mean() * DRAWS / (DRAWS - 1) / 2
    return found


def measure(truth: pd.DataFrame, pattern: str, seed: int, method: str) -> dict[str, float]:
    hidden = hide(truth, pattern, seed)
    given = truth.mask(hidden)
    for name in given.select_dtypes("category"):
        given[name] = given[name].cat.remove_unused_categories()
    start = time.perf_counter()
    if method != "deformer":
        fills = PEERS[method](given, seed)
        return {"seconds": time.perf_counter() - start} | errors(truth, hidden, fills)
    imputer = DEformerImputer(random_state=seed)
    fills, seconds = Fills(imputer.fit_transform(given)), time.perf_counter() - start
    fills.mean = imputer.set_params(estimate="mean").transform(given)
    fills.draw = lambda: imputer.draws(given, DRAWS)
    smooth = [name for name, cells in truth.select_dtypes("number").items() if is_continuous(cells)]
    low, high = (end[smooth] for end in imputer.interval(given, 0.9))
    covered = ((low <= truth[smooth]) & (truth[smooth] <= high)).to_numpy()[hidden[smooth].to_numpy()]
    return {"seconds": seconds, "coverage": covered.mean()} | errors(truth, hidden, fills)


def report(runs: pd.DataFrame) -> None:
    """Ratios are ours over the best peer's, each averaged over the seeds first."""
    means = runs.drop(columns="seed").groupby(["method", "pattern", "table"]).mean()
    print(means.round(3).to_string(), end="\n\n")
    if "deformer" in means.index and len(peers := means.drop("deformer")):
        scores = means.columns.intersection(["mae", "rmse", "wrong", "crps"])
        ratios = means.loc["deformer"][scores] / peers.groupby(["pattern", "table"]).min()[scores]
        print(ratios.round(3).to_string(), ratios.agg(["mean", "max"]).round(3).to_string(), sep="\n\n")
    print("\nTotal seconds:", runs.groupby("method").seconds.sum().round().to_dict())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--patterns", nargs="+", default=["random", "dependent"])
    parser.add_argument("--methods", nargs="+", default=["deformer", *PEERS])
    parser.add_argument("--log", type=Path)
    arguments = parser.parse_args()

    keys, log = ("table", "pattern", "seed", "method"), arguments.log
    earlier = [json.loads(line) for line in log.read_text().splitlines()] if log and log.exists() else []
    done, runs = {tuple(run[key] for key in keys): run for run in earlier}, []
    for case in pd.MultiIndex.from_product([getattr(arguments, f"{key}s") for key in keys]):
        if case not in done:
            done[case] = dict(zip(keys, case, strict=True)) | measure(
                load(arguments.folder, case[0]), *case[1:]
            )
            if log:
                with log.open("a") as file:
                    print(json.dumps(done[case]), file=file)
        runs.append(done[case])
    report(pd.DataFrame(runs))


if __name__ == "__main__":
    main()
