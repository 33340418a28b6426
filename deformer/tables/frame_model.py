"""What the models of a user's table and series share: frames in and frames out, in the data's own units."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import pydantic

from deformer.errors import DeformerError
from deformer.files import RESULTS, write_json
from deformer.fitting import save_fitted
from deformer.models import Model
from deformer.scales import Scale
from deformer.schema import Section
from deformer.settings import Reading
from deformer.tables.columns import Cells, Column
from deformer.tables.limits import check_copies
from deformer.tables.summary import summary
from deformer.tables.writing import as_text

Estimate = Literal["median", "mean"]
DRAW = "draw"


class Description(Section):
    """What `model.json` holds under `table`."""

    columns: tuple[Column, ...]
    numeric: tuple[str, ...] = ()  # These two overrides also apply to the tables that are read later.
    missing: tuple[str, ...] | None = None
    imputer: dict[str, Any] = pydantic.Field(default={})  # A saved DEformerImputer's parameters.
    named: bool = True  # Whether the columns that it was fitted on had names.


def as_frame(x: Any) -> pd.DataFrame:
    """With names that are text. Columns without names are x0, x1, ..., as in a file without a header."""
    frame = x if isinstance(x, pd.DataFrame) else pd.DataFrame(np.atleast_2d(np.asarray(x)))
    if isinstance(frame.columns.dtype, pd.StringDtype):
        return frame
    return frame.set_axis([f"x{n}" if isinstance(n, int) else str(n) for n in frame.columns], axis=1)


def _with_spans(columns: Sequence[Column], scales: Sequence[Scale]) -> Iterator[Column]:
    spans = ((scale.low, scale.high) for scale in scales if not scale.levels)
    for column in columns:
        constant = None if column.value is None else (column.value, column.value)
        is_scaled = column.modelled and not column.levels
        yield column.model_copy(update={"span": next(spans, None) if is_scaled else constant})


class FrameModel(ABC):
    """`x` names the fitted columns (a frame, a dict, a row as a Series) or has them in order (an array)."""

    description: Description
    baseline: str  # What the report compares with.

    def __init__(self, model: Model, results: dict[str, Any], description: Description) -> None:
        self.model, self.results, self.description = model.eval(), results, description
        self.spec, self.scales = model.spec, model.spec.scales
        self.columns = tuple(_with_spans(description.columns, self.scales))
        self.modelled = [column for column in self.columns if column.modelled]
        self.names = [column.name for column in self.columns]  # Of the frame that it was fitted on.
        self.reading = Reading(numeric=description.numeric, missing=description.missing)
        if [len(column.levels) for column in self.modelled] != [scale.levels for scale in self.scales]:
            raise DeformerError("the columns are not those of the weights")

    @abstractmethod
    def cells(self, frame: pd.DataFrame, reading: Reading, partial: bool = False) -> Cells: ...

    @abstractmethod
    def estimates(self, cells: Cells, wanted: Sequence[Estimate | float]) -> np.ndarray:
        """(wanted, rows, columns), NaN outside the gaps. A number asks for that quantile."""

    @abstractmethod
    def drawn(self, cells: Cells, copies: int, seed: int | None) -> np.ndarray:
        """(copies, rows, columns): completions, with their gaps drawn jointly."""

    @abstractmethod
    def scores(self, cells: Cells) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`log_prob`; each cell's surprise given all the others, or -inf; and the fill that each row's
        most surprising cell would get, if no other's."""

    @abstractmethod
    def log_prob(self, x: Any) -> np.ndarray: ...

    @abstractmethod
    def sample(self, n: int, *, given: Any = None, seed: int | None = None) -> pd.DataFrame: ...

    def save(self, folder: Path, **described: Any) -> None:
        """This replaces a table's model that was saved in the same way, and no other."""
        table = self.description.model_copy(update=described).model_dump(mode="json")
        save_fitted(folder, self.model, self.spec.model_copy(update={"table": table}))
        write_json(folder / RESULTS, self.results)

    def report(self) -> str:
        """How each column was read, and its held-out error beside that of a plain guess."""
        return summary(self.columns, self.results.get("test", {}).get("columns", {}), self.baseline)

    def read(self, x: Any, partial: bool = False) -> Cells:
        if isinstance(x, Cells):
            return x
        if isinstance(x, pd.Series) and not x.index.equals(pd.RangeIndex(len(x))):
            x = x.to_dict()
        if isinstance(x, dict):
            x = pd.DataFrame(x if any(map(pd.api.types.is_list_like, x.values())) else [x])
        frame = as_frame(x)
        if not isinstance(x, pd.DataFrame):
            if frame.shape[1] != len(self.names):
                raise DeformerError(
                    f"the array has {frame.shape[1]} columns, and the model {len(self.names)}"
                )
            frame.columns = pd.Index(self.names)
        return self.cells(frame, self.reading, partial)

    def impute(
        self,
        x: Any,
        *,
        estimate: Estimate = "median",
        interval: float | None = None,
        draws: int | None = None,
        seed: int | None = None,
    ) -> pd.DataFrame:
        """Fill each gap with its median or mean given all that is known, or with its likeliest level.

        `interval` adds NAME_low and NAME_high after each column of numbers or dates. `draws` returns that
        many joint completions instead, one after another, numbered from 1 in a first column `draw`.
        """
        check_request(estimate, interval, draws)
        cells = self.read(x)
        check_room(cells, interval, draws)
        if draws is not None:
            return numbered(cells.copies(self.drawn(cells, draws, seed)), draws)
        levels = [] if interval is None else [(1 - interval) / 2, (1 + interval) / 2]
        point, *ends = self.estimates(cells, [estimate, *levels])
        filled = cells.filled(point)
        for suffix, values in zip(("high", "low"), reversed(ends), strict=False):
            end = cells.filled(values)
            for name in cells.quantities():
                filled.insert(list(filled.columns).index(name) + 1, f"{name}_{suffix}", end[name].array)
        return filled

    def score(self, x: Any) -> pd.DataFrame:
        """Each row's log-likelihood, and the cell that is most surprising given all the other cells."""
        cells = self.read(x)
        log_probs, surprise, expected = self.scores(cells)
        # A level that the model has never seen is the greatest surprise, though it adds no likelihood.
        surprise[cells.unseen] = np.inf
        row, worst = cells.greatest(surprise)
        found = np.full((3, len(row)), None)
        for index, column in enumerate(self.modelled):
            if (own := (worst == index) & (surprise[row, index] > -np.inf)).any():
                name = cells.names[column.name]
                pair = cells.frame[name].iloc[row[own]], cells.spell(column.name, expected[row[own], index])
                found[0, own] = name
                found[1:, own] = [[text or None for text in as_text(each).to_pylist()] for each in pair]
        names = ("surprising_column", "surprising_value", "expected_value")
        texts = {name: pd.array(each, "str") for name, each in zip(names, found, strict=True)}
        return pd.DataFrame({"log_likelihood": log_probs} | texts, cells.source.index)


def check_request(estimate: str, interval: float | None, draws: int | None) -> None:
    if estimate not in ("median", "mean"):
        raise DeformerError(f"the estimate is median or mean, not {estimate!r}")
    if interval is not None and not 0 < interval < 1:
        raise DeformerError(f"an interval lies between 0 and 1, such as 0.9; got {interval:g}")
    if draws is not None and draws < 1:
        raise DeformerError(f"the number of draws is at least 1; got {draws}")
    if draws is not None and interval is not None:
        raise DeformerError("ask for draws or for an interval, not both")


def check_room(cells: Cells, interval: float | None, draws: int | None) -> None:
    """Whether the table can take the columns and rows that are asked for."""
    added = [f"{name}_{end}" for name in cells.quantities() for end in ("low", "high")] if interval else []
    if draws:
        check_copies(draws, *cells.frame.shape)
        added.append(DRAW)
    for name in cells.source.columns.intersection(added) if added else ():
        raise DeformerError(f"the table already has a column {name!r}, which the output needs: rename it")


def numbered(copies: pd.DataFrame, count: int) -> pd.DataFrame:
    copies.insert(0, DRAW, np.arange(1, count + 1).repeat(len(copies) // max(count, 1)))
    return copies
