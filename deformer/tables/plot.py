"""Observed against filled values, for the columns with the most gaps."""

from collections.abc import Sequence

import numpy as np
from matplotlib.figure import Figure

from deformer.plots import MAX_HISTOGRAMS, legend, panels
from deformer.tables.columns import Column

LEVELS, LETTERS = 12, 24  # As many as fit in a panel.


def observed_and_filled(columns: Sequence[Column], values: np.ndarray, gaps: np.ndarray) -> Figure:
    counts = gaps.sum(0)
    shown = np.sort(np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts), MAX_HISTOGRAMS) or 1])
    figure, all_axes = panels(len(shown), min(len(shown), 4), (3.4, 2.6))
    for index, axes in zip(shown, all_axes, strict=True):
        column, known = columns[index], ~np.isnan(values[:, index])
        cells = values[known, index]
        if column.clock == "date":
            cells = cells / 86400  # Matplotlib counts days since 1970.
            axes.xaxis_date()
        elif column.clock:
            cells = cells / 3600
            axes.set_xlabel("hours or minutes" if column.hours_or_minutes else "hours")
        if column.levels:
            names = [level[:LETTERS] for level in column.levels[:LEVELS]]
            edges = np.arange(len(names) + 1) - 0.5
            axes.set_xticks(range(len(names)), names, parse_math=False)
        else:
            edges = np.histogram_bin_edges(cells, 30)
        for label, part in (("observed", cells[~gaps[known, index]]), ("filled", cells[gaps[known, index]])):
            shares = np.histogram(part, edges)[0] / max(len(part), 1)
            axes.stairs(shares, edges, fill=True, alpha=0.5, label=label)
        axes.set_title(f"{column.name[:LETTERS]}: {counts[index]:,} filled", parse_math=False)
        axes.set_ylabel("share")
        axes.tick_params("x", labelrotation=45 if column.levels or column.clock == "date" else 0)
    legend(figure)
    return figure
