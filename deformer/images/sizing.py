"""The default job for a set of images. Budgets are in steps, so that a seed fixes the result."""

import math

from deformer.fitting import interpolated
from deformer.settings import Defaults

# What suits sets of these many values in all. Sizes between them are interpolated.
VALUES = [10_000, 100_000, 1_000_000, 10_000_000, 50_000_000]
BY_VALUES = {
    "max_steps": [100, 800, 1800, 3000, 4000],
    "batch_size": [16, 16, 32, 40, 48],
    "width": [64, 64, 96, 128, 160],
    "num_layers": [2, 2, 3, 3, 3],
}
SCORED_VALUES = 150_000  # In a validation, and in each order of the test.
MAX_HELD_OUT = 1000


def defaults_for(images: int, shape: tuple[int, ...], levels: int) -> Defaults:
    cells = math.prod(shape)
    size = interpolated(images * cells, VALUES, BY_VALUES)
    held_out = min(max(images // 10, 1), MAX_HELD_OUT)
    width, batch = 32 * round(size["width"] / 32), 8 * round(size["batch_size"] / 8)
    radius = 2 if len(shape) == 3 else 3 if levels > 2 else 6  # The less a pixel says, the more are needed.
    train = {
        "train_prop": (images - held_out + 0.5) / images,
        "batch_size": batch,
        "learning_rate": 0.01 if levels > 2 else 0.006,
        "weight_decay": 0.05,
        "max_steps": size["max_steps"],
        "epoch_steps": math.ceil(size["max_steps"] / 5),
        "eval_examples": SCORED_VALUES // cells,
        "eval_precision": "auto",
    }
    model = {
        "recipe": "tuned",
        "anchored": levels > 2,
        "width": width,
        "dim_feedforward": 5 * width // 2,
        "num_layers": size["num_layers"],
        "neighbours": min(radius, max(max(shape[-2:]) // 4, 1)),
        "cells_per_example": 48,
    }
    return {"train": train, "model": model}
