"""Parquet files, which keep their schema."""

from typing import IO

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from deformer.errors import DeformerError
from deformer.tables.layout import Layout, unique_names
from deformer.tables.limits import check_bytes, check_cells, check_columns
from deformer.tables.writing import as_text


class ParquetFile:
    def __init__(self, data: bytes) -> None:
        try:
            file = pq.ParquetFile(pa.BufferReader(data))
            facts = file.metadata
            check_columns(len(file.schema_arrow))
            check_cells(facts.num_rows * facts.num_columns)
            check_bytes(sum(facts.row_group(i).total_byte_size for i in range(facts.num_row_groups)))
            self.table = file.read()
            names = unique_names(self.table.column_names)
            self.frame = self.table.rename_columns(names).to_pandas(
                ignore_metadata=True, types_mapper=_nullable
            )
        except (pa.ArrowException, OSError) as error:
            raise DeformerError(f"it is not a whole Parquet file ({str(error).strip()})") from None
        self.layout = Layout(0, 1, len(self.frame) + 1, names, [])
        self.notes: list[str] = []

    def write(self, frame: pd.DataFrame, file: IO[bytes]) -> None:
        table, fields, columns = self.table.take(frame.index.to_numpy()), [], []
        for name in frame.columns:
            if name not in self.frame:
                column = _column(frame[name])
                field = pa.field(name, column.type)
            else:
                position = self.layout.names.index(name)
                field, column = table.field(position), table.column(position)
                if not frame[name].equals(self.frame[name].take(frame.index)):
                    column = _column(frame[name])
                    try:
                        column = column.cast(field.type)
                    except pa.ArrowException:  # A column of nulls has whatever type its writer chose.
                        field = field.with_type(column.type)
            fields.append(field)
            columns.append(column)
        pq.write_table(pa.Table.from_arrays(columns, schema=pa.schema(fields, table.schema.metadata)), file)


def _nullable(kind: pa.DataType) -> object:
    """One null would turn whole numbers into floats, and round the large ones."""
    if pa.types.is_integer(kind):
        return pd.api.types.pandas_dtype(str(kind).replace("uint", "UInt").replace("int", "Int"))
    return pd.BooleanDtype() if pa.types.is_boolean(kind) else None


def _column(cells: pd.Series) -> pa.Array:
    try:
        return pa.array(cells, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # A worksheet's column may mix types.
        return as_text(cells)


def write_parquet(frame: pd.DataFrame, file: IO[bytes]) -> None:
    pq.write_table(pa.table({str(name): _column(cells) for name, cells in frame.items()}), file)
