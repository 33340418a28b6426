import datetime as dt
import gzip
import io
import subprocess
import sys
import zipfile
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from openpyxl.chart import BarChart, Reference

from deformer.errors import DeformerError
from deformer.settings import Reading
from deformer.tables import limits
from deformer.tables.columns import Cells, infer_columns
from deformer.tables.sheets import check_output, read_sheet, write_frame

TABLES = Path(__file__).parents[2] / "shared" / "data" / "tables"
CLEAN = "city,kg,n\nKöln,1.5,3\nRome,@,4\nKöln,20.25,5\n"  # @ is the gap.


@pytest.fixture
def read(tmp_path):
    def read(content, name="in.csv", names=(), **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_sheet(tmp_path / name, Reading(**options), names)

    return read


def written(sheet, frame, name=None, columns=()):
    out = sheet.path.with_name(name or f"out{sheet.path.suffix}")
    sheet.write(frame, out, columns)
    return out.read_bytes()


def cells_of(sheet, reading=None):
    reading = reading or Reading()
    return Cells(sheet.frame, infer_columns(sheet.frame, reading), reading)


def filled(sheet):
    """With each column's largest value."""
    cells = cells_of(sheet)
    return cells.filled(np.broadcast_to(np.nanmax(cells.values, axis=0), cells.values.shape))


def workbook(rows, edit=None):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    if edit:
        edit(book)
    book.save(file)
    return file.getvalue()


SAVED = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "doubled cr": CLEAN.replace("\n", "\r\r\n"),
    "mixed ends": CLEAN.replace("\n", "\r\n", 2),
    "no last end": CLEAN.rstrip(),
    "blank lines": "\n" + CLEAN.replace("3\n", "3\n\n  \n") + "\n\n",
    "padding": CLEAN + ",,\n,,\n\x1a",
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "semicolons": CLEAN.replace(",", ";"),
    "space after": CLEAN.replace(",", ", "),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "last separator": CLEAN.replace("\n", ",\n"),
    "last separator in rows": CLEAN.replace("\n", ",\n").replace("n,\n", "n\n"),
    "last separator in header": CLEAN.replace("n\n", "n,\n"),
    "title": "Weights, by city\n\n" + CLEAN,
    "padded title": "Weights,,\n,,\n" + CLEAN,
    "details": "Exported,2024-01-31\nRows,3\n\n" + CLEAN,
    "groups": "Place,Measures,\n" + CLEAN,
    "units": CLEAN.replace("n\n", "n\n,kg,pieces\n"),
    "total": CLEAN + "Total,21.75,12\n",
    "statistics": CLEAN + "Total:,21.75,12\nAverage,10.9,\nMax,20.25,5\n",
    "source": CLEAN + ",,\nSource: our survey,,\n",
    "fence": f"```csv\n{CLEAN}```\n",
    "quotes": '"city","kg","n"\n"Köln",1.5,3\n"Rome",@,4\n"Köln",20.25,5\n',
    "single quotes": "'city','kg','n'\n'Köln',1.5,3\n'Rome',@,4\n'Köln',20.25,5\n",
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_a_file_reads_like_the_clean_one_and_changes_only_in_its_gap(read, text):
    sheet = read(text.replace("@", ""))
    assert list(sheet.frame.columns[:3]) == ["city", "kg", "n"]
    np.testing.assert_array_equal(cells_of(sheet).values, [[0, 1.5, 3], [1, np.nan, 4], [0, 20.25, 5]])
    assert written(sheet, sheet.frame) == sheet.path.read_bytes()
    assert written(sheet, filled(sheet)).decode() == text.replace("@", "20.25")


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_new_columns_and_copies_read_back(read, text):
    sheet = read(text.replace("@", ""))
    frame = sheet.frame.iloc[[0, 1, 2] * 2].assign(last="x")
    frame.insert(0, "draw", [1, 1, 1, 2, 2, 2])
    again = read(written(sheet, frame), "again.csv").frame
    assert again[["draw", "n", "last"]].to_dict("list") == frame[["draw", "n", "last"]].astype(str).to_dict(
        "list"
    )


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        ("\ufeff", "utf-8"),
        ("\ufeff", "utf-16-le"),
        ("\ufeff", "utf-16-be"),
        ("", "utf-16-le"),
        ("", "cp1252"),
    ],
)
def test_encodings_are_kept(read, mark, encoding):
    sheet = read((mark + CLEAN.replace("@", "")).encode(encoding))
    assert sheet.frame["city"].tolist() == ["Köln", "Rome", "Köln"]
    assert written(sheet, filled(sheet)) == (mark + CLEAN.replace("@", "20.25")).encode(encoding)
    assert any("--encoding" in note for note in sheet.notes) == (encoding == "cp1252")


@pytest.mark.parametrize(
    ("encoding", "common", "rare", "needs_option"),
    [
        ("cp1251", "Москва".encode("cp1251"), "Київ".encode("cp1251"), False),
        ("cp1250", "Łódź".encode("cp1250"), "Plzeň".encode("cp1250"), False),
        ("cp932", "東京".encode("cp932"), "はいえ".encode("cp932"), False),
        ("cp932", b"\xfb\xfc\x8b\xb4", "大阪".encode("cp932"), True),  # Windows' code for the first of 髙橋.
    ],
)
def test_other_encodings_keep_their_bytes_or_are_refused(read, encoding, common, rare, needs_option):
    data = b"city,n\n%b,1\n%b,2\n@,3\n%b,4\n" % (common, rare, common)
    for option in [encoding] if needs_option else [encoding, None]:
        sheet = read(data.replace(b"@", b""), encoding=option)
        assert written(sheet, cells_of(sheet).filled(np.zeros((4, 2)))) == data.replace(b"@", common)
    for end in [b"", b"\n"] * needs_option:  # An even number of bytes passes for UTF-16.
        with pytest.raises(DeformerError, match=r"--encoding.*cp932"):
            read(data + end)


def test_named_encodings(read):
    data = "a,b\nЖилищ,1\n".encode("cp1251")
    sheet = read(data, encoding="windows-1251")
    assert sheet.frame["a"][0] == "Жилищ"
    assert read("a,b\n−1,x\n").frame["a"][0] == "−1"
    with pytest.raises(DeformerError, match="cannot be written in the table's encoding"):
        written(sheet, sheet.frame.assign(a="東京"))
    for encoding, cause in [("utf-8", "not utf-8 text"), ("klingon", "not a known encoding")]:
        with pytest.raises(DeformerError, match=cause):
            read(data, encoding=encoding)


@pytest.mark.parametrize(
    ("text", "names", "rows"),
    [
        ("a;b\n1,5;2,5\n3,5;4,5\n", "a b", [["1,5", "2,5"], ["3,5", "4,5"]]),
        ("1,5;2,5\n3,5;4,5\n", "x0 x1", [["1,5", "2,5"], ["3,5", "4,5"]]),
        ("1,5 2,5 3\n3,5 4,5 6\n", "x0 x1 x2", [["1,5", "2,5", "3"], ["3,5", "4,5", "6"]]),
        ("a b\n 1  ? \n10 2\n", "a b", [["1", "?"], ["10", "2"]]),
        ('1 2 3\t"a b"\n4 5 6\t"c"\n', "x0 x1 x2 x3", [["1", "2", "3", "a b"], ["4", "5", "6", "c"]]),
        ("a\tb\nx, y, z\t1\nq, r, s\t2\n", "a b", [["x, y, z", "1"], ["q, r, s", "2"]]),
        ("a,b\nx;y,1\nz;w,2\n", "a b", [["x;y", "1"], ["z;w", "2"]]),
        ('a,b\n"x,\r\n""y""",1\n5" nail,2\n', "a b", [['x,\r\n"y"', "1"], ['5" nail', "2"]]),
        ('a,b\n"x\\"y",1\nz,2\n', "a b", [['x"y', "1"], ["z", "2"]]),
        ("a,b\n'90s,1\n#3,2\n", "a b", [["'90s", "1"], ["#3", "2"]]),
        ("a,b\n1,2\n,\n3,4\n,\n", "a b", [["1", "2"], ["", ""], ["3", "4"]]),
        ("a,b\n1,2\n3,4\n5,\n", "a b", [["1", "2"], ["3", "4"], ["5", ""]]),
        ("a,b\nx,2\ny,4\nz z,\n", "a b", [["x", "2"], ["y", "4"], ["z z", ""]]),
        ("1,?\n2,3\n", "x0 x1", [["1", "?"], ["2", "3"]]),
        ("1,,\n2,3,4\n", "x0 x1 x2", [["1", "", ""], ["2", "3", "4"]]),
        ("a,b\nx,y\nz,w\n", "a b", [["x", "y"], ["z", "w"]]),
        ("y,n\nn,n\ny,y\n", "x0 x1", [["y", "n"], ["n", "n"], ["y", "y"]]),
        ("land,2019,2020\nx,5,7\n", "land 2019 2020", [["x", "5", "7"]]),
        ("0,1,2\n0.5,1.5,7\n", "0 1 2", [["0.5", "1.5", "7"]]),
        ("0,1,2,3\n5,1,7,7\n", "0 1 2 3", [["5", "1", "7", "7"]]),
        ("0,1\n1,1\n", "x0 x1", [["0", "1"], ["1", "1"]]),
        ("land,1/22/20,1/23/20\nx,5,7\n", "land 1/22/20 1/23/20", [["x", "5", "7"]]),
        (",a\n0,x\n1,y\n", "x0 a", [["0", "x"], ["1", "y"]]),
        ("a,a,,a.1\n1,2,3,4\n", "a a.2 x2 a.1", [["1", "2", "3", "4"]]),
        ("a,b\n", "a b", []),
        ("land,2000,2005,2019\nx,5.5,7,1\n", "land 2000 2005 2019", [["x", "5.5", "7", "1"]]),
        ("who,0h,1h,4h\nx,5,7,1\n", "who 0h 1h 4h", [["x", "5", "7", "1"]]),
        ("who,25%,50%\nx,5,7\n", "who 25% 50%", [["x", "5", "7"]]),
        ("x,25%,50%\ny,5%,7%\n", "x0 x1 x2", [["x", "25%", "50%"], ["y", "5%", "7%"]]),
        ("a,b\nAnn,1\nMax,2\n", "a b", [["Ann", "1"], ["Max", "2"]]),
        ("a,b\nGood,1\nAverage,2\n", "a b", [["Good", "1"], ["Average", "2"]]),
        ("kg\n1,5\n\n2,5\n", "kg", [["1,5"], ["2,5"]]),
        ('city\nNew York\n""\nLa Paz\n', "city", [["New York"], [""], ["La Paz"]]),
    ],
)
def test_fields_and_headers(read, text, names, rows):
    sheet = read(text)
    assert (list(sheet.frame), sheet.frame.to_numpy().tolist()) == (names.split(), rows)
    assert written(sheet, sheet.frame).decode() == text


def test_rising_numbers_are_names_only_if_their_row_stands_out(read):
    rows = "".join(
        f"n{i},{a},{b},{c}\n" for i, (a, b, c) in enumerate(np.arange(60).reshape(20, 3) * 37 % 99)
    )
    assert list(read("name,10,20,50\n" + rows).frame) == ["name", "10", "20", "50"]
    assert list(read("n77,10,20,50\n" + rows).frame) == ["x0", "x1", "x2", "x3"]
    assert len(read("0,20,100\n" + "0.1,20.3,99.8\n" * 9).frame) == 10
    assert len(read(f"name,a,b,c\n{rows}Average,1,2,3\n").frame) == 20


def test_blank_lines_in_one_column_are_noted(read):
    assert "blank lines" in read("kg\n1\n\n2\n").notes[0]
    assert not read("kg\n1\n2\n\n").notes


def test_options_and_a_models_names_decide_the_header(read):
    assert read("a,b\n1,2\n", header=False).frame.shape == (2, 2)
    assert list(read("7,9\n1,2\n", header=True).frame) == ["7", "9"]
    assert list(read("9,7\n1,2\n", names=["7", "8", "9"]).frame) == ["9", "7"]
    assert read("cat,big\n", names=["x0", "x1"]).frame.shape == (1, 2)
    assert list(read("1,2\n", names=["a", "b"], header=False).frame) == ["a", "b"]
    assert read("home town\nNew York\n", names=["home town", "b"]).frame.shape == (1, 1)
    assert read("Home Town\nNew York\n", names=["home town", "b"]).frame.shape == (1, 1)
    assert read("a,b,c\n1,,x\n,5,\n", names="abc").frame.shape == (2, 3)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("in.csv", b"", "it is empty"),
        ("in.csv", b" \n\n", "it is empty"),
        ("in.csv", b",,\n,,\n", "it is empty"),
        ("in.csv", b"\xef\xbb\xbf", "it is empty"),
        ("in.csv", b"a,b,c\n1,2,3\n\n4,5\n6,7,8\n", "line 4 has 2 fields where the table has 3"),
        ("in.csv", b"a,b\n1,2\n3,4\n5,6,7\n", "line 4 has 3 fields"),
        ("in.csv", b"a,b\nx,1,2\ny,3,4\n", "line 1 has 2 fields"),
        ("in.csv", b"a,b\nOslo,1\nRome,2\nOs", "line 4 has 1 field "),
        ("in.csv", np.random.default_rng(0).bytes(4000), "not UTF-8"),
        ("in.csv", bytes(100), "not UTF-8"),
        ("in.csv", b"a," * 2001 + b"b\n", "2,002 columns"),
        ("in.csv.gz", gzip.compress(CLEAN.encode(), mtime=0)[:-9], "not a whole gzip"),
        ("in.xlsx", b"PK\3\4 and no more", "not a whole xlsx"),
        ("in.xlsx", b"a,b\n1,2\n", "not the xlsx file"),
        ("in.xlsx", b"\xd0\xcf\x11\xe0", "old or password-protected"),
        ("in.parquet", b"PAR1 and no more", "not a whole Parquet"),
        ("in.json", b"[1, 2]", "format is not read"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else value,
)
def test_a_bad_file_gives_its_name_and_the_cause(read, name, content, cause):
    with pytest.raises(DeformerError, match=f"{name}: .*{cause}"):
        read(content, name)


def test_limits_count_unpacked_bytes(read, monkeypatch, tmp_path):
    monkeypatch.setattr(limits, "MAX_BYTES", 10_000)
    for name, content in [("in.gz", gzip.compress(b"1,2\n" * 5000)), ("in.xlsx", workbook([[1, 2]]))]:
        assert len(content) < 10_000
        with pytest.raises(DeformerError, match=r"more than 0\.01 MB"):
            read(content, name)
    with pytest.raises(DeformerError, match=r"absent\.csv: No such file"):
        read_sheet(tmp_path / "absent.csv")


def test_a_name_is_not_a_pattern(read):
    read("x;y\n1;2\n", "a1.csv")
    assert list(read("a,b\n1,2\n", "a[1]*.csv").frame) == ["a", "b"]


def test_fills_are_quoted_like_their_column_and_never_formulas(read):
    sheet = read('a,b,c\n"x",=1+1,1\n,,\n"y",z,2\n')
    frame = sheet.frame.copy()
    frame.iloc[1] = ["x", '=2,"', "-3"]
    frame["@new"] = ["-$1.50", "-", "-A1"]
    lines = written(sheet, frame).decode().splitlines()
    assert lines == ["a,b,c,'@new", '"x",=1+1,1,-$1.50', '"x","\'=2,""",-3,-', '"y",z,2,\'-A1']


def test_the_suffix_converts(read, capsysbinary):
    sheet = read("code;kg;day\n007;1,5;31.01.2024\n012;;01.02.2024\n012;2,5;\n")
    frame = filled(sheet)
    assert gzip.decompress(written(sheet, frame, "out.csv.gz")) == written(sheet, frame)
    assert written(sheet, frame, "out.tsv").splitlines()[2] == b"012\t2,5\t01.02.2024"
    for name in ("out.parquet", "out.xlsx"):
        typed = read(written(sheet, frame, name, cells_of(sheet).columns), name)
        assert typed.frame.iloc[1].tolist() == ["012", 2.5, pd.Timestamp("2024-02-01")]
        typed.write(typed.frame, None)
        assert capsysbinary.readouterr().out.splitlines()[:2] == [b"code,kg,day", b"007,1.5,2024-01-31"]
    sheet.write(sheet.frame, None)
    assert capsysbinary.readouterr().out == sheet.path.read_bytes()


@pytest.mark.parametrize("name", ["out.parquet", "out.xlsx"])
def test_converting_types_only_what_it_can_keep(read, name):
    sheet = read(
        "big,tel,w,born,at,n\n180824277024350740,+447963936773,87 kg,1/18/57,2024-01-31 12:00+01:00,1\n"
        "20,+447963936774,60 kg,1/19/98,2024-02-01 12:00+01:00,2\n"
    )
    frame = sheet.frame.assign(n_low=sheet.frame.n)
    again = read(written(sheet, frame, name, cells_of(sheet).columns), name).frame
    assert again.to_dict("list") == frame.assign(n=[1, 2], n_low=[1, 2]).to_dict("list")


def test_bytes_become_text(tmp_path):
    write_frame(pd.DataFrame({"a": [b"\xffu", None], "b": 1}), tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text() == "a,b\n\\xffu,1\n,1\n"


@pytest.mark.parametrize("name", ["new.csv", "new.tsv.gz", "new.parquet", "new.xlsx"])
def test_new_tables_read_back(tmp_path, name):
    frame = pd.DataFrame({"=a": ["=1+1", "b,c", None], "n": [-1.5, np.nan, 2], "ok": [True, False, True]})
    frame["wait"] = pd.to_timedelta([90, 100_000, 5], "s")
    frame["at"] = [dt.time(1, 2), dt.time(23, 0), None]
    write_frame(frame, tmp_path / name)
    again = read_sheet(tmp_path / name).frame
    assert again.iloc[0, 0] == ("=1+1" if name.endswith(("parquet", "xlsx")) else "'=1+1")
    columns = infer_columns(frame, Reading())
    np.testing.assert_array_equal(*(Cells(f, columns, Reading()).values for f in (frame, again)))


def test_outputs_are_checked_early(tmp_path):
    for out, cause in [(".", "is a folder"), ("no/a.csv", "no folder"), ("a.xls", "name a")]:
        with pytest.raises(DeformerError, match=cause):
            check_output(tmp_path / out)


def test_parquet_keeps_its_schema(read):
    columns = {
        "id": pa.array([2**60 + 1, None, 2**60 + 3]),
        "n": pa.array([1, None, 3], pa.int16()),
        "x": pa.array([0.1, None, 0.7], pa.float32()),
        "price": pa.array([Decimal("1.10"), None, Decimal("2.25")], pa.decimal128(6, 2)),
        "day": pa.array([dt.date(2024, 1, 1), None, dt.date(2024, 1, 9)]),
        "at": pa.array([1000, None, 61_000], pa.timestamp("ms", "Europe/Paris")),
        "clock": pa.array([dt.time(1), None, dt.time(2)]),
        "ok": pa.array([False, None, True]),
        "pet": pa.array(["cat", None, "dog"]).dictionary_encode(),
        "tags": pa.array([[1], None, [2, 3]]),
    }
    file = io.BytesIO()
    pq.write_table(pa.table(columns, metadata={"by": "us"}), file)
    sheet = read(file.getvalue(), "in.parquet")
    source, table = pq.read_table(sheet.path), pq.read_table(pa.BufferReader(written(sheet, filled(sheet))))
    assert table.schema.equals(source.schema, check_metadata=True)
    first, _, last = source.to_pylist()
    assert table.to_pylist() == [first, last | {"id": None, "tags": None}, last]
    wider = pq.read_table(pa.BufferReader(written(sheet, sheet.frame.iloc[[0, 0]].assign(draw=[1, 2]))))
    assert wider.to_pylist() == [first | {"draw": 1}, first | {"draw": 2}]


def test_a_workbook_changes_only_in_its_gaps(read):
    def decorate(book):
        book.active["C3"].font = openpyxl.styles.Font(bold=True)
        chart = BarChart()
        chart.add_data(Reference(book.active, 3, 4, 3, 7))
        book.active.add_chart(chart)
        book.create_sheet("Notes", 0)["A1"] = "Read me"

    day = dt.datetime(2024, 1, 31)
    table = [
        ["pet", "kg", "day"],
        ["<cat>", 4, day],
        [],
        ["dog", "NA", None],
        [None, 30.5, day.replace(day=2)],
    ]
    rows = [["Pets"], [], *([None, *row] if row else [] for row in table), [None, "Total", "=SUM(C4:C7)"]]
    sheet = read(workbook(rows, decorate), "in.xlsx")
    before, after = zipfile.ZipFile(sheet.path), zipfile.ZipFile(io.BytesIO(written(sheet, filled(sheet))))
    assert [n for n in before.namelist() if before.read(n) != after.read(n)] == ["xl/worksheets/sheet2.xml"]
    cells = openpyxl.load_workbook(sheet.path.with_name("out.xlsx"))["Sheet"]
    assert [cells[at].value for at in ("C6", "D6", "B7", "C8")] == [30.5, day, "dog", "=SUM(C4:C7)"]
    assert cells["C3"].font.bold


def test_merged_cells_are_no_gaps(read):
    rows = [["pet", "kg"], ["cat", 4], [None, 5], ["dog", 30], [None, 31]]
    sheet = read(workbook(rows, lambda book: book.active.merge_cells("A2:A3")), "in.xlsx")
    assert sheet.frame["pet"].fillna("").tolist() == ["cat", "cat", "dog", ""]


def test_a_workbook_takes_new_columns_and_copies(read):
    days = [dt.datetime(2024, 1, 1), dt.datetime(2024, 1, 5)]
    sheet = read(workbook([["a", "day"], [1, days[0]], [None, days[1]]]), "in.xlsx")
    frame = sheet.frame.iloc[[0, 1, 0, 1]].assign(a=[1, 2.5, 1, 3], day_low=days[0], note="=1<2")
    cells = openpyxl.load_workbook(io.BytesIO(written(sheet, frame))).active
    assert list(cells.values) == [tuple(frame), *frame.itertuples(index=False)]
    assert cells["D2"].data_type == "s"


def test_a_text_file_loads_neither_openpyxl_nor_torch(read):
    code = "import sys, pathlib, deformer.tables.sheets as s; s.read_sheet(pathlib.Path(sys.argv[1]));"
    code += "sys.exit(bool({'openpyxl', 'torch'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code, read(CLEAN).path], check=True, cwd=Path(__file__).parents[1])


@pytest.mark.skipif(not TABLES.is_dir(), reason="the published tables are not at hand")
@pytest.mark.parametrize(
    ("name", "shape", "gaps"),
    [
        ("AirQualityUCI.csv", (9357, 17), 16_701),
        ("abalone.data", (4177, 9), 0),
        ("adult.data.gz", (32_561, 15), 4262),
        ("adult.test.gz", (16_281, 15), 2203),
        ("diamonds.csv.gz", (53_940, 10), 0),
        ("horse-colic.data", (300, 28), 1605),
        ("housing.csv.gz", (20_640, 10), 207),
        ("imports-85.data", (205, 26), 59),
        ("penguins.csv", (344, 8), 19),
        ("penguins_raw.csv", (344, 17), 46),
        ("titanic.csv", (891, 12), 179),
        ("winequality-red.csv", (1599, 12), 0),
        ("winequality-white.csv", (4898, 12), 0),
    ],
)
def test_published_tables(tmp_path, name, shape, gaps):
    reading = Reading(missing=["-200"] if name.startswith("Air") else None)
    sheet, data = read_sheet(TABLES / name, reading), (TABLES / name).read_bytes()
    assert (sheet.frame.shape, cells_of(sheet, reading).gaps.sum()) == (shape, gaps)
    sheet.write(sheet.frame, tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_bytes() == (gzip.decompress(data) if name.endswith(".gz") else data)
