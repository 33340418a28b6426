"""The default jobs for tables and series, by size. Budgets are in steps, so a seed fixes the result."""

import math

from deformer.fitting import interpolated
from deformer.settings import Defaults

# What suits tables of these many rows and about ten columns. Sizes between them are interpolated.
ROWS = [20, 300, 4000, 20_000, 200_000, 2_000_000]
BY_ROWS = {
    "max_steps": [60, 300, 800, 2000, 3000, 5000],
    "batch_size": [32, 64, 192, 512, 768, 1024],
    "members": [8, 8, 4, 1, 1, 1],
    "width": [32, 32, 64, 128, 160, 192],
    "num_layers": [2, 2, 2, 3, 3, 3],
    "bins": [12, 24, 48, 64, 96, 128],
}
# And what suits series with these many values in all.
CELLS = [100, 3000, 100_000, 1_000_000, 20_000_000]
BY_CELLS = {
    "max_steps": [80, 300, 1200, 2400, 4000],
    "batch_size": [128, 256, 512, 512, 1024],
    "members": [8, 4, 1, 1, 1],
    "width": [32, 48, 128, 160, 192],
}


def defaults_for(rows: int, columns: int) -> Defaults:
    size = interpolated(rows, ROWS, BY_ROWS)
    # A wide table has more to teach in each row, and each of its columns costs weights of its own.
    breadth = max(columns / 12, 1)
    size["max_steps"] = round(size["max_steps"] * min(breadth, 2 if rows < 10_000 else 1))
    if columns > 100:
        size |= {"bins": min(size["bins"], 16), "members": min(size["members"], max(1000 // columns, 1))}
        size["width"] = min(size["width"], 64)
    width = 16 * round(size["width"] / 16)
    train = {
        "batch_size": 8 * max(round(size["batch_size"] / breadth**0.5 / 8), 8 if rows > 100 else 4),
        "learning_rate": 0.016 if rows < 10_000 else 0.012,
        "weight_decay": 0.3 if rows < 10_000 else 0.1,
        "max_steps": size["max_steps"],
        "epoch_steps": math.ceil(size["max_steps"] / 4),
    }
    model = {
        "recipe": "tuned",
        "width": width,
        "dim_feedforward": 2 * width,
        "num_layers": size["num_layers"],
        "members": size["members"],
        "bins": size["bins"],
        "factors": 32 if rows < 1000 or columns > 32 else 16,
        "cells_per_example": round(3 * breadth**0.8),
    }
    return {"train": train, "model": model}


def series_defaults(cells: int) -> Defaults:
    size = interpolated(cells, CELLS, BY_CELLS)
    width = 16 * round(size["width"] / 16)
    train = {
        "batch_size": 32 * round(size["batch_size"] / 32),
        "learning_rate": 0.015,
        "weight_decay": 0.1,
        "max_steps": size["max_steps"],
        "epoch_steps": math.ceil(size["max_steps"] / 4),
    }
    model = {"recipe": "tuned", "width": width, "dim_feedforward": 2 * width, "num_layers": 2}
    return {"train": train, "model": model | {"members": size["members"], "neighbours": 4}}
