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
from itertools import chain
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
from deformer.settings import Reading
from deformer.tables.layout import find_layout
from deformer.tables.limits import MAX_WORKBOOK_CELLS, check_bytes, check_cells, check_columns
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
        if not any(rows for _, _, rows in sheets):
            raise DeformerError("it is empty")
        title, self.part, rows = max(sheets, key=lambda sheet: sum(map(len, sheet[2].values())))
        self.notes = [f"the table is read from sheet {title!r}, the largest"] * (len(sheets) > 1)
        width = max(map(len, rows.values()))
        check_cells(len(rows) * width, MAX_WORKBOOK_CELLS)
        self.numbers = np.array(list(rows))
        grid = pd.DataFrame([[*row, *[None] * (width - len(row))] for row in rows.values()], dtype=object)
        present = grid.notna().to_numpy()
        self.left = int(present.any(axis=0).argmax())
        grid = grid.iloc[:, self.left :]
        check_columns(grid.shape[1])
        used, spaced = np.asarray(present.any(axis=1)), np.append(False, np.diff(self.numbers) > 1)
        self.layout = layout = find_layout(grid.fillna(""), used, spaced, reading, names)
        body = grid.iloc[layout.start : layout.stop].reset_index(drop=True)
        xml = self._xml()
        self._spread_merged(body, xml)
        self.frame = pd.DataFrame({name: _typed(body[i]) for name, i in zip(layout.names, body, strict=True)})
        self.notes += layout.notes
        if _FORMULA.search(xml):
            self.notes.append("formulas are read by their saved results, and are never replaced")

    def _load(self) -> list[tuple[str, str, dict[int, Sequence[Any]]]]:
        """Each sheet's title, part and rows. A row that has not even an empty cell is a blank line."""
        check_bytes(sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(self.data)).infolist()))
        sheets, cells = [], 0
        with warnings.catch_warnings(action="ignore"):  # They are about what saving would lose.
            book: Any = openpyxl.load_workbook(io.BytesIO(self.data), read_only=True, data_only=True)
            self.epoch = book.epoch
            for sheet in (sheet for sheet in book.worksheets if sheet.sheet_state == "visible"):
                sheet.reset_dimensions()  # Some programs state the wrong size.
                rows = {}
                for number, row in enumerate(sheet.iter_rows(values_only=True), 1):
                    cells += max(1, len(row))
                    check_cells(cells, MAX_WORKBOOK_CELLS)
                    if row:
                        end = max((i + 1 for i, cell in enumerate(row) if cell is not None), default=0)
                        rows[number] = row[:end]
                while rows and not rows[next(reversed(rows))]:
                    rows.popitem()
                sheets.append((sheet.title, sheet._worksheet_path, rows))
        return sheets

    def _spread_merged(self, body: pd.DataFrame, xml: str) -> None:
        """A cell that is merged down a column stands for each of its rows, which are no gaps."""
        numbers = self.numbers[self.layout.start : self.layout.stop]
        for letters, top, bottom in re.findall(r'mergeCell ref="([A-Z]+)(\d+):[A-Z]+(\d+)"', xml):
            start, stop = np.searchsorted(numbers, [int(top), int(bottom) + 1])
            if stop - start > 1 and (column := column_index_from_string(letters) - 1) in body:
                body.loc[start : stop - 1, column] = body[column].iloc[start]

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
        data = _DATA.search(xml)
        assert data, "a sheet with cells has sheetData"
        prefix, (attributes, rows) = data[1], _parse_rows(data[2])
        self._fill(rows, frame, prefix)
        body = "".join(
            f'<{prefix}row r="{row}"{attributes.get(row, "")}>'
            f"{''.join(cell for _, cell in sorted(rows[row].items()))}</{prefix}row>"
            for row in sorted(rows)
        )
        corner = f"{get_column_letter(max(max(row, default=1) for row in rows.values()))}{max(rows)}"
        head = re.sub(r'(dimension ref=")[^"]*', rf"\1A1:{corner}", xml[: data.start(2)])
        return head + body + xml[data.end(2) :]

    def _fill(self, rows: dict[int, dict[int, str]], frame: pd.DataFrame, prefix: str) -> None:
        """No cell moves, so no formula breaks: new columns go to the right, and further rows below."""
        layout, size = self.layout, len(self.frame)
        if not np.array_equal(frame.index[:size], np.arange(size)):
            raise DeformerError("rows cannot be reordered or left out in a workbook: write a CSV file")
        further = self.numbers[-1] + 1 + np.arange(len(frame) - size)
        numbers = np.append(self.numbers[layout.start : layout.stop], further)
        _check_rows(numbers.max(initial=0))

        def style(row: int, column: int) -> str:
            found = re.match(r'[^>]*?( s="\d+")', rows[row].get(column, ""))
            return found[1] if found else ""

        styles: dict[tuple[str, type], str] = {}
        names = [*layout.names, *frame.columns.difference(layout.names, sort=False)]
        for column, name in enumerate(names, self.left + 1):
            edits, like = np.ones(len(frame), bool), name.rpartition("_")[0]  # when_low is like when.
            if name in self.frame:
                edits[:size], like = changed(frame[name].iloc[:size], self.frame[name]), name
                examples = self.frame[name].dropna().iloc[:100]
                for row, cell in zip(numbers[examples.index].tolist(), examples, strict=True):
                    styles.setdefault((name, _family(cell)), style(row, column))
            elif layout.header is not None:
                row = int(self.numbers[layout.header])
                rows[row][column] = self._cell(prefix, row, column, name, style(row, column - 1))
            for row, cell in zip(numbers[edits].tolist(), map(_plain, frame[name][edits]), strict=True):
                if cell is None or _FORMULA.search(rows[row].get(column, "")):
                    continue
                look = styles.get((like, _family(cell)), "")
                if not isinstance(cell, _TIMES):
                    look = style(row, column) or look
                elif not look:  # A date is a number in a date's style, and there is none to borrow.
                    cell = str(cell).removesuffix(" 00:00:00")
                rows[row][column] = self._cell(prefix, row, column, cell, look)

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
    """A worksheet has one kind of number, so a gap among whole ones may be filled with a fraction."""
    kind = pd.api.types.infer_dtype(cells)
    if kind in ("integer", "floating", "mixed-integer-float") and cells.dropna().abs().max() >= 2**53:
        return cells
    return cells.astype("boolean") if kind == "boolean" else pd.Series(cells.tolist())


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

    for cells in chain([header] if header else [], frame.itertuples(index=False, name=None)):
        sheet.append(list(map(written, cells)))
    book.save(file)
