"""Which rows of a text file or worksheet are titles, the header, data and footers.

DuckDB's sniffer is not asked: it takes a title that a spreadsheet padded with separators for the header,
a first row with a `?` too, and all the rows above a ragged one for titles.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count, pairwise, takewhile

import numpy as np
import pandas as pd

from deformer.errors import DeformerError
from deformer.settings import Reading
from deformer.tables.kinds import number_gaps
from deformer.tables.numerals import has_unit
from deformer.tables.parsing import looks_like_value, looks_numeric, looks_timed
from deformer.tables.spellings import label, match_names, plain_number

TOP = 100  # The header is among this many rows.
_TOTAL = re.compile(r"(?i)((grand )?totals?|sum|summe|gesamt|totaal|totale|итого|合计|合計|总计)\s*:?")
_MEAN = re.compile(r"(?i)(average|avg\.?|mean|median|mittelwert|moyenne|promedio)\s*:?")
_STATISTIC = re.compile(r"(?i)(min(imum)?|max(imum)?|count|n|sd|st(d|d?\.? ?dev)\.?)\s*:?")
Row = list[str | None]  # None where a line of text has no such field.


@dataclass(frozen=True)
class Layout:
    header: int | None
    start: int  # The data are rows start to stop - 1.
    stop: int
    names: list[str]
    notes: list[str]


def find_layout(
    grid: pd.DataFrame, used: np.ndarray, spaced: np.ndarray, reading: Reading, names: Sequence[str]
) -> Layout:
    """`used` marks the grid's rows that are not empty, and `spaced` those that follow a blank line."""
    if not used.any():
        raise DeformerError("it is empty")
    end = stop = int(np.flatnonzero(used)[-1]) + 1
    top, bottom = _rows(grid.iloc[: min(TOP, end)]), _rows(grid.iloc[max(0, end - 10) : end])
    spaced = spaced | np.append(False, ~used[:-1])
    table = _Top(top, spaced, reading)
    header = table.header(reading.header, names)
    start = table.first_row() if header is None else header + 1
    # Units, or a second line of names.
    while header is not None and start < min(header + 3, len(top) - 1) and table.is_units(start):
        start += 1
    for size in range(len(bottom), 0, -1):
        if stop <= start + 1 or (used[stop - 1] and not table.is_footer(bottom[:size], spaced[stop - 1])):
            break
        stop -= 1
    stop = max(stop, start)

    aside = [row for index, row in enumerate(top[:start]) if index != header]
    aside += bottom[len(bottom) - (end - stop) :]
    texts = [repr(" ".join(_filled(row))[:40]) for row in aside if _filled(row)]
    notes = [f"rows that are not data stay as they are: {', '.join(texts[:5])}"] if texts else []
    if header is not None:
        if reading.header is None and not names and sum(map(looks_like_value, _filled(top[header])[:40])) > 1:
            notes.append("the first row is taken as the header; --no-header overrides this")
        return Layout(header, start, stop, unique_names(top[header]), notes)
    if reading.header is False and len(names) == len(top[0]):
        return Layout(None, start, stop, list(names), notes)
    if reading.header is None:
        notes.append("there is no header, so the columns are x0, x1, ...; --header overrides this")
    return Layout(None, start, stop, unique_names([None] * len(top[0])), notes)


def unique_names(header: Sequence[str | None]) -> list[str]:
    given = [(name or "").strip() for name in header]
    names: dict[str, None] = {}
    for index, name in enumerate(given):
        if not name or name in names:
            stem = name or f"x{index}"
            options = (f"{stem}.{n}" if n else stem for n in count())
            name = next(option for option in options if option not in names and option not in given)
        names[name] = None
    return list(names)


def _rows(grid: pd.DataFrame) -> list[Row]:
    cells = np.where(grid.isna(), np.array(None), grid.to_numpy(object)).tolist()
    return [[None if cell is None else label(cell) for cell in row] for row in cells]


def _filled(row: Row) -> list[str]:
    return [cell for cell in row if cell]


def _is_summary(text: str) -> bool:
    return any(pattern.fullmatch(text) for pattern in (_TOTAL, _MEAN, _STATISTIC))


def _rises(numbers: Sequence[float]) -> bool:
    return len(numbers) > 1 and all(a < b for a, b in pairwise(numbers))


def _is_year(number: float) -> bool:
    return number.is_integer() and 1900 <= number <= 2100


def _stands_out(cell: str, below: Sequence[str]) -> bool:
    """Whether a label is unlike those below it: only they repeat, or have digits or capitals."""
    if not below or cell in below:
        return False
    lacking = [mark for mark in (r"\d", "[A-Z]") if not re.search(mark, cell)]
    differs = any(all(re.search(mark, text) for text in below) for mark in lacking)
    return differs or 4 * len(set(below)) <= len(below)


class _Top:
    """The first rows. A header has words where the rows below it have numbers or dates."""

    def __init__(self, rows: list[Row], spaced: np.ndarray, reading: Reading) -> None:
        self.rows, self.spaced, self.gaps = rows, spaced, number_gaps(reading)
        self.sizes = [len(set(_filled(row))) for row in rows]
        self.width = max(len(_filled(row)) for row in rows)
        lower = [self._present(column) for column in zip(*rows[len(rows) // 2 :], strict=True)]
        self.valued = [
            i for i, cells in enumerate(lower) if 2 * sum(map(looks_like_value, cells[-7:])) > len(cells[-7:])
        ]

    def _present(self, cells: Sequence[str | None]) -> list[str]:
        return [cell for cell in cells if cell and cell not in self.gaps]

    def _values(self, index: int) -> list[str]:
        """The row's cells in the columns of numbers and dates."""
        return self._present([self.rows[index][column] for column in self.valued])

    def _column(self, column: int, start: int) -> list[str]:
        return self._present([row[column] for row in self.rows[start:]])

    def _is_wordy(self, index: int) -> bool:
        """Dates above numbers are names too, and so are 5 mg and 25% above bare numbers."""
        cells, last = self._values(index)[:40], self._values(-1)[:40]
        is_value = looks_like_value if any(map(looks_timed, last)) or not last else looks_numeric
        values = list(filter(is_value, cells))
        if any(map(has_unit, values)) and index + 1 < len(self.rows):
            below = (cell for row in range(index + 1, len(self.rows)) for cell in self._values(row)[:40])
            values = values if any(map(has_unit, below)) else [v for v in values if not has_unit(v)]
        return 2 * len(values) <= len(cells) > 0

    def _numbers(self, index: int) -> list[float]:
        return [number for cell in self._values(index)[:40] if (number := plain_number(cell)) is not None]

    def _counts_up(self, index: int) -> bool:
        """Names such as 0, 1, 2 or 2019, 2020 or 10, 20, 50. Data may rise too, so it takes more signs."""
        names = self._numbers(index)
        if not (_rises(names) or _rises(names[::-1])):
            return False
        below = list(filter(None, map(self._numbers, range(index + 1, len(self.rows)))))
        if all(map(_is_year, names)):
            return 2 * sum(_is_year(row[-1]) for row in below) < max(len(below), 1)
        fractions = [not all(number.is_integer() for number in row) for row in (names, *below)]
        even = [len({b - a for a, b in pairwise(row)}) == 1 for row in (names, *below[:1])]
        counts = (len(names) >= 4 and not any(even[1:])) or (names[:2] == [0, 1] and fractions[-1])
        if counts and even[0] and not fractions[0] and min(names) >= 0:
            return True
        labelled = any(
            cell and column not in self.valued and _stands_out(cell, self._column(column, index + 1))
            for column, cell in enumerate(self.rows[index][:5])
        )
        signs = labelled, 2 * sum(map(_rises, below)) < len(below), not fractions[0] and all(fractions[1:])
        return _rises(names) and len(below) >= 5 and sum(signs) >= 2 and (labelled or len(names) > 2)

    def first_row(self) -> int:
        """Past the titles: rows that fill little of the width, and are short or set apart."""
        for index, row in enumerate(self.rows):
            size = len(_filled(row))
            apart = self.spaced[index + 1 : index + 6].any() and not all(map(looks_like_value, _filled(row)))
            if size and (2 * size > self.width or not (None in row or apart)):
                return index
        return 0

    def header(self, forced: bool | None, names: Sequence[str]) -> int | None:
        if forced is False:
            return None
        rows = range(len(self.rows))
        if names:
            known = [
                len(match_names(names, _filled(row))) if self._may_head(i) else 0
                for i, row in enumerate(self.rows)
            ]
            best = max(rows, key=known.__getitem__)
            if 2 * known[best] >= min(len(names), self.sizes[best]) > 0:
                return best
            if not forced and list(names) == unique_names([None] * len(self.rows[0])):
                return None
        first = self.first_row()
        heads = [i for i in rows[first:] if self._may_head(i) and self._is_wordy(i)]
        if heads:
            return max(heads, key=self.sizes.__getitem__)
        if forced or self._counts_up(first):
            return first
        if self._values(first):
            return None
        # With labels alone, a header is a row whose cells do not come again in their columns.
        below = [set(column) for column in zip(*self.rows[first + 1 :], strict=True)]
        again = sum(
            bool(cell) and cell in column for cell, column in zip(self.rows[first], below, strict=False)
        )
        return None if 2 * again > self.sizes[first] or not self._present(self.rows[first]) else first

    def _may_head(self, index: int) -> bool:
        """What stands above a header is narrower, or set apart from it."""
        return bool(self.spaced[index]) or max(self.sizes[:index], default=0) < self.sizes[index]

    def is_units(self, index: int) -> bool:
        cells = self._values(index)
        # One word among numbers is a stray, to be reported, unless it is bracketed as units are.
        if len(cells) < 2:
            return bool(cells) and bool(re.fullmatch(r"[(\[]\D+[)\]]", cells[0]))
        later = {cell for row in range(index + 1, len(self.rows)) for cell in self._values(row)[:40]}
        return not any(map(looks_like_value, cells)) and not later.issuperset(cells[:40])

    def _sums_up(self, rows: list[Row]) -> bool:
        """Whether the last of `rows`, which is labelled like a total or a statistic, is one."""
        name, *above = (cells[0] for row in reversed(rows) if (cells := _filled(row)))
        column = rows[-1].index(name)
        if [row for row in self.rows if row[column] == name] not in ([], rows[-1:]):
            return False
        if name.endswith(":") or any(map(_TOTAL.fullmatch, [name, *takewhile(_is_summary, above)])):
            return True
        # Max may be a person, and Average a grade among others that repeat.
        labels = self._column(column, 0)
        return bool(_MEAN.fullmatch(name)) and (column in self.valued or len(set(labels)) == len(labels) > 10)

    def is_footer(self, rows: list[Row], spaced: bool) -> bool:
        """Of the last of `rows`."""
        row, cells = rows[-1], _filled(rows[-1])
        if _is_summary(cells[0]) and self._sums_up(rows):
            return True
        if len(cells) > 1 or len(row) == 1 or looks_like_value(cells[0]) or cells[0] in self.gaps:
            return False
        # A lone word may also be a row to fill, or what is left of a file that was cut off.
        is_label = any(cells[0] in other for other in self.rows[1:-1])
        short = None in row and (not cells[0][0].isalnum() or 0 in self.valued)
        return short or (spaced and not is_label and " " in cells[0])
