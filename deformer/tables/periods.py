"""What only a time column shows to be dates: 20240131 is a day before 20240201, and 2024Q1 a quarter."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd

from deformer.tables.dates import in_one_century
from deformer.tables.spellings import Spellings, label

_YEAR, _FIELDS = r"(19|20)\d\d", ("%Y", "%m", "%d", "%H", "%M", "%S")
Convert = Callable[[list[str]], pd.DatetimeIndex]  # Raises ValueError if the texts are something else.


def as_dates(cells: pd.Series, local: bool, dated: bool) -> pd.Series:
    """Or the cells as they are. `local` drops a time zone, and `dated` says that a model expects dates."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        cells = cells.astype(object).infer_objects()
    if isinstance(cells.dtype, pd.PeriodDtype):
        return cells.dt.to_timestamp()
    if isinstance(cells.dtype, pd.DatetimeTZDtype) and local:
        return cells.dt.tz_localize(None)
    first = "".join(label(cell).strip() for cell in cells.dropna().head(1))
    for pattern, convert in _forms(dated).items():
        if re.fullmatch(pattern, first):
            spelt = Spellings(cells, ())
            if all(re.fullmatch(pattern, text) for text in spelt.text):
                with suppress(ValueError):  # Such as a count that passes 200012.
                    dates = convert(spelt.text).array.take(spelt.codes, allow_fill=True)
                    return pd.Series(dates, cells.index, name=cells.name)
    return cells


def _forms(dated: bool) -> dict[str, Convert]:
    forms: dict[str, Convert] = {
        _YEAR + r"-?[Qq][1-4]": lambda texts: pd.PeriodIndex(texts, freq="Q").to_timestamp(),
        _YEAR + r"-W\d\d": lambda texts: pd.to_datetime([f"{text}-1" for text in texts], format="%G-W%V-%u"),
        _YEAR + r"\.\d\d?": partial(_dotted_months, dated=dated),
        r"[A-Za-z]{3}[- ]\d\d": partial(_named_months, dated=dated),
    }
    for fields in range(1, len(_FIELDS)):
        forms[_YEAR + r"\d\d" * fields] = partial(_compact, form="".join(_FIELDS[: fields + 1]))
    return forms


def _compact(texts: list[str], form: str) -> pd.DatetimeIndex:
    return pd.to_datetime(texts, format=form)


def _dotted_months(texts: list[str], dated: bool) -> pd.DatetimeIndex:
    """2023.11 and 2023.12 come just before 2024.01. Fractions of a year pass .12, or have one digit."""
    months = {text[5:] for text in texts}
    unpadded = months & set("23456789")
    if (unpadded and any(month[0] == "0" for month in months)) or not (dated or max(map(len, months)) == 2):
        raise ValueError("these are fractions of a year")
    if not unpadded and "10" not in months:  # As a number, October has lost its zero.
        texts = [text + "0" * text.endswith(".1") for text in texts]
    return pd.to_datetime(texts, format="%Y.%m")


def _named_months(texts: list[str], dated: bool) -> pd.DatetimeIndex:
    """Dec-68, as spreadsheets write a month. Dec-24 may be a day, so years must be the more even reading."""
    texts = [text.replace(" ", "-") for text in texts]
    months = pd.to_datetime(texts, format="%b-%y").to_numpy("M8[s]")
    months = in_one_century(months.astype(float), None).astype("M8[s]")
    days = pd.to_datetime([f"2000-{text}" for text in texts], format="%Y-%b-%d", errors="coerce")
    if not (dated or days.hasnans) and _evenness(months.astype("M8[M]")) <= _evenness(days.to_numpy("M8[D]")):
        raise ValueError("these are days without a year")
    return pd.DatetimeIndex(months)


def _evenness(dates: np.ndarray) -> int:
    """How many of the steps between them are the commonest one."""
    return int(np.unique(np.diff(np.unique(dates)), return_counts=True)[1].max(initial=0))
