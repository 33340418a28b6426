"""The usual ways to fill series. Each takes a frame of `id`, `time` and standardised values on a regular
grid, the rows in a day, and a budget in seconds; and returns the values, filled."""

import time

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestRegressor

WINDOW = 48
FOREST_ROWS = 10_000  # For each tree.


def interpolation(frame: pd.DataFrame, day: int = 0, seconds: float = 0) -> np.ndarray:
    """Level before a series' first value and after its last; the median where it has none."""
    values = frame.iloc[:, 2:]
    rows = values * 0 + np.arange(len(frame))[:, None]
    (left, right), (before, after) = (
        (grouped.ffill(), grouped.bfill()) for grouped in (values.groupby(frame.id), rows.groupby(frame.id))
    )
    line = left + (right - left) * before.rsub(np.arange(len(frame)), axis=0) / (after - before)
    return line.fillna(left).fillna(right).fillna(values.median()).to_numpy()


def seasonal(frame: pd.DataFrame, day: int, seconds: float) -> np.ndarray:
    """The mean of each hour of the day (of the week, if there are many), plus the interpolated rest."""
    step, values = frame.groupby("id").cumcount(), frame.iloc[:, 2:]
    period = 7 * day if step.max() > 70 * day else day
    profile = values.groupby(step % period // (day // 24)).transform("mean").fillna(0)
    return profile.to_numpy() + interpolation(pd.concat([frame.iloc[:, :2], values - profile], axis=1))


def missforest(frame: pd.DataFrame, day: int, seconds: float) -> np.ndarray:
    """Three rounds. A forest sees the row's other values as filled so far, and the hour. Its lag columns
    have their gaps: every variable a step earlier and later, and its own two steps and a day away."""
    given, filled = frame.iloc[:, 2:].to_numpy(np.float32), interpolation(frame).astype(np.float32)
    hour = frame.groupby("id").cumcount() % day

    def lagged(values: np.ndarray, *lags: int) -> list[pd.DataFrame]:
        return [pd.DataFrame(values).groupby(frame.id).shift(sign * lag) for lag in lags for sign in (1, -1)]

    # A filled neighbour would give away the value that it was interpolated from.
    beside = np.hstack(lagged(given, 1))
    for _ in range(3):
        for column, own in enumerate(given.T):
            known = ~np.isnan(own)
            x = np.column_stack([np.delete(filled, column, 1), beside, *lagged(own, 2, day), hour])
            forest = RandomForestRegressor(
                max_features="sqrt",
                min_samples_split=6,
                max_samples=min(known.sum(), FOREST_ROWS),
                n_jobs=-1,
                random_state=0,
            )
            filled[~known, column] = forest.fit(x[known], own[known]).predict(x[~known])
    return filled


def saits(frame: pd.DataFrame, day: int, seconds: float) -> np.ndarray:
    """Trained on random windows until the time is up. A fill is the mean over the windows that cover it."""
    from pypots.imputation import SAITS

    values, random = frame.iloc[:, 2:].to_numpy(np.float32), np.random.RandomState(0)
    left = frame.groupby("id").cumcount(ascending=False).to_numpy() + 1
    starts = np.flatnonzero(left >= WINDOW)
    model = SAITS(WINDOW, values.shape[1], 1, 64, 4, 16, 16, 128, epochs=1, device="cpu", verbose=False)
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        model.fit({"X": values[random.choice(starts, 512)[:, None] + np.arange(WINDOW)]})
    rows = starts[(left[starts] % (WINDOW // 4) == 0) | (starts == 0)][:, None] + np.arange(WINDOW)
    return (
        pd.DataFrame(model.impute({"X": values[rows]}).reshape(rows.size, -1))
        .groupby(rows.ravel())
        .mean()
        .to_numpy()
    )


PEERS = {"interpolation": interpolation, "seasonal": seasonal, "MissForest": missforest, "SAITS": saits}
