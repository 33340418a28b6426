"""One frame's columns as numbers or seconds, whether their cells are typed or text."""

import datetime as dt
import numbers
from collections.abc import Callable, Collection
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from deformer.errors import DeformerError
from deformer.settings import Reading
from deformer.tables import numerals
from deformer.tables.dates import Calendar, Clock, day_comes_first, from_seconds, is_time, to_seconds
from deformer.tables.numerals import Numerals
from deformer.tables.spellings import SAMPLE, Spellings, label, parse_sentinel, sample

if TYPE_CHECKING:
    from deformer.tables.kinds import Column

SOURCE = "source"  # The key in `frame.attrs` for the kind of file that a frame was read from.


@dataclass(frozen=True)
class Objects:
    """The notation of a column of Python objects, as workbooks and databases give them."""

    example: Any
    clock: Clock | None

    def write(self, value: float, step: float) -> Any:
        if self.clock is None:
            if isinstance(self.example, Decimal):
                return Decimal(label(value))
            return int(value) if step == 1 and not isinstance(self.example, float) else value
        cell = from_seconds(value, self.clock)
        if isinstance(cell, dt.datetime) and type(self.example) is dt.date:
            return cell.date()
        if isinstance(cell, dt.datetime) and (zone := getattr(self.example, "tzinfo", None)):
            return cell.replace(tzinfo=dt.UTC).astimezone(zone)
        return cell


@dataclass
class Parsed:
    values: np.ndarray  # By row; NaN for a gap, and for a word.
    gaps: np.ndarray
    missing: tuple[str, ...]  # The spellings of a gap that were met.
    clock: Clock | None = None
    notation: Numerals | Calendar | Objects | None = None  # None: the dtype says it all.
    padding: str = ""

    @property
    def words(self) -> np.ndarray:
        return np.isnan(self.values) & ~self.gaps


def parse_typed(series: pd.Series, missing: Collection[str]) -> Parsed | None:
    """For dtypes of numbers, dates and durations."""
    kind = series.dtype.kind
    if kind == "c":
        raise DeformerError(f"column {series.name!r} holds complex numbers, which are not supported")
    if kind in "mM":
        cells: Any = series.array
        if isinstance(series.dtype, pd.ArrowDtype):
            cells = cells.__arrow_array__()
        moments: Any = np.asarray(cells, f"{kind}8[us]")  # In UTC.
        values = (moments - np.zeros((), moments.dtype)) / np.timedelta64(1, "s")
        return Parsed(values, np.isnan(values), (), "date" if kind == "M" else "duration")
    if kind not in "biuf":
        return None
    values, used = series.to_numpy(np.float64, copy=True, na_value=np.nan), []
    for word in missing:
        if (sentinel := parse_sentinel(word)) is not None:
            found = values == (np.float32(sentinel) if is_single(series) else sentinel)
            values[found] = np.nan
            used += [word] * bool(found.any())
    return Parsed(values, np.isnan(values), tuple(used))


def is_single(series: pd.Series) -> bool:
    return series.dtype.kind == "f" and getattr(series.dtype, "itemsize", 8) < 8


def check_finite(name: str, values: np.ndarray) -> None:
    if (infinite := np.isinf(values)).any():
        raise DeformerError(
            f"column {name!r} has an infinite value in data row {infinite.argmax() + 1}: "
            "correct it, or make it a gap"
        )


class Parser:
    """Where a column's cells leave a doubt, the options decide, then the other columns, then the fit."""

    def __init__(self, frame: pd.DataFrame, reading: Reading) -> None:
        self.frame, self.reading = frame, reading
        self.notes: list[str] = []

    @cached_property
    def is_matrix(self) -> bool:
        """A DataFrame of numbers alone is somebody's features, whatever its values look like."""
        return SOURCE not in self.frame.attrs and all(dtype.kind in "iuf" for dtype in self.frame.dtypes)

    @cached_property
    def _texts(self) -> list[list[str]]:
        rows = self.frame.iloc[:: len(self.frame) // SAMPLE + 1]
        columns = [Spellings(series, ()) for _, series in rows.items() if series.dtype.kind in "OU"]
        return [_strings(column) for column in columns]

    @cached_property
    def _mark(self) -> str | None:
        numeric = [texts for texts in self._texts if mostly(numerals.is_number, texts)]
        marks = {numerals.decimal_mark(texts) for texts in numeric} - {None}
        return marks.pop() if len(marks) == 1 else None

    @cached_property
    def _day_first(self) -> bool | None:
        found = [Calendar.candidates(texts) for texts in self._texts if mostly(is_time, texts)]
        orders = {day_comes_first(readings[0][0].format) for readings in found if len(readings) == 1} - {None}
        return orders.pop() if len(orders) == 1 else None

    def numbers(self, name: str, cells: Spellings, fitted: "Column | None" = None) -> Parsed:
        texts = _strings(cells)
        mark = numerals.decimal_mark(texts) or self.reading.decimal or self._settle(name, cells, fitted)
        notation = Numerals.of(texts, mark)
        typed = [float(cell) if _is_number(cell) else np.nan for cell in cells.cells if not _is_text(cell)]
        return _merge(cells, notation, notation.read(texts), typed, None)

    def _settle(self, name: str, cells: Spellings, fitted: "Column | None") -> str:
        """The decimal mark of a column whose cells prove none."""
        texts, usual = _strings(cells), self._mark or (fitted and fitted.format) or "."
        if not (unclear := numerals.ambiguous(texts)):
            return usual
        if (self._mark or not fitted) and not numerals.is_doubtful(texts, unclear, self._mark):
            return usual
        where = cells.where(cells.text.index(unclear[0]))
        if fitted and fitted.span and (mark := numerals.mark_by_size(unclear, fitted.span)):
            if mark != usual:
                self.notes.append(
                    f"column {name!r}: {where} is read with the decimal mark {mark!r}, which suits the "
                    "fitted values; --decimal overrides this"
                )
            return mark
        # Three digits after the decimal mark suit only a column that had as many.
        if fitted and (usual in unclear[0]) == (fitted.step < 0.01):
            return usual
        raise DeformerError(
            f"column {name!r} has {where}, which may be thousands or a fraction: "
            "give the decimal mark with --decimal . or --decimal ,"
        )

    def percent_scale(self, series: pd.Series, parsed: Parsed, fitted: "Column") -> float:
        """Where only the fit or only a cell has %, 30 may be 30%. Rescale, and give the factor for fills."""
        is_percent = isinstance(parsed.notation, Numerals) and parsed.notation.unit == "%"
        if not fitted.span or not (fitted.unit == "%" or (is_percent and not fitted.unit)):
            return 1
        signed = series.astype("str").str.contains("%", regex=False).to_numpy(bool, na_value=False)
        rows = (signed != bool(fitted.unit)) & np.isfinite(parsed.values) & (parsed.values != 0)
        if not rows.any():
            return 1
        factor, where = 100 if fitted.unit else 0.01, repr(label(series[rows].iloc[0]))
        scale = numerals.scale_by_size(parsed.values[rows], factor, fitted.span, fitted.step)
        cause = f"column {series.name!r} was fitted {'with' if fitted.unit else 'without'} %, but has {where}"
        value = parsed.values[rows][0]
        shown = {by: f"{100 * value / by:g}%" if fitted.unit else f"{value / by:g}" for by in (1, factor)}
        if scale is None:
            raise DeformerError(
                f"{cause} in data row {rows.argmax() + 1}: write {' or '.join(shown.values())}"
            )
        if scale != 1:
            parsed.values[rows] = (parsed.values[rows] / scale).round(15)
            self.notes.append(f"{cause}, which is read as {shown[scale]} since that suits the fitted values")
        return scale if is_percent != bool(fitted.unit) else 1

    def times(
        self, name: str, cells: Spellings, fitted: "Column | None" = None, matters: bool = True
    ) -> Parsed:
        texts, form = _strings(cells), fitted.format if fitted else ""
        near = sum(fitted.span) / 2 if fitted and fitted.span else None
        readings = [(Calendar(form or "%Y-%m-%d"), np.empty(0))]
        if texts:
            readings = Calendar.candidates(texts, form, near, self.reading.day_first)
        if len(readings) > 1:
            by_year = readings[1][0].format.startswith("%y")
            # Nobody writes month.day.year.
            dotted = (readings[0][0].format.startswith("%d.") and not by_year) or None
            hints = self.reading.day_first, self._day_first, day_comes_first(form), dotted
            day_first = next((hint for hint in hints if hint is not None), None)
            if day_first is None and matters:
                cell = np.nanargmax(np.abs(readings[0][1] - readings[1][1]))
                one, other = (Calendar("%d %B %Y", "d").write(seconds[cell]) for _, seconds in readings)
                raise DeformerError(
                    f"column {name!r} has {cells.where(cells.text.index(texts[cell]))}, and no date that "
                    f"shows the order: give --day-first for {one}, or --month-first for {other}"
                    + " (also spelt --year-first), or write the years in full"
                    * by_year
                )
            readings = readings[day_first is False :]
        calendar, seconds = readings[0]
        typed = [to_seconds(cell) for cell in cells.cells if not _is_text(cell)]
        clocks = {time[1] for time in typed if time}
        # A workbook gives the durations below one day as times.
        clock = next((clock for clock in ("date", "duration", "time") if clock in clocks), calendar.clock)
        return _merge(cells, calendar, seconds, [time[0] if time else np.nan for time in typed], clock)


def mostly(test: Callable[[Any], bool], cells: list[Any]) -> bool:
    some = sample(cells, 20)
    return 2 * sum(map(test, some)) >= len(some) > 0


def looks_numeric(cell: object) -> bool:
    return numerals.is_number(cell) if isinstance(cell, str) else _is_number(cell)


def looks_timed(cell: object) -> bool:
    return is_time(cell.strip()) if isinstance(cell, str) else to_seconds(cell) is not None


@lru_cache(4096)
def looks_like_value(text: str) -> bool:
    return looks_numeric(text) or looks_timed(text)


def _is_text(cell: object) -> bool:
    return isinstance(cell, str)


def _is_number(cell: object) -> bool:
    return isinstance(cell, numbers.Real | Decimal) and not isinstance(cell, bool | np.timedelta64)


def _strings(cells: Spellings) -> list[str]:
    return [text for cell, text in zip(cells.cells, cells.text, strict=True) if isinstance(cell, str)]


def _merge(
    cells: Spellings, notation: Numerals | Calendar, read: np.ndarray, typed: list[float], clock: Clock | None
) -> Parsed:
    """Put the values of a column's text and of its objects back in one order."""
    is_text, values = np.array([_is_text(cell) for cell in cells.cells], bool), np.empty(len(cells.cells))
    values[is_text], values[~is_text] = read, typed
    known = cells.counts * ~np.isnan(values)
    objects = None
    if known[~is_text].sum() > known[is_text].sum():
        objects = Objects(cells.cells[np.argmax(known * ~is_text)], clock)
    if clock is None and cells.sentinels:
        sentinel = np.isin(values, cells.sentinels)
        cells.drop(sentinel)
        values = values[~sentinel]
    missing = tuple(cells.missing)
    return Parsed(cells.by_row(values), cells.codes < 0, missing, clock, objects or notation, cells.padding())
