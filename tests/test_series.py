"""A user's series through the estimator, the commands and a job file."""

import io
import json
import runpy
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT
from test_table_commands import run

import deformer
from deformer import DEformerImputer
from deformer.errors import DeformerError

pytestmark = pytest.mark.usefixtures("job")


def stations(hours=240):
    """A near 900 and B near 2, with a daily cycle, a slow drift and a state that lasts."""
    random, hour = np.random.RandomState(0), np.arange(hours)
    frames = [
        pd.DataFrame(
            {
                "station": name,
                "when": pd.Timestamp("2024-03-10") + pd.to_timedelta(hour, "h"),
                "level": (level + 0.05 * random.randn(hours).cumsum()).round(2),
                "heat": (10 + 5 * np.sin(hour * np.pi / 12) + 0.1 * random.randn(hours)).round(1),
                "pump": np.where((random.rand(hours) < 0.05).cumsum() % 2, "on", "off"),
            }
        )
        for name, level in (("A", 900), ("B", 2))
    ]
    return pd.concat(frames, ignore_index=True)


def gapped(frame, rows, columns):
    frame = frame.copy()
    frame.loc[rows, columns] = np.nan
    return frame


@pytest.fixture(scope="module")
def imputer():
    return DEformerImputer(time="when", id="station", max_steps=120).fit(stations())


@pytest.fixture(scope="module")
def quick():
    """For what holds however little a model has learned."""

    def fill(frame, **options):
        return DEformerImputer(max_steps=4, **{"time": "t"} | options).fit_transform(frame)

    return fill


def test_an_outage_is_filled_from_the_cycle_and_the_neighbours(imputer):
    truth, rows = stations(), range(100, 124)
    filled = imputer.transform(gapped(truth, rows, ["level", "heat"]))
    assert (filled.heat - truth.heat)[rows].abs().mean() < 1  # Interpolation's is over 3.
    assert (filled.level - truth.level)[rows].abs().max() < 1
    assert filled.drop(index=rows).equals(truth.drop(index=rows))


def test_a_state_is_filled_from_its_neighbours(imputer):
    truth = stations()
    assert (imputer.transform(gapped(truth, slice(None, None, 5), "pump")).pump == truth.pump).mean() > 0.97


def test_later_times_without_values_are_a_forecast_whose_intervals_widen(imputer):
    truth, rows = stations(264), range(240, 264)
    given = gapped(truth, rows, ["level", "heat", "pump"])
    assert (imputer.transform(given).heat - truth.heat)[rows].abs().mean() < 1.5
    low, high = imputer.interval(given)
    assert (high.level - low.level)[263] > (high.level - low.level)[240] > 0


def test_a_trend_is_followed_beyond_the_values_seen():
    t = np.arange(330)
    truth = pd.DataFrame({"t": t, "x": (0.5 * t + 0.2 * np.random.RandomState(0).randn(330)).round(2)})
    filled = DEformerImputer(time="t", max_steps=100).fit_transform(gapped(truth, range(300, 330), "x"))
    assert filled.x[329] == pytest.approx(164.5, abs=4)


def test_a_series_does_not_depend_on_the_one_before_it(imputer):
    given = gapped(stations(), [240], "level")
    changed = given.assign(level=given.level.where(given.station == "B", 500.0))
    first, second = (imputer.transform(each).level[240] for each in (given, changed))
    assert first == second == pytest.approx(2, abs=0.5)


def test_the_order_of_the_rows_does_not_matter(imputer):
    given = gapped(stations(), range(0, 480, 7), ["heat", "pump"])
    shuffled = given.sample(frac=1, random_state=0)
    assert imputer.transform(shuffled).equals(imputer.transform(given).loc[shuffled.index])
    assert imputer.score_samples(shuffled) == pytest.approx(imputer.score_samples(given)[shuffled.index])


def test_draws_are_paths_and_a_random_walk_keeps_to_interpolation():
    truth = pd.DataFrame({"t": range(400), "x": np.random.RandomState(0).randn(400).cumsum()})
    given = gapped(truth, range(200, 260), "x")
    imputer = DEformerImputer(time="t", max_steps=100).fit(given)
    assert imputer.transform(given).x.to_numpy() == pytest.approx(given.x.interpolate(), abs=1e-3)
    paths = np.stack([each.x[199:261] for each in imputer.draws(given, 200)])
    assert 0.7 < np.diff(paths).std() < 1.6  # Independent draws would give about 4.
    assert 2.5 < paths[:, 30].std() < 5.5  # A Brownian bridge has 3.9.


def test_a_spike_is_the_most_surprising_cell(imputer):
    frame = stations()
    frame.loc[77, "heat"] += 15
    scores = imputer.model_.score(frame)
    assert scores.log_likelihood.idxmin() in (77, 78)
    assert scores.surprising_column[77] == "heat"
    assert float(scores.expected_value[77]) == pytest.approx(stations().heat[77], abs=1)


def test_new_series_have_times_and_a_saved_model_draws_the_same(imputer, tmp_path):
    rows = imputer.sample(3, random_state=1)
    assert list(rows.columns) == ["draw", "when", "level", "heat", "pump"]
    assert rows.notna().all(axis=None) and list(rows.when[:240]) == list(stations().when[:240])
    imputer.save(tmp_path / "model")
    assert DEformerImputer.load(tmp_path / "model").sample(3, random_state=1).equals(rows)
    given = pd.DataFrame({"when": pd.date_range("2030-01-01", periods=5, freq="h"), "heat": 7.25})
    assert deformer.load(tmp_path / "model").sample(2, given=given).heat.tolist() == [7.25] * 10


def test_series_of_unequal_length_and_spacing_keep_their_rows(quick):
    short = pd.DataFrame({"id": "A", "t": [0, 1.5, 7], "x": [10.0, np.nan, 17.0]})
    frame = pd.concat([short, pd.DataFrame({"id": "B", "t": range(40), "x": np.sin(np.arange(40)).round(1)})])
    filled = quick(frame, id="id")
    assert filled[["id", "t"]].equals(frame[["id", "t"]])
    assert filled.x.iloc[1] == pytest.approx(11.5, abs=1)


def test_four_readings_are_enough(quick):
    filled = quick(pd.DataFrame({"t": range(4), "pressure": [1012, 1013, np.nan, 1015]}))
    assert filled.pressure.tolist() == [1012, 1013, 1014, 1015]


def test_a_long_series_comes_back_whole(quick):
    x = np.random.RandomState(0).randn(20_003).cumsum().round(2)
    filled = quick(pd.DataFrame({"t": range(20_003), "x": np.r_[x[:-1], np.nan]}))
    assert len(filled) == 20_003 and filled.x.iloc[-1] == pytest.approx(x[-2], abs=1)


def test_fills_keep_the_sign_of_their_variable(quick):
    counts = np.random.RandomState(0).poisson(0.5, 200).astype(float)
    given = gapped(pd.DataFrame({"t": range(200), "n": counts}), range(50, 90), "n")
    drawn = pd.concat(DEformerImputer(time="t", max_steps=4).fit(given).draws(given, 20)).n
    assert drawn.min() == 0 and (drawn % 1 == 0).all()


@pytest.mark.parametrize(
    "times",
    [
        {"t": [20240130, 20240131, 20240202]},
        {"t": ["30/01/2024", "31/01/2024", "2/2/2024"]},
        {"t": ["Jan 30, 2024", "Jan 31, 2024", "Feb 2, 2024"]},
        {"t": pd.PeriodIndex(["2024-01", "2024-02", "2024-04"], freq="M")},
        {"t": ["23:30", "24:00", "25:00"]},
        {"t": [-200, -199, -197]},
        {"t": [202311, 202312, 202402]},
        {"t": ["2024013123", "2024020100", "2024020102"]},
        {"t": ["2023.11", "2023.12", "2024.02"]},
        {"t": [2023.10, 2023.11, 2024.01]},
        {"t": ["2023.12", "2024.1", "2024.3"]},
        {"t": [2023.75, 2024.0, 2024.5]},
        {"t": [2023.1, 2023.2, 2023.4]},
        {"t": ["Nov-68", "Dec-68", "Feb-69"]},
        {"t": ["Nov-99", "Dec-99", "Feb-00"]},
        {"t": ["2023Q3", "2023Q4", "2024Q2"]},
        {"t": ["2023-W52", "2024-W01", "2024-W03"]},
        {"t": pd.Categorical(["2024-01-30", "2024-01-31", "2024-02-02"])},
        {"t": [2023, 2023, 2024], "u": [11, 12, 2]},
        {
            "t": pd.to_datetime(["2024-03-31", "2024-04-01", "2024-04-01"]).tz_localize("Europe/London"),
            "u": [23, 0, 2],
        },
        {"t": ["30/01/2024", "31/01/2024", "31/01/2024"], "u": ["23.00.00", "00.00.00", "02.00.00"]},
        {"u": [23, 0, 2], "t": ["2024-01-30", "2024-01-31", "2024-01-31"]},
    ],
)
def test_times_are_read_as_people_write_them(quick, times):
    frame = pd.DataFrame(times | {"x": [0, np.nan, 30]})
    assert quick(frame, time=",".join(times), missing=[-200]).x[1] == 10


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        ({}, {"time": "tyme"}, "'tyme', but the columns are 't'"),
        ({}, {"time": (), "id": "t"}, "name the times with --time"),
        ({}, {"variable": "x"}, "both --variable and --value"),
        ({}, {"id": "t"}, "different columns"),
        ({"t": [1, 1, 2, 2]}, {}, "2 rows repeat the time of another, such as data row 2"),
        ({"t": [1, 2, np.nan, 4]}, {}, "data row 3 has a value in 'x', but lacks 't'"),
        ({"t": ["a", "b", "c", "d"]}, {}, "'a' in data row 1, which is not a number or a date"),
        ({"t": ["22:00", "23:00", "00:00", "01:00"]}, {}, "pass midnight in data row 3"),
        (
            {"t": [1, 1, 2, 2], "v": list("abab"), "x": ["1", "2", "3", "inf"]},
            {"variable": "v", "value": "x"},
            "variable 'b' .* data row 4",
        ),
        ({"u": [1, 2, 3, 4]}, {"time": "t,u"}, "a date and a time of day"),
    ],
)
def test_a_faulty_series_is_refused_with_its_cause(quick, change, options, cause):
    with pytest.raises(DeformerError, match=cause):
        quick(pd.DataFrame({"t": [1, 2, 3, 4], "x": [1.5, np.nan, 2.5, 3]} | change), **options)


def test_a_long_file_is_filled_like_a_wide_one(tmp_path, capsys):
    wide = gapped(stations(60), range(3, 120, 9), ["heat", "pump"])[
        ["station", "when", "heat", "level", "pump"]
    ]
    long = wide.melt(["station", "when"], var_name="what", value_name="is").sample(frac=1, random_state=0)
    outputs = []
    for frame, options in ((wide, []), (long, ["--variable", "what", "--value", "is"])):
        frame.to_csv(tmp_path / "in.csv", index=False)
        folder = tmp_path / f"model{len(options)}"
        assert (
            run(
                "fit",
                tmp_path / "in.csv",
                "-o",
                folder,
                "--time",
                "when",
                "--id",
                "station",
                "--steps",
                8,
                *options,
            )
            == 0
        )
        assert "interpolation's" in capsys.readouterr().err
        for words in (["impute", tmp_path / "in.csv", "-m", folder], ["score", folder, tmp_path / "in.csv"]):
            assert run(*words) == 0
            outputs.append(pd.read_csv(io.StringIO(capsys.readouterr().out), dtype=str))
    filled, scores, filled_long, scores_long = outputs
    assert filled_long.what.tolist() == long.what.tolist()
    again = filled_long.pivot(index=["station", "when"], columns="what", values="is").reset_index()
    assert again[filled.columns].to_numpy().tolist() == filled.to_numpy().tolist()
    assert scores_long.log_likelihood.astype(float).sum() == pytest.approx(
        scores.log_likelihood.astype(float).sum(), abs=0.05
    )

    assert run("impute", tmp_path / "in.csv", "-m", folder, "--interval", 0.9) == 0
    assert capsys.readouterr().out.startswith("station,when,what,is,is_low,is_high\n")
    for words in (["impute", tmp_path / "in.csv", "-m", folder, "--draws", 2], ["sample", folder, "-n", 4]):
        assert run(*words) == 0
        drawn = pd.read_csv(io.StringIO(capsys.readouterr().out))
        assert len(drawn) == 2 * len(long) and drawn["is"].notna().all()


def test_a_file_keeps_its_spelling_and_a_row_with_only_a_time_is_filled(tmp_path):
    lines = ["Date;Time;CO;", *(f"13/03/2004;{hour:02}.00.00;{hour},5;" for hour in range(20)), ";;;", ""]
    given = [line.replace(";7,5;", ";-200;").replace(";9,5;", ";;") for line in lines]
    (tmp_path / "air.csv").write_bytes("\r\n".join(given).encode())
    words = ["--time", "date,time", "--missing", "-200", "--steps", 4, "--plot", tmp_path / "plot.png"]
    assert run("impute", tmp_path / "air.csv", "-o", tmp_path / "out.csv", *words) == 0
    assert (tmp_path / "out.csv").read_bytes() == "\r\n".join(lines).encode()


def test_the_script_trains_on_a_file_and_trains_on_after_more_steps_are_asked(job, monkeypatch, capsys):
    gapped(stations(50), range(0, 100, 3), "heat").to_csv(job / "stations.csv", index=False)
    monkeypatch.setattr(sys, "argv", ["train_deformer_csdi.py", "job"])
    for steps in (4, 6):
        (job / "job.yaml").write_text(
            f"train:\n  dataset: stations.csv\n  time: when\n  id: station\n  max_steps: {steps}\n"
        )
        runpy.run_path(str(ROOT / "train_deformer_csdi.py"), run_name="__main__")
    results = json.loads((job / "results.json").read_text())
    assert results["steps"] == 6 and np.isfinite(results["best_valid_loss"])
    assert "Resuming at step 4" in capsys.readouterr().out
    assert isinstance(deformer.load(job), deformer.TimeSeriesModel)


def test_scores_are_not_rounded_and_integer_dates_can_be_sampled():
    frame = pd.DataFrame({"t": range(20240101, 20240131), "x": np.random.RandomState(0).randn(30).cumsum()})
    imputer = DEformerImputer(time="t", max_steps=2).fit(frame)
    assert (imputer.score_samples(frame) % 1 != 0).all()
    assert imputer.sample(1).t[0] == pd.Timestamp("2024-01-01")
    assert imputer.sample(2, given=gapped(frame[:3], [1], ["t", "x"])).x.tolist() == [*frame.x[[0, 2]]] * 2


def test_a_named_month_with_two_digits_is_read_only_if_they_are_years():
    def fit(times):
        frame = pd.DataFrame(
            {"t": times.strftime("%b-%y" if times.freqstr == "MS" else "%b-%d"), "x": range(40)}
        )
        return DEformerImputer(time="t", max_steps=0).fit(frame)

    monthly = fit(pd.date_range("2020-01", periods=40, freq="MS"))
    assert monthly.transform(pd.DataFrame({"t": ["Dec-24", "Dec-25"], "x": [1, np.nan]})).x.notna().all()
    with pytest.raises(DeformerError, match=r"'Jan-01' .* is not a number or a date"):
        fit(pd.date_range("2020-01", periods=40))


def test_later_data_may_pass_the_limits_of_the_fitted_and_a_meter_is_no_id():
    t = np.arange(60)
    frame = pd.DataFrame({"t": t, "heat": 15.0 + t % 2, "wind": t % 3, "meter": 100 + t * 3 // 2, "fixed": 7})
    later = pd.DataFrame(
        {
            "t": [0, 1, 2],
            "heat": [-5, None, -7],
            "wind": [9, None, 9],
            "meter": [500, None, 504],
            "fixed": [9, None, 9],
        }
    )
    with pytest.warns(UserWarning, match="'fixed' was constant in the fit"):
        filled = DEformerImputer(time="t", max_steps=0).fit(frame).transform(later)
    assert filled.loc[1].tolist() == pytest.approx([1, -6, 9, 502, np.nan], nan_ok=True)


def test_a_small_series_beside_a_vast_one_has_its_own_scale():
    walk = 1 + 0.002 * np.random.RandomState(0).randn(100).cumsum()
    truth = pd.DataFrame(
        {"id": ["A"] * 100 + ["B"] * 100, "t": [*range(100)] * 2, "x": np.r_[1e9 * walk, 2 * walk]}
    )
    given = gapped(truth, [150], "x")
    low, high = DEformerImputer(time="t", id="id", max_steps=4).fit(given).interval(given)
    assert truth.x[150] - 0.03 < low.x[150] < high.x[150] < truth.x[150] + 0.03


def test_a_long_files_variables_have_paths_of_their_own_and_keep_apart():
    x = np.random.RandomState(0).randn(300).cumsum()
    long = gapped(pd.DataFrame({"t": range(300), "v": ["CO", "b"] * 150, "x": x}), range(100, 220, 2), "x")
    imputer = DEformerImputer(time="t", variable="v", value="x", max_steps=0).fit(long)
    paths = np.stack([each.x[100:220:2] for each in imputer.draws(long, 50)])
    assert np.diff(paths).std() < 2.5  # The walk's is 1.4.
    later = pd.DataFrame({"t": [0, 1, 1, 2], "v": ["CO", "CO", "Co", "CO"], "x": [5.0, None, 900, 5.2]})
    with pytest.warns(UserWarning, match="'CO', 'Co' are read as different variables"):
        assert imputer.transform(later).x[1] == pytest.approx(5.1)
    assert imputer.sample(1, given={"t": [0, 1]}).v.tolist() == ["CO", "b"] * 2


def test_saving_leaves_another_programs_results_alone(imputer, tmp_path):
    (tmp_path / "results.json").write_text("[1]")
    with pytest.raises(DeformerError, match="would be lost"):
        imputer.save(tmp_path)
    assert (tmp_path / "results.json").read_text() == "[1]"
