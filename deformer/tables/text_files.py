"""Delimited text, kept as its fields and the bytes between them."""

import codecs
import re
from collections.abc import Iterator, Sequence
from typing import IO

import charset_normalizer
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from charset_normalizer.utils import identify_sig_or_bom

from deformer.errors import DeformerError
from deformer.tables.columns import FROM_TEXT
from deformer.tables.dialects import Dialect, Fields, sniff
from deformer.tables.layout import TOP, as_rows, find_layout, require_rows
from deformer.tables.limits import check_cells, check_columns
from deformer.tables.reading import Reading
from deformer.tables.writing import CHUNK_CELLS, TEXT, as_text, changed, join_lines, to_fields

# With more candidates, a short Western file can come back as Korean.
ENCODINGS = ["utf_8", "utf_16", "utf_32", "utf_16_le", "utf_16_be", "cp1252"]


class TextFile:
    def __init__(self, data: bytes, reading: Reading, names: Sequence[str]) -> None:
        self.notes: list[str] = []
        data = self._decode(data, reading.encoding)
        self.dialect = sniff(data, set(names))
        fields = Fields(data, self.dialect)
        width = fields.width()
        check_columns(width)
        starts, ends = fields.starts[fields.first], fields.ends[fields.first + fields.counts - 1]
        # Lines of spaces, and of too few or too many separators alone, lie between the rows like blank ones.
        blank = _matches(_spans(data, starts, ends), f"^[ \t\x1a{re.escape(self.dialect.separator)}]*$")
        rows = np.flatnonzero(~blank | ((fields.counts == width) & (width > 1)))
        require_rows(rows >= 0)
        check_cells(len(rows) * width)
        first, counts, starts = fields.first[rows], fields.counts[rows], starts[rows]
        last = first + np.minimum(counts, width) - 1

        self.head = data[: starts[0]].decode()
        self.fields = []  # By column, with their quotes; null where a line is short.
        for column in range(width):
            field = np.minimum(first + column, last)
            self.fields.append(_spans(data, fields.starts[field], fields.ends[field], counts <= column))
        self.after = _spans(data, fields.ends[last], np.append(starts[1:], len(data)))
        self.newline = (re.search(r"\r\n?|\n", self.after[0].as_py()) or ["\n"])[0]
        del fields

        grid = pd.DataFrame({index: pd.array(self._unquote(f), "str") for index, f in enumerate(self.fields)})
        surplus = _matches(self.after, f'[^\\s\x1a"{re.escape(self.dialect.separator)}]')
        has = [_matches(pa.array(grid[column]), r"\S") for column in grid]
        used = np.logical_or.reduce(has)
        require_rows(used)
        # Excel on Windows shows \r\r\n, the slip of many scripts, as blank lines after every row.
        spaced = _matches(self.after, r"(\n|\r[^\n]|\r\r)[^\n\r]*[\r\n]|\r\r")
        spaced = np.append(False, (spaced & ~spaced[:-1].all() | ~used)[:-1])
        end = int(np.flatnonzero(used)[-1]) + 1
        top, bottom = as_rows(grid.iloc[: min(TOP, end)]), as_rows(grid.iloc[max(0, end - 10) : end])
        self.layout = layout = find_layout(top, bottom, used, spaced, reading, names)

        table = np.r_[[] if layout.header is None else [layout.header], layout.start : layout.stop].astype(
            int
        )
        needed = max((index + 1 for index, column in enumerate(has) if column[table].any()), default=0)
        if (ragged := table[surplus[table] | (counts[table] < needed)]).size:
            line = len((data[: starts[ragged[0]]] + b".").splitlines())
            raise DeformerError(
                f"line {line} has {counts[ragged[0]]} field{'s' * int(counts[ragged[0]] > 1)} where the table "
                f"has {width}: look for a missing or unquoted {self.dialect.separator!r}, or a line cut short"
            )
        self.frame = grid.iloc[layout.start : layout.stop].fillna("").reset_index(drop=True)
        self.frame.columns = pd.Index(layout.names)
        self.frame.attrs[FROM_TEXT] = True
        self.notes += layout.notes

    def _decode(self, data: bytes, encoding: str | None) -> bytes:
        """As UTF-8."""
        try:
            candidates = [codecs.lookup(encoding).name.removesuffix("-sig")] if encoding else ENCODINGS
        except LookupError:
            raise DeformerError(f"--encoding {encoding} is not a known encoding") from None
        match = charset_normalizer.from_bytes(
            data, cp_isolation=candidates, threshold=10 if encoding else 0.5
        ).best()
        if (
            match is None
            or len(re.findall("[\0-\x08\x0e-\x19]", str(match)[:2000])) > 20 + min(len(data), 2000) / 20
        ):
            cause = (
                f"not {encoding} text" if encoding else "not a table in UTF-8, UTF-16 or Windows-1252 text"
            )
            raise DeformerError(f"it is {cause}: if it is text, name its encoding with --encoding")
        self.bom = identify_sig_or_bom(data)[1]
        self.encoding = match.encoding
        if self.encoding in ("utf_16", "utf_32"):
            self.encoding += "_be" if self.bom.endswith(b"\xfe\xff") else "_le"
        if not encoding and not self.encoding.startswith("utf") and not data.isascii():
            self.notes.append(f"the text is read as {self.encoding}; --encoding overrides this")
        return str(match).encode()

    def _unquote(self, fields: pa.Array) -> pa.Array:
        quote, escape = self.dialect.quote, re.escape(self.dialect.escape)
        if not pc.any(pc.match_substring(fields, quote)).as_py():
            return fields
        pattern = rf"^( *){self.dialect.quoted}[ \t]*$"
        inside = pc.replace_substring_regex(fields, pattern, r"\1\2")
        inside = pc.replace_substring_regex(inside, f"{escape}([{quote}{escape}])", r"\1")
        return pc.if_else(pc.match_substring_regex(fields, pattern), inside, fields)

    def write(self, frame: pd.DataFrame, file: IO[bytes]) -> None:
        file.write(self.bom)
        try:
            for text in self._pieces(frame):
                file.write(text.encode(self.encoding))
        except UnicodeEncodeError as error:
            raise DeformerError(
                f"{error.object[error.start : error.end]!r} cannot be written in the table's encoding, "
                f"{self.encoding}: save the table as UTF-8"
            ) from None

    def _pieces(self, frame: pd.DataFrame) -> Iterator[str]:
        layout, total = self.layout, len(self.after)
        sources = dict(zip(layout.names, self.fields, strict=True))
        dialect = self.dialect
        if dialect.separator == "\x1f":  # One column, whose cells hold commas.
            dialect = Dialect("\t", dialect.quote, dialect.escape)
        quoted = {name: self._is_quoted(fields) for name, fields in sources.items()}

        def lines(rows: np.ndarray, new: dict[str, pa.Array], is_end: bool) -> str:
            columns = [new[name] if name in new else sources[name].take(rows) for name in frame.columns]
            after = self.after.take(rows)
            # What follows the file's last line ends the output, and no earlier copy of that line.
            final = rows == total - 1
            final[-1:] &= not is_end
            if final.any():
                after = pc.if_else(final, pa.scalar(self.newline, TEXT), after)
            return join_lines(columns, dialect.separator, after)

        def aside(rows: np.ndarray, is_end: bool) -> str:
            """Titles, the header and footers: new columns widen those that are as wide as the table."""
            wide = self.fields[-1].take(rows).is_valid().to_pylist()
            new = {}
            for name in frame.columns.difference(layout.names):
                cells = [
                    name if row == layout.header else "" if w else None
                    for row, w in zip(rows, wide, strict=True)
                ]
                new[name] = to_fields(pa.array(cells, TEXT), dialect)
            return lines(rows, new, is_end)

        yield self.head + aside(np.arange(layout.start), not len(frame) and layout.stop == total)
        step = max(1, CHUNK_CELLS // frame.shape[1])
        for start in range(0, len(frame), step):
            part = frame.iloc[start : start + step]
            index, new = part.index.to_numpy(), {}
            for name in frame.columns:
                if name not in sources:
                    new[name] = to_fields(as_text(part[name]), dialect)
                elif (differs := changed(part[name], self.frame[name])).any():
                    fills = to_fields(as_text(part[name][differs]), dialect, quoted[name])
                    new[name] = pc.replace_with_mask(sources[name].take(index + layout.start), differs, fills)
            yield lines(index + layout.start, new, start + step >= len(frame) and layout.stop == total)
        yield aside(np.arange(layout.stop, total), True)

    def _is_quoted(self, fields: pa.Array) -> bool:
        """Whether the column has quotes that it does not need, as R gives all its text."""
        cells = [cell.strip() for cell in fields[self.layout.start :][:20].to_pylist() if cell]
        plain = [cell for cell in cells if cell and self.dialect.separator not in cell]
        return 2 * sum(cell.startswith(self.dialect.quote) for cell in plain) > len(plain)


def _spans(data: bytes, starts: np.ndarray, ends: np.ndarray, absent: np.ndarray | None = None) -> pa.Array:
    """The text of each span. Spans are in order, so with what lies between them they make one array."""
    offsets = np.stack([starts, ends], axis=1, dtype=np.int64)
    both = pa.Array.from_buffers(TEXT, offsets.size - 1, [None, pa.py_buffer(offsets), pa.py_buffer(data)])
    return both.take(pa.array(np.arange(0, offsets.size, 2), mask=absent))


def _matches(texts: pa.Array, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(texts, pattern).fill_null(False))
