"""Numbers and level indices as cells: in the manner of a frame's column, or in their fitted type."""

import datetime as dt
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray
from pandas.api.types import pandas_dtype

from deformer.tables.dates import DAY, ISO, Calendar
from deformer.tables.identifiers import are_versions
from deformer.tables.kinds import Column, step_of
from deformer.tables.numerals import Numerals, decimals
from deformer.tables.parsing import Objects, Parsed, parse_typed
from deformer.tables.spellings import Spellings, label, loose, tidy

# By the names in `Column.types`: how a level becomes an object again, and an example of a quantity.
_RESTORE: dict[str, Callable[[str], Any]] = {
    "int": int,
    "float": float,
    "bool": "True".__eq__,
    "Decimal": Decimal,
    "date": dt.date.fromisoformat,
}
_EXAMPLES = {"Decimal": Decimal(), "date": dt.date.min}


@dataclass
class Quantities:
    """Writes numbers or seconds as the cells of one column."""

    column: Column
    dtype: Any
    notation: Numerals | Calendar | Objects | None = None
    padding: str = ""
    scale: float = 1  # 100 where the cells have 30 for a fitted 30%.

    def spell(self, values: np.ndarray) -> ExtensionArray:
        values, step = rounded(self.column, values), self.column.step * self.scale
        if self.scale != 1:
            values = (values * self.scale).round(decimals(step) if step else 15)
        if self.notation is None and self.dtype.kind != "O":
            return _cast(values, self.dtype)
        notation = self.notation or Objects(None, self.column.clock)
        distinct, inverse = np.unique(values, return_inverse=True)
        cells = [notation.write(value, step) for value in distinct.tolist()]
        if isinstance(notation, Objects):
            return _objects(cells).take(inverse)
        return pd.array([self.padding + cell for cell in cells], "str").take(inverse)


class Labels:
    """Writes level indices as the cells of one column."""

    def __init__(self, column: Column, dtype: Any, cells: Spellings, indices: list[int | None]) -> None:
        self.column, self.dtype, self.padding = column, dtype, cells.padding()
        by_count = np.argsort(-cells.counts, kind="stable")[::-1]
        self.own = {index: cells.cells[cell] for cell in by_count if (index := indices[cell]) is not None}
        if isinstance(dtype, pd.CategoricalDtype):  # Its categories may hold a level that its cells lack.
            unused = {label(category): category for category in dtype.categories}
            self.own = {i: unused[text] for i, text in enumerate(column.levels) if text in unused} | self.own

    def spell(self, values: np.ndarray) -> ExtensionArray:
        distinct, inverse = np.unique(_indices(values, self.column), return_inverse=True)
        dtype = self.dtype.categories.dtype if isinstance(self.dtype, pd.CategoricalDtype) else self.dtype
        cells = [self.own[i] if i in self.own else self._new(i, dtype) for i in distinct]
        return _objects(cells).take(inverse)

    def _new(self, index: int, dtype: Any) -> Any:
        """A level that the frame does not have, in the manner of those that it has."""
        level, example = self.column.levels[index], next(iter(self.own.values()), None)
        if self.column.types and self.column.types[index] != "str" and not _holds_text(dtype):
            return _restored(self.column)[index]
        if isinstance(example, str) or _holds_text(dtype):
            pairs = [(self.column.levels[i], str(cell).strip()) for i, cell in self.own.items()]
            for manner in (str, str.upper, str.lower, str.title, "{}.".format):
                if all(manner(fitted) == cell for fitted, cell in pairs):
                    return self.padding + manner(level)
            return self.padding + level
        like = dtype_of(self.column) if example is None else pd.Series([example]).dtype
        return _parse_levels([level], like)[0]


def rounded(column: Column, values: np.ndarray) -> np.ndarray:
    if step := column.step:
        values = (values / step).round() * step if step >= 1 else values.round(decimals(step))
    if column.clock == "time":
        values = values.clip(0, DAY - (step or 1e-6))
    return values + 0.0  # No minus zero.


def level_indices(levels: Sequence[str], texts: list[str]) -> list[int | None]:
    exact = {level: index for index, level in enumerate(levels)}
    indices = [exact.get(text) for text in texts]
    for key in (tidy,) if are_versions(levels) else (tidy, loose):
        if None in indices:
            near = {key(level): index for level, index in reversed(exact.items())}
            indices = [near.get(key(t)) if i is None else i for t, i in zip(texts, indices, strict=True)]
    return indices


def _indices(values: np.ndarray, column: Column) -> np.ndarray:
    return values.round().clip(0, len(column.levels) - 1).astype(int)


def fitted_notation(column: Column, parsed: Parsed, dtype: Any) -> Numerals | Calendar | Objects:
    """For a column with no cell to imitate."""
    if not _holds_text(dtype) and not (column.clock and column.format):
        return Objects(_EXAMPLES.get("".join(column.types)), column.clock)
    if column.clock:
        form = "%Y-%m-%d" if column.step == DAY and column.clock == "date" else ISO[column.clock]
        return Calendar(column.format or form + ".%f" * (column.step < 1))
    mark = parsed.notation.mark if isinstance(parsed.notation, Numerals) else "."
    before = len(column.unit) > 0 and column.unit[-1] in "$£¥" + "€" * (mark == ".")
    example = f"{column.unit}2" if before else f"2{' ' * (column.unit != '%')}{column.unit}"
    return Numerals.of([example.strip()], mark)


def _holds_text(dtype: Any) -> bool:
    return isinstance(dtype, pd.StringDtype) or dtype.kind == "U"


def dtype_of(column: Column) -> Any:
    """The fitted dtype, or for a column that was text, the dtype of what it held."""
    try:
        dtype = pandas_dtype(column.dtype)
    except (TypeError, NotImplementedError):  # pandas cannot read the name of every dtype back.
        dtype = np.dtype(object)
    if dtype.kind in "biufmM" or not (column.modelled or column.kind == "constant"):
        return dtype
    if column.hours_or_minutes:
        return pandas_dtype("str")
    if column.levels:
        is_boolean = {level.casefold() for level in column.levels} <= {"true", "false"}
        return np.dtype(bool) if is_boolean and column.categories is None else dtype
    by_clock = {"date": "M8[us]", "duration": "m8[us]", "time": "O", None: "i8" if column.step == 1 else "f8"}
    return np.dtype(by_clock[column.clock])


def typed(column: Column, values: np.ndarray) -> ExtensionArray:
    gaps, dtype = np.isnan(values), dtype_of(column)
    values = values[~gaps]
    if column.levels and column.categories is not None:
        categories = pd.Index(_parse_levels(column.categories, dtype))
        codes = np.array([column.categories.index(level) for level in column.levels])
        cells: Any = pd.Categorical.from_codes(codes[_indices(values, column)], categories, column.ordered)
    elif column.levels:
        is_mixed = column.types and dtype.kind == "O"
        cells = (_restored(column) if is_mixed else _parse_levels(column.levels, dtype)).take(
            _indices(values, column)
        )
    else:
        if dtype.kind == "i" and (np.abs(values) >= 2.0**63).any():
            dtype = np.dtype(float)
        notation = Calendar(column.format) if column.hours_or_minutes else None
        cells = Quantities(column, dtype, notation).spell(values)
    return with_gaps(cells, gaps)


def exact(column: Column, values: np.ndarray) -> ExtensionArray:
    """As `typed`, but with a finer step or a wider dtype if the column's own would change a value."""
    cells = typed(column, values)
    again = parse_typed(pd.Series(cells, dtype=cells.dtype), ())
    if not len(values) or (again and np.allclose(again.values, values, rtol=1e-15, atol=0)):
        return cells
    wider = {"step": step_of(values, column.clock), "dtype": column.dtype if column.clock else "str"}
    return typed(column.model_copy(update=wider), values)


def with_words(cells: ExtensionArray, where: np.ndarray, words: list[Any]) -> ExtensionArray:
    """With cells that the column's type may not hold."""
    if isinstance(cells, pd.Categorical):
        return replace(cells, where, _objects(words))
    return pd.Series(replace(_objects(list(cells)), where, _objects(words))).infer_objects().array


def _restored(column: Column) -> ExtensionArray:
    """The levels as the Python objects that they were."""
    pairs = zip(column.types, column.levels, strict=True)
    return _objects([_RESTORE.get(kind, str)(level) for kind, level in pairs])


def _parse_levels(levels: Sequence[str], dtype: Any) -> ExtensionArray:
    with suppress(ValueError, TypeError):
        if dtype.kind == "b":
            return pd.array([["0", "1"].index(loose(level)) == 1 for level in levels], dtype)
        if dtype.kind in "iuf":
            return pd.array([float(level) if dtype.kind == "f" else int(level) for level in levels], dtype)
        if isinstance(dtype, pd.IntervalDtype):
            ends = np.array([level[1:-1].split(", ") for level in levels]).astype(dtype.subtype)
            return pd.arrays.IntervalArray.from_arrays(ends[:, 0], ends[:, 1], dtype=dtype)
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


def with_gaps(cells: ExtensionArray, gaps: np.ndarray) -> ExtensionArray:
    if not gaps.any():
        return cells
    if isinstance(cells, pd.arrays.NumpyExtensionArray) and cells.dtype.kind in "biu":
        cells = pd.array(cells.to_numpy())  # The nullable dtype of the same width.
    return cells.take(np.where(gaps, -1, (~gaps).cumsum() - 1), allow_fill=True)


def replace(cells: Any, gaps: np.ndarray, fills: ExtensionArray) -> ExtensionArray:
    """A copy of `cells` with its gaps filled. It keeps its dtype if that can hold the fills."""
    if isinstance(cells, pd.arrays.SparseArray):  # It cannot be assigned to.
        dense = np.array(cells)
        dense[gaps] = np.asarray(fills)
        return pd.arrays.SparseArray(dense, dtype=cells.dtype)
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
