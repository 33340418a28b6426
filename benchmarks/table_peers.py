"""The imputers that people use today. Each takes a frame of float and categorical columns with gaps."""

import os
import subprocess
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer

warnings.simplefilter("ignore", ConvergenceWarning)
DRAWS = 2
CODES = 1000  # Standardised numbers lie far below this, so a forest can tell which kind its target is.


@dataclass
class Fills:
    """`median` is scored by MAE and category error, `mean` by RMSE, and `draw` by CRPS."""

    median: pd.DataFrame
    mean: pd.DataFrame | None = None
    draw: Callable[[], list[pd.DataFrame]] | None = None  # Called later, so that it is not timed.


def split(frame: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    return frame.select_dtypes("number"), frame.select_dtypes("category")


class Forest(BaseEstimator):
    """MissForest's published settings: 100 trees, the root of the features, leaves of 5 for numbers."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def fit(self, x: np.ndarray, y: np.ndarray) -> "Forest":
        kind, leaf = (RandomForestClassifier, 1) if y.min() >= CODES else (RandomForestRegressor, 5)
        self.forest_ = kind(
            max_features="sqrt", min_samples_split=leaf + 1, n_jobs=-1, random_state=self.seed
        )
        self.forest_.fit(x, y)
        return self

    def predict(self, x: np.ndarray) -> np.ndarray:
        return self.forest_.predict(x)


def missforest(frame: pd.DataFrame, seed: int) -> Fills:
    numbers, categories = split(frame)
    codes = pd.DataFrame(
        {name: c.cat.codes.where(c.notna()).astype(float) + CODES for name, c in categories.items()}
    )
    x = pd.concat([(numbers - numbers.mean()) / numbers.std(), codes], axis=1)
    # The tolerance is relative to the largest value, which the codes would make meaningless.
    imputer = IterativeImputer(Forest(seed), max_iter=5, tol=0, initial_strategy="median", random_state=seed)
    x = imputer.set_output(transform="pandas").fit_transform(x)
    filled = x[numbers.columns] * numbers.std() + numbers.mean()
    for name, column in categories.items():
        filled[name] = pd.Categorical.from_codes(x[name].astype(int) - CODES, dtype=column.dtype)
    return Fills(filled)


def linear(frame: pd.DataFrame, seed: int) -> Fills:
    numbers, categories = split(frame)
    levels = {name: pd.get_dummies(c, dtype=float).where(c.notna(), axis=0) for name, c in categories.items()}
    x = np.hstack([(numbers - numbers.mean()) / numbers.std(), *levels.values()])
    x = IterativeImputer(random_state=seed, keep_empty_features=True).fit_transform(x)
    x, *blocks = np.split(
        x, np.cumsum([numbers.shape[1], *(each.shape[1] for each in levels.values())]), axis=1
    )
    filled = pd.DataFrame(x, frame.index, numbers.columns) * numbers.std() + numbers.mean()
    for (name, column), block in zip(categories.items(), blocks, strict=False):
        filled[name] = pd.Categorical.from_codes(block.argmax(1), dtype=column.dtype)
    return Fills(filled)


def lightgbm(frame: pd.DataFrame, seed: int) -> Fills:
    """One model for each column, on the other columns as they are; two for a number, one for each loss."""
    from lightgbm import LGBMClassifier, LGBMRegressor

    median, mean, options = frame.copy(), frame.copy(), {"random_state": seed, "verbose": -1}
    for name, column in frame.items():
        gaps, others = column.isna(), frame.drop(columns=name)
        models = [(median, LGBMRegressor(objective="l1", **options)), (mean, LGBMRegressor(**options))]
        if column.dtype == "category":  # Without the penalty, rare levels make the fit diverge.
            models = [(median, LGBMClassifier(reg_lambda=1, **options))]
        for filled, model in models if gaps.any() else []:
            filled.loc[gaps, name] = model.fit(others[~gaps], column[~gaps]).predict(others[gaps])
    return Fills(median, mean)


def miceforest(frame: pd.DataFrame, seed: int) -> Fills:
    """Its default is mean matching, which gives draws. Without that, it gives its best guess."""
    from miceforest import ImputationKernel

    # Matching by distance fails on a level that is predicted with certainty, so those are drawn by chance.
    gapped = frame.loc[:, frame.isna().any()]
    strategy = {name: "fast" if cells.dtype == "category" else "normal" for name, cells in gapped.items()}

    def run(datasets: int, **options: object) -> list[pd.DataFrame]:
        kernel = ImputationKernel(
            frame, datasets, save_all_iterations_data=False, random_state=seed, **options
        )
        kernel.mice(3)
        return [kernel.complete_data(each) for each in range(datasets)]

    return Fills(run(1, mean_match_candidates=0)[0], draw=lambda: run(DRAWS, mean_match_strategy=strategy))


def tabular_argn(frame: pd.DataFrame, seed: int, copies: int = 15) -> Fills:
    """It only draws, so its fills are the median, mean or mode of several completions."""
    numbers, categories = split(frame)
    with tempfile.TemporaryDirectory() as folder:
        file, script = Path(folder) / "table.parquet", Path(__file__).with_name("tabular_argn.py")
        labels = {name: cells.cat.rename_categories(str).astype("str") for name, cells in categories.items()}
        frame.assign(**labels).to_parquet(file)
        subprocess.run([os.environ["ARGN_PYTHON"], script, file, str(seed), str(copies)], check=True)
        drawn = pd.read_parquet(file).set_axis(np.tile(frame.index, copies))
    by_row = drawn[numbers.columns].astype(float).groupby(level=0)
    modes = {name: pd.get_dummies(drawn[name]).groupby(level=0).sum().idxmax(axis=1) for name in categories}
    return Fills(by_row.median().assign(**modes), by_row.mean())


PEERS = {"MissForest": missforest, "linear": linear, "LightGBM": lightgbm, "miceforest": miceforest}
if "ARGN_PYTHON" in os.environ:
    PEERS["TabularARGN"] = tabular_argn
