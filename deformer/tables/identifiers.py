"""Columns that name things: ids, codes and free text. A value between two of theirs would be invented."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from deformer.tables.limits import MAX_LEVELS
from deformer.tables.parsing import mostly
from deformer.tables.spellings import Spellings, sample

ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid)$|^id[\W_]|^unnamed: 0$|^__index_level_)|[a-z]I[dD]$")
_COUNTER_NAME = re.compile(r"(?i)(^|[\W_])(index|row|no|nr|number|key|#)\.?$")
_WORD = r"(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))"  # Where one starts, in camel case too.
_OCTET = r"(?:25[0-5]|2[0-4]\d|1?\d?\d)"
# The cells of a code, and the column names under which such cells are one. Any name matches "".
_CODES = {
    r"\+(?:[ ()-]*\d){8,15}": "",
    rf"{_OCTET}(?:\.{_OCTET}){{3}}": "",
    r"(?:[ ()+-]*\d){7,15}(?:\.0)?": rf"(?i:phone|telefon)|{_WORD}(?i:(tel|fax)(?![a-z])|mobile$)",
    r"\d{3,9}(?:[- ]\d{2,4}|\.0)?": rf"{_WORD}(?i:(zip|postal|(post|pin)[\W_]*code|plz)[\W_]*(code|\d)?$)",
}
_VERSION = re.compile(r"\d+(?:\.(0|[1-9]\d?)(?:\.\d\d?)?)?")
_DIALLED = re.compile(r"(?:\+?1[ .-]?)?(?:\(\d{3}\) ?|\d{3}[ .-])\d{3}[ .-]\d{4}")
_DIGITS_OR_WORD = re.compile(r"1?\d{10}(\.0)?|\D*")
_AMERICAN_PHONE = re.compile(r"1?([2-9]\d\d[2-9])\d{6}(?:\.0)?")
_VARIANT = re.compile(r"[A-Za-z]{1,3}-?\d+|\d+[A-Za-z]|\d{5}-\d{4}")  # R1000, 171a, ZIP+4


def may_be_codes(name: str, values: np.ndarray) -> bool:
    """Whether typed numbers are worth spelling out for `are_codes`."""
    is_phone_sized = not ((values < 2e9) | (values >= 2e10)).any()
    return is_phone_sized or any(re.search(names, name) for names in _CODES.values() if names)


def are_codes(name: str, texts: Sequence[str]) -> bool:
    """Leading zeros, more digits than a measurement has, phone numbers, IP addresses, postcodes, versions."""
    digits = [text for text in texts if text.removeprefix("-").isdigit()]
    padded = any(len(text) > 1 and text[0] == "0" for text in digits)
    if 2 * len(digits) > len(texts) and (padded or mostly(lambda text: len(text) > 15, digits)):
        return True
    some = [text for text in sample(texts, 100) if re.search(r"\d", text)]
    if are_versions(texts) or _are_phones(texts) or _are_dutch_postcodes(some):
        return True
    return any(
        re.search(names, name) and sum(bool(re.fullmatch(cell, text)) for text in some) > 0.9 * len(some)
        for cell, names in _CODES.items()
    )


def are_versions(texts: Sequence[str]) -> bool:
    """1.9, 1.10, 1.11: what follows the point counts on past 9, where decimals would scatter up to 99."""
    if not any(".10" in text for text in texts):  # Which spares a million Unix times the pattern.
        return False
    minors = set()
    for text in texts:
        if match := _VERSION.fullmatch(text):
            minors.add(int(match[1] or 0))
        elif re.search(r"\d", text):
            return False
    high = minors.difference(range(10))
    # Among many measurements, a lone 2.10 is a slip for 2.1.
    if 10 not in high or (11 not in high and len(texts) > 20):
        return False
    return max(high) < min(10 + 2 * len(high), 10 * max(minors - high, default=0))


def _are_phones(texts: Sequence[str]) -> bool:
    """Ten digits each, if some are written as 555-123-4567, or if all keep to North America's plan."""
    if not all(_DIGITS_OR_WORD.fullmatch(text) or _DIALLED.fullmatch(text) for text in texts):
        return False
    if any(_DIALLED.fullmatch(text) for text in texts if not text.isdigit()):
        return True
    # One measurement in five has a 0 or a 1 in the fourth place, and no exchange does.
    starts = set()
    for text in (text for text in texts if text[0].isdigit()):
        if not (match := _AMERICAN_PHONE.fullmatch(text)):
            return False
        starts.add(match[1])
    return len(starts) >= 30


def _are_dutch_postcodes(texts: Sequence[str]) -> bool:
    """The letters of 1012 AB vary, as a unit's do not."""
    letters = {match and match[1] for match in (re.fullmatch(r"\d{4} ?([A-Z]{2})", text) for text in texts)}
    return None not in letters and len(letters) > 3


def are_variants(name: str, words: Sequence[str], values: np.ndarray) -> bool:
    """Whether these words among numbers show that the column holds codes, and are no slips."""
    if ID_NAME.search(name) or (len(words) > 20 and all(word.isalnum() for word in words)):
        return True
    enough = len(words) >= 3 or bool(_COUNTER_NAME.search(name))
    return enough and all(map(_VARIANT.fullmatch, words)) and not (values % 1 > 0).any()


def is_id(name: str, values: np.ndarray) -> bool:
    """For whole numbers."""
    if ID_NAME.search(name):
        return True
    values = values[~np.isnan(values)]
    rows, span = len(values), float(np.ptp(values)) + 1
    if span < rows or (values.min() >= 1500 and values.max() <= 2200) or len(pd.unique(values)) < rows:
        return False
    if span <= 2 * rows:
        return rows >= 30 or bool(_COUNTER_NAME.search(name))
    # Measurements this close together would have repeated. Sorted ones may be a clock's.
    return rows**2 / (2 * span) > 10 and not (np.diff(values) > 0).all()


def is_free(name: str, cells: Spellings) -> bool:
    """Ids, names and comments: what one row holds says little about what another may."""
    distinct, rows = len(cells.text), cells.counts.sum()
    if distinct == rows and (rows >= 10 or ID_NAME.search(name)):
        return True
    if distinct > max(20, rows / 2) or 2 * np.sort(cells.counts)[-MAX_LEVELS:].sum() < rows:
        return True
    return (cells.counts == 1).mean() >= 0.3 and mostly(lambda text: len(text.split()) >= 5, cells.text)
