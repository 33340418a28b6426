"""What kind of thing each column holds, judged from its cells."""

import re
from collections import Counter
from collections.abc import Callable, Collection
from typing import Any, Literal

import numpy as np
import pandas as pd
from pydantic import BaseModel, ConfigDict, Field, model_serializer, model_validator

from deformer.errors import DeformerError
from deformer.settings import Reading
from deformer.tables.dates import TWO_FIELDS, Calendar, Clock, are_seasons, is_compact_date, time_step
from deformer.tables.identifiers import ID_NAME, are_codes, are_variants, is_free, is_id, may_be_codes
from deformer.tables.limits import MAX_LEVELS, check_columns
from deformer.tables.numerals import Numerals, decimals, precision, share_a_tag
from deformer.tables.parsing import (
    Objects,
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
    NONE,
    NUMBER_GAPS,
    Spellings,
    label,
    loose,
    match_names,
    plain_number,
    sample,
    tidy,
)

FEW = 30  # Whole numbers that may be the steps of a scale.


class Column(BaseModel):
    """One fitted column, as model.json stores it."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    name: str
    kind: Literal["number", "date", "category", "constant", "empty", "text", "ignored"]
    levels: tuple[str, ...] = ()  # Commonest first. A constant label is the only level.
    step: float = Field(default=0.0, ge=0)  # In seconds for dates; 0 is full precision.
    value: float | None = None  # A constant number or date.
    # The least and the greatest value, which settle doubtful cells. The model's scales store them.
    span: tuple[float, float] | None = Field(default=None, exclude=True)
    clock: Clock | None = None  # What the seconds count: since 1970, since midnight, or a duration.
    format: str = ""  # For text: a number's decimal mark, or a date's format.
    unit: str = ""  # What is written beside each number.
    missing: tuple[str, ...] = ()  # The spellings that were taken as gaps.
    dtype: str = "str"  # Of the cells; for a pandas categorical, of its categories.
    # For Python objects: the type of each level, or of the numbers or dates.
    types: tuple[str, ...] = ()
    categories: tuple[str, ...] | None = None  # A pandas categorical's, in its order.
    ordered: bool = False

    @model_validator(mode="after")
    def _is_whole(self) -> "Column":
        if self.kind in ("category", "constant") and not self.levels and self.value is None:
            raise ValueError(f"column {self.name!r} has no levels")
        if self.types and len(self.types) != (len(self.levels) or 1):
            raise ValueError(f"column {self.name!r} lacks a type for each level")
        return self

    @model_serializer(mode="wrap")
    def _stored(self, dump: Callable[["Column"], dict[str, Any]]) -> dict[str, Any]:
        """A job resumes only on an equal description, and stored ones may have no `types`."""
        return {key: value for key, value in dump(self).items() if key != "types" or value}

    @property
    def modelled(self) -> bool:
        return self.kind in ("number", "date", "category")

    @property
    def hours_or_minutes(self) -> bool:
        """Nothing says which of the two 47:30 starts with. It counts as hours, but is never shown so."""
        return self.format in TWO_FIELDS and self.step >= 60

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
        if self.modelled and self.hours_or_minutes:
            words = "time (h:mm or m:ss)"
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
            columns[name] = column = quantity(frame[name], parsed)
            is_whole = column.kind == "number" and column.step == 1 and not column.unit
            if is_whole and name not in forced and not parser.is_matrix and is_id(name, parsed.values):
                counters.append(name)
    missing = text_gaps(columns.values(), reading)
    for name in frame.columns.difference(list(columns), sort=False):
        columns[name] = _labels(frame[name], missing, reading, name in forced)
    # In a table of x and f(x), x is no id.
    has_others = sum(column.modelled for column in columns.values()) - len(counters) >= 2
    for name in counters:
        if ID_NAME.search(name):
            columns[name] = _labels(frame[name], columns[name].missing, reading, forced=False)
        elif has_others and not reading.of_series:  # In a series, it is a meter.
            columns[name] = Column(
                name=name, kind="text", **columns[name].model_dump(include={"dtype", "missing"})
            )
    return tuple(columns[name] for name in frame.columns)


def kind_notes(columns: Collection[Column], reading: Reading) -> list[str]:
    """The judgements that a user may want to overrule."""
    notes, forced = [], overrides([column.name for column in columns], reading)
    if names := [column.name for column in columns if column.kind == "text"]:
        notes.append(
            f"taken for ids or text, and passed through unmodelled: {listed(names, 20)}; "
            "--categorical or --numeric overrides this"
        )
    for column in columns:
        words = [level for level in column.levels if not looks_numeric(level)]
        chosen = column.name in forced or column.categories is not None
        if column.modelled and 0 < 2 * len(words) <= len(column.levels) and not chosen:
            notes.append(
                f"column {column.name!r} has {listed(words)} among its numbers, so it is a category; "
                "--missing makes a word a gap"
            )
    return notes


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
    if re.fullmatch(r"x\d+", name) and where.endswith(" row 1"):
        advice += ". If that row names the columns, give --header"
    return DeformerError(
        f"column {name!r} holds {things}, but has {where}: correct it, make it a gap with --missing, {advice}"
    )


def measure(series: pd.Series, parser: Parser, forced: bool) -> Parsed | None:
    """The column's numbers or times, unless it holds labels."""
    name, missing = str(series.name), number_gaps(parser.reading)
    if not forced and (series.dtype.kind == "b" or isinstance(series.dtype, pd.CategoricalDtype)):
        return None
    if parsed := parse_typed(series, missing):
        if forced or parser.is_matrix or parsed.clock:
            return parsed
        too_long = series.dtype.kind in "iu" and (np.abs(parsed.values) >= 2**53).any()  # For a float.
        is_code = may_be_codes(name, parsed.values) and are_codes(name, Spellings(series, missing).text)
        return None if too_long or is_code else parsed
    cells = Spellings(series, missing)
    if not cells.cells:
        return parser.numbers(name, cells)
    # On a scale such as None, 1, 2, it is a value.
    if parser.reading.missing is None and len(cells.text) > 1 and (forced or not _is_scale(cells)):
        cells.drop([text == NONE for text in cells.text])
    compact = not forced and all(
        isinstance(cell, str) and is_compact_date(cell.strip()) for cell in cells.cells
    )
    some = [cells.cells[code] for code in sample(cells.codes[cells.codes >= 0], 20)]
    is_numeric = mostly(looks_numeric, some) or mostly(looks_numeric, cells.cells)
    if not compact and (forced or is_numeric or (share_a_tag(cells.text) and not _repeats(cells))):
        if not forced and are_codes(name, cells.text):
            return None
        parsed = parser.numbers(name, cells)
    elif (mostly(looks_timed, some) or mostly(looks_timed, cells.cells)) and not are_seasons(cells.text):
        parsed = parser.times(name, cells, matters=len(cells.cells) > 1)
    else:
        return None
    if forced and np.isnan(parsed.values).all():
        raise DeformerError(f"--numeric names {name!r}, which has no numbers: it has {cells.where(0)}")
    return parsed if forced or _is_quantity(name, cells, parsed) else None


def _repeats(cells: Spellings, most: int = 12) -> bool:
    return len(cells.text) <= most and 2 * len(cells.text) <= cells.counts.sum()


def _is_scale(cells: Spellings) -> bool:
    """Few cells that come again and again, and no fractions."""
    return _repeats(cells, FEW) and not any(re.search(r"\d[.,]\d", text) for text in cells.text)


def _is_quantity(name: str, cells: Spellings, parsed: Parsed) -> bool:
    """Tell numbers from labels of which some look like numbers, and refuse numbers with stray words."""
    strays = np.unique(cells.codes[parsed.words])
    words, repeats = [cells.text[cell] for cell in strays], _repeats(cells)
    if not words:
        unit = parsed.notation.unit if isinstance(parsed.notation, Numerals) else ""
        return not (repeats and len(unit) > 3)  # 5 stars
    if len(words) == len(cells.text):
        return False
    check_finite(name, parsed.values)
    # A dash or a spreadsheet's #DIV/0! is no step of a scale.
    if all(re.match(r"[^#]*\w", word) for word in words):
        if repeats and all(re.search(r"\d", word) for word in words) and cells.counts[strays].min() > 1:
            return False  # 0, 1, 2, 3+
        if not parsed.clock and _is_scale(cells) and cells.counts[strays].max() > 1:
            return False  # G, 1, 2, 3
    if not parsed.clock and are_variants(name, words, parsed.values):
        return False
    share = parsed.words.sum() / cells.counts.sum()
    few = len(words) <= 3 and (share < 0.5 or len(cells.text) > 12)
    mixed = all(looks_timed(word) if parsed.clock else looks_numeric(word) for word in words)
    if few or share <= 0.1 or (mixed and not repeats and len({re.sub(r"[\d.,]", "", w) for w in words}) <= 3):
        advice = "or give --categorical or --ignore for the column"
        raise stray_word(name, cells.where(strays[0]), "dates" if parsed.clock else "numbers", advice)
    return False


def step_of(values: np.ndarray, clock: Clock | None, single: bool = False) -> float:
    return time_step(values) if clock else precision(values, single)


def quantity(series: pd.Series, parsed: Parsed) -> Column:
    values, notation = parsed.values[~np.isnan(parsed.values)], parsed.notation
    fields: dict[str, Any] = {"name": series.name, "missing": parsed.missing, "dtype": _dtype(series)}
    if not len(values):
        return Column(kind="empty", **fields)
    if isinstance(notation, Numerals):
        fields |= {"format": notation.mark, "unit": notation.unit}
    elif isinstance(notation, Calendar):
        fields |= {"format": notation.format}
    elif isinstance(notation, Objects):
        fields |= {"types": [type(notation.example).__name__]}
    fields |= {"step": step_of(values, parsed.clock, is_single(series)), "clock": parsed.clock}
    fields["span"] = low, high = values.min(), values.max()
    if low == high:
        return Column(kind="constant", value=low, **fields)
    return Column(kind="date" if parsed.clock else "number", **fields)


def _labels(series: pd.Series, missing: Collection[str], reading: Reading, forced: bool) -> Column:
    cells = Spellings(series, missing)
    if mostly(looks_numeric, cells.cells):  # Among postcodes, NA is not North America.
        gaps = number_gaps(reading)
        cells.drop([text in gaps for text in cells.text])
    fields: dict[str, Any] = {"name": series.name, "missing": cells.missing, "dtype": _dtype(series)}
    if isinstance(series.dtype, pd.CategoricalDtype):
        forced = True
        categories = dict.fromkeys(map(label, series.dtype.categories))  # "u" and "u " are one.
        fields |= {"categories": list(categories), "ordered": bool(series.dtype.ordered)}
    if not cells.text:
        return Column(kind="empty", **fields)
    is_nested = isinstance(series.iloc[int(cells.codes.argmax())], list | dict | set | bytes | np.ndarray)
    if is_nested or (not forced and is_free(str(series.name), cells)):
        return Column(name=fields["name"], kind="text", dtype=fields["dtype"])
    levels = merged_levels(cells, merge="categories" not in fields)[:MAX_LEVELS]
    if len(levels) == MAX_LEVELS and "categories" in fields:
        fields["categories"] = filter(set(levels).__contains__, fields["categories"])
    if fields["dtype"] == "object" and not all(isinstance(cell, str) for cell in cells.cells):
        types = {text: type(cell).__name__ for text, cell in zip(cells.text, cells.cells, strict=True)}
        fields["types"] = [types[level] for level in levels]
    return Column(kind="category" if len(levels) > 1 else "constant", levels=levels, **fields)


def merged_levels(cells: Spellings, merge: bool) -> tuple[str, ...]:
    """Each level in its commonest spelling. Ties go by the alphabet, so the rows' order does not matter."""
    counts: Counter[str] = Counter()
    spellings: dict[str, str] = {}
    owners: dict[str, str] = {}
    for count, text in sorted(zip(-cells.counts, cells.text, strict=True)):
        key, owner = loose(text), spellings.setdefault(tidy(text), text)
        first = owners.setdefault(key, owner)
        # A rare `MALE` is a slip for `male`, but `AA` and `Aa` are two genotypes, and 1.1 and 1.10 versions.
        slip = len(key) > 2 and plain_number(key) is None and -3 * count <= counts[first]
        if merge and (slip or text.casefold() in ("true", "false", "yes", "no")):
            owner = first
        counts[owner] -= count
    return tuple(level for level, _ in counts.most_common())


def _dtype(series: pd.Series) -> str:
    if isinstance(series.dtype, pd.CategoricalDtype):
        return str(series.dtype.categories.dtype)
    inferred = series.dropna().infer_objects().dtype if series.dtype == object else series.dtype
    return str(inferred if inferred.kind in "biufmM" else series.dtype)
