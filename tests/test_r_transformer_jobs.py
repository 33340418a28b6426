"""The R-Transformer's jobs, script and commands."""

import contextlib
import gzip
import importlib
import json
import math
import os
import runpy
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from helpers import ROOT, assert_same_outcome, each_step
from ranks import launch
from test_device import NoTransfers
from test_processes import assert_close_jobs

import deformer
from deformer import cli, companions, recipes
from deformer.companions.sequences import data as sources
from deformer.companions.sequences.job import SequenceJob
from deformer.datasets import Dataset
from deformer.errors import DeformerError
from deformer.training import base_task
from deformer.training.gradients import Gradients
from deformer.training.processes import Processes

TEXT = "the café is open\nthe shop is shut\n" * 20
TINY = {"d_model": 8, "h": 2, "ksize": 3, "n_level": 1}
TASKS = {"pixel-mnist": {}, "nottingham": {"transpose": 1}, "./own.txt": {"seq_len": 8}}


def write_job(folder, dataset="./own.txt", model=None, **train):
    folder.mkdir(exist_ok=True)
    (folder / "own.txt").write_text(TEXT, "utf-8")
    train = {"dataset": dataset, "batch_size": 4, "precision": "float32"} | TASKS.get(dataset, {}) | train
    (folder / f"{folder.name}.yaml").write_text(
        yaml.safe_dump({"train": train, "model": TINY | (model or {})})
    )
    return folder


def made_up(job):
    random, name = np.random.RandomState(0), job.settings.train.dataset
    if name == "pixel-mnist":
        return Dataset(name, *(random.randint(3, size=(n, 9), dtype=np.uint8) for n in (8, 3, 1)), levels=3)
    if name == "nottingham":
        return sources.from_rolls(name, *([random.rand(2 + i, 4) < 0.3 for i in range(n)] for n in (8, 3, 1)))
    return job.load_data()


def train(folder=None, *hooks):
    with SequenceJob(folder) if folder else SequenceJob.from_command_line() as job:
        data = made_up(job)
        task = job.task(job.build_model(data), data)
        for hook in hooks:
            hook(task)
        return deformer.train(job, task)


@pytest.fixture
def command(job, monkeypatch, capsys):
    monkeypatch.chdir(job.parent)

    def run(*words):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["deformer", *words])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        if stop.value.code:
            raise stop.value
        return capsys.readouterr()

    return run


@pytest.mark.parametrize(("unit", "n"), [("char", "13"), ("word", "3")])
def test_the_script_learns_a_text_that_the_commands_score_and_continue(job, command, monkeypatch, unit, n):
    write_job(
        job,
        model={"d_model": 24, "dropout": 0},
        unit=unit,
        max_steps=120,
        epoch_steps=120,
        learning_rate=0.02,
    )
    monkeypatch.setattr(sys, "argv", ["train_r_transformer.py", "job"])
    runpy.run_path(str(ROOT / "train_r_transformer.py"), run_name="__main__")
    assert command(
        "continue", "job", "--prompt", "the shop is shut\nthe", "-n", n, "--temperature", "0"
    ).out == (" café is open\n")
    Path("other.txt").write_text("the shop is shut\n" * 2 + "shop ☃ the\n", "utf-8")
    known, other = (command("score", "job", name) for name in ("job/own.txt", "other.txt"))
    assert float(known.out.split()[1].split(",")[2]) < 0.3 < float(other.out.split()[1].split(",")[2])
    assert not known.err and "1 of the text's tokens" in other.err
    assert Path(command("figures", "job", "-o", "plots").out.strip()).read_bytes().startswith(b"\x89PNG")


def test_a_text_scores_the_same_however_it_was_saved(job, command):
    train(write_job(job, max_steps=1))
    copies = [
        *(TEXT.encode(encoding) for encoding in ("utf-8", "utf-8-sig", "utf-16", "cp1252")),
        *(TEXT.replace(*change).encode() for change in (("\n", "\r\n"), ("\n", "\r"), ("é", "e\u0301"))),
        TEXT.rstrip().encode(),
        gzip.compress(TEXT.encode()),
    ]
    scores = set()
    for copy in copies:
        Path("copy.txt").write_bytes(copy)
        scores.add(command("score", "job", "copy.txt").out)
    assert len(scores) == 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("score job", "name a text file"),
        ("score job empty.txt", "empty"),
        ("score job job/best_params.pth", "not UTF-8"),
        ("continue job job/own.txt -o job/own.txt", "is the input"),
        ("continue job job/own.txt --prompt a", "not both"),
        ("continue job --temperature inf", "temperature"),
        ("translate job job/own.txt", r"holds an R-Transformer \(for `deformer score`"),
        ("disaggregate job job/own.txt", "not an energy model"),
        ("sample job -n 1", "kind r_transformer"),
    ],
)
def test_a_bad_command_gets_one_message(job, command, line, message):
    train(write_job(job, max_steps=0))
    Path("empty.txt").write_text(" \n")
    with pytest.raises(SystemExit, match=message):
        command(*line.split())
    assert (job / "own.txt").read_text("utf-8") == TEXT


@pytest.mark.parametrize(
    ("dataset", "model", "keys", "message"),
    [
        ("ptb", {}, {}, "choose pixel-mnist"),
        ("./own.txt", {"h": 3}, {}, "must divide"),
        ("./own.txt", {"k_size": 3}, {}, "did you mean model.ksize"),
        ("./own.txt", {"stride": 2}, {}, "only pixel-mnist"),
        ("./own.txt", {}, {"validseqlen": 9}, "cannot exceed"),
        ("./own.txt", {}, {"transpose": 1}, "only to music"),
        ("./absent.txt", {}, {}, "No such file"),
        ("nottingham", {}, {"seq_len": 9}, "only to text"),
        ("ptb-word", {}, {"unit": "char"}, "cannot be char"),
    ],
)
def test_a_bad_job_gets_one_message(job, dataset, model, keys, message):
    with pytest.raises(DeformerError, match=message):
        train(write_job(job, dataset, model, max_steps=1, **keys))


def test_a_job_that_has_begun_keeps_its_model_and_its_text(job):
    train(write_job(job, max_steps=1))
    assert train(write_job(job, model={"dropout": 0.3}, max_steps=2))["steps"] == 2
    with pytest.raises(DeformerError, match=r"model\.ksize was 3"):
        train(write_job(job, model={"ksize": 2}, max_steps=3))
    (write_job(job, max_steps=3) / "own.txt").write_text(TEXT.replace("open", "nope"), "utf-8")
    with pytest.raises(DeformerError, match=r"train\.dataset"):
        train(job)


@pytest.mark.parametrize("dataset", TASKS)
def test_a_stopped_job_resumes_exactly(job, dataset):
    whole = job.with_name("whole")
    train(write_job(whole, dataset, max_steps=5))
    stop = each_step(lambda step, _: step == 3 and signal.raise_signal(signal.SIGTERM))
    with pytest.raises(SystemExit):
        train(write_job(job, dataset, max_steps=5), stop)
    train(job)
    assert_same_outcome(job, whole)


@pytest.mark.skipif(os.name != "posix", reason="needs fork")
@pytest.mark.parametrize("dataset", TASKS)
def test_two_processes_equal_one(job, dataset):
    keys = {"batch_size": 7, "max_steps": 3, "learning_rate": 1e-7}
    train(whole := write_job(job.with_name("whole"), dataset, {"dropout": 0}, **keys))
    assert launch(2, write_job(job, dataset, {"dropout": 0}, **keys), train).codes == [0, 0]
    assert_close_jobs(job, whole)


@pytest.mark.parametrize("dataset", ["pixel-mnist", "./own.txt"])
def test_a_gradient_needs_no_value_on_the_host(job, monkeypatch, dataset):
    importlib.import_module("torch._dynamo")
    monkeypatch.setattr(base_task, "default_device", lambda: torch.device("meta"))
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: contextlib.nullcontext())
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda *_: False)
    opened = SequenceJob(write_job(job, dataset))
    task = opened.task(opened.build_model(data := made_up(opened)), data)
    with NoTransfers():
        assert Gradients(task, Processes()).compute(torch.arange(4, device="meta"), 0).is_meta


@pytest.mark.parametrize("recipe", ["paper", "tuned"])
@pytest.mark.parametrize("name", companions.BENCHMARKS)
def test_each_companions_recipe_is_a_job(name, recipe):
    settings = companions.job_type(companions.BENCHMARKS[name]).check(recipes.read(f"{recipe}/{name}"))
    assert settings.train.dataset == name


def test_reproduce_prints_the_result_beside_the_published_ones(job, command, monkeypatch):
    monkeypatch.setattr(SequenceJob, "read_data", made_up)
    printed = command("reproduce", "Nottingham", "--minutes", "0.002", "-o", "tunes").out
    nll = json.loads(Path("tunes/results.json").read_text())["test"]["nll"]
    assert f"{nll:.4f}  this job" in printed and "2.37  R-Transformer" in printed


SHARED = ROOT.parent / "shared" / "data" / "companions"


@pytest.mark.skipif(not SHARED.exists(), reason="needs the benchmarks' files")
@pytest.mark.parametrize(
    ("name", "symbols", "tokens"), [("ptb-word", 10_000, 82_430), ("ptb-char", 50, 442_423)]
)
def test_penn_treebank_has_the_standard_counts(job, name, symbols, tokens):
    (folder := job.with_name("data")).mkdir()
    for path in (SHARED / "ptb").iterdir():
        (folder / path.stem).write_bytes(gzip.decompress(path.read_bytes()))
    data = SequenceJob(write_job(job, name)).load_data()
    assert len(np.unique(data.streams["train"])) == symbols
    assert (data.test[:, 2] - data.test[:, 1]).sum() == tokens


def test_a_stored_model_of_format_4_scores_the_same_and_trains_on(job, capsys):
    stored = ROOT / "tests" / "stored" / "4" / "r_transformer"
    expected = float((stored / "expected.txt").read_text())
    assert math.isclose(companions.load(stored).score(TEXT)["nll"], expected, abs_tol=1e-4)
    shutil.copytree(stored, job, dirs_exist_ok=True)
    file = next(job.glob("*.yaml"))
    file.write_text(file.read_text().replace("max_steps: 2", "max_steps: 3"))
    assert train(job)["steps"] == 3
    assert "Resuming at step 2" in capsys.readouterr().out
