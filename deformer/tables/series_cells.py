"""A frame of series as cells. A long file, with a row for each measurement, is read as a wide one."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pandas as pd

from deformer.errors import DeformerError
from deformer.settings import Reading
from deformer.tables import fills
from deformer.tables.axes import Axes
from deformer.tables.columns import Cells, Column
from deformer.tables.kinds import listed, merged_levels
from deformer.tables.limits import check_cells, check_variables
from deformer.tables.spellings import Spellings, loose


class Wide:
    """`frame` has a row for each time of each series. `order` lists its rows as a timeline has them.

    From a long `source`, `row` and `column` say where in `frame` each row went; the column is -1 for none.
    """

    def __init__(self, source: pd.DataFrame, axes: Axes, variables: Sequence[str] = ()) -> None:
        self.source, self.frame, self.axes = source, source, axes
        self.notes: list[str] = []
        placed = np.flatnonzero(axes.series >= 0)
        keys = pd.DataFrame({"series": axes.series, "time": axes.times}).iloc[placed]
        self.first = placed  # For each row of `frame` that has a time, a row of `source` with that time.
        if axes.variable:
            self._pivot(keys, variables)
            self.order = np.arange(len(self.frame))
        else:
            axes.check_repeats(keys.duplicated().reindex(range(len(source)), fill_value=False).to_numpy())
            self.first = self.order = placed[np.lexsort((axes.times[placed], axes.series[placed]))]

    def _pivot(self, keys: pd.DataFrame, fitted: Sequence[str]) -> None:
        source, axes, placed = self.source, self.axes, self.first
        spelt = Spellings(source[axes.variable], ())
        own = sorted(merged_levels(spelt, merge=True))
        # A fitted name may be spelt otherwise here, unless the file has it too: Co is not CO.
        absent = [name for name in fitted if name not in own]
        matches = fills.level_indices(absent, own)
        names = [
            name if name in fitted or i is None else absent[i] for name, i in zip(own, matches, strict=True)
        ]
        numbers, distinct = pd.factorize(np.array(names, object), sort=True)
        names = list(distinct)
        check_variables(len(fitted) or len(names))
        if twins := [name for name, count in Counter(map(loose, names)).items() if count > 1]:
            alike = [name for name in names if loose(name) == twins[0]]
            self.notes.append(f"{listed(alike)} are read as different variables")
        self.column = np.append(numbers[np.array(fills.level_indices(own, spelt.text), int)], -1)[spelt.codes]
        names = [*names, *(name for name in absent if name not in names)]
        self.column[axes.series < 0] = -1

        # A second measurement at one time gets a row of its own.
        keys["repeat"] = (
            keys.assign(column=self.column[placed]).groupby(["series", "time", "column"]).cumcount()
        )
        axes.check_repeats(keys.repeat.reindex(range(len(source)), fill_value=0).to_numpy() > 0)
        self.row = np.zeros(len(source), int)
        self.row[placed] = keys.groupby(["series", "time", "repeat"]).ngroup()
        self.first = placed[np.unique(self.row[placed], return_index=True)[1]]
        check_cells(len(self.first) * len(names))
        origins = np.full((len(names), len(self.first)), -1)
        origins[self.column[placed], self.row[placed]] = placed
        values = source[axes.value].array
        self.frame = pd.DataFrame(
            {name: values.take(rows, allow_fill=True) for name, rows in zip(names, origins, strict=True)}
        )
        self.frame.attrs = source.attrs

    def locate(self, message: str) -> str:
        """A message about a cell of `frame`, with the row that the cell has in `source`."""
        for column, name in enumerate(self.frame.columns) if self.axes.variable else ():
            if message.startswith(f"column {name!r}") and (found := re.search(r"data row (\d+)", message)):
                row = np.argmax((self.column == column) & (self.row == int(found[1]) - 1)) + 1
                return message.replace(found[0], f"data row {row}").replace("column", "variable", 1)
        return message

    @contextmanager
    def locating(self) -> Iterator[None]:
        try:
            yield
        except DeformerError as error:
            raise DeformerError(self.locate(str(error))) from None


class SeriesCells(Cells):
    def __init__(
        self, wide: Wide, columns: Sequence[Column], reading: Reading, partial: bool = False
    ) -> None:
        self.wide = wide
        frame = wide.frame if wide.axes.variable else wide.frame.drop(columns=wide.axes.names)
        with wide.locating():
            super().__init__(frame, columns, reading, partial)
        self.notes = wide.notes + [wide.locate(note) for note in self.notes]
        for column in columns:
            cells = self._constants.get(column.name)
            if cells and (~cells.gaps & (cells.values != (column.value or 0))).any():
                cells.gaps[:] = False
                self.notes.append(
                    f"{column.name!r} was constant in the fit and is not here, so it is not filled"
                )
        self.frame, self.source = wide.frame, wide.source
        for name in self._spellers if not wide.axes.variable else ():
            self._parsed(name).gaps[wide.axes.series < 0] = False  # A row without a time stays empty.

    def timeline(self) -> np.ndarray:
        """The series' number, the time and the values, in the order of `wide.order`."""
        axes, first = self.wide.axes, self.wide.first
        series = np.unique(axes.series[first], return_inverse=True)[1]
        return np.column_stack([series, axes.times[first], self.values[self.wide.order]])

    def in_place(self, values: np.ndarray, elsewhere: float = np.nan) -> np.ndarray:
        """From the order of the timeline back to that of the frame. Rows are the last axis but one."""
        result = np.full((*values.shape[:-2], *self.values.shape), elsewhere, float)
        result[..., self.wide.order, :] = values
        return result

    def source_columns(self) -> Sequence[Column]:
        return [*self.columns, *self.wide.axes.columns]


class LongCells(SeriesCells):
    """Only the measurements that have a row are gaps, and what is filled goes back into those rows."""

    def __init__(
        self, wide: Wide, columns: Sequence[Column], reading: Reading, partial: bool = False
    ) -> None:
        super().__init__(wide, columns, reading, partial)
        assert wide.axes.value is not None
        self._value = wide.axes.value
        indices = {self.names[name]: index for name, index in self._modelled.items()}
        self._index = np.array([*(indices.get(name, -1) for name in self.frame.columns), -1])[wide.column]
        self._gap_rows = {}  # In the long frame, by variable.
        for name in self._spellers:
            gaps, rows = (
                self._parsed(name).gaps,
                np.flatnonzero(wide.column == self.frame.columns.get_loc(self.names[name])),
            )
            self._gap_rows[name] = rows = rows[gaps[wide.row[rows]]]
            gaps[:] = False
            gaps[wide.row[rows]] = True

    def filled(self, values: np.ndarray, rows: np.ndarray | None = None) -> pd.DataFrame:
        wide, cells = super().filled(values), self.source[self._value].array
        for name, own in self._gap_rows.items():
            if len(own):
                where = np.zeros(len(cells), bool)
                where[own] = True
                cells = fills.replace(cells, where, wide[self.names[name]].array.take(self.wide.row[own]))
        return self.source.assign(**{self._value: pd.Series(cells, self.source.index, cells.dtype)})

    def copies(self, values: np.ndarray) -> pd.DataFrame:
        return pd.concat([self.filled(each) for each in values])

    def unfilled(self) -> list[str]:
        left = (
            (self._index < 0)
            & (self.wide.column >= 0)
            & (Spellings(self.source[self._value], self._text_gaps).codes < 0)
        )
        names = set(self.frame.columns[self.wide.column[left]]).difference(
            self.names[name] for name in self._spellers
        )
        return [f"variable {name!r} is not modelled, so its gaps stay unfilled" for name in sorted(names)]

    def source_columns(self) -> Sequence[Column]:
        numbers = all(not column.levels for column in self.columns)
        return [*self.wide.axes.columns, *[Column(name=self._value, kind="number")] * numbers]

    def quantities(self) -> list[str]:
        return [self._value]

    def greatest(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.wide.row, self._index

    def totals(self, scores: np.ndarray) -> np.ndarray:
        return np.where(self._index >= 0, scores[self.wide.row, self._index], 0)


def series_cells(
    wide: Wide, columns: Sequence[Column], reading: Reading, partial: bool = False
) -> SeriesCells:
    return (LongCells if wide.axes.variable else SeriesCells)(wide, columns, reading, partial)
