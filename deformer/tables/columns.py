"""A frame as numbers, through fitted columns, and numbers as cells again."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray
from pandas.api.types import pandas_dtype

from deformer.errors import DeformerError
from deformer.settings import Reading
from deformer.tables.dates import DAY, ISO, Calendar
from deformer.tables.kinds import (
    Column,
    infer_columns,
    listed,
    measure,
    number_gaps,
    quantity,
    stray_word,
    text_gaps,
)
from deformer.tables.numerals import Numerals, decimals
from deformer.tables.parsing import SOURCE, Objects, Parsed, Parser, check_finite, parse_typed
from deformer.tables.spellings import Spellings, label, loose, match_names, tidy

__all__ = ["Cells", "Column", "infer_columns", "new_frame", "typed_frame"]


class Cells:
    """One frame, read through fitted columns.

    `values` has a column for each modelled one: numbers, seconds or level indices, and NaN for a gap or an
    unseen category. `gaps` marks the cells to fill. `names` gives the frame's name for each fitted column.
    """

    def __init__(
        self, frame: pd.DataFrame, columns: Sequence[Column], reading: Reading, partial: bool = False
    ) -> None:
        self.names = match_names((column.name for column in columns), frame.columns)
        wanted = [column for column in columns if column.modelled or column.kind == "constant"]
        if absent := [column for column in wanted if column.name not in self.names]:
            if partial:
                frame = _with_empty(frame, absent)
                self.names |= {column.name: column.name for column in absent}
            elif needed := [column.name for column in absent if column.modelled]:
                raise DeformerError(
                    f"the table lacks {listed(needed)}, which the model was fitted on; "
                    f"its columns are {listed(list(frame.columns), 100)}"
                )
        self.frame = frame
        self.notes: list[str] = []
        self._modelled = {column.name: i for i, column in enumerate(c for c in columns if c.modelled)}
        self.values = np.empty((len(frame), len(self._modelled)))
        self.gaps = np.empty(self.values.shape, bool)
        self._spellers: dict[str, _Quantities | _Labels] = {}
        self._constant_gaps: dict[str, np.ndarray] = {}

        parser, gaps_in_text = Parser(frame, reading), set(text_gaps(columns, reading))
        # Numbers first: their spellings of a gap decide those of the labels.
        for column in sorted((c for c in wanted if c.name in self.names), key=lambda c: bool(c.levels)):
            series = frame[self.names[column.name]]
            if column.levels:
                parsed = self._read_labels(column, series, gaps_in_text)
            else:
                parsed = self._read_quantities(column, series, parser)
                gaps_in_text.update(parsed.missing)
            if column.modelled:
                self.values[:, self._modelled[column.name]] = parsed.values
                self.gaps[:, self._modelled[column.name]] = parsed.gaps
            else:
                self._constant_gaps[column.name] = parsed.gaps
        self.notes += [
            f"column {column.name!r} had no values to learn from, so it cannot be learned or filled"
            for column in columns
            if column.kind == "empty" and column.name in self.names
        ]

    def _read_quantities(self, column: Column, series: pd.Series, parser: Parser) -> Parsed:
        name, missing = str(series.name), number_gaps(parser.reading).union(column.missing)
        dtype: Any = series.dtype
        if not (parsed := parse_typed(series, missing)):
            cells = Spellings(series, missing)
            if column.clock:
                parsed = parser.times(name, cells, column.format, column.modelled)
            else:
                parsed = parser.numbers(name, cells, column.format)
            if not cells.cells:
                parsed.notation = _fitted_notation(column, parsed, dtype)
        if (parsed.clock == "date", bool(parsed.clock)) != (column.clock == "date", bool(column.clock)):
            if parsed.gaps.all() and not parsed.notation:
                dtype = _dtype(column)  # A column of NaN alone is float by default.
            elif not parsed.gaps.all():
                parsed.values[:] = np.nan
        self._spellers[column.name] = _Quantities(column, dtype, parsed.notation, parsed.padding)
        if not column.modelled:
            return parsed
        check_finite(name, parsed.values)
        unit = parsed.notation.unit if isinstance(parsed.notation, Numerals) else ""
        if unit and column.unit and unit != column.unit:
            raise DeformerError(f"column {name!r} is in {unit}, but the model was fitted on {column.unit}")
        if (words := parsed.words).any():
            where = f"{label(series.iloc[words.argmax()])[:60]!r} in data row {words.argmax() + 1}"
            if not match_names(parser.reading.numeric, [column.name]):
                things = f"{column.clock or 'number'}s"
                raise stray_word(name, where, things, "or fit again with --categorical for the column")
            self.notes.append(f"column {name!r}: words stay as written and count as unknown, such as {where}")
        return parsed

    def _read_labels(self, column: Column, series: pd.Series, missing: set[str]) -> Parsed:
        cells = Spellings(series, missing.union(column.missing).difference(column.levels))
        indices = _level_indices(column.levels, cells.text)
        unseen = [text for text, index in zip(cells.text, indices, strict=True) if index is None]
        if unseen and column.modelled:
            self.notes.append(
                f"column {series.name!r}: the model has no level for {listed(unseen)}; "
                "such cells stay as written and count as unknown"
            )
        self._spellers[column.name] = _Labels(column, series.dtype, cells, indices)
        return Parsed(cells.by_row(np.array(indices, float)), cells.codes < 0, ())

    def filled(self, values: np.ndarray, rows: np.ndarray | None = None) -> pd.DataFrame:
        """A copy of the frame, or of its `rows`, with the gaps taken from `values`. NaN leaves a gap."""
        frame = self.frame.copy() if rows is None else self.frame.take(rows)
        chosen = slice(None) if rows is None else rows
        for name, speller in self._spellers.items():
            if (index := self._modelled.get(name)) is None:
                gaps = self._constant_gaps[name][chosen]
                fills = np.full(gaps.sum(), speller.column.value or 0.0)
            else:
                gaps = self.gaps[chosen, index] & ~np.isnan(values[:, index])
                fills = values[gaps, index].astype(np.float64)
            if len(fills):
                cells = _replace(frame[self.names[name]].array, gaps, speller.spell(fills))
                frame[self.names[name]] = pd.Series(cells, frame.index, cells.dtype, copy=False)
        return frame

    def spell(self, name: str, values: np.ndarray) -> pd.Series:
        """Values of a number or date column as this frame writes them, with a RangeIndex."""
        speller = self._spellers[name if name in self._spellers else match_names([name], self.names)[name]]
        if isinstance(speller, _Quantities) and speller.dtype.kind in "biu" and speller.column.step != 1:
            speller = _Quantities(speller.column, np.dtype(float))
        values = np.asarray(values, np.float64)
        cells = _with_gaps(speller.spell(values[~np.isnan(values)]), np.isnan(values))
        return pd.Series(cells, dtype=cells.dtype, name=name)


def new_frame(columns: Sequence[Column], values: np.ndarray) -> pd.DataFrame:
    """Rows made from `values` alone. Columns that are neither modelled nor constant stay empty."""
    modelled, series = iter(np.asarray(values, np.float64).T), {}
    for column in columns:
        if column.modelled:
            cells = _typed(column, next(modelled))
        elif column.kind == "constant":
            cells = _typed(column, np.full(len(values), column.value or 0.0))
        else:
            cells = _with_gaps(pd.array([], _dtype(column)), np.ones(len(values), bool))
        series[column.name] = pd.Series(cells, dtype=cells.dtype)
    return pd.DataFrame(series, pd.RangeIndex(len(values)))


def typed_frame(frame: pd.DataFrame, reading: Reading) -> pd.DataFrame:
    """With a text file's numbers and dates as such, for the formats that have types."""
    frame, parser = frame.copy(), Parser(frame, reading)
    for name in frame.columns.difference([*reading.categorical, *reading.ignore]):
        # A column that cannot be read safely stays the text that it is.
        with suppress(DeformerError):
            if parsed := measure(frame[name], parser, forced=False):
                check_finite(name, parsed.values)
                cells = _typed(quantity(frame[name], parsed), parsed.values)
                frame[name] = pd.Series(cells, frame.index, cells.dtype)
    return frame


@dataclass
class _Quantities:
    """Writes numbers or seconds as the cells of one column."""

    column: Column
    dtype: Any
    notation: Numerals | Calendar | Objects | None = None
    padding: str = ""

    def spell(self, values: np.ndarray) -> ExtensionArray:
        step = self.column.step
        if step:
            values = (values / step).round() * step if step >= 1 else values.round(decimals(step))
        if self.column.clock == "time":
            values = values.clip(0, DAY - (step or 1e-6))
        values = values + 0.0  # No minus zero.
        if self.notation is None and self.dtype.kind != "O":
            return _cast(values, self.dtype)
        notation = self.notation or Objects(None, self.column.clock)
        distinct, inverse = np.unique(values, return_inverse=True)
        cells = [notation.write(value, step) for value in distinct.tolist()]
        if isinstance(notation, Objects):
            return _objects(cells).take(inverse)
        return pd.array([self.padding + cell for cell in cells], "str").take(inverse)


class _Labels:
    """Writes level indices as the cells of one column."""

    def __init__(self, column: Column, dtype: Any, cells: Spellings, indices: list[int | None]) -> None:
        self.column, self.dtype, self.padding = column, dtype, cells.padding()
        by_count = np.argsort(-cells.counts, kind="stable")[::-1]
        self.own = {index: cells.cells[cell] for cell in by_count if (index := indices[cell]) is not None}

    def spell(self, values: np.ndarray) -> ExtensionArray:
        distinct, inverse = np.unique(_indices(values, self.column), return_inverse=True)
        dtype = self.dtype.categories.dtype if isinstance(self.dtype, pd.CategoricalDtype) else self.dtype
        cells = [self.own[i] if i in self.own else self._new(self.column.levels[i], dtype) for i in distinct]
        return _objects(cells).take(inverse)

    def _new(self, level: str, dtype: Any) -> Any:
        """A level that the frame does not have, in the manner of those that it has."""
        example = next(iter(self.own.values()), None)
        if isinstance(example, str) or _holds_text(dtype):
            pairs = [(self.column.levels[index], cell.strip()) for index, cell in self.own.items()]
            for manner in (str, str.upper, str.lower, str.title, "{}.".format):
                if all(manner(fitted) == cell for fitted, cell in pairs):
                    return self.padding + manner(level)
            return self.padding + level
        like = _dtype(self.column) if example is None else pd.Series([example]).dtype
        return _parse_levels([level], like)[0]


def _level_indices(levels: Sequence[str], texts: list[str]) -> list[int | None]:
    exact = {level: index for index, level in enumerate(levels)}
    indices = [exact.get(text) for text in texts]
    for key in (tidy, loose):
        if None in indices:
            near = {key(level): index for level, index in reversed(exact.items())}
            indices = [near.get(key(t)) if i is None else i for t, i in zip(texts, indices, strict=True)]
    return indices


def _indices(values: np.ndarray, column: Column) -> np.ndarray:
    return values.round().clip(0, len(column.levels) - 1).astype(int)


def _fitted_notation(column: Column, parsed: Parsed, dtype: Any) -> Numerals | Calendar | Objects:
    """For a column with no cell to imitate."""
    if not _holds_text(dtype) and not (column.clock and column.format):
        return Objects(None, column.clock)
    if column.clock:
        form = "%Y-%m-%d" if column.step == DAY and column.clock == "date" else ISO[column.clock]
        return Calendar(column.format or form + ".%f" * (column.step < 1))
    mark = parsed.notation.mark if isinstance(parsed.notation, Numerals) else "."
    before = len(column.unit) > 0 and column.unit[-1] in "$£¥" + "€" * (mark == ".")
    example = f"{column.unit}1" if before else f"1{' ' * (column.unit != '%')}{column.unit}"
    return Numerals.of([example.strip()], mark)


def _holds_text(dtype: Any) -> bool:
    return isinstance(dtype, pd.StringDtype) or dtype.kind == "U"


def _with_empty(frame: pd.DataFrame, columns: Sequence[Column]) -> pd.DataFrame:
    gaps, is_text = np.full(len(frame), np.nan), frame.attrs.get(SOURCE) == "text"
    added = {column.name: pd.array(gaps, "str") if is_text else _typed(column, gaps) for column in columns}
    return pd.concat([frame, pd.DataFrame(added, frame.index)], axis=1)


def _dtype(column: Column) -> Any:
    """The fitted dtype, or for a column that was text, the dtype of what it held."""
    try:
        dtype = pandas_dtype(column.dtype)
    except (TypeError, NotImplementedError):  # pandas cannot read the name of every dtype back.
        dtype = np.dtype(object)
    if dtype.kind in "biufmM" or not (column.modelled or column.kind == "constant"):
        return dtype
    if column.levels:
        is_boolean = {level.casefold() for level in column.levels} <= {"true", "false"}
        return np.dtype(bool) if is_boolean and column.categories is None else dtype
    by_clock = {"date": "M8[us]", "duration": "m8[us]", "time": "O", None: "i8" if column.step == 1 else "f8"}
    return np.dtype(by_clock[column.clock])


def _typed(column: Column, values: np.ndarray) -> ExtensionArray:
    gaps, dtype = np.isnan(values), _dtype(column)
    values = values[~gaps]
    if column.levels and column.categories is not None:
        categories = pd.Index(_parse_levels(column.categories, dtype))
        codes = np.array([column.categories.index(level) for level in column.levels])
        cells: Any = pd.Categorical.from_codes(codes[_indices(values, column)], categories, column.ordered)
    elif column.levels:
        cells = _parse_levels(column.levels, dtype).take(_indices(values, column))
    else:
        if dtype.kind == "i" and (np.abs(values) >= 2.0**63).any():
            dtype = np.dtype(float)
        cells = _Quantities(column, dtype).spell(values)
    return _with_gaps(cells, gaps)


def _parse_levels(levels: Sequence[str], dtype: Any) -> ExtensionArray:
    with suppress(ValueError, TypeError):
        if dtype.kind == "b":
            return pd.array([["0", "1"].index(loose(level)) == 1 for level in levels], dtype)
        if dtype.kind in "iuf":
            return pd.array([float(level) if dtype.kind == "f" else int(level) for level in levels], dtype)
        return pd.array(list(levels), dtype)
    return pd.array(list(levels), "str")


def _cast(values: np.ndarray, dtype: Any) -> ExtensionArray:
    if dtype.kind in "mM":
        micro = (values * 1e6).round().astype(np.int64).view(f"{dtype.kind}8[us]")
        times: Any = pd.array(micro)
        if zone := getattr(getattr(dtype, "pyarrow_dtype", dtype), "tz", None):
            times = times.tz_localize("UTC").tz_convert(zone)
        return pd.Series(times).astype(dtype).array
    if dtype.kind in "iu":
        limits = np.iinfo(getattr(dtype, "numpy_dtype", dtype))
        values = values.round().clip(limits.min, np.nextafter(limits.max + 1.0, 0)).astype(limits.dtype)
    return pd.array(values.round() > 0 if dtype.kind == "b" else values, dtype)


def _objects(cells: list[Any]) -> ExtensionArray:
    return pd.arrays.NumpyExtensionArray(np.fromiter(cells, object, len(cells)))


def _with_gaps(cells: ExtensionArray, gaps: np.ndarray) -> ExtensionArray:
    if not gaps.any():
        return cells
    if isinstance(cells, pd.arrays.NumpyExtensionArray) and cells.dtype.kind in "biu":
        cells = pd.array(cells.to_numpy())  # The nullable dtype of the same width.
    return cells.take(np.where(gaps, -1, (~gaps).cumsum() - 1), allow_fill=True)


def _replace(cells: Any, gaps: np.ndarray, fills: ExtensionArray) -> ExtensionArray:
    """A copy of `cells` with its gaps filled. It keeps its dtype if that can hold the fills."""
    if isinstance(cells, pd.Categorical):
        cells = cells.add_categories([cell for cell in fills.unique() if cell not in cells.categories])
        fills = pd.Categorical(np.asarray(fills), dtype=cells.dtype)
    elif fills.dtype != cells.dtype and not pd.api.types.is_object_dtype(cells):
        typed = fills if fills.dtype.kind != "O" else pd.Series(np.asarray(fills)).infer_objects().array
        kinds = {typed.dtype.kind, cells.dtype.kind}
        if len(kinds) == 1 or kinds <= set("iuf") or kinds <= set("OU"):
            fills = pd.array(typed, cells.dtype)
        elif gaps.all():  # A column of NaN alone is float by default, whatever it stands for.
            return typed
        else:
            cells = _objects(list(cells))
    cells = cells.copy()
    cells[gaps] = np.asarray(fills, object) if pd.api.types.is_object_dtype(cells) else fills
    return cells
