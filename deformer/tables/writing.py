"""Cells as fields of text, which a spreadsheet will not run as formulas."""

import re
from typing import IO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from deformer.printing import defuse
from deformer.tables.dates import ISO, Calendar
from deformer.tables.dialects import Dialect
from deformer.tables.parsing import looks_like_value

TEXT = pa.large_string()
CHUNK_CELLS = 2_000_000


def changed(cells: pd.Series, source: pd.Series) -> np.ndarray:
    """Which cells differ from the rows of `source` that their index names."""
    new, old = cells.reset_index(drop=True), source.iloc[cells.index].reset_index(drop=True)
    if new.equals(old):
        return np.zeros(len(new), bool)
    if new.dtype != old.dtype:
        new, old = (series.astype(object).where(series.notna(), None) for series in (new, old))
    return ~((new == old).fillna(False) | (new.isna() & old.isna())).to_numpy(bool)


def as_text(cells: pd.Series) -> pa.Array:
    if cells.dtype.kind == "m":
        form = ISO["duration"] + ".%f" * bool((cells.dt.microseconds > 0).any())
        cells = cells.dt.total_seconds().map(Calendar(form).write, na_action="ignore")
    elif (
        cells.dtype.kind == "f" and ((known := cells.dropna()) % 1 == 0).all() and (known.abs() < 1e15).all()
    ):
        cells = cells.astype("Int64")  # Whole numbers that a gap made floats.
    elif pd.api.types.infer_dtype(cells) == "bytes":
        cells = cells.map(lambda cell: cell.decode(errors="backslashreplace"), na_action="ignore")
    texts = pa.array(cells.astype("str"), TEXT)
    return (texts.combine_chunks() if isinstance(texts, pa.ChunkedArray) else texts).fill_null("")


def to_fields(texts: pa.Array, dialect: Dialect, quoted: bool = False) -> pa.Array:
    """Guarded, and in quotes where they are needed or are the column's habit."""
    special = f"[{re.escape(dialect.separator)}{dialect.quote}\r\n]" + "|^$|\t" * (dialect.separator == " ")

    def field(text: str) -> str:
        body = defuse(text, looks_like_value).lstrip(" ")
        padding = text[: len(text) - len(text.lstrip(" "))]
        return padding + (dialect.enclose(body) if quoted or re.search(special, body) else body)

    negative = pc.match_substring_regex(texts, r"^-[0-9.]+$")  # Too many and too plain to look at singly.
    risky = pc.and_not(pc.match_substring_regex(texts, rf"{special}|^\s*[-=+@]"), negative)
    risky = pc.or_(risky, quoted).fill_null(False)
    if not pc.any(risky).as_py():
        return texts
    distinct = texts.filter(risky).dictionary_encode()
    fields = pa.array(map(field, distinct.dictionary.to_pylist()), TEXT)
    return pc.replace_with_mask(texts, risky, fields.take(distinct.indices))


def join_lines(columns: list[pa.Array], separator: str, ends: pa.Array | pa.Scalar) -> str:
    if separator == " ":  # Fields that were read begin with the spaces or tabs that separated them.
        columns[1:] = [pc.replace_substring_regex(column, r"^(\S)", r" \1") for column in columns[1:]]
        separator = ""
    lines = pc.binary_join_element_wise(*columns, pa.scalar(separator, TEXT), null_handling="skip")
    if len(columns) == 1:  # A blank line would not be a row.
        lines = pc.if_else(pc.equal(lines, ""), pa.scalar('""', TEXT), lines)
    return "".join(pc.binary_join_element_wise(lines, ends, pa.scalar("", TEXT)).to_pylist())


def write_text(frame: pd.DataFrame, file: IO[bytes], separator: str, header: list[str] | None) -> None:
    dialect, newline = Dialect(separator), pa.scalar("\n", TEXT)
    if header is not None:
        names = [to_fields(pa.array([name], TEXT), dialect) for name in header]
        file.write(join_lines(names, separator, newline).encode())
    # Whole columns, since pandas shows a time only if one of the dates that it is given has one.
    frame = frame.astype({name: "str" for name, dtype in frame.dtypes.items() if dtype.kind == "M"})
    step = max(1, CHUNK_CELLS // frame.shape[1])
    for start in range(0, len(frame), step):
        columns = [
            to_fields(as_text(cells), dialect) for _, cells in frame.iloc[start : start + step].items()
        ]
        file.write(join_lines(columns, separator, newline).encode())
