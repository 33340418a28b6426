"""Are sampled rows realistic, and new? Half of a table trains, and samples are compared with the other half.

    python benchmarks/table_samples.py FOLDER [TABLE ...]

AUC: a gradient-boosted classifier tells samples from held-out rows; 0.5 is best. Distance: the median
distance from a row to its nearest training row, in standard deviations; a wrong category counts as one.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import cross_val_score
from sklearn.neighbors import NearestNeighbors
from tables import TABLES, load

from deformer import DEformerImputer

ROWS = 3000


def copula(train: pd.DataFrame, count: int) -> pd.DataFrame:
    """Gaussian, with each column's own values as its marginal."""
    codes = train.apply(lambda c: c.cat.codes if c.dtype == "category" else c)
    scores = stats.norm.ppf(codes.rank() / (len(train) + 1))
    drawn = np.random.default_rng(0).multivariate_normal(
        np.zeros(train.shape[1]), pd.DataFrame(scores).corr().fillna(0), count
    )
    picks = (stats.norm.cdf(drawn) * len(train)).astype(int).clip(max=len(train) - 1)
    return pd.DataFrame({name: train[name].sort_values().array[picks[:, i]] for i, name in enumerate(train)})


def auc(real: pd.DataFrame, drawn: pd.DataFrame) -> float:
    x, y = pd.concat([real, drawn], ignore_index=True), np.repeat([0, 1], [len(real), len(drawn)])
    return cross_val_score(
        HistGradientBoostingClassifier(random_state=0), x, y, cv=3, scoring="roc_auc"
    ).mean()


def distance(train: pd.DataFrame, rows: pd.DataFrame) -> float:
    def points(frame: pd.DataFrame) -> np.ndarray:
        numbers = frame.select_dtypes("number") / train.select_dtypes("number").std()
        levels = [pd.get_dummies(cells) / 2**0.5 for _, cells in frame.select_dtypes("category").items()]
        return np.hstack([numbers, *levels])

    return np.median(NearestNeighbors(n_neighbors=1).fit(points(train)).kneighbors(points(rows))[0])


def main(folder: str, *names: str) -> None:
    print("| Table | AUC | The copula's AUC | Samples' distance | Held-out rows' |\n|---|--:|--:|--:|--:|")
    for name in names or TABLES:
        frame = load(Path(folder), name).dropna().sample(frac=1, random_state=0)
        train, real = frame.iloc[::2], frame.iloc[1::2].head(ROWS)
        drawn = DEformerImputer().fit(train).sample(len(real))
        aucs = [auc(real, each) for each in (drawn, copula(train, len(real)))]
        figures = [*aucs, distance(train, drawn), distance(train, real)]
        print(f"| {name} | {' | '.join(f'{figure:.3f}' for figure in figures)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
