"""Users' table files: read one, and write it back with other cells or in another format."""

import gzip
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, cast

import pandas as pd

from deformer.decoding import read_bytes
from deformer.errors import DeformerError
from deformer.files import check_has_folder, check_not_model, output
from deformer.settings import Reading
from deformer.tables import limits
from deformer.tables.columns import Column, typed_frame
from deformer.tables.parsing import SOURCE
from deformer.tables.text_files import TextFile
from deformer.tables.writing import write_text

if TYPE_CHECKING:
    from deformer.tables.parquet_files import ParquetFile
    from deformer.tables.workbooks import Workbook

FORMATS = {".csv": "csv", ".tsv": "tsv", ".tab": "tsv", ".parquet": "parquet", ".pq": "parquet"}
FORMATS |= {".xlsx": "xlsx"}
TYPED = ("parquet", "xlsx")
UNSUPPORTED = {".xls", ".xlsm", ".xlsb", ".ods", ".json", ".jsonl", ".feather", ".npy", ".png", ".pdf"}
UNSUPPORTED |= {".zip", ".xz", ".bz2"}
DETECT = Reading()


class Sheet:
    """`frame` holds a file's data rows, and `notes` says what was decided in reading it."""

    def __init__(self, path: Path, source: "TextFile | Workbook | ParquetFile", kind: str, reading: Reading):
        self.path, self.frame, self.notes = path, source.frame.copy(deep=False), source.notes
        self.frame.attrs[SOURCE] = kind
        self._source, self._kind, self._reading = source, kind, reading

    def write(self, frame: pd.DataFrame, out: Path | None, columns: Sequence[Column] = ()) -> None:
        """Write the file with `frame`'s cells. Its index names each row's source, and it may add columns.

        The fitted `columns` say which text may become numbers or dates in a format that has types.
        """
        source, kind = self._source, _format(out)
        if isinstance(source, TextFile):
            # Many a .csv file has semicolons, so a separator changes only where the suffix does.
            is_tabbed = source.dialect.separator == "\t"
            same = kind in (None, _format(self.path)) or kind == ("tsv" if is_tabbed else "csv")
            same = same and kind not in TYPED
        else:
            same = kind == self._kind
        if same:
            with _output(out) as file:
                source.write(frame, file)
            return
        if isinstance(source, TextFile) and kind in TYPED:
            frame = typed_frame(frame, columns, self._reading)
        _write_new(frame, out, has_header=source.layout.header is not None)


def read_sheet(path: Path, reading: Reading = DETECT, names: Sequence[str] = ()) -> Sheet:
    """Read delimited text, Parquet or xlsx. A fitted model's column `names` help to find the header."""
    try:
        data = read_bytes(path, limits.check_bytes)
        if path.suffix.lower() in UNSUPPORTED:
            raise DeformerError("this format is not read: save the table as CSV, Parquet or xlsx")
        if data.startswith(b"PAR1") and (data.endswith(b"PAR1") or _format(path) == "parquet"):
            from deformer.tables.parquet_files import ParquetFile

            return Sheet(path, ParquetFile(data), "parquet", reading)
        if data.startswith(b"PK\3\4"):
            from deformer.tables.workbooks import Workbook

            return Sheet(path, Workbook(data, reading, names), "xlsx", reading)
        if data.startswith(b"\xd0\xcf\x11\xe0"):
            raise DeformerError("it is an old or password-protected workbook: save it as plain xlsx or CSV")
        if (kind := _format(path)) in TYPED:
            raise DeformerError(f"it is damaged, or is not the {kind} file that its name says")
        return Sheet(path, TextFile(data, reading, names), "text", reading)
    except DeformerError as error:
        raise DeformerError(f"cannot read {path}: {error}") from None


def write_frame(frame: pd.DataFrame, out: Path | None) -> None:
    """Write a new table in the format that the suffix names, or as CSV."""
    _write_new(frame, out, has_header=True)


def _write_new(frame: pd.DataFrame, out: Path | None, has_header: bool) -> None:
    kind, header = _format(out), list(map(str, frame.columns)) if has_header else None
    with _output(out) as file:
        if kind == "parquet":
            from deformer.tables.parquet_files import write_parquet

            write_parquet(frame, file)
        elif kind == "xlsx":
            from deformer.tables.workbooks import write_workbook

            write_workbook(frame, file, header)
        else:
            write_text(frame, file, "\t" if kind == "tsv" else ",", header)


def check_output(out: Path | None) -> None:
    """Before the work, which can take minutes."""
    if out is None:
        return
    if out.is_dir():
        raise DeformerError(f"cannot write {out}: it is a folder")
    check_has_folder(out)
    check_not_model(out)
    if out.suffix.lower() in UNSUPPORTED or (out.suffix.lower() == ".gz" and _format(out) in TYPED):
        raise DeformerError(f"cannot write {out}: name a .csv, .tsv, .csv.gz, .parquet or .xlsx file")


def _format(path: Path | None) -> str | None:
    return FORMATS.get(Path(path.name.lower().removesuffix(".gz")).suffix) if path else None


@contextmanager
def _output(out: Path | None) -> Iterator[IO[bytes]]:
    check_output(out)
    with output(out) as file:
        if out and out.suffix.lower() == ".gz":
            # Without a name or a time in it, equal tables give equal files.
            with gzip.GzipFile("", "wb", 6, file, mtime=0) as packed:
                yield cast(IO[bytes], packed)
        else:
            yield file
