"""Public series as frames, and the cells that the series benchmark hides in them."""

from pathlib import Path

import numpy as np
import pandas as pd

from deformer import physionet

SERIES = ("air-quality", "power", "physionet")
PATTERNS = ("scattered", "outages")
HIDDEN, OUTAGE = 0.1, 24


def load(folder: Path, name: str, month: str = "2008-03") -> pd.DataFrame:
    """With the columns `id` and `time` first, and a row for every step."""
    if name == "physionet":
        records = physionet.patients()
        index = pd.MultiIndex.from_product([records["id"], range(48)], names=["id", "time"])
        return pd.DataFrame(
            records["values"].reshape(len(index), -1), index, physionet.ATTRIBUTES
        ).reset_index()
    if name == "power":
        frame = pd.read_csv(folder / "power/household_power_consumption.txt.xz", sep=";", na_values="?")
        frame = frame[frame.Date.str.endswith(f"/{int(month[5:])}/{month[:4]}")]
    else:
        frame = pd.read_csv(folder / "tables/AirQualityUCI.csv", sep=";", decimal=",", na_values=[-200])
        frame = frame.dropna(how="all").dropna(how="all", axis=1)
    time = pd.to_datetime(frame.pop("Date") + " " + frame.pop("Time").str.replace(".", ":"), dayfirst=True)
    return pd.concat([pd.DataFrame({"id": 0, "time": time}), frame], axis=1).reset_index(drop=True)


def hide(frame: pd.DataFrame, pattern: str, seed: int) -> np.ndarray:
    """A tenth of the values. Half of those in outages go with their whole row, and half on their own."""
    random, present = np.random.RandomState(seed), frame.iloc[:, 2:].notna().to_numpy()
    if pattern == "scattered":
        return present & (random.rand(*present.shape) < HIDDEN)
    left = frame.groupby("id").cumcount(ascending=False).to_numpy()[:, None] + 1
    chance = (left >= OUTAGE) * HIDDEN / 2 / OUTAGE / (left >= OUTAGE).mean()
    starts = (random.rand(*present.shape) < chance) | (random.rand(len(frame), 1) < chance)
    return present & (pd.DataFrame(starts).rolling(OUTAGE, min_periods=1).max().to_numpy() > 0)
