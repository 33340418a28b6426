"""What `fit` prints: how each column was read, and how far its fills can be trusted."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from deformer.printing import aligned
from deformer.tables.columns import Column
from deformer.tables.dates import Calendar
from deformer.training.report import duration


def summary(columns: Sequence[Column], errors: dict[str, Any], baseline: str) -> str:
    rows: list[Sequence[str]] = [("column", "read as", "held-out error", baseline, "cells")]
    for column in columns:
        figures = ["", "", ""]
        if found := errors.get(column.name):
            figures = [_error(column, found["error"]), _error(column, found["baseline"]), str(found["cells"])]
        # A name is the user's text, and a terminal would obey its control characters.
        rows.append([*(repr(text)[1:-1] for text in (column.name, column.describe())), *figures])
    return aligned(rows, left=2)


def _error(column: Column, error: float) -> str:
    if column.levels:
        return f"{error:.1%} wrong"
    if column.hours_or_minutes:
        return Calendar("[h]:%M").write(error)
    if column.kind == "date":
        return duration(error)
    return (
        np.format_float_positional(error, 3, fractional=False, trim="-")
        if 1e-5 < error < 1e9
        else f"{error:.3g}"
    )
