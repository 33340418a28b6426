"""Excel workbooks.

openpyxl reads them, but a workbook that it saves loses its charts and its formulas' results. So fills are
put into the one worksheet's XML, and every other part of the file is copied.
"""

import datetime as dt
import io
import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal
from typing import IO, Any
from xml.sax.saxutils import escape

import numpy as np
import openpyxl
import pandas as pd
from openpyxl.cell import WriteOnlyCell
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
from openpyxl.utils import column_index_from_string, get_column_letter
from openpyxl.utils.datetime import to_excel

from deformer.errors import DeformerError
from deformer.tables.layout import TOP, as_rows, find_layout, require_rows
from deformer.tables.limits import MAX_WORKBOOK_CELLS, check_bytes, check_cells, check_columns
from deformer.tables.reading import Reading
from deformer.tables.writing import changed

MAX_ROWS = 1_048_576
_DATA = re.compile(r"<(\w+:|)sheetData>(.*)</\1sheetData>", re.DOTALL)
_ROW = re.compile(r"<((?:\w+:)?row)\b([^>]*?)(?:/>|>(.*?)</\1>)", re.DOTALL)
_CELL = re.compile(r"<((?:\w+:)?c)\b([^>]*?)(?:/>|>.*?</\1>)", re.DOTALL)
_FORMULA = re.compile(r"<(\w+:)?f[ />]")
_TIMES = (dt.date, dt.time, dt.timedelta)


class Workbook:
    """The table on the visible sheet that has the most cells."""

    def __init__(self, data: bytes, reading: Reading, names: Sequence[str]) -> None:
        self.data = data
        try:
            sheets = self._load()
        except DeformerError:
            raise
        except Exception as error:  # A damaged part fails with whatever its parser happens to raise.
            raise DeformerError(f"it is not a whole xlsx workbook ({error})") from None
        require_rows(np.array([any(rows) for _, _, rows in sheets]))
        title, self.part, rows = max(sheets, key=lambda sheet: sum(map(len, sheet[2])))
        self.notes = [f"the table is read from sheet {title!r}, the largest"] * (len(sheets) > 1)
        width = max(map(len, rows))
        check_cells(len(rows) * width, MAX_WORKBOOK_CELLS)
        grid = pd.DataFrame(rows, dtype=object)
        self.left = int(grid.notna().any().argmax())
        grid = grid.iloc[:, self.left :]
        check_columns(grid.shape[1])

        used = grid.notna().any(axis=1).to_numpy()
        self.top, self.height = int(used.argmax()), int(np.flatnonzero(used)[-1]) + 1
        grid, used = grid.iloc[self.top : self.height], used[self.top : self.height]
        top, bottom = (as_rows(part.fillna("")) for part in (grid.iloc[:TOP], grid.iloc[-10:]))
        self.layout = layout = find_layout(top, bottom, used, np.append(False, ~used[:-1]), reading, names)
        body = grid.iloc[layout.start : layout.stop].reset_index(drop=True)
        self.frame = pd.DataFrame({name: _typed(body[i]) for name, i in zip(layout.names, body, strict=True)})
        self.notes += layout.notes
        if _FORMULA.search(self._xml()):
            self.notes.append("formulas are read by their saved results, and are never replaced")

    def _load(self) -> list[tuple[str, str, list[tuple[Any, ...]]]]:
        check_bytes(sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(self.data)).infolist()))
        sheets, cells = [], 0
        with warnings.catch_warnings(action="ignore"):  # They are about what saving would lose.
            book: Any = openpyxl.load_workbook(io.BytesIO(self.data), read_only=True, data_only=True)
            self.epoch = book.epoch
            for sheet in (sheet for sheet in book.worksheets if sheet.sheet_state == "visible"):
                sheet.reset_dimensions()  # Some programs state the wrong size.
                rows = []
                for row in sheet.iter_rows(values_only=True):
                    cells += max(1, len(row))
                    check_cells(cells, MAX_WORKBOOK_CELLS)
                    end = max((i + 1 for i, cell in enumerate(row) if cell is not None), default=0)
                    rows.append(tuple(row[:end]))
                while rows and not rows[-1]:
                    rows.pop()
                sheets.append((sheet.title, sheet._worksheet_path, rows))
        return sheets

    def _xml(self) -> str:
        return zipfile.ZipFile(io.BytesIO(self.data)).read(self.part).decode()

    def write(self, frame: pd.DataFrame, file: IO[bytes]) -> None:
        xml = self._edit(self._xml(), frame)
        with zipfile.ZipFile(io.BytesIO(self.data)) as source, zipfile.ZipFile(file, "w") as target:
            for part in source.infolist():
                content = xml.encode() if part.filename == self.part else source.read(part)
                if part.filename.endswith("workbook.xml") and b"fullCalcOnLoad" not in content:
                    # Formulas that use a filled cell have stale results.
                    content = re.sub(rb"<(\w+:)?calcPr\b", rb'\g<0> fullCalcOnLoad="1"', content)
                target.writestr(part, content)

    def _edit(self, xml: str, frame: pd.DataFrame) -> str:
        """No cell moves, so no formula breaks: new columns go to the right, and further rows below."""
        data = _DATA.search(xml)
        assert data, "a sheet with cells has sheetData"
        prefix, layout = data[1], self.layout
        attributes, rows = _parse_rows(data[2])
        first, size = self.top + layout.start + 1, len(self.frame)
        index = frame.index.to_numpy()
        if not np.array_equal(index[:size], np.arange(size)):
            raise DeformerError("rows cannot be reordered or left out in a workbook: write a CSV file")
        numbers = np.r_[first : first + size, self.height + 1 : self.height + 1 + len(frame) - size]
        _check_rows(numbers.max(initial=0))
        names = [*layout.names, *frame.columns.difference(layout.names, sort=False)]

        def style(row: int, column: int) -> str:
            found = re.match(r'[^>]*?( s="\d+")', rows[row].get(column, ""))
            return found[1] if found else ""

        # A date is a number in a date's style, so new cells take the style of a cell of their type.
        styles: dict[tuple[int, type], str] = {}
        for column, name in enumerate(layout.names, self.left + 1):
            for row, cell in self.frame[name].dropna().iloc[:100].items():
                styles.setdefault((column, _family(cell)), style(first + int(str(row)), column))
        for column, name in enumerate(names, self.left + 1):
            is_new = name not in layout.names
            if is_new and layout.header is not None:
                row = self.top + layout.header + 1
                rows[row][column] = self._cell(prefix, row, column, name, style(row, column - 1))
            source = name if not is_new else name.rpartition("_")[0]
            like = layout.names.index(source) + self.left + 1 if source in layout.names else column
            edits = np.ones(len(frame), bool)
            if not is_new:
                edits[:size] = changed(frame[name].iloc[:size], self.frame[name])
            for row, cell in zip(numbers[edits].tolist(), map(_plain, frame[name][edits]), strict=True):
                if cell is None or _FORMULA.search(rows[row].get(column, "")):
                    continue
                usual = styles.get((like, _family(cell)), "")
                if isinstance(cell, _TIMES):
                    cell, look = cell if usual else str(cell), usual
                else:
                    look = style(row, column) or usual
                rows[row][column] = self._cell(prefix, row, column, cell, look)

        body = "".join(
            f'<{prefix}row r="{row}"{attributes.get(row, "")}>'
            f"{''.join(cell for _, cell in sorted(rows[row].items()))}</{prefix}row>"
            for row in sorted(rows)
        )
        corner = f"{get_column_letter(max(max(row, default=1) for row in rows.values()))}{max(rows)}"
        head = re.sub(r'(dimension ref=")[^"]*', rf"\1A1:{corner}", xml[: data.start(2)])
        return head + body + xml[data.end(2) :]

    def _cell(self, p: str, row: int, column: int, cell: Any, style: str) -> str:
        if isinstance(cell, str):  # An inline string is never a formula.
            kind, content = "inlineStr", f'<{p}is><{p}t xml:space="preserve">{escape(cell)}</{p}t></{p}is>'
        elif isinstance(cell, bool):
            kind, content = "b", f"<{p}v>{cell:d}</{p}v>"
        else:
            kind, content = (
                "n",
                f"<{p}v>{to_excel(cell, self.epoch) if isinstance(cell, _TIMES) else cell}</{p}v>",
            )
        return f'<{p}c r="{get_column_letter(column)}{row}"{style} t="{kind}">{content}</{p}c>'


def _parse_rows(xml: str) -> tuple[dict[int, str], dict[int, dict[int, str]]]:
    """Each row's attributes and cells. A row or cell without an address follows the one before it."""
    attributes: dict[int, str] = {}
    rows: dict[int, dict[int, str]] = defaultdict(dict)
    row = 0
    for match in _ROW.finditer(xml):
        address = re.search(r"""\sr=["'](\d+)""", match[2])
        row, column = int(address[1]) if address else row + 1, 0
        attributes[row], rows[row] = re.sub(r"""\s(r|spans)=["'][^"']*["']""", "", match[2]), {}
        for cell in _CELL.finditer(match[3] or ""):
            address = re.search(r"""\sr=["']([A-Z]+)""", cell[2])
            column = column_index_from_string(address[1]) if address else column + 1
            rows[row][column] = cell[0]
    return attributes, rows


def _typed(cells: pd.Series) -> pd.Series:
    dtypes = {"integer": "Int64", "boolean": "boolean", "string": "str", "datetime": "M8[us]"}
    dtypes |= {"floating": "f8", "mixed-integer-float": "f8", "timedelta": "m8[us]"}
    try:
        return cells.astype(pd.api.types.pandas_dtype(dtypes.get(pd.api.types.infer_dtype(cells), "O")))
    except (OverflowError, TypeError):  # Whole numbers beyond 64 bits.
        return cells


def _family(cell: Any) -> type:
    return next((family for family in (*_TIMES, str) if isinstance(cell, family)), float)


def _plain(cell: Any) -> Any:
    """As one of the few types that a worksheet holds."""
    if pd.isna(cell) is True:
        return None
    if isinstance(cell, dt.datetime):
        return cell.isoformat(" ") if cell.tzinfo else cell
    cell = cell.item() if isinstance(cell, np.generic) else cell
    if isinstance(cell, _TIMES) or (isinstance(cell, int) and abs(cell) < 2**53):
        return cell
    if isinstance(cell, float | Decimal) and np.isfinite(float(cell)):
        return cell
    return ILLEGAL_CHARACTERS_RE.sub("", str(cell)) or None


def _check_rows(rows: int) -> None:
    if rows > MAX_ROWS:
        raise DeformerError(f"a worksheet holds {MAX_ROWS:,} rows, not {rows:,}: write CSV or Parquet")


def write_workbook(frame: pd.DataFrame, file: IO[bytes], header: list[str] | None) -> None:
    _check_rows(len(frame) + 1)
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("Sheet1")

    def written(value: Any) -> Any:
        if not isinstance(value := _plain(value), str):
            return value
        cell = WriteOnlyCell(sheet, value)
        cell.data_type = "s"  # Or openpyxl makes a formula of =1+1.
        return cell

    for row in [header] * (header is not None):
        sheet.append(list(map(written, row or ())))
    for cells in frame.itertuples(index=False, name=None):
        sheet.append(list(map(written, cells)))
    book.save(file)
