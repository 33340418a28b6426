"""Inputs that nothing was tuned to, in any size."""

from pathlib import Path

import numpy as np
import pandas as pd


def _with_gaps(frame: pd.DataFrame, random: np.random.Generator) -> pd.DataFrame:
    return frame.mask(random.random(frame.shape) < 0.1)


def table(rows: int, path: Path) -> None:
    random = np.random.default_rng(0)
    x = random.normal(size=(rows, 3)) @ random.normal(size=(3, 10))
    frame = pd.DataFrame(np.exp(x[:, :8] / 2).round(3)).add_prefix("x")
    frame["side"] = np.where(x[:, 8] > 0, "left", "right")
    frame["grade"] = np.array(list("ABCDE"))[np.digitize(x[:, 9], [-2, -1, 0, 1])]
    _with_gaps(frame, random).to_csv(path, index=False)


def series(rows: int, path: Path) -> None:
    random = np.random.default_rng(0)
    x = np.sin(np.arange(rows)[:, None] * np.pi / 12 + np.arange(5)) + random.normal(
        0, 0.1, (rows, 5)
    ).cumsum(0)
    frame = _with_gaps(pd.DataFrame(x.round(2)).add_prefix("x"), random)
    frame.assign(time=pd.date_range("2020", periods=rows, freq="h")).to_csv(path, index=False)


def images(count: int, path: Path, gaps: Path) -> None:
    """Grey blobs of 16 x 16, and the same without their centres."""
    centres, side = np.random.default_rng(0).uniform(3, 13, (2, count, 1, 1)), np.arange(16)
    x = (255 * np.exp(-((side[:, None] - centres[0]) ** 2 + (side - centres[1]) ** 2) / 12)).round()
    np.save(path, x.astype(np.uint8))
    x[:, 5:11, 5:11] = np.nan
    np.save(gaps, x.astype(np.float32))


def sentences(lines: int, sources: Path, targets: Path) -> None:
    """Digits as German words, and as English ones."""
    random = np.random.default_rng(0)
    numbers = [random.integers(10, size=random.integers(3, 12)) for _ in range(lines)]
    for path, words in (
        (sources, "null eins zwei drei vier fünf sechs sieben acht neun"),
        (targets, "zero one two three four five six seven eight nine"),
    ):
        spelt = np.array(words.split())
        path.write_text("".join(" ".join(spelt[digits]) + "\n" for digits in numbers), encoding="utf-8")


def house(rows: int, path: Path) -> None:
    step, random = np.arange(rows), np.random.default_rng(0)
    fridge, kettle = 120 * (step % 400 < 150), 2500 * (step % 1700 < 30)
    mains = fridge + kettle + random.integers(80, 140, rows)
    frame = pd.DataFrame(
        {"unix": 1_600_000_000 + 6 * step, "mains": mains, "fridge": fridge, "kettle": kettle}
    )
    frame.to_csv(path, index=False)
