"""When and whose each row of a series is."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from deformer.errors import DeformerError
from deformer.settings import Reading
from deformer.tables.columns import parse_fitted
from deformer.tables.dates import DAY
from deformer.tables.kinds import Column, listed, measure, number_gaps, quantity
from deformer.tables.parsing import Parsed, Parser, check_finite
from deformer.tables.periods import as_dates
from deformer.tables.spellings import Spellings, label, match_names

HOUR = 3600
_UNITS = ("year", "month", "day", "hour", "minute", "second")


class Axes:
    """`series` numbers the ids and `times` are numbers or seconds. An empty row is in series -1.

    `fitted` are the time columns of a model, which settle doubts such as the order of day and month.
    """

    def __init__(self, frame: pd.DataFrame, reading: Reading, fitted: Sequence[Column] = ()) -> None:
        self.time, self.id = (named(frame, key, getattr(reading, key)) for key in ("time", "id"))
        if not self.time:
            raise DeformerError("--id, --variable and --value describe series: name the times with --time")
        self.variable, self.value = (
            named(frame, key, [name])[0] if (name := getattr(reading, key)) else None
            for key in ("variable", "value")
        )
        if (self.variable is None) != (self.value is None):
            raise DeformerError("a long file needs both --variable and --value")
        self.names = [*self.id, *self.time, *filter(None, [self.variable, self.value])]
        if len(set(self.names)) < len(self.names):
            raise DeformerError("--time, --id, --variable and --value must name different columns")

        # A measurement's spelling of a gap, such as 0, may be a good time or id.
        parser = Parser(frame, reading.model_copy(update={"missing": None}))
        known = fitted if len(fitted) == len(self.time) else [None] * len(self.time)
        cells = [
            frame[name]
            if column and not column.clock
            else as_dates(frame[name], len(self.time) > 1, bool(column))
            for name, column in zip(self.time, known, strict=True)
        ]
        parsed = [_parse(each, parser, column) for each, column in zip(cells, known, strict=True)]
        self.columns = tuple(quantity(*pair) for pair in zip(cells, parsed, strict=True))
        self.parts = np.stack([each.values for each in parsed], axis=1)
        self.times, self.dated = _joined(self.time, parsed), len(parsed) > 1 or bool(parsed[0].clock)

        keys = {name: codes(frame[name]) for name in [*self.id, *filter(None, [self.variable])]}
        placed = ~np.isnan(self.times) & np.all([each >= 0 for each in keys.values()], axis=0)
        _check_empty(frame, ~placed, [*self.time, *keys], reading)
        self.series = np.zeros(len(frame), int)
        for name in self.id:
            self.series = pd.factorize(self.series * len(frame) + keys[name], sort=True)[0]
        self.series[~placed] = -1
        if [each.clock for each in parsed] == ["time"]:
            self._check_midnight()

    def _check_midnight(self) -> None:
        """Times that only go on, or round, are in their order already, and sorting would undo it."""
        steps = pd.Series(self.times).groupby(self.series).diff()
        if (rounds := steps < -DAY / 2).any() and not (steps[~rounds] < 0).any():
            raise DeformerError(
                f"the times in {self.time[0]!r} pass midnight in data row {rounds.argmax() + 1}: "
                "add the dates, and give --time Date,Time"
            )

    def check_repeats(self, repeated: np.ndarray) -> None:
        """A few are ordinary, as when clocks go back. Many mean that several series lie mixed."""
        if 4 * repeated.sum() > len(repeated):
            advice = (
                ""
                if self.variable
                else "; in a file with a row for each measurement, give --variable and --value"
            )
            raise DeformerError(
                f"{repeated.sum():,} rows repeat the time of another, such as data row "
                f"{repeated.argmax() + 1}: name what tells the series apart with --id, or a date and a time "
                f"of day with --time Date,Time{advice}"
            )


def named(frame: pd.DataFrame, option: str, wanted: Sequence[str]) -> list[str]:
    """The frame's names for what an option gives, which may be a list with commas."""
    names = list(frame.columns)
    parts = [part for each in wanted for part in ([each] if match_names([each], names) else each.split(","))]
    found = match_names(parts, names)
    for part in parts:
        if part not in found:
            raise DeformerError(f"--{option} names {part!r}, but the columns are {listed(names, 100)}")
    return [found[part] for part in parts]


def codes(cells: pd.Series) -> np.ndarray:
    """Numbered by their text, so that the rows' order does not matter; -1 for an empty cell."""
    spellings = Spellings(cells, ())
    return np.append(np.unique(np.array(spellings.text, object), return_inverse=True)[1], -1)[spellings.codes]


def _parse(cells: pd.Series, parser: Parser, fitted: Column | None) -> Parsed:
    if fitted:
        parsed: Parsed | None = parse_fitted(fitted, cells, parser)
    else:
        parsed = measure(cells, parser, forced=False) or parser.numbers(str(cells.name), Spellings(cells, ()))
    assert parsed is not None
    if fitted and bool(parsed.clock) != bool(fitted.clock) and not parsed.gaps.all():
        parsed.values[:] = np.nan
    if (words := parsed.words).any():
        kind = (
            "a number or a date" if not fitted else f"a {fitted.clock or 'number'}, as in the fitted series"
        )
        raise DeformerError(
            f"the time column {cells.name!r} has {label(cells.iloc[words.argmax()])[:60]!r} in data row "
            f"{words.argmax() + 1}, which is not {kind}"
        )
    check_finite(str(cells.name), parsed.values)
    return parsed


def _joined(names: list[str], parsed: list[Parsed]) -> np.ndarray:
    if len(parsed) == 1:
        return parsed[0].values
    if (
        not any(each.clock for each in parsed)
        and (parsed[0].values > 1000).any()
        and len(parsed) <= len(_UNITS)
    ):
        fields = pd.DataFrame(
            {"day": 1} | {unit: each.values for unit, each in zip(_UNITS, parsed, strict=False)}
        )
        dates = pd.to_datetime(fields, errors="coerce")
        if (wrong := dates.isna() & fields.notna().all(axis=1)).any():
            raise DeformerError(
                f"{listed(names, 6)} are no year, month and so on in data row {wrong.argmax() + 1}"
            )
        return (dates - pd.Timestamp(0).as_unit("s")).dt.total_seconds().to_numpy()
    date, time, *more = sorted(parsed, key=lambda each: each.clock != "date")
    is_hour = not time.clock and not ((time.values < 0) | (time.values > 24)).any()
    if more or date.clock != "date" or time.clock == "date" or not (time.clock or is_hour):
        raise DeformerError(
            "--time takes one column, a date and a time of day, or Year,Month,...; "
            f"{listed(names)} are none of these"
        )
    return date.values // DAY * DAY + time.values * (HOUR if is_hour else 1)


def _check_empty(frame: pd.DataFrame, unplaced: np.ndarray, keys: list[str], reading: Reading) -> None:
    """A value that cannot be placed would silently count for nothing."""
    rows = np.flatnonzero(unplaced)
    for name in frame.columns.difference(keys) if len(rows) else ():
        present = Spellings(frame[name].iloc[rows], number_gaps(reading)).codes >= 0
        if present.any():
            raise DeformerError(
                f"data row {rows[present.argmax()] + 1} has a value in {name!r}, but lacks "
                f"{' or '.join(map(repr, keys))}: fill that in, or delete the row"
            )
