"""Numbers as people write them: 1,234.5 and 1.234,5, $12, 5%, 70 kg, (3) and 3-."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from deformer.tables.spellings import T, commonest, sample, tidy

_CURRENCY = r"(?:[A-Z]{0,2}[$£¥€₩₪₫₱₴₹₺₽]|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|Rs\.?|kr\.?)"
# Any word may follow a space. Without one, an unknown unit is a tag: 11th and 4B alone are labels.
_WORD = r"[^\W\d][\w/]{0,11}"
_UNIT = rf"(?: ?(?:%|{_CURRENCY}|°[CF]?|[kmcμ]?[gm]|m?[lLs]|lbs?|oz|ft|min|h|円|元)| {_WORD})"
_NUMBER = re.compile(
    rf"(?P<outer>\()?(?P<sign>[-+])?(?P<prefix>{_CURRENCY} ?)?(?P<inner>[-(])?"
    r"(?P<digits>[0-9]+(?:[.,'\u2019 ][0-9]+)*\.?|[.,][0-9]+)(?P<exponent>[eE][-+]?[0-9]+)?"
    rf"(?P<after>[-)])?(?P<suffix>{_UNIT}|(?P<tag>{_WORD}))?(?P<end>[-)])?"
)
_DIGITS = {
    mark: re.compile(
        rf"(?:[0-9]*|[1-9][0-9]{{0,2}}(?P<group>[{other}'\u2019 ])(?:[0-9]{{2,3}}(?P=group))*[0-9]{{3}})"
        rf"(?:[{mark}](?P<fraction>[0-9]*))?"
    )
    for mark, other in (".,", ",.")
}
_PLAIN = {mark: re.compile(rf"-?[0-9]+(?:[{mark}][0-9]+)?(?:[eE][-+]?[0-9]+)?") for mark in ".,"}
_COUNTED = ("second", "minute", "hour", "day", "week", "month", "year")
_FIGURE = re.compile(r"[.,]?\d(?:[\W\deE]*\d)?\.?")  # Without the 2 of m2.
_INFINITY = re.compile(r"[-+]?(inf|infinity|∞)", re.IGNORECASE)


def _parts(text: str, tagged: bool = True) -> re.Match[str] | None:
    match = _NUMBER.fullmatch(tidy(text))
    is_whole = match and match[0].count("(") == match[0].count(")") and (tagged or not match["tag"])
    return match if is_whole else None


def _unit(match: re.Match[str]) -> str:
    return ((match["prefix"] or "") + (match["suffix"] or "")).replace(" ", "")


def _marks(match: re.Match[str] | None) -> str:
    """The decimal marks under which this is a number."""
    return "".join(mark for mark in ".," if match and _DIGITS[mark].fullmatch(match["digits"]))


def is_number(text: str) -> bool:
    return bool(_marks(_parts(text, tagged=False)))


def has_unit(text: str) -> bool:
    return bool((match := _parts(text)) and _unit(match))


def same_unit(one: str, other: str) -> bool:
    """Day is days, but m is not ms."""
    short, long = sorted((one, other), key=len)
    return long == short + "s" * (len(long) > max(len(short), 2))


def share_a_tag(texts: Sequence[str]) -> bool:
    """Whether every cell with a digit is a number with the same suffix, which is then a unit: 11.9MB."""
    texts = sample(texts, 200)
    some = [text for text in texts if re.search(r"\d", text)]
    tags = {match and match["tag"] for match in map(_parts, some)}
    return len(tags) == 1 and 2 * len(some) > len(texts) and tags.isdisjoint({None, "th"})


def decimal_mark(texts: Sequence[str]) -> str | None:
    """The mark that these cells prove. 12 and 1,234 prove nothing."""
    return commonest((marks for text in _marked(texts) if len(marks := _marks(_parts(text))) == 1), None)


def _marked(texts: Sequence[str]) -> Sequence[str]:
    return sample([text for text in texts if "." in text or "," in text], 200)


def ambiguous(texts: Sequence[str]) -> list[str]:
    """Some cells such as 1,234, which are numbers under either mark."""
    return [text for text in _marked(texts) if (match := _parts(text)) and _is_ambiguous(match)]


def _is_ambiguous(match: re.Match[str]) -> bool:
    return _marks(match) == ".," and not match["digits"].isdigit()


def is_doubtful(texts: Sequence[str], cells: Sequence[str], mark: str | None) -> bool:
    """Whether the ambiguous `cells` are unsafe to read with the file's `mark`, or else with a point."""
    bare = [int(match[1]) for text in sample(texts) if (match := re.fullmatch(r"\D*(\d{3})\D*", text))]
    if mark:
        # Beside 812, 1.234 looks like thousands whatever the file says. Beside 105, 115.807 does not.
        sizes = [int(match[1]) for cell in cells if (match := re.search(rf"(\d+)[{mark}]", cell))]
        return bool(sizes) and max(bare, default=0) > 2 * max(sizes)
    return any(("." if bare else ",") in cell for cell in cells)


def mark_by_size(cells: Sequence[str], span: tuple[float, float]) -> str | None:
    """The mark that puts ambiguous cells clearly nearer to the sizes in `span`."""
    return _nearer({mark: _miss(Numerals.of(cells, mark).read(cells), span) for mark in ".,"})


def scale_by_size(values: np.ndarray, factor: float, span: tuple[float, float], step: float) -> float | None:
    """1 or `factor`: the divisor with which alone the values are like the fitted ones, or clearly nearer."""
    misses = {scale: _miss(values / scale, span) for scale in (1, factor)}
    inside = [scale for scale, miss in misses.items() if miss < 1.01]
    alike = [scale for scale in inside if precision((values / scale).round(12)) >= step]
    return alike[0] if len(alike) == 1 else _nearer(misses)


def _miss(values: np.ndarray, span: tuple[float, float]) -> float:
    """The factor by which the values' sizes lie outside those of `span`, or 1."""
    sizes, most = np.abs(values), max(map(abs, span))
    least = 0 if span[0] <= 0 <= span[1] else min(map(abs, span))
    return max(1, np.nanmax(sizes) / (most or 1), least / np.nanmin(sizes))


def _nearer(misses: dict[T, float]) -> T | None:
    best, other = sorted(misses, key=misses.__getitem__)
    return best if misses[other] > 2 * misses[best] else None


def decimals(step: float) -> int:
    return max(0, round(-math.log10(step)))


def precision(values: np.ndarray, single: bool = False) -> float:
    """The largest power of ten, up to 1, that divides all the values; 0 if they use all their digits."""
    if (values == values.round()).all():
        return 1.0
    digits, tolerance = (6, 1.2e-7) if single else (13, 1e-15)
    for places in range(1, min(digits - math.floor(math.log10(np.abs(values).max())), 23)):
        parts = values[:100], values  # Most tries fail at once.
        if all((np.abs(part.round(places) - part) <= tolerance * np.abs(part)).all() for part in parts):
            return float(f"1e-{places}")
    return 0.0


@dataclass(frozen=True)
class Numerals:
    """How one column writes its numbers."""

    mark: str = "."
    unit: str = ""
    group: str = ""
    places: int = 0  # The fewest decimals that it shows.
    exponent: str = ""
    positive: str = "{}"
    negative: str = "-{}"
    singular: str = ""  # The unit after 1, where that differs.

    @classmethod
    def of(cls, texts: Sequence[str], mark: str) -> "Numerals":
        tagged = share_a_tag(texts)
        found = [
            (text, match, digits)
            for text in sample(texts, 60)
            if (match := _parts(text, tagged)) and (digits := _DIGITS[mark].fullmatch(match["digits"]))
        ]
        unit = commonest((_unit(match) for _, match, _ in found), "")
        stem = unit.removesuffix("s")
        forms = {(m["digits"] == "1", _unit(m)) for _, m, _ in found if same_unit(_unit(m), unit)}
        regular = {(True, stem), (False, stem + "s")}
        inflects = forms == regular or (stem.lower() in _COUNTED and forms < regular)
        found = [item for item in found if _unit(item[1]) == unit]
        if not found:
            return cls(mark)
        if inflects and unit == stem:
            unit, found = stem + "s", [(text + "s", match, digits) for text, match, digits in found]
        # From the cells as they are, since tidying loses the kind of space and of minus sign.
        frames = [(_FIGURE.sub("{}", text, count=1), match) for text, match, _ in found]
        signed = commonest((frame for frame, match in frames if _is_negative(match)), "")
        positive = commonest((frame for frame, match in frames if not _is_negative(match)), "")
        positive = positive or re.sub(r"[-−()]", "", signed)
        groups = (re.search(r"\d(\D)", text) for text, _, digits in found if digits["group"])
        return cls(
            mark,
            unit,
            group=commonest((group[1] for group in groups if group), ""),
            places=min(len(digits["fraction"] or "") for _, _, digits in found),
            exponent=commonest(((match["exponent"] or "")[:1] for _, match, _ in found), ""),
            positive=positive,
            negative=signed or "-" + positive.removeprefix("+"),
            singular=stem * inflects,
        )

    def read(self, texts: Sequence[str]) -> np.ndarray:
        """NaN for a cell that is not a number in this column's unit."""
        plain, bare = _PLAIN[self.mark].fullmatch, self.unit != "%"
        return np.array([float(t.replace(",", ".")) if bare and plain(t) else self._read(t) for t in texts])

    def _read(self, text: str) -> float:
        if not (match := _parts(text)):
            return math.inf if _INFINITY.fullmatch(text) else math.nan
        if not (digits := _DIGITS[self.mark].fullmatch(match["digits"])):
            return math.nan
        number = match["digits"].replace(digits["group"] or " ", "").replace(",", ".")
        value = float(number + (match["exponent"] or "")) * (-1 if _is_negative(match) else 1)
        if not same_unit(_unit(match), self.unit) and (_unit(match) or (self.unit == "%" and value)):
            return math.nan
        return value / 100 if self.unit == "%" else value

    def write(self, value: float, step: float) -> str:
        scale = 100 if self.unit == "%" else 1
        size, places = abs(value) * scale, decimals(step * scale) if step else None
        if self.exponent or (not step and size and not 1e-6 < size < 1e16):
            text = np.format_float_scientific(float(f"{size:.15g}"), min_digits=self.places or None, trim="k")
            text = text.replace(".e", "e").replace("e", self.exponent or "e").replace(".", self.mark)
        else:
            whole, _, fraction = np.format_float_positional(size, places).partition(".")
            fraction = fraction.rstrip("0").ljust(self.places, "0")
            text = f"{int(whole):,}".replace(",", self.group) + (self.mark + fraction if fraction else "")
        cell = (self.negative if value < 0 else self.positive).format(text)
        return cell.replace(self.unit, self.singular) if self.singular and text == "1" else cell


def _is_negative(match: re.Match[str]) -> bool:
    return match["sign"] == "-" or any(match.group("outer", "inner", "after", "end"))
