"""A frame as numbers, through fitted columns, and numbers as a frame again."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from deformer.errors import DeformerError
from deformer.settings import Reading
from deformer.tables import fills
from deformer.tables.dates import TWO_FIELDS, Calendar
from deformer.tables.kinds import Column, infer_columns, listed, number_gaps, quantity, stray_word, text_gaps
from deformer.tables.numerals import Numerals, same_unit
from deformer.tables.parsing import Parsed, Parser, check_finite, parse_typed
from deformer.tables.spellings import NONE, Spellings, label, match_names

__all__ = ["Cells", "Column", "infer_columns", "new_frame", "typed_frame"]


class Cells:
    """One frame, read through fitted columns.

    `values` has a column for each modelled one: numbers, seconds or level indices, and NaN for a gap or an
    unseen category. `gaps` marks the cells to fill. `names` gives the frame's name for each fitted column.
    A `partial` frame is a condition for samples: it may lack columns, which count as gaps.
    """

    def __init__(
        self, frame: pd.DataFrame, columns: Sequence[Column], reading: Reading, partial: bool = False
    ) -> None:
        self.frame, self.columns = frame, columns
        self.source = frame  # What the user gave, and gets back. A series may be rearranged into `frame`.
        self.names = match_names((column.name for column in columns), frame.columns)
        self.notes: list[str] = []
        self._others = list(frame.columns.difference(list(self.names.values()), sort=False))
        self._modelled = {column.name: i for i, column in enumerate(c for c in columns if c.modelled)}
        self._check_names(partial)
        self.values = np.full((len(frame), len(self._modelled)), np.nan)
        self.gaps = np.ones(self.values.shape, bool)
        self._spellers: dict[str, fills.Quantities | fills.Labels] = {}
        self._constants: dict[str, Parsed] = {}

        parser, self._text_gaps = Parser(frame, reading), set(text_gaps(columns, reading))
        wanted = [c for c in columns if (c.modelled or c.kind == "constant") and c.name in self.names]
        # Numbers first: their spellings of a gap decide those of the labels.
        for column in sorted(wanted, key=lambda column: bool(column.levels)):
            series = frame[self.names[column.name]]
            if column.levels:
                parsed = self._read_labels(column, series, self._text_gaps)
            else:
                parsed = self._read_quantities(column, series, parser)
                self._text_gaps.update(parsed.missing)
            if column.modelled:
                self.values[:, self._modelled[column.name]] = parsed.values
                self.gaps[:, self._modelled[column.name]] = parsed.gaps
            else:
                self._constants[column.name] = parsed
        self.unseen = np.isnan(self.values) & ~self.gaps
        self.notes += parser.notes + [
            f"column {column.name!r} had no values to learn from, so it cannot be learned or filled"
            for column in columns
            if column.kind == "empty" and column.name in self.names
        ]

    def _check_names(self, partial: bool) -> None:
        if not partial:
            if needed := [name for name in self._modelled if name not in self.names]:
                raise DeformerError(
                    f"the table lacks {listed(needed)}, which the model was fitted on; "
                    f"its columns are {listed(list(self.frame.columns), 100)}"
                )
        elif self._others and not self.names:
            raise DeformerError(
                f"none of the given columns ({listed(self._others)}) is one of the model's, "
                f"which are {listed([column.name for column in self.columns], 100)}"
            )
        else:
            self.notes += [
                f"the model has no column {name!r}, so it is no condition" for name in self._others
            ]

    def _read_quantities(self, column: Column, series: pd.Series, parser: Parser) -> Parsed:
        name, parsed = str(series.name), parse_fitted(column, series, parser)
        dtype: Any = series.dtype
        if (parsed.clock == "date", bool(parsed.clock)) != (column.clock == "date", bool(column.clock)):
            if parsed.gaps.all() and not parsed.notation:
                dtype = fills.dtype_of(column)  # A column of NaN alone is float by default.
            elif not parsed.gaps.all():
                parsed.values[:] = np.nan
        scale = parser.percent_scale(series, parsed, column)
        self._spellers[column.name] = fills.Quantities(column, dtype, parsed.notation, parsed.padding, scale)
        if not column.modelled:
            return parsed
        check_finite(name, parsed.values)
        unit = parsed.notation.unit if isinstance(parsed.notation, Numerals) else ""
        if unit and column.unit and not same_unit(unit, column.unit):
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
        indices = fills.level_indices(column.levels, cells.text)
        unseen = [text for text, index in zip(cells.text, indices, strict=True) if index is None]
        if unseen and column.modelled:
            self.notes.append(
                f"column {series.name!r}: the model has no level for {listed(unseen)}; "
                "such cells stay as written and count as unknown"
            )
        self._spellers[column.name] = fills.Labels(column, series.dtype, cells, indices)
        return Parsed(cells.by_row(np.array(indices, float)), cells.codes < 0, ())

    def _parsed(self, name: str) -> Parsed:
        if (index := self._modelled.get(name)) is None:
            return self._constants[name]
        return Parsed(self.values[:, index], self.gaps[:, index], ())

    def count_fills(self) -> int:
        return sum(int(self._parsed(name).gaps.sum()) for name in self._spellers)

    def unfilled(self) -> list[str]:
        """A note for each column that passes through with gaps, unless the user had it ignored."""
        passed = {
            self.names[c.name]: c.missing for c in self.columns if c.kind == "text" and c.name in self.names
        }
        notes = []
        for name in [*passed, *self._others]:
            cells = Spellings(self.frame[name], self._text_gaps.union(passed.get(name, ())))
            if gaps := np.count_nonzero(cells.codes < 0):
                cause = "is taken for ids or text" if name in passed else "is not one of the model's"
                notes.append(f"column {name!r} {cause}, so its gaps ({gaps:,}) stay unfilled")
        return notes

    def filled(self, values: np.ndarray, rows: np.ndarray | None = None) -> pd.DataFrame:
        """A copy of the frame, or of its `rows`, with the gaps taken from `values`. NaN leaves a gap."""
        frame = self.frame.copy() if rows is None else self.frame.take(rows)
        for name, speller in self._spellers.items():
            own = _values_of(speller.column, values, self._modelled.get(name))
            gaps = self._parsed(name).gaps[slice(None) if rows is None else rows] & ~np.isnan(own)
            if gaps.any():
                cells = fills.replace(frame[self.names[name]].array, gaps, speller.spell(own[gaps]))
                frame[self.names[name]] = pd.Series(cells, frame.index, cells.dtype, copy=False)
        return frame

    def copies(self, values: np.ndarray) -> pd.DataFrame:
        """One after another, filled from (copies, rows, columns)."""
        return self.filled(np.concatenate(values), np.tile(np.arange(values.shape[1]), len(values)))

    def source_columns(self) -> Sequence[Column]:
        """What is known of the types in `source`."""
        return self.columns

    def quantities(self) -> list[str]:
        """The columns of `source` that can have an interval."""
        return [self.names[column.name] for column in self.columns if column.modelled and not column.levels]

    def greatest(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each row of `source`, the row and column in `values` of its cell with the greatest score."""
        return np.arange(len(scores)), scores.argmax(1)

    def totals(self, scores: np.ndarray) -> np.ndarray:
        """For each row of `source`, the sum of its cells' scores."""
        return scores.sum(1)

    def completed(self, values: np.ndarray, rows: np.ndarray) -> pd.DataFrame:
        """A table like `new_frame`'s, in which the present cells of the frame's `rows` keep their values."""
        frame, given = new_frame(self.columns, values), self.frame.take(rows).reset_index(drop=True)
        for name, source in self.names.items():
            if name not in self._spellers:
                frame[name] = given[source]
                continue
            column, parsed = self._spellers[name].column, self._parsed(name)
            own, known = _values_of(column, values, self._modelled.get(name)), parsed.values[rows]
            if column.levels:
                cells = fills.typed(column, np.where(np.isnan(known), own, known))
            else:
                cells = fills.exact(column, np.where(np.isnan(known), fills.rounded(column, own), known))
            if (words := parsed.words[rows]).any():
                cells = fills.with_words(cells, words, list(given[source][words]))
            frame[name] = pd.Series(cells, dtype=cells.dtype)
        return pd.concat([frame, given[self._others]], axis=1)

    def spell(self, name: str, values: np.ndarray) -> pd.Series:
        """Values of a fitted column as this frame writes them, with a RangeIndex."""
        speller = self._spellers[name]
        if isinstance(speller, fills.Quantities) and speller.dtype.kind in "biu" and speller.column.step != 1:
            speller = fills.Quantities(speller.column, np.dtype(float), scale=speller.scale)
        values = np.asarray(values, np.float64)
        cells = fills.with_gaps(speller.spell(values[~np.isnan(values)]), np.isnan(values))
        return pd.Series(cells, dtype=cells.dtype, name=name)


def new_frame(columns: Sequence[Column], values: np.ndarray) -> pd.DataFrame:
    """Rows made from `values` alone. Columns that are neither modelled nor constant stay empty."""
    indices, series = iter(range(values.shape[1])), {}
    for column in columns:
        if column.modelled or column.kind == "constant":
            cells = fills.typed(
                column, _values_of(column, values, next(indices) if column.modelled else None)
            )
        else:
            cells = fills.with_gaps(pd.array([], fills.dtype_of(column)), np.ones(len(values), bool))
        series[column.name] = pd.Series(cells, dtype=cells.dtype)
    return pd.DataFrame(series, pd.RangeIndex(len(values)))


def typed_frame(frame: pd.DataFrame, columns: Sequence[Column], reading: Reading) -> pd.DataFrame:
    """With a text file's fitted numbers and dates as such, where that loses nothing that the cells say."""
    frame, parser = frame.copy(), Parser(frame, reading)
    names = match_names((column.name for column in columns), frame.columns)
    for column in (column for column in columns if column.name in names):
        if column.levels or column.kind not in ("number", "date", "constant"):
            continue
        family = [names[column.name] + suffix for suffix in ("", "_low", "_high")]
        for name in frame.columns.intersection(family).difference(list({*names.values()} - {family[0]})):
            with suppress(DeformerError):  # A column that cannot be read safely stays the text that it is.
                if _is_plain(parsed := parse_fitted(column, frame[name], parser)):
                    cells = fills.typed(quantity(frame[name], parsed), parsed.values)
                    frame[name] = pd.Series(cells, frame.index, cells.dtype)
    return frame


def _is_plain(parsed: Parsed) -> bool:
    """No word, unit, time zone, guessed century or guessed hours, and no more digits than a float holds."""
    notation = parsed.notation
    if parsed.gaps.all() or parsed.words.any() or (np.abs(parsed.values) >= 2**53).any():
        return False
    if isinstance(notation, Calendar):
        return notation.format not in TWO_FIELDS and not re.search(r"%y|%[MSfp] ?[-+ZUG]", notation.format)
    return not (isinstance(notation, Numerals) and notation.unit)


def parse_fitted(column: Column, series: pd.Series, parser: Parser) -> Parsed:
    """A column that was fitted as numbers or dates."""
    missing = number_gaps(parser.reading).union(column.missing, [NONE] * (parser.reading.missing is None))
    if parsed := parse_typed(series, missing):
        return parsed
    name, cells = str(series.name), Spellings(series, missing)
    if column.clock:
        parsed = parser.times(name, cells, column, column.modelled)
    else:
        parsed = parser.numbers(name, cells, column)
    if not cells.cells:
        parsed.notation = fills.fitted_notation(column, parsed, series.dtype)
    return parsed


def _values_of(column: Column, values: np.ndarray, index: int | None) -> np.ndarray:
    """A constant has no index in `values`."""
    return np.full(len(values), column.value or 0.0) if index is None else values[:, index].astype(np.float64)
