import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from PIL import Image

import deformer
from deformer import cli, datasets
from deformer.datasets import Dataset
from deformer.training.job import Job

SIZES = {"mlp_layers": [4], "nhead": 1, "dim_feedforward": 4, "num_layers": 1, "dropout": 0}
JOBS = {"image": "digits", "tabular": "power", "csdi": "physionet"}


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    """An experiments folder with a tiny trained job of each kind, named after it."""
    random, root = np.random.default_rng(0), tmp_path_factory.mktemp("experiments")
    rows, series = (random.normal(size=shape).astype(np.float32) for shape in ((20, 3), (20, 6, 2)))
    benchmarks = {
        "digits": datasets.load("digits"),
        "power": Dataset("power", rows, rows, rows, columns=("a, b", "=1+1", "é")),
        "physionet": Dataset("physionet", *[series] * 3, valid_hidden=series > 0, test_hidden=series > 0),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(datasets, "load", lambda name, **_: benchmarks[name])
        patch.setenv("DEFORMER_EXPERIMENTS_DIR", str(root))
        for kind, name in JOBS.items():
            train = {"dataset": name, "learning_rate": 0.01, "max_steps": 2, "eval_examples": 8}
            model = SIZES | ({} if kind == "image" else {"idx_embed_dim": 2, "mix_comps": 2})
            (root / kind).mkdir()
            (root / kind / f"{kind}.yaml").write_text(yaml.safe_dump({"train": train, "model": model}))
            task = deformer.SeriesTask if kind == "csdi" else deformer.DensityTask
            with Job(root / kind, kind) as job:
                data = job.load_data()
                deformer.train(
                    job, task(deformer.build_model(job.model_spec(data)), data, job.settings.train)
                )
        yield root


@pytest.fixture
def run(jobs, tmp_path, monkeypatch, capsys):
    """Run a command line in an empty folder. Returns what it printed, or raises its error message."""
    monkeypatch.chdir(tmp_path)

    def run(line):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["deformer", *line.split()])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        if stop.value.code:
            raise stop.value
        return capsys.readouterr()

    return run


def table(printed):
    return pd.read_csv(io.StringIO(printed.out))


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "deformer", "--help"]
    result = subprocess.run(
        command, capture_output=True, text=True, check=True, cwd=Path(__file__).parents[1]
    )
    assert all(name in result.stdout for name in ("score", "sample", "figures"))
    imported = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported and not imported & {"torch", "pandas", "matplotlib"}


@pytest.mark.parametrize("kind", JOBS)
def test_score_repeats_the_jobs_own_test(run, jobs, kind):
    printed, results = run(f"score {kind}"), json.loads((jobs / kind / "results.json").read_text())
    scores = table(printed).set_index("score")
    assert scores.standard_error.to_dict() == pytest.approx(results["standard_errors"], abs=1e-4)
    assert list(scores.value) == pytest.approx([results["test"][name] for name in scores.index], abs=1e-4)
    assert "8 of" in printed.err and "eval_examples" in printed.err
    assert ({"fold", "missing_ratio"} <= set(scores)) == (kind == "csdi")


def test_examples_overrides_the_job(run):
    assert table(run("score tabular --examples 1")).standard_error.isna().all()
    assert "5 of 20" in run("score tabular --examples 5").err
    assert list(table(run("score tabular --examples 99")).examples) == [20, 20]


def test_score_gives_a_row_for_each_example(run, jobs):
    x = np.array([[0, 1, 2], [0, np.nan, 2], [np.nan] * 3])
    np.save("x.npy", x.astype(">f8"))
    printed = run("score tabular x.npy")
    scores = table(printed)
    assert np.allclose(scores.nll, -deformer.load(jobs / "tabular").log_probs_by_order(x).mean(0))
    assert (scores.nll_ensemble <= scores.nll + 1e-6).all() and scores.nll[2] == 0
    assert not run("score tabular x.npy -o out.csv").out
    assert Path("out.csv").read_text() == printed.out


def test_samples_follow_the_seed_which_defaults_to_zero(run):
    default, zero, one = (run(f"sample tabular -n 4 {seed}") for seed in ("", "--seed 0", "--seed 1"))
    assert default.out == zero.out != one.out
    assert list(table(default)) == ["a, b", "'=1+1", "é"]
    run("sample tabular -n 4 -o x.npy")
    assert np.array_equal(np.load("x.npy"), table(default).to_numpy(np.float32))


def test_given_cells_are_kept_exactly(run):
    given = np.array([[0.1234567891, np.nan, np.nan], [np.nan, 5, 6]])
    np.save("given.npy", given)
    drawn = table(run("sample tabular -n 3 --given given.npy")).to_numpy().reshape(2, 3, 3)
    assert (drawn[0, :, 0] == given[0, 0]).all() and (drawn[1, :, 1:] == (5, 6)).all()
    assert len(set(drawn[1, :, 0])) == 3 and np.isfinite(drawn).all()


def test_images_as_table_array_and_grid(run):
    cells = table(run("sample image -n 12"))
    run("sample image -n 12 -o x.npy")
    run("sample image -n 12 -o x.png")
    x = np.load("x.npy")
    assert x.shape == (12, 8, 8) and x.dtype == np.uint8 and np.array_equal(x.reshape(12, 64), cells)
    assert Image.open("x.png").size == (329, 65)
    run("sample image -n 2 --given x.npy -o given.png")
    assert Image.open("given.png").size == (65, 12 * 33 - 1)
    np.save("one.npy", x[0])
    assert np.array_equal(table(run("sample image -n 2 --given one.npy")), cells.iloc[[0, 0]])


def test_figures_prints_its_paths(run):
    Path("tabular").mkdir()  # A folder without a model does not hide the job.
    printed = run("figures tabular -o new/plots")
    assert sorted(map(Path, printed.out.splitlines())) == sorted(Path("new/plots").iterdir()) != []


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("score absent", "no saved model"),
        ("score tabular absent.npy", "absent.npy"),
        ("score tabular table.csv", "must be in a .npy file"),
        ("score tabular objects.npy", "nothing in it was run"),
        ("score tabular cut.npy", "not a whole .npy array"),
        ("score tabular blank.npy", "not a whole .npy array"),
        ("score tabular words.npy", "real numbers"),
        ("score tabular none.npy", "no examples"),
        ("score tabular x.npy --examples 2", "every example"),
        ("score image x.npy", "must have shape"),
        ("score csdi series.npy", "no density"),
        ("sample csdi -n 1", "no density"),
        ("sample tabular -n 1 -o x.png", ".csv or .npy"),
        ("sample tabular -n 1 -o absent/x.csv", "no folder absent"),
        ("sample tabular -n 1 --given link.npy -o x.npy", "is the input"),
        ("figures tabular -o x.npy", "x.npy"),
    ],
)
def test_errors_are_one_message_and_change_no_file(run, line, message):
    arrays = {"x": np.ones((2, 3)), "none": np.ones((0, 3)), "series": np.ones((6, 2))}
    for name, array in (arrays | {"objects": np.array([{}]), "words": np.array(["a"])}).items():
        np.save(f"{name}.npy", array)
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:-8])
    Path("blank.npy").touch()
    Path("link.npy").symlink_to("x.npy")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    with pytest.raises(SystemExit, match=f"^error: .*{message}"):
        run(line)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
