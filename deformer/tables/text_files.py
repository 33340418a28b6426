"""Delimited text, kept as its fields and the bytes between them."""

import codecs
import re
from collections.abc import Iterator, Sequence
from typing import IO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from charset_normalizer.utils import identify_sig_or_bom

from deformer.decoding import ENCODINGS, best_reading
from deformer.errors import DeformerError
from deformer.settings import Reading
from deformer.tables.dialects import Fields, sniff
from deformer.tables.layout import find_layout
from deformer.tables.limits import check_cells, check_columns
from deformer.tables.writing import CHUNK_CELLS, TEXT, as_text, changed, join_lines, to_fields

_CP932_PAIR = re.compile(rb"[\x81-\x9f\xe0-\xfc].")


class TextFile:
    def __init__(self, data: bytes, reading: Reading, names: Sequence[str]) -> None:
        self.notes: list[str] = []
        data = self._decode(data, reading.encoding)
        self.dialect = sniff(data, set(names))
        starts, counts = self._split(data)
        cells = [self._unquote(fields) for fields in self.fields]
        grid = pd.DataFrame(dict(enumerate(pd.array(column, "str") for column in cells)), copy=False)
        filled = [_matches(column, r"\S") for column in cells]
        spaced = np.append(False, _matches(self.after, r"\n.*\n|\r[^\n]*\r$")[:-1])
        self.layout = layout = find_layout(grid, np.logical_or.reduce(filled), spaced, reading, names)

        # A line may have more or fewer fields than the others, if they are empty in every line.
        table = np.arange(layout.start if layout.header is None else layout.header, layout.stop)
        needed = max((index + 1 for index, column in enumerate(filled) if column[table].any()), default=0)
        self.is_wide = counts >= needed
        surplus = _matches(self.after, f'[^\\s\x1a"{re.escape(self.dialect.separator)}]')
        for row in table[(surplus | ~self.is_wide)[table]][:1]:
            line, found = len((data[: starts[row]] + b".").splitlines()), int(counts[row])
            raise DeformerError(
                f"line {line} has {found} field{'s' * (found > 1)} where the table has {len(cells)}: "
                f"look for a missing or unquoted {self.dialect.separator!r}, or a line cut short"
            )
        self.frame = grid.iloc[layout.start : layout.stop].fillna("").reset_index(drop=True)
        self.frame.columns = pd.Index(layout.names)
        self.notes += layout.notes
        if len(cells) == 1 and spaced[table[1:]].any():
            self.notes.append('blank lines are not rows: in a table of one column, write a gap as "" or ?')

    def _decode(self, data: bytes, encoding: str | None) -> bytes:
        """As UTF-8."""
        try:
            candidates = [codecs.lookup(encoding).name.removesuffix("-sig")] if encoding else ENCODINGS
        except LookupError:
            raise DeformerError(f"--encoding {encoding} is not a known encoding") from None
        if (match := best_reading(data, candidates)) is None:
            expected = encoding or "UTF-8, UTF-16 or Windows-1252"
            raise DeformerError(
                f"it is not {expected} text: if it is other text, give its --encoding, such as "
                "cp1250 (Central European), cp1251 (Cyrillic) or cp932 (Japanese, Shift-JIS)"
            )
        self.bom, self.encoding = identify_sig_or_bom(data)[1], match.encoding
        if self.encoding in ("utf_16", "utf_32"):
            self.encoding += "_be" if self.bom.endswith(b"\xfe\xff") else "_le"
        if not encoding and not self.encoding.startswith("utf") and not data.isascii():
            self.notes.append(f"the text is read as {self.encoding}; --encoding overrides this")
        # Python and Windows choose different codes for some characters of Japanese names.
        pairs = set(_CP932_PAIR.findall(data)) if self.encoding == "cp932" else ()
        self.own_codes = {
            code: pair for pair in pairs if (code := pair.decode("cp932").encode("cp932")) != pair
        }
        return str(match).encode()

    def _split(self, data: bytes) -> tuple[np.ndarray, np.ndarray]:
        """Cut the text into `head`, then `fields` and `after` by row. Give each row's offset and length."""
        fields = Fields(data, self.dialect)
        width = fields.width()
        check_columns(width)
        starts, ends = fields.starts[fields.first], fields.ends[fields.first + fields.counts - 1]
        # Lines of spaces, and of too few or too many separators alone, lie between the rows like blank ones.
        blank = _matches(_spans(data, starts, ends), f"^[ \t\x1a{re.escape(self.dialect.separator)}]*$")
        rows = np.flatnonzero(~blank | ((fields.counts == width) & (width > 1)))
        if not len(rows):
            raise DeformerError("it is empty")
        check_cells(len(rows) * width)
        first, counts, starts = fields.first[rows], fields.counts[rows], starts[rows]
        last = first + np.minimum(counts, width) - 1

        self.head = data[: starts[0]].decode()
        self.fields = []  # By column, with their quotes; null where a line is short.
        for column in range(width):
            field = np.minimum(first + column, last)
            self.fields.append(_spans(data, fields.starts[field], fields.ends[field], counts <= column))
        self.after = _spans(data, fields.ends[last], np.append(starts[1:], len(data)))
        return starts, counts

    def _unquote(self, fields: pa.Array) -> pa.Array:
        quote, escape = self.dialect.quote, re.escape(self.dialect.escape)
        if self.dialect.separator == " ":
            fields = pc.utf8_trim(fields, " \t")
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
                data = text.encode(self.encoding)
                if self.own_codes:
                    data = _CP932_PAIR.sub(lambda pair: self.own_codes.get(pair[0], pair[0]), data)
                file.write(data)
        except UnicodeEncodeError as error:
            raise DeformerError(
                f"{error.object[error.start : error.end]!r} cannot be written in the table's encoding, "
                f"{self.encoding}: save the table as UTF-8"
            ) from None

    def _pieces(self, frame: pd.DataFrame) -> Iterator[str]:
        layout, total = self.layout, len(self.after)
        sources = dict(zip(layout.names, self.fields, strict=True))
        step = max(1, CHUNK_CELLS // frame.shape[1])
        parts = [frame.iloc[start : start + step] for start in range(0, len(frame), step)]
        blocks = [
            (np.arange(layout.start), None),
            *((part.index.to_numpy() + layout.start, part) for part in parts),
            (np.arange(layout.stop, total), None),
        ]
        blocks = [(rows, part) for rows, part in blocks if len(rows)]
        newline = pa.scalar((re.search(r"\r*\n|\r", self.after[0].as_py()) or ["\n"])[0], TEXT)
        yield self.head
        for rows, part in blocks:
            columns = [self._column(name, sources.get(name), rows, part) for name in frame.columns]
            if frame.shape[1] > len(sources):  # New columns widen the table's lines, and not its titles.
                columns = [pc.if_else(self.is_wide[rows], column.fill_null(""), column) for column in columns]
            # What follows the file's last line ends the output, and no earlier copy of that line.
            is_copy = rows == total - 1
            is_copy[-1] &= rows is not blocks[-1][0]
            ends = pc.if_else(is_copy, newline, self.after.take(rows))
            yield join_lines(columns, self.dialect.separator, ends)

    def _column(self, name: str, source: pa.Array, rows: np.ndarray, part: pd.DataFrame | None) -> pa.Array:
        """The fields of some rows: data rows, whose cells are in `part`, or those above or below them."""
        if source is None and part is None:
            cells = np.where(rows == self.layout.header, name, "").astype(object)  # For PyArrow 16.
            return to_fields(pa.array(cells, TEXT, mask=~self.is_wide[rows]), self.dialect)
        if part is None:
            return source.take(rows)
        if source is None:
            return to_fields(as_text(part[name]), self.dialect)
        if not (differs := changed(part[name], self.frame[name])).any():
            return source.take(rows)
        fills = to_fields(as_text(part[name][differs]), self.dialect, self._is_quoted(source))
        return pc.replace_with_mask(source.take(rows), differs, fills)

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
