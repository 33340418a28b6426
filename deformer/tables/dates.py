"""Dates, times of day and durations as people write them, to and from seconds."""

import datetime as dt
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from deformer.tables.spellings import sample, tidy

Clock = Literal["date", "time", "duration"]
DAY = 86_400
EPOCH = dt.datetime(1970, 1, 1)
ISO = {"date": "%Y-%m-%d %H:%M:%S", "time": "%H:%M:%S", "duration": "[h]:%M:%S"}
TWO_FIELDS = ("%H:%M", "[h]:%M")

_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
_WORDS = {
    rf"\b{_MONTH}(?![a-z])": "%b",
    rf"\b{_MONTH}[a-z]+": "%B",
    r"^(mon|tue|wed|thu|fri|sat|sun)\b": "%a",
    r"^[a-z]+day\b": "%A",
}
# What the numbers in each form of date are. 1 and 2 are the day and the month, in the column's order.
_DATES = {
    r"\d{4}([-/.])\d\d?\1\d\d?|\d{4}年\d\d?月\d\d?日": "Ymd",
    r"\d\d?([-/.]|\. )\d\d?\1\d{4}": "12Y",
    r"\d\d?([-/])\d\d?\1\d\d|\d\d\.\d\d\.\d\d": "12y",
    r"(%[aA],? )?(\d\d?\.?[-/ ]%[bB]|%[bB]\.?[-/ ]\d\d?)[.,]?[-/ ]\d{4}": "dY",
    r"\d\d?[-/ ]%[bB][-/ ]\d\d": "dy",
    r"(19|20)\d\d[-/]\d\d": "Ym",
    r"\d\d?/(19|20)\d\d": "mY",
    r"%[bB][- ]\d{4}": "Y",
}
_TIME = re.compile(
    r"(?P<date>.*?)(?P<joint>^|,? |T)\d\d?(?P<mark>:|\.(?=\d\d\.\d\d$))\d\d(?P<seconds>(?P=mark)\d\d)?"
    r"(?P<fraction>[.,]\d+)?(?P<half> ?[AaPp][Mm])?(?P<zone> ?(Z|UTC|GMT|[-+]\d\d(:?\d\d)?))?"
)
_DURATION = re.compile(
    r"(?P<minus>-)?(?:(?P<days>\d+) days?(?P<comma>,)? \+?)?"
    r"(?P<first>\d+):(?P<second>[0-5]\d)(?::(?P<third>[0-5]\d))?(?P<fraction>[.,]\d+)?"
)
_COMPACT = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])")


def is_compact_date(text: str) -> bool:
    return bool(_COMPACT.fullmatch(text))


def are_seasons(texts: Sequence[str]) -> bool:
    """2005/06 and 2006/07, which are no months."""
    found = (re.fullmatch(r"(\d{4})[-/](\d\d)", text) for text in texts)
    return all(match and (int(match[1]) + 1) % 100 == int(match[2]) for match in found)


def is_time(text: str) -> bool:
    return bool(_format(text, "dmy") or _DURATION.fullmatch(text))


def _format(text: str, order: str) -> str | None:
    """The strptime format of one cell, with its time zone as it is written. `order` is dmy, mdy or ymd."""
    if len(text) > 50 or not re.search(r"\d", text):
        return None
    if is_compact_date(text):
        return "%Y%m%d"
    date, time = text, ""
    if match := _TIME.fullmatch(text):
        parts = match.groupdict("")
        date, mark, half = parts["date"], parts["mark"], parts["half"]
        time = f"{parts['joint']}{'%I' if half else '%H'}{mark}%M{parts['seconds'] and mark + '%S'}"
        time += (parts["fraction"] and parts["fraction"][0] + "%f") + (half and half[:-2] + "%p")
        time += parts["zone"]
        if not date and mark == ":":
            return time
        if not date:
            date, time = text, ""  # 18.00.00 is tried as a date here, and as a time by `Calendar.candidates`.
    for word, directive in _WORDS.items():
        date = re.sub(word, directive, date, flags=re.IGNORECASE)
    for form, fields in _DATES.items():
        if re.fullmatch(form, date):
            fields = fields.replace("12y", order).replace("12", order.replace("y", ""))
            return re.sub(r"\d+", "%{}", date).format(*fields) + time
    return None


def _offset(form: str) -> int:
    if not (zone := re.search(r"%[MSfp] ?([-+])(\d\d):?(\d\d)?$", form)):
        return 0
    return int(zone[1] + "1") * (int(zone[2]) * 3600 + int(zone[3] or 0) * 60)


def day_comes_first(form: str) -> bool | None:
    """None for a format that leaves no doubt."""
    return {"%d%m": True, "%m%d": False}.get("".join(re.findall(r"%\w", form)[:2]))


def time_step(seconds: np.ndarray) -> float:
    for step in (DAY, 3600, 60, 1, 0.001):
        if (np.abs(seconds - (seconds / step).round() * step) < 5e-7).all():
            return step
    return 0.0


def to_seconds(cell: object) -> tuple[float, Clock] | None:
    """For Python's own dates, times and durations. Dates with a time zone count in UTC."""
    if isinstance(cell, dt.date | np.datetime64):
        return pd.Timestamp(cell).timestamp(), "date"
    if isinstance(cell, dt.time):
        return cell.hour * 3600 + cell.minute * 60 + cell.second + cell.microsecond / 1e6, "time"
    if isinstance(cell, dt.timedelta | np.timedelta64):
        return pd.Timedelta(cell).total_seconds(), "duration"
    return None


def from_seconds(seconds: float, clock: Clock) -> dt.datetime | dt.time | dt.timedelta:
    if clock == "time":
        return (EPOCH + dt.timedelta(seconds=seconds % DAY)).time()
    return dt.timedelta(seconds=seconds) if clock == "duration" else EPOCH + dt.timedelta(seconds=seconds)


@dataclass(frozen=True)
class Calendar:
    """How one column writes its dates, times of day or durations."""

    format: str  # As for strftime; [d], [h] and [m] are any number of days, hours and minutes.
    unpadded: str = ""  # The fields that have no leading zero.
    places: int = 6

    @property
    def clock(self) -> Clock:
        return "duration" if "[" in self.format else "date" if "%y" in self.format.lower() else "time"

    @classmethod
    def candidates(
        cls, texts: Sequence[str], fitted: str = "", near: float | None = None, day_first: bool | None = None
    ) -> list[tuple["Calendar", np.ndarray]]:
        """The different readings that explain the most cells, each with its seconds (NaN for a word).

        `fitted` is the format that the column had before, and `near` the middle of its dates.
        """
        texts = [(text if text.isascii() else tidy(text)).replace("Sept ", "Sep ") for text in texts]
        if "[" in fitted or _has_minutes_first(texts):
            calendar, seconds = cls._read_durations(texts, fitted)
            if not np.isnan(seconds).all():
                return [(calendar._imitate(texts, seconds), seconds)]
        found = [cls._read(texts, "dmy", near)]
        if day_comes_first(found[0][0].format) is not None or np.isnan(found[0][1]).any():
            found.append(cls._read(texts, "mdy", near))
        if re.match(r"%d.%m.%y", found[0][0].format):
            reading = cls._read(texts, "ymd", near)
            by_day, by_year = found[0][1], reading[1]
            both = ~np.isnan(by_day + by_year)
            day_span, year_span = (np.ptp(each[both]) if both.any() else 0 for each in (by_day, by_year))
            # Most dd/mm/yy dates parse as yy/mm/dd too, but the wrong order scatters them over thirty years.
            is_clear = both.sum() >= 10 and day_span > max(28 * 365 * DAY, 2 * year_span)
            leads = fitted.startswith("%y") or (is_clear and not day_first)
            if leads and all(_words(reading) <= _words(other) for other in found):
                found = [reading]
            elif year_span < day_span or any(re.match(r"00|3[2-9]|[4-9]\d", text) for text in texts):
                found.append(reading)
        if all(np.isnan(seconds).any() for _, seconds in found):
            found += [(cls("%H.%M.%S"), _strptime(texts, "%H.%M.%S")), cls._read_durations(texts, fitted)]
        found.sort(key=_words)
        best = found[:1] + [other for other in found[1:2] if _are_rivals(found[0], other)]
        return [(calendar._imitate(texts, seconds), seconds) for calendar, seconds in best]

    @classmethod
    def _read(cls, texts: Sequence[str], order: str, near: float | None) -> tuple["Calendar", np.ndarray]:
        """A column may mix formats: midnight without its time, or summer and winter time."""
        seconds, cells = np.full(len(texts), np.nan), np.array(texts, dtype=object)
        tried: list[str] = []
        short = np.zeros(len(texts), bool)  # Which years have two digits.
        while len(tried) < 50:
            forms = Counter(_format(text, order) for text in sample(list(cells[np.isnan(seconds)]), 30))
            if not (
                form := next((form for form, _ in forms.most_common() if form and form not in tried), "")
            ):
                break
            tried.append(form)
            if cls(form).clock == cls(tried[0]).clock:
                rest = np.isnan(seconds)
                seconds[rest] = _strptime(list(cells[rest]), form)
                short |= rest & ~np.isnan(seconds) & ("%y" in form)
        if short.any():
            seconds[short] = in_one_century(seconds[short], near)
        return cls(tried[0] if tried else ISO["date"]), seconds

    @classmethod
    def _read_durations(cls, texts: Sequence[str], fitted: str) -> tuple["Calendar", np.ndarray]:
        seconds = np.full(len(texts), np.nan)
        by_minutes = "[m]" in fitted or (fitted not in TWO_FIELDS and _has_minutes_first(texts))
        seen: dict[str, str] = {}  # The parts that any cell has.
        for index, match in enumerate(map(_DURATION.fullmatch, texts)):
            if match:
                minus, days, _, first, second, third, fraction = match.groups("")
                time = (int(first) * 60 + int(second)) * (1 if by_minutes and not third else 60)
                amount = time + float((third or "0") + fraction.replace(",", "."))
                # Python and pandas put the sign on the days alone.
                seconds[index] = int(minus + days) * DAY + amount if days else -amount if minus else amount
                seen |= {part: text for part, text in match.groupdict().items() if text}
        if by_minutes:
            form = "[h:][m]:%S" if "third" in seen or "[h:]" in fitted else "[m]:%S"
        else:
            form = f"[d] days{seen.get('comma', '')} %H" if "days" in seen else "[h]"
            form += ":%M" + ":%S" * ("third" in seen)
        return cls(form + (seen["fraction"][0] + "%f" if "fraction" in seen else "")), seconds

    def _imitate(self, texts: Sequence[str], seconds: np.ndarray) -> "Calendar":
        """Find the leading zeros and the decimals with which the cells come out as they are."""
        known = [(texts[i], seconds[i]) for i in sample(np.flatnonzero(~np.isnan(seconds)).tolist(), 30)]
        places = [len(match[1]) for text, _ in known if (match := re.search(r":\d\d[.,](\d+)", text))]
        options = [
            replace(self, unpadded=date + hour, places=min(max(places, default=6), 6))
            for date in ("", "dm", "d")
            for hour in ("", "HI")
        ]
        return max(options, key=lambda option: sum(option.write(value) == text for text, value in known))

    def write(self, seconds: float, step: float = 0) -> str:
        form, sign = self.format, ""
        if form.startswith("[h:]"):  # Hours only where there are any.
            form = form.replace("[h:][m]", f"{int(seconds // 3600)}:%M" if seconds >= 3600 else "[m]")
        for field, size in (("[h]", 3600), ("[m]", 60)):
            if field in form:
                sign, seconds = "-" * int(seconds < 0), abs(seconds)
                form = form.replace(field, str(int(seconds // size)).zfill(1 if "H" in self.unpadded else 2))
        days = int(seconds // DAY)
        # Python writes 1 day, and leaves out 0 days. pandas, which has no comma, writes 1 days.
        form = form.replace("[d] days, ", f"{days} day{'s' * (abs(days) > 1)}, " * bool(days))
        form = form.replace("[d]", str(days))
        moment = EPOCH + dt.timedelta(seconds=float(seconds) + _offset(form))
        for field in self.unpadded:
            form = form.replace(f"%{field}", str(int(moment.strftime(f"%{field}"))))
        return sign + moment.strftime(form.replace("%f", f"{moment.microsecond:06}"[: self.places]))


def _words(reading: tuple[Calendar, np.ndarray]) -> int:
    return int(np.isnan(reading[1]).sum())


def _are_rivals(one: tuple[Calendar, np.ndarray], other: tuple[Calendar, np.ndarray]) -> bool:
    tied = _words(one) == _words(other) and one[0].clock == other[0].clock
    return tied and not np.array_equal(one[1], other[1], equal_nan=True)


def _has_minutes_first(texts: Sequence[str]) -> bool:
    """12:34.5, or 59:59 beside 1:02:03. Otherwise two fields count as hours and minutes."""
    found = [match for match in map(_DURATION.fullmatch, sample(texts)) if match]
    short = [match for match in found if not match["third"]]
    if not short or any(match["days"] for match in found):
        return False
    hours = {match["first"] for match in found if match["third"]}
    most = max(int(match["first"]) for match in short)
    # Times of day may also lack their seconds in some cells.
    rolls_over = bool(hours) and most < 60 and (hours <= {"1", "2"} or max(map(int, hours)) < 24 < most)
    return rolls_over or any(match["fraction"] for match in short)


def in_one_century(seconds: np.ndarray, near: float | None) -> np.ndarray:
    """Move dates by whole centuries: to lie around `near`, or else as close together as they can."""
    months = seconds.astype("M8[s]").astype("M8[M]")
    years = months.astype(int) / 12  # Since 1970.
    if near is None:
        ring = np.unique(years % 100)
        gaps = np.diff(ring, append=ring[0] + 100)
        middle = ring[gaps.argmax()] - (100 - gaps.max()) / 2
        middle = (middle + 25) % 100 - 25  # From 1945 to 2045.
    else:
        middle = near / (365.25 * DAY)
    moved = months + (1200 * ((middle - years) / 100).round()).astype("m8[M]")
    return seconds + (moved.astype("M8[s]") - months.astype("M8[s]")).astype(float)


def _strptime(texts: Sequence[str], form: str) -> np.ndarray:
    moments = pd.to_datetime(np.array(texts, dtype=object), format=form, errors="coerce").to_numpy()
    seconds = (moments - np.datetime64(0, "s")) / np.timedelta64(1, "s") - _offset(form)
    seconds[[not any(map(str.isdigit, text[:12])) and len(text) < 6 for text in texts]] = np.nan  # now, today
    return seconds % DAY if Calendar(form).clock == "time" else seconds
