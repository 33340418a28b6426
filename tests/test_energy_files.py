"""Meter readings as users have them: tables and NILMTK files, in training and in `deformer disaggregate`."""

import io
import shutil

import h5py
import numpy as np
import pandas as pd
import pytest
from helpers import ROOT
from houses import START, house, pickled, run, task_of, write_nilmtk
from typer.testing import CliRunner

from deformer import companions
from deformer.cli import app
from deformer.companions.energy import nilmtk
from deformer.companions.energy.grid import Grid
from deformer.companions.energy.job import EnergyJob
from deformer.errors import DeformerError

FIXTURES = ROOT.parent / "shared" / "data" / "companions" / "nilmtk"
PREDICTED = ["fridge_predicted", "kettle_predicted"]
PLAIN = house(200, seed=5)[["time", "mains"]]
SECONDS = START + 6 * np.arange(len(PLAIN))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("energy") / "model"
    run(folder, max_steps=30, learning_rate=0.05, warmup_steps=1, remix=0)
    return folder


def command(*arguments):
    return CliRunner().invoke(app, ["disaggregate", *map(str, arguments)], catch_exceptions=False)


def split(model, tmp_path, frame, *options, **dialect):
    frame.to_csv(tmp_path / "mains.csv", index=False, **dialect)
    text = command(model, tmp_path / "mains.csv", *options).stdout
    return pd.read_csv(io.StringIO(text), sep=dialect.get("sep", ",")).iloc[:, -2:].to_numpy(float)


@pytest.fixture(scope="module")
def expected(model):
    watts = companions.load(model).disaggregate(PLAIN).to_numpy()
    assert len(np.unique(watts.round())) > 5
    return pytest.approx(watts, abs=0.6)


SAME = {
    "kW in the name": (
        PLAIN.assign(mains=PLAIN.mains / 1000).rename(columns={"mains": "Power (kW)"}),
        [],
        {},
    ),
    "kW in the cells": (PLAIN.assign(mains=(PLAIN.mains / 1000).map("{:.4f} kW".format)), [], {}),
    "kW as an option": (PLAIN.assign(mains=PLAIN.mains / 1000), ["--unit", "kW"], {}),
    "energy per row": (PLAIN.assign(mains=PLAIN.mains / 600).rename(columns={"mains": "energy_wh"}), [], {}),
    "semicolons": (PLAIN, [], {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y %H:%M:%S"}),
    "Unix seconds": (PLAIN.assign(time=SECONDS), [], {}),
    "Unix milliseconds": (PLAIN.assign(time=1000 * SECONDS), [], {}),
    "serial days": (PLAIN.assign(time=25_569 + SECONDS / 86400), [], {}),
    "date and time": (PLAIN.assign(day=PLAIN.time.dt.date, time=PLAIN.time.dt.time), [], {}),
    "no times": (PLAIN[["mains"]], ["--file-step", "6"], {}),
    "other columns": (PLAIN.assign(volts=230, note="=1+1"), [], {}),
    "other quantities": (
        PLAIN.rename(columns={"mains": "Current power"}).assign(
            **{"Mains voltage": 230, "Mains current (A)": 12, "Total cost": 20, "Power factor": 0.9}
        ),
        [],
        {},
    ),
    "current watts": (PLAIN.rename(columns={"mains": "Current (W)"}), [], {}),
    "a column named twice": (PLAIN, ["--mains", "mains,mains"], {}),
    "two phases": (PLAIN.assign(mains=PLAIN.mains - 9, b=9), ["--mains", "mains,b"], {}),
    "REFIT": (
        PLAIN.set_axis(["Time", "Aggregate"], axis=1).assign(Unix=SECONDS, Appliance1=5, Issues=0),
        [],
        {},
    ),
}


@pytest.mark.parametrize("name", SAME)
def test_the_same_readings_give_the_same_split(model, expected, tmp_path, name):
    frame, options, dialect = SAME[name]
    assert split(model, tmp_path, frame, *options, **dialect) == expected


def test_rows_line_up_in_any_order_and_at_any_step(model, expected, tmp_path):
    shuffled = PLAIN.sample(frac=1, random_state=0)
    assert split(model, tmp_path, shuffled)[shuffled.index.argsort()] == expected
    assert split(model, tmp_path, PLAIN[::-1])[::-1] == expected
    finer = pd.DataFrame({"unix": START + 2 * np.arange(600), "mains": PLAIN.mains.repeat(3).to_numpy()})
    assert split(model, tmp_path, finer)[1::3] == expected
    assert np.isfinite(split(model, tmp_path, PLAIN[::5])).all()


def test_an_hour_that_comes_twice_stays_two_hours(model, tmp_path):
    frame = house(1500)[["time", "mains"]]
    local = frame.assign(time=frame.time - pd.to_timedelta(1 * (frame.index >= 900), unit="h"))
    assert (split(model, tmp_path, local) == split(model, tmp_path, frame)).all()


def test_gaps_stay_empty_and_part_the_file(model, expected, tmp_path):
    later = PLAIN.assign(time=PLAIN.time + pd.Timedelta(days=4000))
    outage = PLAIN[:30].assign(time=PLAIN.time + pd.Timedelta(minutes=20), mains=[0, np.nan, -5] * 10)
    watts = split(model, tmp_path, pd.concat([PLAIN, outage, later]))
    assert watts[:200] == expected and watts[230:] == expected and np.isnan(watts[200:230]).all()


def test_a_reading_holds_only_over_a_short_silence():
    times = np.array([0.0, 2, 18, 1e9, 1e9 + 6])
    grid = Grid(times, step=6, hold=20)
    found = grid.averaged(times, np.array([1.0, 3, 5, 7, 9]))
    np.testing.assert_array_equal(found, [2, 2, 2, 5, *[np.nan] * 4, 7, 9])


def test_the_file_comes_back_whole_with_a_plot(model, tmp_path):
    file, out, plot = (tmp_path / name for name in ("in.csv", "out.csv", "split.png"))
    house(100).drop(range(40, 60)).to_csv(file, index=False, float_format="%.2f")
    assert (
        "Split 80 readings of 'mains', in W, 6 s apart"
        in command(model, file, "-o", out, "--plot", plot).stderr
    )
    assert [line.rsplit(",", 2)[0] for line in out.read_text().splitlines()] == file.read_text().splitlines()
    found = pd.read_csv(out)
    assert (found[PREDICTED].sum(axis=1) <= found.mains + 1).all() and plot.read_bytes().startswith(
        b"\x89PNG"
    )
    for arguments, message in [
        ((file, "-o", file), "is the input"),
        ((file, "-o", model / "best_params.pth"), "is part of a model"),
        ((out,), "already has a column"),
    ]:
        with pytest.raises(DeformerError, match=message):
            command(model, *arguments)


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (
            PLAIN.assign(mains=PLAIN.mains / 1000),
            [],
            "median of 0.0.* W, which is unlike a home's: give its --unit",
        ),
        (PLAIN.assign(mains=PLAIN.mains.cumsum()), [], "running total"),
        (PLAIN.assign(mains=PLAIN.mains.groupby(PLAIN.index // 70).cumsum()), [], "running total"),
        (PLAIN.assign(mains=1234 + PLAIN.index // 40 / 100), ["--unit", "kWh"], "running total"),
        (PLAIN.rename(columns={"mains": "Voltage"}), [], "'Voltage', seems to hold power"),
        (PLAIN.assign(mains=PLAIN.mains.map("{:.0f} A".format)), [], "is in 'A'"),
        (PLAIN.assign(mains=["err", *PLAIN.mains[1:]]), [], "'err' in data row 1"),
        (PLAIN.assign(mains=0), [], "no reading above zero"),
        (PLAIN.assign(mains2=1), [], "any of 'mains', 'mains2': name it with --mains"),
        (PLAIN[["mains"]], [], "--file-step"),
        (PLAIN.assign(time=range(200)), [], "the numbers in 'time' have no unit"),
        (PLAIN.assign(time=PLAIN.time.dt.floor("min")), [], "many rows share a time"),
        (house(step=900), [], "900 s apart, and the model knows steps of 6 s"),
        (PLAIN[:0], [], "no readings"),
        (PLAIN, ["--only", "oven"], "no latent row 'oven', only fridge, kettle"),
        (PLAIN, ["--plot", "split.pdf"], r"must name a \.png"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_doubtful_file_gets_a_message_with_the_cause(model, tmp_path, frame, options, message):
    with pytest.raises(DeformerError, match=message):
        split(model, tmp_path, frame, *options)


def test_python_takes_a_series_or_an_array(model, expected):
    loaded, series = companions.load(model), PLAIN.set_index("time").mains
    assert loaded.disaggregate(series).index.equals(series.index)
    assert loaded.disaggregate(series).to_numpy() == expected
    assert loaded.disaggregate(series.to_numpy(), file_step=6).to_numpy() == expected
    with pytest.raises(DeformerError, match="unit"):
        loaded.disaggregate(series, unit="A")


def test_outages_are_gaps_and_the_splits_share_nothing(job):
    frame = house(1000)
    frame.loc[500:599, ["mains", "fridge", "kettle"]] = 0
    frame.to_csv(job / "home.csv", index=False)
    data = task_of(job, dataset="home.csv", test_houses=[]).data
    streams = np.concatenate([data.streams[split][:-1] for split in ("valid", "train", "test")])
    assert (data.valid.tolist(), data.test.tolist()) == ([[0, 90]], [[0, 90]])
    assert np.isnan(streams[500:510]).all()
    assert (
        streams[~np.isnan(streams[:, 0])].tolist() == frame[frame.mains > 0].iloc[:, 1:].to_numpy().tolist()
    )


@pytest.mark.parametrize("unit", ["ns", "us"])
def test_a_nilmtk_file_gives_the_data_of_its_tables(job, unit):
    write_nilmtk(job.parent / "homes.h5", unit=unit)
    found = task_of(job, dataset="redd", root_path=str(job.parent), data_path="homes.h5").data
    assert found.digest() == task_of(job).data.digest()


def test_the_two_paths_find_the_data(job):
    def location(**train):
        job_file = EnergyJob.create(job / str(len(list(job.iterdir()))), {"train": train})
        return str(job_file.data_location).removeprefix(str(job.parent))

    assert location(dataset="redd") == "/data/redd"
    assert location(dataset="redd", data_path="redd.h5") == "/data/redd.h5"
    assert location(dataset="redd", root_path="/meters") == "/meters"
    assert location(root_path="/meters", data_path="a/*.csv") == "/meters/a/*.csv"


def test_a_building_of_a_nilmtk_file_is_split(model, tmp_path):
    file = write_nilmtk(tmp_path / "homes.h5")
    found = pd.read_csv(io.StringIO(command(model, file, "--building", 2).stdout), parse_dates=["time"])
    assert list(found) == ["time", "mains", "fridge", "kettle", *PREDICTED]
    assert (found.time.dt.tz_localize(None) == house().time).all()
    assert found[PREDICTED].to_numpy() == pytest.approx(split(model, tmp_path, house(seed=2)), abs=1)
    with pytest.raises(DeformerError, match="--building: 1, 2"):
        command(model, file)


def read_mains(path):
    with nilmtk.buildings(path) as buildings:
        return buildings["1"].mains()


@pytest.mark.parametrize(
    ("node", "name"),
    [("/", "metadata"), ("building1", "metadata"), ("building1/elec/meter1/table", "values_block_0_kind")],
)
def test_a_pickle_with_a_global_is_refused_and_not_run(tmp_path, node, name):
    class Copies:
        def __reduce__(self):
            return shutil.copy, (str(path), str(tmp_path / "ran"))

    path = write_nilmtk(tmp_path / "homes.h5", [1])
    with h5py.File(path, "r+") as file:
        file[node].attrs[name] = pickled(Copies())
    with pytest.raises(DeformerError, match=r"homes\.h5: it holds a pickle of 'shutil\.copy'"):
        read_mains(path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("how", ["link", "storage", "cut"])
def test_a_nilmtk_file_is_whole_and_reads_no_other(tmp_path, how):
    path, other = (write_nilmtk(tmp_path / name, [1]) for name in ("homes.h5", "other.h5"))
    with h5py.File(path, "r+") as file:
        del file[table := "building1/elec/meter1/table"]
        if how == "link":
            file[table] = h5py.ExternalLink(str(other), table)
        else:
            file.create_dataset(table, (8,), "u1", external=[(str(other), 0, 8)])
    if how == "cut":
        path.write_bytes(other.read_bytes()[:3000])
    with pytest.raises(
        DeformerError, match={"link": "is a link", "storage": "in other files", "cut": "not a whole"}[how]
    ):
        read_mains(path)


@pytest.mark.skipif(not FIXTURES.exists(), reason="needs NILMTK's test files in ../shared")
@pytest.mark.parametrize(
    ("name", "rows"), [("co_test", 4000), ("energy", 14), ("energy_complex", 14), ("random", 10_000)]
)
def test_nilmtks_own_files_are_read(name, rows):
    with nilmtk.buildings(FIXTURES / f"{name}.h5", ["meter1"]) as buildings:
        assert len(buildings["1"].mains()[0].times) == rows
