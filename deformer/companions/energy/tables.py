"""A table of readings: which columns are the mains and the appliances, and in what unit."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from deformer.companions.energy.clocks import Clock
from deformer.companions.energy.grid import longest_hold
from deformer.companions.energy.meters import Meter, is_appliance, without_outages
from deformer.companions.energy.settings import MeterReading
from deformer.errors import DeformerError
from deformer.tables.axes import named
from deformer.tables.kinds import listed, measure, stray_word
from deformer.tables.parsing import Parser, check_finite, looks_numeric, mostly
from deformer.tables.spellings import label

_UNIT = re.compile(r"(?<![a-z])(k|kilo)?(wh|w|va|watts?(?:[ _-]?hours?)?)(?![a-z])", re.IGNORECASE)
# The mains is the column that the first of these finds.
_MAINS_NAMES = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(?<![a-z])(mains?|aggregate|agg|total|whole)(?![a-z])",
        rf"power|load|demand|consumption|usage|energy|{_UNIT.pattern}",
        "",
    )
]
# What meters log beside the power, under names such as "Mains voltage" or "Total cost".
_NOT_POWER = re.compile(
    r"volt(s|age)|(?<![a-z])amp(s|eres?)?(?![a-z])|current(?![\W_]*(w|[a-z]{2}))|freq|factor(?!y)"
    r"|reactive|cost|price|tariff|temperature",
    re.IGNORECASE,
)
HOUSEHOLD_WATTS = (10, 50_000)  # The median of a home's mains lies between these.


class MeterTable:
    """A `House`. Its meters have a reading for each row that is `placed` in time."""

    def __init__(self, frame: pd.DataFrame, reading: MeterReading) -> None:
        if not len(frame):
            raise DeformerError("it has no readings")
        self.frame, self.reading, self.clock = frame, reading, Clock(frame, reading)
        self.parser = Parser(frame, reading.for_table())
        self.notes = self.parser.notes
        self.placed = ~np.isnan(self.clock.seconds)
        self.times = self.clock.unfolded[self.placed]
        self.mains_columns = list(dict.fromkeys(named(frame, "mains", reading.mains))) or [self._find_mains()]
        parts = [self._numbers(name) for name in self.mains_columns]
        self.unit = parts[0][1]
        self.watts = without_outages(np.sum([self._in_watts(*part) for part in parts], 0), self.notes)
        self._check_mains()

    def mains(self) -> list[Meter]:
        return [self._meter(self.watts)]

    def appliance(self, name: str, given: Sequence[str]) -> list[Meter]:
        found = [each for each in map(str, self.frame) if is_appliance(_UNIT.sub("", each), name)]
        parts = [self._numbers(each) for each in named(self.frame, "columns", given) or found]
        # While the mains is out, so is the logger, and its zeros are no readings.
        return [
            self._meter(self._in_watts(values, unit or self.unit) + 0 * self.watts) for values, unit in parts
        ]

    def _meter(self, watts: np.ndarray) -> Meter:
        return Meter(self.times, watts[self.placed], self.clock.step, longest_hold(self.clock.step))

    def _find_mains(self) -> str:
        names = [
            str(name)
            for name, cells in self.frame.items()
            if name not in self.clock.columns
            and not _NOT_POWER.search(str(name))
            and mostly(looks_numeric, list(cells[cells != ""].dropna().head(200)))
        ]
        if found := next(filter(None, ([*filter(pattern.search, names)] for pattern in _MAINS_NAMES)), None):
            if len(found) == 1:
                return found[0]
            raise DeformerError(
                f"the mains may be any of {listed(found, 20)}: name it with --mains, or several to add up"
            )
        raise DeformerError(
            f"none of its columns, {listed([*self.frame], 20)}, seems to hold power readings; "
            "if one does, name it with --mains"
        )

    def _numbers(self, name: str) -> tuple[np.ndarray, str | None]:
        """And their unit, if anything states it."""
        cells = self.frame[name]
        try:
            parsed = measure(cells, self.parser, forced=True)
        except DeformerError as error:
            raise DeformerError(str(error).replace("--numeric names", "the readings are in")) from None
        if parsed is None or parsed.clock:
            raise DeformerError(f"column {name!r} holds times, not power readings")
        if (words := parsed.words).any():
            where = f"{label(cells.iloc[words.argmax()])[:60]!r} in data row {words.argmax() + 1}"
            raise stray_word(name, where, "numbers", "or delete the row")
        check_finite(name, parsed.values)
        if (written := getattr(parsed.notation, "unit", "")) and not _UNIT.fullmatch(written):
            raise DeformerError(f"column {name!r} is in {written!r}, not in W, kW, Wh or kWh")
        match = _UNIT.search(written or name)
        stated = match and f"{'k' * bool(match[1])}W{'h' * ('h' in match[2].lower())}"
        return parsed.values, self.reading.unit or stated

    def _in_watts(self, values: np.ndarray, unit: str | None) -> np.ndarray:
        watts = values * (1000 if unit in ("kW", "kWh") else 1)
        if unit not in ("Wh", "kWh"):
            return watts
        if not self.clock.step:
            raise DeformerError(f"one reading in {unit} has no duration, so it gives no power")
        return watts * 3600 / self.clock.step

    def _check_mains(self) -> None:
        name, known = listed(self.mains_columns), ~np.isnan(self.watts[self.placed])
        watts = self.watts[self.placed][known][self.times[known].argsort()]
        if not len(watts):
            raise DeformerError(f"the mains, {name}, has no reading above zero")
        # A total may start anew each day, and one in kWh ticks seldom.
        rises, falls = (np.diff(watts) > 0).sum(), (np.diff(watts) < 0).sum()
        if rises >= max(20 * falls, 3 if self.unit in ("Wh", "kWh") else 20):
            raise DeformerError(
                f"{name} keeps rising, like a meter's running total: name a column of power with --mains"
            )
        if (
            not self.reading.unit
            and not HOUSEHOLD_WATTS[0] <= (median := np.median(watts)) <= HOUSEHOLD_WATTS[1]
        ):
            raise DeformerError(
                f"read as {self.unit or 'W'}, {name} has a median of {median:.3g} W, "
                "which is unlike a home's: give its --unit, which may be W, kW, or Wh or kWh per row"
            )
