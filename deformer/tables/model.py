"""The fitted model of a user's table: frames in and frames out, in the table's own units."""

import copy
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import pydantic
import torch

from deformer import storage
from deformer.deformer import Model
from deformer.distributions import Places
from deformer.errors import DeformerError
from deformer.files import write_json
from deformer.inference import Predictor
from deformer.scales import Scale
from deformer.settings import Reading, Section, find_job_file
from deformer.tables.columns import Cells, Column, new_frame
from deformer.tables.limits import check_copies
from deformer.tables.summary import summary
from deformer.tables.writing import as_text
from deformer.training.checkpoints import RESULTS
from deformer.tuned_mixed import TunedMixed

Estimate = Literal["median", "mean"]
DRAW = "draw"


class Description(Section):
    """What `model.json` holds under `table`."""

    columns: tuple[Column, ...]
    numeric: tuple[str, ...] = ()  # These two overrides also apply to the tables that are read later.
    missing: tuple[str, ...] | None = None
    imputer: dict[str, Any] = pydantic.Field(default={})  # A saved DEformerImputer's parameters.
    named: bool = True  # Whether the columns that it was fitted on had names.


def to_places(scales: Sequence[Scale], values: np.ndarray) -> np.ndarray:
    places = np.empty(values.shape, np.float32)
    for index, scale in enumerate(scales):
        places[:, index] = scale.places(values[:, index])
    return places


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


class TableModel:
    """`x` names the fitted columns (a frame, a dict, a row as a Series) or has them in order (an array)."""

    def __init__(self, model: Model, results: dict[str, Any]) -> None:
        assert isinstance(model, TunedMixed)
        self.model, self.results = model.eval(), results
        self.spec, self.scales = model.spec, model.spec.scales
        self.description = Description.model_validate(model.spec.table)
        self.columns = tuple(_with_spans(self.description.columns, self.scales))
        self.modelled = [column for column in self.columns if column.modelled]
        self.reading = Reading(numeric=self.description.numeric, missing=self.description.missing)
        if [len(column.levels) for column in self.modelled] != [scale.levels for scale in self.scales]:
            raise DeformerError("the columns are not those of the weights")

    @classmethod
    def load(cls, folder: Path, model: Model | None = None) -> Self:
        """`model` is the folder's, if that has been read already."""
        model, results = model or storage.load(folder).model, folder / RESULTS
        if not model.spec.table:
            raise DeformerError(
                f"{folder} holds a benchmark's model, not one that was fitted to a table in a file"
            )
        try:
            return cls(model, json.loads(results.read_bytes()) if results.exists() else {})
        except (pydantic.ValidationError, DeformerError, json.JSONDecodeError):
            raise DeformerError(
                f"{folder} is damaged: its {storage.SPEC} or {RESULTS} is not whole"
            ) from None

    def save(self, folder: Path, **described: Any) -> None:
        """This replaces a table's model that was saved in the same way, and no other."""
        if (saved := storage.read_model(folder)) and (find_job_file(folder).exists() or not saved[0].table):
            raise DeformerError(f"{folder} holds a job's model, which would be lost: choose another folder")
        table = self.description.model_copy(update=described).model_dump(mode="json")
        storage.save(folder, self.model, self.spec.model_copy(update={"table": table}))
        write_json(folder / RESULTS, self.results)

    def report(self) -> str:
        """How each column was read, and its held-out error beside that of its median or mode."""
        return summary(self.columns, self.results.get("test", {}).get("columns", {}))

    def read(self, x: Any, partial: bool = False) -> Cells:
        if isinstance(x, Cells):
            return x
        if isinstance(x, pd.Series) and not x.index.equals(pd.RangeIndex(len(x))):
            x = x.to_dict()
        if isinstance(x, dict):
            x = pd.DataFrame(x if any(map(pd.api.types.is_list_like, x.values())) else [x])
        frame = as_frame(x)
        if not isinstance(x, pd.DataFrame):
            if frame.shape[1] != len(self.columns):
                raise DeformerError(
                    f"the array has {frame.shape[1]} columns, and the model {len(self.columns)}"
                )
            frame.columns = pd.Index([column.name for column in self.columns])
        return Cells(frame, self.columns, self.reading, partial)

    def impute(
        self,
        x: Any,
        *,
        estimate: Estimate = "median",
        interval: float | None = None,
        draws: int | None = None,
        seed: int | None = None,
    ) -> pd.DataFrame:
        """Fill each gap with its median or mean given the rest of its row, or with its likeliest level.

        `interval` adds NAME_low and NAME_high after each column of numbers or dates. `draws` returns that
        many joint completions instead, one after another, numbered from 1 in a first column `draw`.
        """
        check_request(estimate, interval, draws)
        cells = self.read(x)
        check_room(cells, interval, draws)
        if draws is not None:
            rows = np.tile(np.arange(len(cells.values)), draws)
            filled = cells.filled(self.drawn(cells.values[rows], seed), rows)
            filled.insert(0, DRAW, np.arange(1, draws + 1).repeat(len(cells.values)))
            return filled
        levels = [] if interval is None else [(1 - interval) / 2, (1 + interval) / 2]
        point, *ends = self.estimates(cells.values, cells.gaps, [estimate, *levels])
        filled = cells.filled(point)
        for suffix, values in zip(("high", "low"), reversed(ends), strict=False):
            end = cells.filled(values)
            for name in _quantities(cells):
                filled.insert(list(filled.columns).index(name) + 1, f"{name}_{suffix}", end[name].array)
        return filled

    def estimates(
        self, values: np.ndarray, gaps: np.ndarray, wanted: Sequence[Estimate | float]
    ) -> np.ndarray:
        """(wanted, rows, columns), NaN outside `gaps`. A number asks for that quantile."""
        result, rows = np.full((len(wanted), *values.shape), np.nan), np.flatnonzero(gaps.any(1))
        for batch in self._batches(rows, int(gaps.sum()) // max(len(rows), 1) + 1):
            row, column = gaps[batch].nonzero()
            predicted = self._predict(to_places(self.scales, values[batch]), row, column)
            for each, statistic in zip(result, wanted, strict=True):
                each[batch[row], column] = self.model.point(predicted, column, statistic)
        return result

    def sample(self, n: int, *, given: Any = None, seed: int | None = None) -> pd.DataFrame:
        """`n` new rows; or `n` for each row of `given`, which may hold any of the columns, and gaps."""
        cells = None if given is None else self.read(given, partial=True)
        check_copies(n, len(cells.values) if cells else 1, len(self.columns))
        if cells is None:
            return new_frame(self.columns, self.drawn(np.full((n, len(self.scales)), np.nan), seed))
        rows = np.arange(len(cells.values)).repeat(n)
        return cells.completed(self.drawn(cells.values[rows], seed), rows)

    def log_prob(self, x: Any, order: Any = None) -> np.ndarray:
        """Each row's log-likelihood in nats, as a density in the columns' units. Gaps are marginalised out.

        `order` is a permutation of the modelled columns, or one for each row.
        """
        values = self.read(x).values
        # In float32 the last digits depend on a row's place in its batch, which scikit-learn forbids.
        model, count = copy.deepcopy(self.model).double(), len(self.scales)
        predictor = Predictor(model, "float32", model.batch_size(count, count))
        log_probs = predictor.cell_log_probs(to_places(self.scales, values), order).double().sum(1).numpy()
        slopes = (scale.log_slopes(cells) for scale, cells in zip(self.scales, values.T, strict=True))
        return log_probs + sum(np.nan_to_num(slope) for slope in slopes)

    def score(self, x: Any) -> pd.DataFrame:
        """Each row's log-likelihood, and the cell that is most surprising given all its other cells."""
        cells = self.read(x)
        values, count = cells.values, len(self.scales)
        surprise, expected = np.full(values.shape, -np.inf), np.full(values.shape, np.nan)
        for batch in self._batches(np.arange(len(values)), count, count):
            places = to_places(self.scales, values[batch])
            row, column = (~np.isnan(places)).nonzero()
            others, each = places[row], np.arange(len(row))
            others[each, column] = np.nan
            if len(row):
                predicted = self._predict(others, each, column)
                surprise[batch[row], column] = predicted.surprise(torch.from_numpy(places[row, column]))
                expected[batch[row], column] = self.model.point(predicted, column, "median")
        for index, scale in enumerate(self.scales):
            surprise[:, index] += np.nan_to_num(scale.depths(values[:, index]))
        # A level that the model has never seen is the greatest surprise, though it adds no likelihood.
        surprise[np.isnan(values) & ~cells.gaps] = np.inf
        worst, has_cells = surprise.argmax(1), surprise.max(1) > -np.inf
        found = np.full((3, len(values)), None)
        for index, column_ in enumerate(self.modelled):
            if len(rows := np.flatnonzero((worst == index) & has_cells)):
                name = cells.names[column_.name]
                pair = cells.frame[name].iloc[rows], cells.spell(column_.name, expected[rows, index])
                found[0, rows] = name
                found[1:, rows] = [[text or None for text in as_text(each).to_pylist()] for each in pair]
        names = ("surprising_column", "surprising_value", "expected_value")
        texts = {name: pd.array(each, "str") for name, each in zip(names, found, strict=True)}
        return pd.DataFrame({"log_likelihood": self.log_prob(cells)} | texts, cells.frame.index)

    def drawn(self, values: np.ndarray, seed: int | None) -> np.ndarray:
        places, gaps = to_places(self.scales, values), np.isnan(values).sum(1)
        # A batch takes as many passes as its emptiest row has gaps, so like rows go together.
        rows = gaps.argsort(kind="stable")[(gaps == 0).sum() :]
        predictor = Predictor(self.model, "float32", self.model.batch_size(1))
        places[rows] = predictor.impute(places[rows], draws=1, seed=seed)[0].numpy()
        drawn = [scale.values(each.astype(float)) for scale, each in zip(self.scales, places.T, strict=True)]
        return np.stack(drawn, axis=1)

    def _predict(self, places: np.ndarray, row: np.ndarray, column: np.ndarray) -> Places:
        with torch.no_grad():
            arguments = (torch.from_numpy(each).to(self.model.device) for each in (places, row, column))
            return Places(self.model.predict(*arguments).shares.cpu())

    def _batches(self, rows: np.ndarray, cells: int, contexts: int = 1) -> Iterator[np.ndarray]:
        size = self.model.batch_size(cells, contexts)
        return (rows[start : start + size] for start in range(0, len(rows), size))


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
    added = [f"{name}_{end}" for name in _quantities(cells) for end in ("low", "high")] if interval else []
    if draws:
        check_copies(draws, *cells.frame.shape)
        added.append(DRAW)
    for name in cells.frame.columns.intersection(added) if added else ():
        raise DeformerError(f"the table already has a column {name!r}, which the output needs: rename it")


def _quantities(cells: Cells) -> list[str]:
    return [cells.names[column.name] for column in cells.columns if column.modelled and not column.levels]
