"""Where the fields of delimited text begin and end, to the byte, so that it can be written back as it was."""

import re
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from deformer.tables.limits import check_cells
from deformer.tables.parsing import looks_numeric, looks_timed
from deformer.tables.spellings import match_names

_SAMPLE_LINES = 200
_SPACED_NUMBERS = re.compile(r"(^|\s)(-?\d+([.,]\d+)? +){2}-?\d")
CR, LF = b"\r\n"


@dataclass(frozen=True)
class Dialect:
    separator: str = ","  # A space stands for any run of spaces and tabs, which stays in the fields.
    quote: str = '"'
    escape: str = '"'

    @property
    def quoted(self) -> str:
        """A pattern for a field in quotes, with its content as the group."""
        quote = self.quote
        if self.escape == quote:
            return f"{quote}([^{quote}]*(?:{quote}{quote}[^{quote}]*)*){quote}"
        return rf"{quote}([^{quote}\\]*(?:\\[\s\S][^{quote}\\]*)*){quote}"

    def enclose(self, text: str) -> str:
        return (
            self.quote + re.sub(f"[{self.quote}{re.escape(self.escape)}]", self._escaped, text) + self.quote
        )

    def _escaped(self, match: re.Match[str]) -> str:
        return self.escape + match[0]


class Fields:
    """Record i has `counts[i]` fields, from `first[i]` on. Field k is the bytes `starts[k]:ends[k]`."""

    def __init__(self, data: bytes, dialect: Dialect) -> None:
        codes = np.frombuffer(_hide_quoted(data, dialect), np.uint8)
        ends_line = (codes == LF) | (codes == CR)
        is_spaced = dialect.separator == " "
        cuts = _word_ends(codes, ends_line) if is_spaced else codes == ord(dialect.separator)
        # Every run of line ends is one end, since a blank line is not a row.
        cuts[:1] |= ends_line[:1]
        cuts[1:] |= ends_line[1:] & ~ends_line[:-1]
        check_cells(int(np.count_nonzero(cuts)))
        self.ends = np.flatnonzero(cuts).astype(np.int32)
        self.starts = np.concatenate([np.zeros(1, np.int32), self.ends[:-1] + (not is_spaced)])
        last = np.flatnonzero(ends_line[self.ends])
        self.first = np.append(0, last[:-1] + 1)
        self.counts = last - self.first + 1
        self.starts[self.first[1:]] = np.flatnonzero(ends_line[:-1] & ~ends_line[1:]) + 1

    def width(self) -> int:
        """The commonest number of fields, or the largest of those. Lone fields may all be titles."""
        counts = np.bincount(self.counts)
        return len(counts) - 1 - int(counts[:1:-1].argmax()) if len(counts) > 2 else 1


def _hide_quoted(data: bytes, dialect: Dialect) -> bytearray:
    """A copy that ends a line, with no separators or line ends inside quotes."""
    hidden = bytearray(data)
    hidden += b"\n"
    if dialect.quote.encode() in data:
        stops = re.escape(dialect.separator) + r"\r\n" + r"\t" * (dialect.separator == " ")
        field = re.compile(f"(?<![^{stops}]) *+(?>{dialect.quoted}) *(?![^{stops}])".encode())
        has_stop = re.compile(f"[{stops}]".encode()).search
        for match in field.finditer(data):
            if has_stop(match[1]):
                hidden[match.start(1) : match.end(1)] = b"x" * len(match[1])
    return hidden


def _word_ends(codes: np.ndarray, ends_line: np.ndarray) -> np.ndarray:
    """The first space after each word that is not its line's last. The next field starts with it."""
    space = (codes == ord(" ")) | (codes == ord("\t"))
    edges = np.flatnonzero(np.diff(space, prepend=False))
    starts, ends = edges[::2], edges[1::2]
    cuts = np.zeros(len(codes), bool)
    cuts[starts[~ends_line[starts - 1] & ~ends_line[ends]]] = True
    return cuts


def sniff(data: bytes, known: set[str]) -> Dialect:
    """DuckDB's dialect, unless another separator splits the lines more evenly."""
    lines = [line for line in data[:1_000_000].splitlines()[:_SAMPLE_LINES] if line.strip()]
    lines = lines[:-1] if len(data) > 1_000_000 and len(lines) > 1 else lines
    text = b"\n".join(lines).decode(errors="ignore")
    found = _ask_duckdb(text)
    if told := re.match(r"sep=([!-~\t])\n", text):
        return replace(found, separator=told[1])
    if _is_one_column(text, known):
        return replace(found, separator="\t" if "," in text else ",")

    def evenness(dialect: Dialect) -> float:
        fields = Fields(text.encode(), dialect)
        share = float((fields.counts == fields.width()).mean()) * (fields.width() > 1)
        if dialect.separator == " " and not _SPACED_NUMBERS.search(text.rpartition("\n")[2]):
            # Labels have spaces too, so any other separator that splits half of the lines is likelier.
            return 0.45 * (share > 0.7 and (fields.counts[0] > 1 or fields.width() > 3))
        return share

    # DuckDB prefers the commas of 1,5;2,5, misses spaces, and gives up on a ragged file.
    separators = dict.fromkeys([";", " ", "\t", found.separator, ",", "|"])
    best = max((replace(found, separator=separator) for separator in separators), key=evenness)
    return best if evenness(best) else replace(found, separator=",")


def _is_one_column(text: str, known: set[str]) -> bool:
    """A fitted column's name, or any name above dates, or numbers such as 1,5."""
    first, *rest = text.split("\n")
    if match_names(known, [first.strip()]):
        return True
    numbers = all((looks_numeric(line) and " " not in line) or looks_timed(line) for line in rest)
    return bool(rest) and numbers and not re.search(r"[,;\t|]", first)


def _ask_duckdb(text: str) -> Dialect:
    import duckdb

    settings = {"autoinstall_known_extensions": "false", "autoload_known_extensions": "false", "threads": "1"}
    # It gets a copy in UTF-8 with one kind of line end, under a name that is no pattern or address.
    with tempfile.TemporaryDirectory() as folder, duckdb.connect(config={**settings}) as connection:
        path = Path(folder, "sample.csv")
        path.write_text(text.replace("\0", "") + "\n", "utf-8", newline="\n")
        query = "SELECT Delimiter, Quote, Escape FROM sniff_csv(?, all_varchar = true, ignore_errors = true)"
        try:
            separator, quote, escape = connection.execute(query, [str(path)]).fetchall()[0]
        except duckdb.Error:
            return Dialect()
    quote = "'" if quote == "'" else '"'
    # Some releases name the backslash although no quote is escaped with it.
    return Dialect(separator, quote, "\\" if escape == "\\" and f"\\{quote}" in text else quote)
