"""What a user may say about how a table is to be read. None leaves the matter to the file."""

from typing import Literal

from pydantic import BaseModel, ConfigDict


class Reading(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    categorical: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    missing: tuple[str, ...] | None = None  # Spellings of a gap, besides the empty cell.
    header: bool | None = None
    day_first: bool | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
