"""What kind of thing each column holds, judged from its cells."""

import re
from collections import Counter
from collections.abc import Collection
from typing import Any, Literal

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict, Field, model_validator

from deformer.errors import DeformerError
from deformer.settings import Reading
from deformer.tables.dates import Calendar, Clock, is_compact_date, time_step
from deformer.tables.limits import MAX_LEVELS, check_columns
from deformer.tables.numerals import Numerals, decimals, precision
from deformer.tables.parsing import (
    Parsed,
    Parser,
    check_finite,
    is_single,
    looks_numeric,
    looks_timed,
    mostly,
    parse_typed,
)
from deformer.tables.spellings import (
    ALWAYS_GAPS,
    NUMBER_GAPS,
    Spellings,
    label,
    loose,
    match_names,
    sample,
    tidy,
)

_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid)$|^id[\W_]|^unnamed: 0$|^__index_level_)|[a-z]I[dD]$")
_COUNTER_NAME = re.compile(r"(?i)(^|[\W_])(index|row|no|nr|number|key|#)\.?$")


class Column(BaseModel):
    """One fitted column, as model.json stores it."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    name: str
    kind: Literal["number", "date", "category", "constant", "empty", "text", "ignored"]
    levels: tuple[str, ...] = ()  # Commonest first. A constant label is the only level.
    step: float = Field(default=0.0, ge=0)  # In seconds for dates; 0 is full precision.
    value: float | None = None  # A constant number or date.
    clock: Clock | None = None  # What the seconds count: since 1970, since midnight, or a duration.
    format: str = ""  # For text: a number's decimal mark, or a date's format.
    unit: str = ""  # What is written beside each number.
    missing: tuple[str, ...] = ()  # The spellings that were taken as gaps.
    dtype: str = "str"  # Of the cells; for a pandas categorical, of its categories.
    categories: tuple[str, ...] | None = None  # A pandas categorical's, in its order.
    ordered: bool = False

    @model_validator(mode="after")
    def _is_whole(self) -> "Column":
        if self.kind in ("category", "constant") and not self.levels and self.value is None:
            raise ValueError(f"column {self.name!r} has no levels")
        return self

    @property
    def modelled(self) -> bool:
        return self.kind in ("number", "date", "category")

    def describe(self) -> str:
        places = decimals(self.step) if self.step else None
        number = {None: "number", 0: "whole number", 1: "number, 1 decimal"}
        words = {
            "number": number.get(places, f"number, {places} decimals") + f" ({self.unit})" * bool(self.unit),
            "date": {"time": "time of day", "duration": "duration"}.get(self.clock or "", "date")
            + f" ({self.format})" * bool(self.format),
            "category": f"category, {len(self.levels)} level{'s' * (len(self.levels) > 1)}",
            "text": "id or text, passed through",
        }.get(self.kind, self.kind)
        return words + f"; gaps: {' '.join(self.missing)}" * bool(self.missing)


def infer_columns(frame: pd.DataFrame, reading: Reading) -> tuple[Column, ...]:
    check_columns(frame.shape[1])
    if frame.columns.has_duplicates:
        raise DeformerError(f"two columns are named {frame.columns[frame.columns.duplicated()][0]!r}")
    forced, parser = overrides(list(frame.columns), reading), Parser(frame, reading)
    columns, counters = {}, []
    for name in frame.columns:
        if forced.get(name) == "ignore":
            columns[name] = Column(name=name, kind="ignored")
        elif forced.get(name) != "categorical" and (parsed := measure(frame[name], parser, name in forced)):
            check_finite(name, parsed.values)
            columns[name] = quantity(frame[name], parsed)
            if name not in forced and not parser.is_matrix and _is_id(columns[name], parsed):
                counters.append(name)
    missing = text_gaps(columns.values(), reading)
    for name in frame.columns.difference(list(columns), sort=False):
        columns[name] = _labels(frame[name], missing, name in forced)
    # In a table of x and f(x), x is no id.
    has_others = sum(column.modelled for column in columns.values()) - len(counters) >= 2
    for name in counters:
        if _ID_NAME.search(name):
            columns[name] = _labels(frame[name], columns[name].missing, forced=False)
        elif has_others:
            columns[name] = Column(name=name, kind="text", dtype=columns[name].dtype)
    return tuple(columns[name] for name in frame.columns)


def overrides(names: list[str], reading: Reading) -> dict[str, str]:
    """The option that names each column."""
    forced: dict[str, str] = {}
    for option in ("categorical", "numeric", "ignore"):
        for wanted in getattr(reading, option):
            if (name := match_names([wanted], names).get(wanted)) is None:
                raise DeformerError(f"--{option} names {wanted!r}, but the columns are {listed(names, 100)}")
            if forced.setdefault(name, option) != option:
                raise DeformerError(f"column {name!r} is named by both --{forced[name]} and --{option}")
    return forced


def listed(names: list[str], most: int = 5) -> str:
    return ", ".join(map(repr, names[:most])) + f" and {len(names) - most:,} more" * (len(names) > most)


def number_gaps(reading: Reading) -> frozenset[str]:
    return NUMBER_GAPS if reading.missing is None else frozenset(word.strip() for word in reading.missing)


def text_gaps(columns: Collection[Column], reading: Reading) -> frozenset[str]:
    """NA may be North America, unless the table's numbers use it for a gap too."""
    if reading.missing is not None:
        return number_gaps(reading)
    return ALWAYS_GAPS.union(*(column.missing for column in columns if not column.levels))


def stray_word(name: str, where: str, things: str, advice: str) -> DeformerError:
    return DeformerError(
        f"column {name!r} holds {things}, but has {where}: correct it, make it a gap with --missing, {advice}"
    )


def measure(series: pd.Series, parser: Parser, forced: bool) -> Parsed | None:
    """The column's numbers or times, unless it holds labels."""
    name, missing = str(series.name), number_gaps(parser.reading)
    if not forced and (series.dtype.kind == "b" or isinstance(series.dtype, pd.CategoricalDtype)):
        return None
    if parsed := parse_typed(series, missing):
        too_long = series.dtype.kind in "iu" and (np.abs(parsed.values) >= 2**53).any()  # For a float.
        return None if too_long and not forced and not parser.is_matrix else parsed
    cells = Spellings(series, missing)
    if not cells.cells:
        return parser.numbers(name, cells)
    compact = not forced and all(
        isinstance(cell, str) and is_compact_date(cell.strip()) for cell in cells.cells
    )
    some = [cells.cells[code] for code in sample(cells.codes[cells.codes >= 0], 20)]
    if not compact and (forced or mostly(looks_numeric, some) or mostly(looks_numeric, cells.cells)):
        if not forced and _are_codes(cells):
            return None
        parsed = parser.numbers(name, cells)
    elif mostly(looks_timed, some) or mostly(looks_timed, cells.cells):
        parsed = parser.times(name, cells, matters=len(cells.cells) > 1)
    else:
        return None
    if forced and np.isnan(parsed.values).all():
        raise DeformerError(f"--numeric names {name!r}, which has no numbers: it has {cells.where(0)}")
    return parsed if forced or _is_quantity(name, cells, parsed) else None


def _are_codes(cells: Spellings) -> bool:
    """Leading zeros, or more digits than a measurement has."""
    texts = [text for text in cells.text if text.isdigit()]
    padded = any(len(text) > 1 and text[0] == "0" for text in texts)
    long = all(len(text) > 15 for text in texts)
    return 2 * len(texts) > len(cells.text) and (padded or long)


def _is_quantity(name: str, cells: Spellings, parsed: Parsed) -> bool:
    """Tell numbers from labels of which some look like numbers, and refuse numbers with stray words."""
    strays = np.unique(cells.codes[parsed.words])
    words, rows = [cells.text[cell] for cell in strays], cells.counts.sum()
    scale = len(cells.text) <= 12 and 2 * len(cells.text) <= rows
    if not words:
        return not (
            scale and isinstance(parsed.notation, Numerals) and len(parsed.notation.unit) > 3
        )  # 5 stars
    if len(words) == len(cells.text):
        return False
    check_finite(name, parsed.values)
    if scale and all(re.search(r"\d", word) for word in words) and cells.counts[strays].min() > 1:
        return False  # 0, 1, 2, 3+
    if len(words) > 20 and all(word.isalnum() for word in words):
        return False  # 536365, C536379
    share = parsed.words.sum() / rows
    few = len(words) <= 3 and (share < 0.5 or len(cells.text) > 12)
    mixed = all(looks_timed(word) if parsed.clock else looks_numeric(word) for word in words)
    if few or share <= 0.1 or (mixed and not scale and len({re.sub(r"[\d.,]", "", w) for w in words}) <= 3):
        advice = "or give --categorical or --ignore for the column"
        raise stray_word(name, cells.where(strays[0]), "dates" if parsed.clock else "numbers", advice)
    return False


def quantity(series: pd.Series, parsed: Parsed) -> Column:
    values, notation = parsed.values[~np.isnan(parsed.values)], parsed.notation
    fields: dict[str, Any] = {"name": series.name, "missing": parsed.missing, "dtype": _dtype(series)}
    if not len(values):
        return Column(kind="empty", **fields)
    if isinstance(notation, Numerals):
        fields |= {"format": notation.mark, "unit": notation.unit}
    elif isinstance(notation, Calendar):
        fields |= {"format": notation.format}
    step = time_step(values) if parsed.clock else precision(values, is_single(series))
    if values.min() == values.max():
        return Column(kind="constant", value=values[0], step=step, clock=parsed.clock, **fields)
    return Column(kind="date" if parsed.clock else "number", step=step, clock=parsed.clock, **fields)


def _is_id(column: Column, parsed: Parsed) -> bool:
    if column.kind != "number" or column.step != 1 or column.unit:
        return False
    if _ID_NAME.search(column.name):
        return True
    values, rows = parsed.values, len(parsed.values)
    span = float(np.ptp(values)) + 1  # NaN if it has gaps, which somebody wants filled.
    if not span >= rows or (values.min() >= 1500 and values.max() <= 2200) or len(pd.unique(values)) < rows:
        return False
    if span <= 2 * rows:
        return rows >= 30 or bool(_COUNTER_NAME.search(column.name))
    # Measurements this close together would have repeated. Sorted ones may be a clock's.
    return rows**2 / (2 * span) > 10 and not (np.diff(values) > 0).all()


def _labels(series: pd.Series, missing: Collection[str], forced: bool) -> Column:
    cells = Spellings(series, missing)
    fields: dict[str, Any] = {"name": series.name, "missing": cells.missing, "dtype": _dtype(series)}
    if isinstance(series.dtype, pd.CategoricalDtype):
        forced = True
        fields |= {"categories": map(label, series.dtype.categories), "ordered": bool(series.dtype.ordered)}
    if not cells.text:
        return Column(kind="empty", **fields)
    is_nested = isinstance(series.iloc[int(cells.codes.argmax())], list | dict | set | bytes | np.ndarray)
    if is_nested or (not forced and _is_free(str(series.name), cells)):
        return Column(name=fields["name"], kind="text", dtype=fields["dtype"])
    levels = _levels(cells, merge="categories" not in fields)[:MAX_LEVELS]
    if len(levels) == MAX_LEVELS and "categories" in fields:
        fields["categories"] = filter(set(levels).__contains__, fields["categories"])
    return Column(kind="category" if len(levels) > 1 else "constant", levels=levels, **fields)


def _is_free(name: str, cells: Spellings) -> bool:
    """Ids, names and comments: what one row holds says little about what another may."""
    distinct, rows = len(cells.text), cells.counts.sum()
    if distinct == rows and (rows >= 10 or _ID_NAME.search(name)):
        return True
    if distinct > max(20, rows / 2) or 2 * np.sort(cells.counts)[-MAX_LEVELS:].sum() < rows:
        return True
    return (cells.counts == 1).mean() >= 0.3 and mostly(lambda text: len(text.split()) >= 5, cells.text)


def _levels(cells: Spellings, merge: bool) -> tuple[str, ...]:
    """Each level in its commonest spelling. Ties go by the alphabet, so the rows' order does not matter."""
    counts: Counter[str] = Counter()
    spellings: dict[str, str] = {}
    owners: dict[str, str] = {}
    for count, text in sorted(zip(-cells.counts, cells.text, strict=True)):
        key, owner = loose(text), spellings.setdefault(tidy(text), text)
        first = owners.setdefault(key, owner)
        # A rare `MALE` is a slip for `male`, but `AA` and `Aa` are two genotypes.
        slip = len(key) > 2 and not key.isdigit() and -3 * count <= counts[first]
        if merge and (slip or text.casefold() in ("true", "false", "yes", "no")):
            owner = first
        counts[owner] -= count
    return tuple(level for level, _ in counts.most_common())


def _dtype(series: pd.Series) -> str:
    if isinstance(series.dtype, pd.CategoricalDtype):
        return str(series.dtype.categories.dtype)
    inferred = series.dropna().infer_objects().dtype if series.dtype == object else series.dtype
    return str(inferred if inferred.kind in "biufmM" else series.dtype)
