"""fit, impute, score and sample on a user's file, and a job file that names one."""

import io
import json
import runpy
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, child_environment, files

from deformer import cli

pytestmark = pytest.mark.usefixtures("job")
HEADER = "id;kg;pet;code;age\r\n"


def pets(rows=300):
    random = np.random.RandomState(0)
    dogs = random.rand(rows) < 0.5
    return HEADER + "".join(
        f"p{n};{(30 if dog else 4) + random.randn():.2f};{'dog' if dog else 'cat'};0{742 + dog};{n % 17}\r\n"
        for n, dog in enumerate(dogs)
    ).replace(".", ",")


def run(*words):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as stop:
        patch.setattr(sys, "argv", ["deformer", *map(str, words)])
        cli.main()
    return stop.value.code


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pets")
    (folder / "pets.csv").write_bytes(pets().encode())
    assert run("fit", folder / "pets.csv", "-o", folder / "model", "--steps", 80) == 0
    return folder / "model"


@pytest.fixture
def gaps(tmp_path):
    (tmp_path / "gaps.csv").write_bytes(
        f"{HEADER}a;31,00;;0743;3\r\nb;;cat;;\r\nc;4,10;cat;0742;2\r\n".encode()
    )
    return tmp_path / "gaps.csv"


def table(capsys, **options):
    return pd.read_csv(io.StringIO(capsys.readouterr().out), **options)


def test_impute_alone_fits_and_changes_only_the_gaps(tmp_path, capsys):
    source = tmp_path / "in.csv"
    source.write_bytes(text := f"\ufeff{pets()}last;31,00;;0743;3\r\n".encode())
    assert run("impute", source, "-o", tmp_path / "out.csv", "--steps", 40, "--plot", tmp_path / "p.png") == 0
    assert (tmp_path / "out.csv").read_bytes() == text.replace(b";;", b";dog;")
    assert source.read_bytes() == text
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")
    printed = capsys.readouterr()
    assert not printed.out
    assert all(
        words in printed.err
        for words in ("passed through", "category, 2 levels", "% wrong", "Gaps filled: 1")
    )


def test_the_report_tells_which_fills_to_trust(model):
    errors = json.loads((model / "results.json").read_text())["test"]["columns"]
    assert errors["kg"]["error"] < errors["kg"]["baseline"] / 5
    assert errors["pet"]["error"] == 0
    assert errors["age"]["error"] > errors["age"]["baseline"] * 0.9


def test_the_input_is_replaced_only_when_named_and_stays_private(model, gaps):
    gaps.chmod(0o600)
    assert "is the input" in run("score", model, gaps, "-o", gaps)
    assert run("impute", gaps, "-m", model, "-o", gaps) == 0
    assert b"a;31,00;dog;0743;3\r\n" in gaps.read_bytes()
    assert gaps.stat().st_mode & 0o777 == 0o600


def test_intervals_stand_beside_their_columns(model, gaps, capsys):
    assert run("impute", gaps, "-m", model, "--interval", 0.9) == 0
    filled = table(capsys, sep=";", decimal=",")
    assert " ".join(filled) == "id kg kg_low kg_high pet code age age_low age_high"
    assert 1 < filled.kg_low[1] < filled.kg[1] < filled.kg_high[1] < 7
    assert filled.kg_low[0] == filled.kg_high[0] == 31


def test_draws_are_numbered_and_keep_present_cells(model, gaps, capsys):
    assert run("impute", gaps, "-m", model, "--draws", 20) == 0
    drawn = table(capsys, sep=";", dtype=str)
    assert drawn.draw.tolist() == [str(n) for n in range(1, 21) for _ in "abc"]
    assert drawn.groupby("id").kg.nunique().gt(1).tolist() == [False, True, False]
    assert set(drawn.code) <= {"0742", "0743"}


def test_score_names_the_surprising_cell(model, tmp_path, capsys):
    rows = (
        "a;30,00;dog;0743;3\r\nb;4,00;dog;0743;3\r\nc;30,00;dog;0743;900\r\nd;4,00;ferret;0742;3\r\ne;;;;\r\n"
    )
    (tmp_path / "odd.csv").write_text(HEADER + rows, newline="")
    assert run("score", model, tmp_path / "odd.csv") == 0
    scores = table(capsys)
    assert scores.surprising_column[1:].fillna("").tolist() == ["kg", "age", "pet", ""]
    assert scores.expected_value[1][-3] == ","
    assert scores.log_likelihood[0] > scores.log_likelihood[1:3].max() + 2
    assert float(scores.expected_value[1].replace(",", ".")) == pytest.approx(30, abs=1)


def test_samples_follow_any_given_columns(model, tmp_path, capsys):
    (tmp_path / "given.csv").write_text("pet,age\ndog,\n,5\n,\n")
    assert run("sample", model, "-n", 50, "--given", tmp_path / "given.csv") == 0
    rows = table(capsys, dtype=str)
    assert list(rows) == ["id", "kg", "pet", "code", "age"]
    assert (rows.pet[:50] == "dog").all()
    assert (rows.code[:50] == "0743").mean() > 0.9
    assert (rows.age[50:] == "5").all()
    assert rows.pet[50:].nunique() == 2


@pytest.mark.parametrize(("suffix", "form"), [("xlsx", "excel"), ("parquet", "parquet")])
def test_typed_files_are_filled_and_sampled(model, gaps, tmp_path, suffix, form):
    source, out, read = tmp_path / f"in.{suffix}", tmp_path / f"out.{suffix}", getattr(pd, f"read_{form}")
    frame = pd.DataFrame({"kg": [31.125, None], "pet": [None, "cat"], "code": ["0743", None], "age": [3, 4]})
    getattr(frame, f"to_{form}")(source, index=False)
    assert run("impute", source, "-m", model, "-o", out, "--interval", 0.9) == 0
    assert read(out).pet.tolist() == ["dog", "cat"]
    assert read(out).kg_low[1] < read(out).kg[1] < 7
    assert run("sample", model, "-n", 2, "--given", source, "-o", out) == 0
    assert (read(out).age.tolist(), read(out).kg[1]) == ([3, 3, 4, 4], 31.125)
    assert run("impute", gaps, "-m", model, "-o", out) == 0
    assert read(out).kg[0] == 31


@pytest.mark.parametrize(
    ("given", "n", "message"),
    [
        ("pett\ndog\n", 1, "none of the given columns"),
        ("dog\n", 1, "none of the given columns"),
        ("pet\n", 1, "no rows"),
        ("pet\ndog\n", 10**20, "the limit"),
    ],
)
def test_a_bad_request_for_samples_gives_one_message(model, tmp_path, given, n, message):
    (tmp_path / "given.csv").write_text(given)
    assert message in run("sample", model, "-n", n, "--given", tmp_path / "given.csv")


def test_a_saved_model_reads_a_doubtful_cell_by_its_range(model, tmp_path, capsys):
    (tmp_path / "given.csv").write_text("kg\n30.125\n")
    assert run("sample", model, "-n", 1, "--given", tmp_path / "given.csv") == 0
    assert table(capsys).kg.item() == 30.125


def test_numeric_lets_words_stay_but_changes_no_fitted_kind(model, gaps):
    gaps.write_text(gaps.read_text().replace("4,10", "light"))
    assert "'light'" in run("impute", gaps, "-m", model)
    assert run("impute", gaps, "-m", model, "--numeric", "kg") == 0
    assert "fit again" in run("impute", gaps, "-m", model, "--numeric", "code")


def test_ids_pass_through_with_a_note_and_are_not_stored(tmp_path, capsys):
    frame = pd.DataFrame(np.random.RandomState(0).randn(50_000, 2).round(2), columns=["a", "b"])
    frame = frame.assign(who=[f"user{n}" for n in range(50_000)], fee=7.5)
    frame.to_csv(tmp_path / "in.csv", index=False)
    assert run("fit", tmp_path / "in.csv", "-o", tmp_path / "model", "--steps", 1) == 0
    assert "passed through unmodelled: 'who'" in capsys.readouterr().err
    assert not any(b"user" in path.read_bytes() for path in (tmp_path / "model").glob("*.json"))
    assert (tmp_path / "model" / "model.json").stat().st_size < 50_000
    (tmp_path / "new.csv").write_text("a,b,who,fee\n1,,user7,\n1,2,,7.5\n")
    assert run("impute", tmp_path / "new.csv", "-m", tmp_path / "model") == 0
    printed = capsys.readouterr()
    assert ",user7,7.5\n1,2,,7.5" in printed.out
    assert "'who' is taken for ids or text, so its gaps (1) stay unfilled\nGaps filled: 2." in printed.err


def test_errors_come_before_the_fit_and_after_the_files_notes(tmp_path, monkeypatch, capsys):
    monkeypatch.delattr("deformer.tables.fitting.fit")
    (tmp_path / "in.csv").write_text("a,a_low,draw\n1,2,3\n,5,6\n2,3,4\n")
    for option, value, message in [
        ("--draws", 2, "'draw'"),
        ("--interval", 0.9, "'a_low'"),
        ("--draws", 10**12, "limit"),
    ]:
        assert message in run("impute", tmp_path / "in.csv", option, value)
    (tmp_path / "in.csv").write_text("dose,1,7\n1,2,3\n4,5,6\n2,3,4\n")
    assert "--header" in run("impute", tmp_path / "in.csv")
    assert "there is no header" in capsys.readouterr().err


def test_a_new_process_repeats_the_fills_and_a_seed_the_samples(model, gaps, capsys):
    assert run("impute", gaps, "-m", model, "-o", gaps.with_name("here.csv")) == 0
    command = [sys.executable, "-m", "deformer", "impute", gaps, "-m", model]
    there = subprocess.run(command, env=child_environment(), capture_output=True, check=True).stdout
    assert there == gaps.with_name("here.csv").read_bytes()
    outputs = []
    for seed in (1, 1, 2):
        run("sample", model, "-n", 5, "--seed", seed)
        outputs.append(capsys.readouterr().out)
    assert outputs[0] == outputs[1] != outputs[2]
    assert "p1" not in outputs[0]


def test_a_model_is_never_replaced(model, gaps):
    before = {name: content for name, content in files(model).items() if name != "train.log"}
    assert run("fit", model.with_name("pets.csv"), "-o", model, "--steps", 80) == 0
    assert "choose another folder" in run("fit", gaps, "-o", model)
    assert before.items() <= files(model).items()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--interval", 90], "between 0 and 1"),
        (["--interval", 0.9, "--draws", 2], "not both"),
        (["--categorical", "colur"], "'colur', but the columns are 'id', 'kg'"),
        (["--plot", "a.csv"], ".png"),
        (["-o", "nowhere/a.csv"], "no folder"),
        (["-m", "nowhere"], "no saved model"),
    ],
)
def test_bad_options_give_one_message(gaps, options, message):
    assert message in run("impute", gaps, *options)


@pytest.mark.parametrize("name", ["model.json", "best_params.pth", "results.json"])
def test_a_damaged_model_gives_one_message(model, gaps, tmp_path, name):
    (tmp_path / "copy").mkdir()
    for path in model.iterdir():
        (tmp_path / "copy" / path.name).write_bytes(path.read_bytes()[: 99 if path.name == name else None])
    assert "damaged" in run("impute", gaps, "-m", tmp_path / "copy")


def run_script(job, monkeypatch, text):
    (job / "job.yaml").write_text(text)
    monkeypatch.setattr(sys, "argv", ["script", "job"])
    runpy.run_path(str(ROOT / "train_deformer_tabular.py"), run_name="__main__")


def test_a_job_file_names_a_table(job, gaps, monkeypatch, capsys):
    (job / "pets.csv").write_bytes(pets(60).encode())
    text = "train:\n  dataset: pets.csv\n  categorical: age\n  max_steps: {}\nmodel:\n  width: 16\n"
    run_script(job, monkeypatch, text.format(3))
    run_script(job, monkeypatch, text.format(6))
    log = capsys.readouterr().out
    assert "Resuming at step 3" in log
    assert "category, 17 levels" in log
    assert run("impute", gaps, "-m", "job") == 0

    (job / "pets.csv").write_bytes(pets(61).encode())
    with pytest.raises(SystemExit, match="other data"):
        run_script(job, monkeypatch, text.format(6))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("train: {dataset: a.csv}\nmodel: {recipe: paper}", "needs `tuned`"),
        ("train: {dataset: a.csv}", "cannot read a.csv"),
        ("train: {dataset: a.csv, missing: [null]}", "in quotes"),
        ("train: {dataset: power, ignore: time}\nmodel: {recipe: tuned}", "train.ignore applies only"),
    ],
)
def test_a_bad_job_file_gives_one_message(job, monkeypatch, text, message):
    with pytest.raises(SystemExit, match=message):
        run_script(job, monkeypatch, text)


@pytest.mark.parametrize("name", ["best_params.pth", "model.json", "model.yaml"])
def test_no_table_is_written_over_a_model(model, name):
    before = files(model)
    assert "is part of a model" in run("sample", model, "-n", 1, "-o", model / name)
    assert files(model) == before
