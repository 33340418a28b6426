import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from deformer.errors import DeformerError
from deformer.settings import Reading
from deformer.tables.columns import Cells, Column, infer_columns, new_frame, typed_frame
from deformer.tables.kinds import kind_notes

DETECT = Reading()


def text(**columns):
    """Each column from its cells, with | between them."""
    return pd.DataFrame({name: cells.split("|") for name, cells in columns.items()}, dtype="str")


def fit(frame, **options):
    reading = Reading(**options)
    columns = infer_columns(frame, reading)
    for column in columns:
        assert Column.model_validate_json(column.model_dump_json()).model_dump() == column.model_dump()
    return columns, Cells(frame, columns, reading)


def kinds(frame, **options):
    return " ".join(column.kind for column in fit(frame, **options)[0])


def seconds(moment):
    return pd.Timestamp(moment).timestamp()


@pytest.mark.parametrize(
    ("cells", "values", "fill", "spelled"),
    [
        ("1|20", [1, 20], 2.6, "3"),
        ("1.0|20.0", [1, 20], 2.6, "3.0"),
        ("1.50|2.25", [1.5, 2.25], 3.1, "3.10"),
        ("1.5|2.25|3", [1.5, 2.25, 3], -0.001, "0"),
        ("1,5|2", [1.5, 2], 3.14, "3,1"),
        ("4.216|5.360", [4.216, 5.36], 1, "1.000"),
        ("1,234|812", [1234, 812], 5000, "5,000"),
        ("1.234,5|7", [1234.5, 7], 1e6, "1.000.000"),
        ("1\xa0234,5|7,5", [1234.5, 7.5], 2000, "2\xa0000,0"),
        ("1'234.5|7", [1234.5, 7], 2000.5, "2'000.5"),
        ("$1,200.50|-$3.00", [1200.5, -3], -4000, "-$4,000.00"),
        ("12,50 €|3,00 €", [12.5, 3], 7, "7,00 €"),
        ("12.5%|7%", [0.125, 0.07], 0.3333, "33.3%"),
        ("70 kg|81 kg", [70, 81], 75, "75 kg"),
        ("(5)|7", [-5, 7], -2, "(2)"),
        ("5-|7", [-5, 7], -2, "2-"),
        ("−5|\uff17", [-5, 7], -2, "−2"),
        ("1.5e-09|2.5e-08", [1.5e-9, 2.5e-8], 3.14e-9, "3.1e-09"),
        ("11.9MB|3.0MB", [11.9, 3], 7, "7.0MB"),
        ("44.5km/h|3.5km/h", [44.5, 3.5], 7, "7.0km/h"),
        ("46k|120k", [46, 120], 7, "7k"),
        ("20 m2|35 m2", [20, 35], 7, "7 m2"),
        ("8 days|1 day|2 days", [8, 1, 2], 7, "7 days"),
        ("8 days|1 day|2 days", [8, 1, 2], 1, "1 day"),
        ("8 days|2 days", [8, 2], 1, "1 day"),
        ("8 days|1 days", [8, 1], 1, "1 days"),
        ("1 visit|8 visits", [1, 8], 7, "7 visits"),
        ("8 ms|2 ms", [8, 2], 1, "1 ms"),
        (" 1| 2", [1, 2], 3, " 3"),
        ("0.1234567890123456|2", [0.1234567890123456, 2], 1 / 3, "0.3333333333333333"),
    ],
)
def test_numbers_are_read_and_filled_as_they_are_spelled(cells, values, fill, spelled):
    _, read = fit(text(a=cells + "|"))
    np.testing.assert_array_equal(read.values[:, 0], [*values, np.nan])
    assert read.filled(np.full(read.values.shape, fill))["a"].tolist() == [*cells.split("|"), spelled]
    assert read.spell("a", np.array([fill, np.nan])).fillna("").tolist() == [spelled, ""]


@pytest.mark.parametrize(
    ("cells", "first", "spelled"),
    [
        ("2024-01-31|2024-02-01", "2024-01-31", "2024-03-05"),
        ("31/01/2024|01/02/2024", "2024-01-31", "05/03/2024"),
        ("1/31/2024|2/1/2024", "2024-01-31", "3/5/2024"),
        ("01.02.2024|03.02.2024", "2024-02-01", "05.03.2024"),
        ("31.01.24|30.01.24", "2024-01-31", "05.03.24"),
        ("31 Jan 2024|1 May 2024", "2024-01-31", "5 Mar 2024"),
        ("January 31, 2024|May 1, 2024|June 2, 2024", "2024-01-31", "March 5, 2024"),
        ("20240131|20240201", "2024-01-31", "20240305"),
        ("2024-01|2024-02", "2024-01-01", "2024-03"),
        ("1/31/2024 1:05 PM|2/1/2024 11:00 AM", "2024-01-31 13:05", "3/5/2024 6:07 AM"),
        (
            "2024-01-31T01:02:03.250Z|2024-02-01T00:00:00.000Z",
            "2024-01-31 01:02:03.25",
            "2024-03-05T06:07:08.000Z",
        ),
        ("2024-01-31 12:01+01:00|2024-07-01 12:00+02:00", "2024-01-31 11:01", "2024-03-05 07:07+01:00"),
        ("2024-01-31 01:02:03|2024-02-01", "2024-01-31 01:02:03", "2024-03-05 06:07:08"),
    ],
)
def test_dates_are_read_and_filled_as_they_are_spelled(cells, first, spelled):
    _, read = fit(text(a=cells + "|NA"))
    assert read.values[0, 0] == seconds(first)
    assert read.filled(np.full(read.values.shape, seconds("2024-03-05 06:07:08")))["a"].iloc[-1] == spelled


@pytest.mark.parametrize(
    ("cells", "first", "fill", "spelled"),
    [
        ("17:24:00|09:00:00", 62_640, 86_399, "23:59:00"),
        ("18.00.00|01.00.00", 64_800, 7300, "02.00.00"),
        ("1:30 PM|9:00 AM", 48_600, 60, "12:01 AM"),
        ("26:00:01|1:00:00", 93_601, -61, "-0:01:01"),
        ("1 days 02:00:00|0 days 00:00:01", 93_600, 180_000, "2 days 02:00:00"),
        ("2 days, 2:00:00|0:00:01", 180_000, 90_000, "1 day, 1:00:00"),
        ("1 day, 2:00:00|0:00:01", 93_600, 3661, "1:01:01"),
        ("47:30|59:59|125:07|7:05", 171_000, 360_070, "100:01"),
        ("00:07|47:59|48:00", 420, 3600, "01:00"),
        ("12:34.5|47:30.0|9:01.2", 754.5, 3700.1, "61:40.1"),
        ("59:59|1:02:03|7:30", 3599, 3725, "1:02:05"),
        ("1:02:03|12:10|7:30", 3723, 65, "1:05"),
        ("02:00|01:00:30", 7200, 3660, "01:01"),
        ("17:30|09:15:20", 63_000, 3725, "01:02"),
    ],
)
def test_times_and_durations(cells, first, fill, spelled):
    (column,), read = fit(text(a=cells))
    assert (column.kind, read.values[0, 0], read.spell("a", np.array([fill]))[0]) == ("date", first, spelled)


@pytest.mark.parametrize("cells", ["47:30|03:59|125:07", "03:45|12:10|04:02"])
def test_two_fields_are_never_shown_as_hours(cells):
    frame = text(a=cells)
    columns, read = fit(frame)
    assert columns[0].describe() == "time (h:mm or m:ss)"
    for table in (new_frame(columns, read.values), typed_frame(frame, columns, DETECT)):
        pd.testing.assert_frame_equal(table, frame)
    pd.testing.assert_frame_equal(read.completed(read.values, np.arange(3)), frame)
    finer = Cells(text(a="1:02:03"), columns, DETECT)
    assert str(finer.completed(finer.values, np.arange(1)).a[0]).endswith("01:02:03")


@pytest.mark.parametrize(("fitted", "value"), [("47:30|00:07", 45_000), ("59:59|1:02:03|07:30", 750)])
def test_a_fitted_duration_is_no_time_of_day(fitted, value):
    columns, read = fit(text(a=fitted))
    short = Cells(text(a="12:30|"), columns, DETECT)
    assert (short.values[0, 0], short.filled(read.values[[0, 0]]).a[1]) == (value, fitted[:5])


@pytest.mark.parametrize(
    ("fitted", "cell", "value", "fill"),
    [
        ("0%|57%|90%", "30", 0.3, "57"),
        ("0%|57%|90%", 30, 0.3, 57),
        ("0%|57%|90%", "0.3", 0.3, "0.57"),
        ("0%|57%|90%", "30%", 0.3, "57%"),
        ("0|57|90", "30%", 30, "57%"),
        ("0|0.57|0.9", "30%", 0.3, "57%"),
        ("0%|57%|100%", "1", None, "write 100% or 1%"),
    ],
)
def test_a_percent_sign_on_one_side_only(fitted, cell, value, fill):
    columns, read = fit(text(a=fitted))
    frame = pd.DataFrame({"a": [cell, None]})
    if value is None:
        with pytest.raises(DeformerError, match=f"fitted with %, but has '1' in data row 1: {fill}"):
            Cells(frame, columns, DETECT)
    else:
        given = Cells(frame, columns, DETECT)
        assert (given.values[0, 0], given.filled(read.values[:2]).a[1]) == (value, fill)


def test_versions_are_levels_of_their_own():
    columns, read = fit(text(a="1.1|" * 9 + "1.2|1.9|1.10|1.11"))
    assert columns[0].levels == ("1.1", "1.10", "1.11", "1.2", "1.9")
    assert new_frame(columns, read.values).a[11] == "1.10"
    assert np.isnan(Cells(text(a="1.20"), columns, DETECT).values[0, 0])


def test_doubt_is_settled_by_options_then_other_columns_then_the_fit():
    dates, numbers = "01/02/2024|03/02/2024", "1,234|5,678"
    with pytest.raises(DeformerError, match=r"'a' has '01/02/2024' in data row 1.*--day-first"):
        fit(text(a=dates))
    for cells in (numbers, "1.234|812"):
        with pytest.raises(DeformerError, match=r"'a' has '1.234' in data row 1.*--decimal"):
            fit(text(a=cells))
    with pytest.raises(DeformerError, match="--decimal"):  # The column and the file disagree.
        fit(text(a="1,234|812", b="0,5|1,5"))
    expected = [seconds("2024-02-01"), 1.234]
    columns, read = fit(text(a=dates, b=numbers), day_first=True, decimal=",")
    assert read.values[0].tolist() == expected
    assert Cells(text(a=dates, b=numbers), columns, DETECT).values[0].tolist() == expected
    assert fit(text(a=dates, b=numbers, c="31/01/2024|", d="0,5|"))[1].values[0].tolist() == expected
    assert fit(text(a=dates), day_first=False)[1].values[0, 0] == seconds("2024-01-02")
    assert kinds(text(a=dates, b="01/02/2024|01/02/2024"), ignore=["a"]) == "ignored constant"


def test_which_spellings_are_gaps():
    region = "EU|NA|AS||?"
    assert fit(text(a=region, b="1|2|3|4|"))[1].gaps[:, 0].tolist() == [False, False, False, True, True]
    columns, read = fit(text(a=region, b="1|2|3|4|NA"))
    assert read.gaps[:, 0].tolist() == [False, True, False, True, True]
    assert [column.describe() for column in columns] == [
        "category, 2 levels; gaps: NA ?",
        "whole number; gaps: NA",
    ]
    assert Cells(text(a="NA", b="1"), columns, DETECT).gaps.tolist() == [[True, False]]
    frame = text(a=region, b="-200|-200,0|1,5|2|").assign(c=[-200, 1, 2, 3, 4])
    assert fit(frame, missing=[-200])[1].gaps.sum(axis=0).tolist() == [1, 3, 1]
    assert fit(frame, missing=[-200])[1].filled(np.ones((5, 3)))["c"].tolist() == [1, 1, 2, 3, 4]


def test_kinds():
    rows, random = 200, np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "text row": np.arange(rows) + 1,
            "text shuffled": random.permutation(rows) + 5000,
            "text user_id": random.choice(10**9, rows),
            "text name": [f"name {i}" for i in range(rows)],
            "text comment": ["The nest was never seen again", *[""] * (rows - 1)],
            "number years": np.arange(rows) + 1820,
            "number income": random.choice(10**6, rows, replace=False),
            "category store_id": random.choice([11, 12, 40], rows),
            "category zip": random.choice(["00742", "90210"], rows),
            "category children": random.choice(["0", "1", "2", "3+"], rows),
            "category rating": random.choice(["2 stars", "3 stars"], rows),
            "category grade": random.choice(["9th", "11th"], rows),
            "constant c": ["7.5", ""] * (rows // 2),
            "empty e": "",
        }
    ).astype("str")
    assert kinds(frame).split() == [name.split()[0] for name in frame]
    assert kinds(frame.iloc[:20, [6, 5]]) == "number number"
    line = pd.DataFrame({"a": np.arange(rows), "b": np.arange(rows) * 2})
    assert kinds(line.astype("str")) == "number number"
    assert kinds(line.assign(id=line.a, c=0.5 * line.a)) == "number number number number"


def test_overrides():
    frame = text(a="1|2|2", b="01|02|03", c="x|y|x")
    assert kinds(frame, categorical=["A"], numeric=["b"], ignore=["c"]) == "category number ignored"
    for options, cause in [
        ({"categorical": ["colur"]}, "'colur', but the columns are 'a', 'b', 'c'"),
        ({"categorical": ["a"], "ignore": ["a"]}, "both"),
        ({"numeric": ["c"]}, "no numbers"),
    ]:
        with pytest.raises(DeformerError, match=cause):
            fit(frame, **options)


@pytest.mark.parametrize("word", ["about 3", "-", "#DIV/0!", "3 lb"])
def test_a_stray_word_is_named(word):
    frame = text(a=f"1 kg|2 kg|{word}|4 kg|5 kg")
    with pytest.raises(DeformerError, match=f"'a' holds numbers, but has '{word}' in data row 3.*--missing"):
        fit(frame)
    assert fit(frame, missing=[word])[1].gaps.sum() == 1
    columns, read = fit(frame, numeric=["a"])
    assert not read.gaps.any() and np.isnan(read.values[2, 0]) and word in read.notes[0]
    with pytest.raises(DeformerError, match="data row 3"):
        Cells(frame, columns, DETECT)


def test_bad_values_are_named():
    for frame, cause in [
        (pd.DataFrame({"a": [1, np.inf]}), "infinite value in data row 2"),
        (text(a="1|2|-inf"), "infinite value in data row 3"),
        (text(a="2024-01-01|2024-02-30|2024-01-03"), "holds dates, but has '2024-02-30'"),
        (pd.DataFrame({"a": [1j, 2]}), "complex"),
    ]:
        with pytest.raises(DeformerError, match=cause):
            fit(frame)
    columns, _ = fit(text(a="1 kg|2 kg"))
    for frame, cause in [
        (text(a="3 lb"), "is in lb"),
        (pd.DataFrame({"a": [pd.Timestamp(0)]}), "holds numbers"),
    ]:
        with pytest.raises(DeformerError, match=cause):
            Cells(frame, columns, DETECT)


def test_levels():
    assert fit(text(a="male|" * 4 + "MALE| male |Zu\u0308rich|Zürich|AA|Aa"))[1].values[:, 0].tolist() == (
        [0] * 6 + [1, 1, 2, 3]
    )
    many = [f"k{i}" for i in range(256)] * 3 + [f"rare{i}" for i in range(44)]
    (column,), read = fit(pd.DataFrame({"a": many}))
    assert (len(column.levels), np.isnan(read.values).sum(), read.gaps.sum()) == (256, 44, 0)


def test_another_file_is_read_and_filled_in_its_own_manner():
    columns, _ = fit(text(kg="1.5|30", pet="cat|dog", ok="false|true", one="7.5|7.5", none="|"))
    frame = text(extra="x|y|z", OK="FALSE||", Pet=" ferret| cat|", KG="|2,25|3", one="||", none="||")
    read = Cells(frame, columns, DETECT)
    np.testing.assert_array_equal(read.values, [[np.nan, np.nan, 0], [2.25, 0, np.nan], [3, np.nan, np.nan]])
    assert ["'Pet'" in read.notes[0], "ferret" in read.notes[0], "'none'" in read.notes[1]] == [True] * 3
    filled = read.filled(np.array([[4.44, 1, 1]] * 3), np.array([0, 2, 2]))
    assert filled.index.tolist() == [0, 2, 2]
    assert filled.iloc[0].tolist() == ["x", "FALSE", " ferret", "4,4", "7,5", ""]
    assert filled.iloc[1].tolist() == ["z", "TRUE", " dog", "3", "7,5", ""]
    with pytest.raises(DeformerError, match="lacks 'kg', 'ok'"):
        Cells(frame[["Pet"]], columns, DETECT)
    assert read.count_fills() == 7


DAYS = pd.to_datetime(["2024-01-01", None, "2024-01-05"])
TYPED = {
    "float": pd.Series([0.25, np.nan, 1.5]),
    "float32": pd.Series([0.1, np.nan, 0.7], dtype="float32"),
    "Float64": pd.Series([1e-30, None, 3e-29], dtype="Float64"),
    "Int64": pd.Series([2, pd.NA, 5], dtype="Int64"),
    "UInt8": pd.Series([2, pd.NA, 255], dtype="UInt8"),
    "arrow int": pd.Series([2, None, 5], dtype="int32[pyarrow]"),
    "arrow text": pd.Series(["u", None, "v"], dtype="string").astype("large_string[pyarrow]"),
    "arrow date": pd.Series(DAYS).astype("date32[pyarrow]"),
    "arrow zoned": pd.Series(DAYS.tz_localize("UTC")).astype("timestamp[s, tz=UTC][pyarrow]"),
    "boolean": pd.Series([False, None, True], dtype="boolean"),
    "str": pd.Series(["u", None, "v"], dtype="str"),
    "string": pd.Series(["u", None, "v"], dtype="string"),
    "object": pd.Series(["u", np.nan, "v"], dtype=object),
    "category": pd.Series(pd.Categorical(["high", None, "low"], ["low", "mid", "high"], ordered=True)),
    "int category": pd.Series(pd.Categorical([1, None, 5])),
    "datetime": pd.Series(DAYS.as_unit("ns")),
    "zoned": pd.Series(DAYS.tz_localize("Asia/Tokyo").as_unit("s")),
    "timedelta": pd.Series(pd.to_timedelta(["1.5s", None, "90s"])),
    "cut": pd.Series(pd.cut([0.5, np.nan, 7], [0, 2.5, 9])),
    "sparse": pd.Series([2, np.nan, 5], dtype="Sparse[float]"),
    "period": pd.Series(DAYS.to_period("D")),
}
OBJECTS = {
    "ints": [2, None, 5],
    "bools": [False, None, True],
    "decimals": [Decimal("1.1"), None, Decimal("2.25")],
    "dates": [dt.date(2024, 1, 1), pd.NaT, dt.date(2024, 1, 5)],
    "times": [dt.time(1, 30), None, dt.time(2)],
    "mixed": ["1.5", "NA", 2.5, 2.5],
}


@pytest.mark.parametrize("name", [*TYPED, *OBJECTS])
def test_dtypes_and_the_index_survive(name):
    series = TYPED[name] if name in TYPED else pd.Series(OBJECTS[name], dtype=object)
    frame = pd.DataFrame({"a": series}).set_axis(["r"] * len(series))
    before = frame.copy()
    columns, read = fit(frame)
    assert read.gaps[:3, 0].tolist() == [False, True, False]
    values = read.values[[0, *[2] * (len(series) - 1)]]
    expected = frame.iloc[[0, *[2] * (len(series) - 1)]]
    pd.testing.assert_frame_equal(read.filled(values), expected, check_exact=True)
    pd.testing.assert_frame_equal(frame, before)
    if name in TYPED:
        pd.testing.assert_frame_equal(new_frame(columns, values), expected.reset_index(drop=True))
        pd.testing.assert_frame_equal(new_frame(columns, read.values), frame.reset_index(drop=True))
    for gap in (None, np.nan):  # A lone gap has no dtype of its own.
        alone = Cells(pd.DataFrame({"a": [gap]}), columns, DETECT).filled(values[1:2])
        assert Cells(alone, columns, DETECT).values[0, 0] == pytest.approx(values[1, 0], rel=1e-6)


def test_typed_columns():
    columns, _ = fit(pd.DataFrame({"pet": ["cat", "dog"], "n": [1, 2], "x": np.float32([0.1, 0.25])}))
    assert [column.step for column in columns] == [0, 1, 0.01]
    frame = pd.DataFrame({"pet": pd.Categorical(["cat", None]), "n": np.uint8([1, 2]), "x": [1, 2]})
    read = Cells(frame, columns, DETECT)
    assert read.filled(np.ones((2, 3)))["pet"].cat.categories.tolist() == ["cat", "dog"]
    assert read.spell("n", np.array([-4, np.nan, 300])).tolist() == [0, pd.NA, 255]
    assert read.spell("x", np.array([0.123]))[0] == 0.12
    noise = np.random.default_rng(0).normal(size=(50, 1))
    for values in (noise, noise.astype("float32"), noise * 1e-9, noise * 1e9):
        assert fit(pd.DataFrame(values, columns=["a"]))[0][0].step == 0


def test_samples_are_typed_and_hold_no_ids():
    frame = text(id="a|b", n="1|2", x="1,5|2", ok="TRUE|FALSE", day="31.01.2024|01.02.2024", c="k|k", e="|")
    samples = new_frame(fit(frame)[0], np.array([[1.4, 1.26, 1, seconds("2024-01-05 01:00")]]))
    assert samples.iloc[0].dropna().tolist() == [1, 1.3, True, pd.Timestamp("2024-01-05"), "k"]
    assert (list(samples), "".join(dtype.kind for dtype in samples.dtypes)) == (list(frame), "OifbMOO")


def cycle(cells, rows=120):
    return np.resize(cells.split("|"), rows).tolist()


def spread(form, low, high, odd=None):
    """Every twentieth cell has the `odd` form."""
    numbers = np.random.default_rng(0).integers(low, high, 120)
    return [(odd if odd and i % 20 == 7 else form).format(n) for i, n in enumerate(numbers)]


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("a", spread("+4479{}", 10**7, 10**8), "text"),
        ("a", [*spread("{}", 10**17, 10**18), "20"], "text"),
        ("homePhone", spread("{}", 2 * 10**9, 9 * 10**9, "555-123-4567"), "text"),
        ("tel", spread("671 203 {}", 100, 999), "text"),
        ("phone_calls", spread("{}", 0, 500), "number"),
        ("zip", cycle("10115|20095|80331|50667"), "category"),
        ("Postcode", [10115.0, 20095.0, np.nan] * 40, "category"),
        ("zip_population", spread("{}", 1000, 99_999), "number"),
        ("a", spread("{}", 10_000, 99_999, "{}-1234"), "text"),
        ("customer_no", [str(5000 + i) * (i % 7 > 0) for i in range(120)], "text"),
        ("order_id", spread("{}", 1000, 9999, "R1000"), "text"),
        ("house", spread("{}", 1, 200, "{}a"), "text"),
        ("a", spread("192.168.100.{}", 90, 255), "text"),
        ("a", spread("{}2015550", 200, 999), "text"),
        ("a", [int(cell) for cell in spread("{}2015550", 200, 999)], "text"),
        ("a", spread("212555{}", 1000, 9999, "(212) 555-{}"), "text"),
        ("a", [f"{1000 + i} A{chr(65 + i % 5)}" for i in range(120)], "text"),
        ("a", spread("{} KG", 1000, 9999), "number"),
        ("a", spread("{}", 2 * 10**9, 8 * 10**9), "number"),
        ("a", spread("{}", 16 * 10**8, 17 * 10**8), "number"),
        ("a", spread("{}", 20_000, 99_999), "number"),
        ("a", cycle("3.8|3.9|3.10|3.11|3.12"), "category"),
        ("a", cycle("1.1|1.2|1.10|2.0"), "category"),
        ("a", cycle("1.1|1.10|1.5|1.50|2.25"), "number"),
        ("a", cycle("1.1|1.10|1.11|1.12"), "number"),
        ("a", cycle("1.9|1.10|1.11|1.05"), "number"),
        ("a", [f"{i / 10}" for i in range(119)] + ["2.10"], "number"),
        ("a", cycle("G|1|2|3"), "category"),
        ("a", cycle("|".join([*map(str, range(1, 23)), "X", "Y"])), "category"),
        ("a", cycle("2|4|more"), "category"),
        ("a", cycle("1|2|3|4|5|Don't know"), "category"),
        ("a", cycle("None|1|2"), "category"),
        ("a", spread("0.{}", 100, 999, "None"), "number"),
        ("a", spread("115.{}", 100, 999, "105"), "number"),
        ("a", spread("{}mmHg", 80, 200), "number"),
        ("a", spread("{}th", 4, 20), "category"),
        ("a", cycle("4G|5G"), "category"),
        ("a", cycle("2005/06|2006/07"), "category"),
    ],
)
def test_codes_and_scales_are_no_measurements(name, cells, kind):
    others = {"x": "0.5|1.5|2.5", "y": "u|v"}
    frame = pd.DataFrame({name: cells} | {key: cycle(each, len(cells)) for key, each in others.items()})
    assert kinds(frame).split()[0] == kind


def test_words_on_a_scale_are_noted_and_signs_refused():
    columns, read = fit(pd.DataFrame({"floor": cycle("G|1|2|NA")}))
    assert (columns[0].levels, read.gaps.sum()) == (("1", "2", "G"), 30)
    assert "'floor' has 'G' among its numbers" in kind_notes(columns, DETECT)[0]
    for word in ("-", "#DIV/0!"):
        with pytest.raises(DeformerError, match="--missing"):
            fit(pd.DataFrame({"a": cycle(f"1|2|3|{word}")}))
    with pytest.raises(DeformerError, match="give --header"):
        fit(text(x1="dose|1|2|3"))


@pytest.mark.parametrize(
    ("fitted", "cell", "value", "noted"),
    [
        ("0,512|9,125", "7.577", 7.577, True),
        ("0,512|9,125", "7,577", 7.577, False),
        ("900|9900", "9.000", 9000, True),
        ("0|9900", "9,000", 9000, False),
        ("0.5|10.5", "3.217", 3.217, False),
        ("0|9900", "9.000", None, False),
        ("0,512|9000,125", "7.577", None, False),
    ],
)
def test_a_fitted_mark_yields_to_the_fitted_values(fitted, cell, value, noted):
    columns, _ = fit(text(a=fitted))
    if value is None:
        with pytest.raises(DeformerError, match="--decimal"):
            Cells(text(a=cell), columns, DETECT)
    else:
        read = Cells(text(a=cell), columns, DETECT)
        assert (read.values.item(), bool(read.notes)) == (value, noted)


def test_years_of_two_digits():
    def years(read):
        return pd.to_datetime(read.values[:, 0], unit="s").year.tolist()

    columns, read = fit(text(a="1/18/57|3/1/40|12/31/98|6/6/70"))
    assert years(read) == [1957, 1940, 1998, 1970]
    assert years(Cells(text(a="1/18/41"), columns, DETECT)) == [1941]
    assert years(fit(text(a="1/18/98|3/1/24"))[1]) == [1998, 2024]
    assert years(fit(text(a="98-01-31|02-03-04"))[1]) == [1998, 2002]
    for year in (2011, 2024):  # 11-01-05 might have its month first too.
        days = pd.DataFrame({"a": pd.date_range(f"{year}-01-01", periods=60).strftime("%y-%m-%d")})
        assert set(years(fit(days)[1])) == {year}
    frame = text(a="24-01-31|24-02-01|24-03-15")
    with pytest.raises(DeformerError, match=r"--day-first for 24 \w+ 20\d\d, or .* 2024 .*years in full"):
        fit(frame)
    assert years(fit(frame, day_first=True)[1]) == [2031, 2001, 2015]
    columns, read = fit(frame, day_first=False)
    assert years(read) + years(Cells(text(a="11-01-05"), columns, DETECT)) == [2024] * 3 + [2011]


def test_given_cells_keep_their_values_in_a_new_table():
    columns, _ = fit(
        text(id="a|b", n="1|2", pct="5%|7%", pet="cat|dog", day="2024-01-01|2024-01-09", c="7|7")
    )
    given = text(N="2.5|", pct="12.34%|", pet="ferret|", day="2024-01-02 03:04|", c="8|", pett="x|y")
    read, drawn = Cells(given, columns, DETECT, partial=True), [1.2, 0.061, 1, seconds("2024-01-05 01:00")]
    rows = read.completed(np.array([drawn] * 2), np.arange(2))
    assert list(rows) == ["id", "n", "pct", "pet", "day", "c", "pett"]
    assert rows.iloc[0, 1:].tolist() == [2.5, 0.1234, "ferret", pd.Timestamp("2024-01-02 03:04"), 8, "x"]
    plain = new_frame(columns, np.array([drawn]))
    assert rows.iloc[1, 1:-1].tolist() == plain.iloc[0, 1:].tolist()
    pd.testing.assert_frame_equal(read.completed(np.array([drawn]), np.array([1])).iloc[:, :-1], plain)
    assert "no column 'pett'" in read.notes[0]
    with pytest.raises(DeformerError, match=r"none of the given columns \('pett'\)"):
        Cells(given[["pett"]], columns, DETECT, partial=True)


@pytest.mark.parametrize(
    "series",
    [
        TYPED["cut"],
        pd.Series(["a", None, 1, "b", "a"], dtype=object),
        pd.Series(OBJECTS["decimals"]),
        pd.Series(OBJECTS["decimals"], dtype=pd.ArrowDtype(pa.decimal128(6, 2))),
        pd.Series(OBJECTS["dates"]),
    ],
)
def test_a_fill_has_its_type_without_an_example(series):
    frame = series.to_frame("a")
    columns, read = fit(frame)
    filled = Cells(frame[1:2], columns, DETECT).filled(read.values[2:3]).a
    assert (filled.dtype, type(filled[1]), filled[1]) == (series.dtype, type(series[2]), series[2])


def test_categories_that_differ_in_spaces_are_one():
    columns, read = fit(pd.DataFrame({"a": pd.Categorical(["u", "u ", "v"])}))
    assert new_frame(columns, read.values).a.tolist() == ["u", "u", "v"]
