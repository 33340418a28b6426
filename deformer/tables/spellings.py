"""A column's distinct cells, so that each is parsed once, and which spellings mean the same."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache
from itertools import compress
from typing import Any, TypeVar

import numpy as np
import pandas as pd

ALWAYS_GAPS = frozenset({"?", "NaN", "nan", "NAN"})
NUMBER_GAPS = ALWAYS_GAPS | {"NA", "na", "N/A", "n/a", "N/a", "null", "NULL", "Null", "#N/A", "<NA>", "NaT"}
NONE = "None"  # A gap among measurements, and a value among labels.
SAMPLE = 1000  # Cells that are enough to tell how a column is written.
# Three digits after the mark are left out: they may be thousands.
_PLAIN = re.compile(r"[-+]?[0-9]+(?![.,][0-9]{3}$)([.,][0-9]+)?([eE][-+]?[0-9]+)?")
T = TypeVar("T")


def tidy(text: str) -> str:
    """Without the differences that nobody sees: kinds of space, composed accents, full-width forms."""
    return " ".join(unicodedata.normalize("NFKC", text).replace("−", "-").replace("\0", "").split())


def plain_number(text: str) -> float | None:
    text = text.replace("−", "-")
    return float(text.replace(",", ".")) if _PLAIN.fullmatch(text) else None


def loose(text: str) -> str:
    """Equal for what other programs make of one label: TRUE and 1, 00742 and 742.0, `Yes.` and `yes`."""
    text = tidy(text).casefold().removeprefix("'").removesuffix(".") or text
    if len(text) < 16 and (number := plain_number(text)) is not None:
        return label(number)
    return {"true": "1", "false": "0"}.get(text, text)


def label(cell: object) -> str:
    if isinstance(cell, float | np.floating) and cell.is_integer() and abs(float(cell)) < 1e16:
        return str(int(cell))
    return str(cell).strip()


def match_names(wanted: Iterable[str], names: Iterable[str]) -> dict[str, str]:
    """Pair column names: exactly where possible, else but for letter case, spaces and underscores."""

    def key(name: str) -> str:
        return re.sub(r"[ _]|(?<=\w)[-.](?=\w)", "", tidy(name).casefold().removeprefix("'"))

    wanted, free = list(wanted), dict.fromkeys(names)
    pairs = {name: name for name in wanted if name in free}
    if len(pairs) < len(wanted):
        spare = {key(name): name for name in reversed(free) if name not in pairs}
        pairs |= {name: spare.pop(key(name)) for name in wanted if name not in pairs and key(name) in spare}
    return pairs


def sample(items: Sequence[T], size: int = SAMPLE) -> Sequence[T]:
    return items[:: len(items) // size + 1]


def commonest(items: Iterable[T], default: T) -> T:
    counts = Counter(items)
    return max(counts, key=counts.__getitem__, default=default)


class Spellings:
    """The distinct cells that are not gaps. `codes` gives each row's cell, and -1 for a gap."""

    def __init__(self, series: pd.Series, missing: Collection[str]) -> None:
        try:
            self.codes, cells = series.array.factorize()
        except (TypeError, NotImplementedError):  # Lists and dictionaries cannot be hashed.
            self.codes, cells = series.astype(object).map(str, na_action="ignore").array.factorize()
        self.cells: list[Any] = cells.tolist()
        self.text = [cell.strip() if type(cell) is str else label(cell) for cell in self.cells]
        self.counts = np.bincount(self.codes + 1, minlength=len(self.cells) + 1)[1:]
        self.missing: list[str] = []  # The spellings of a gap that the column uses.
        self.sentinels = [number for word in missing if (number := parse_sentinel(word)) is not None]
        self.drop([not text or text in missing for text in self.text])
        if self.sentinels:
            self.drop([plain_number(text) in self.sentinels for text in self.text])

    def drop(self, gaps: Sequence[bool] | np.ndarray) -> None:
        if not any(gaps):
            return
        keep = ~np.asarray(gaps)
        self.missing += filter(None, compress(self.text, gaps))
        self.codes = np.append(np.where(keep, keep.cumsum() - 1, -1), -1)[self.codes]
        self.cells, self.text = list(compress(self.cells, keep)), list(compress(self.text, keep))
        self.counts = self.counts[keep]

    def by_row(self, values: Sequence[float] | np.ndarray) -> np.ndarray:
        return np.append(values, np.nan)[self.codes]

    def where(self, cell: int) -> str:
        """For a message."""
        return f"{self.text[cell][:60]!r} in data row {np.argmax(self.codes == cell) + 1}"

    def padding(self) -> str:
        """The space that some programs put after each separator."""
        cells = [cell for cell in self.cells[:50] if isinstance(cell, str)]
        return " " if cells and all(cell.startswith(" ") for cell in cells) else ""


@lru_cache(256)
def parse_sentinel(word: str) -> float | None:
    """The number that a spelling of a gap stands for, such as -200."""
    return plain_number(re.sub(r"(\.[0-9]{3})$", r"\g<1>0", word))
