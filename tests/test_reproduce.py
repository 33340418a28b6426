"""`deformer reproduce`, its recipes, and the tuned models as trained."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from helpers import made_up

import deformer
from deformer import datasets, recipes
from deformer.errors import DeformerError
from deformer.reproduce import comparison, reproduce, run, write_job
from deformer.settings import ModelSpec, check_job
from deformer.training.job import Job

NLTCS = Path(__file__).parents[2] / "shared/data/twenty/nltcs.npz"
SMALL = {"max_steps": 3, "batch_size": 4, "precision": "float32"}


@pytest.mark.parametrize("recipe", ["tuned", "paper"])
@pytest.mark.parametrize(("minutes", "speed"), [(None, 1), (None, 30), (0.01, 0.2), (600, 1)])
def test_every_recipe_is_a_valid_job_with_a_budget(recipe, minutes, speed):
    for benchmark in recipes.BENCHMARKS.values():
        job = check_job(recipes.job_for(benchmark, recipe, minutes, speed, speed < 30), benchmark.kind)
        assert job.train.dataset == benchmark.dataset and job.train.max_minutes
        assert minutes in (None, job.train.max_minutes)
        assert job.train.schedule == {"tuned": "linear", "paper": "plateau"}[recipe]


def test_the_model_grows_with_the_budget_and_the_device():
    def width(minutes, speed):
        return recipes.job_for(recipes.BENCHMARKS["mnist"], "tuned", minutes, speed, True)["model"]["width"]

    assert width(1, 1) < width(10, 1) == recipes.read("tuned/mnist")["model"]["width"] < width(10, 30)


def test_a_benchmark_may_differ_from_its_job_file():
    def tuned(name, **keys):
        return recipes.job_for(recipes.BENCHMARKS[name], "tuned", None, 1, True, keys)

    members = [tuned("physionet", missing_ratio=ratio)["model"]["members"] for ratio in (0.1, 0.5, 0.9)]
    assert members[0] == members[2] == tuned("physionet")["model"]["members"] > members[1]
    assert tuned("dna")["train"]["max_steps"] < tuned("nltcs")["train"]["max_steps"]


def test_validation_shrinks_with_the_budget_and_the_examples(job):
    def validated(minutes, keys):
        folder = write_job("power", "tuned", minutes, keys, job / f"{minutes}-{len(keys)}")
        train = Job(folder, "tabular").settings.train
        return train.valid_examples or train.eval_examples

    assert validated(0.1, {}) < validated(10, {}) / 10 and validated(10, {"eval_examples": 7}) == 7


def test_a_run_leaves_an_ordinary_job_and_is_not_repeated(job, capsys):
    options = SMALL | {"eval_examples": 5}
    reproduce("digits", "tuned", None, job, options)
    first = capsys.readouterr().out
    results = json.loads((job / "results.json").read_text())
    assert f"{results['test']['nll']:.4f}" in first and "Only 5 of the 300" in first and "epoch" not in first
    assert deformer.load(job).sample(2).shape == (2, 8, 8)
    reproduce("digits", "tuned", None, job, options)
    assert capsys.readouterr().out == first

    before = (job / "job.yaml").read_bytes()
    with pytest.raises(DeformerError, match="different job"):
        reproduce("digits", "paper", None, job, options)
    assert (job / "job.yaml").read_bytes() == before


def test_the_papers_table_runs_all_four_and_labels_its_figures(job, capsys, monkeypatch):
    def load(name, **_):
        data = made_up({"mnist": "image", "power": "tabular", "physionet": "csdi"}[name])
        data.protocol["reconstruction"] = name == "power"
        return data

    monkeypatch.setattr(datasets, "load", load)
    reproduce("paper", "tuned", 0.05, job, SMALL | {"fold": 2})
    mnist, power, ardm, physionet = capsys.readouterr().out.strip().split("\n\n")
    single, ensemble = mnist.split("nll_ensemble")
    assert "80.49" in single and "80.49" not in ensemble and "128 orders" in ensemble
    assert "reconstruction" in power and "-0.62" in ardm and "0.238" in physionet
    assert yaml.safe_load((job / "physionet/physionet.yaml").read_text())["train"]["fold"] == 2

    results = json.loads((job / "mnist/results.json").read_text())
    results["protocol"]["subset"] = True
    smoke = "\n".join(comparison("mnist", results, job))
    assert "smoke run" in smoke and "80.49" not in smoke


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("minst", {}, "did you mean mnist"),
        ("mnist", {"fold": 1}, "only to physionet"),
        ("physionet", {"fold": 5}, "fold"),
    ],
)
def test_bad_requests_are_refused_before_anything_is_written(job, name, options, message):
    with pytest.raises(DeformerError, match=message):
        recipes.check_name(name, options, ())
        reproduce(name, "tuned", None, job, options)
    assert not list(job.iterdir())


@pytest.mark.skipif(not NLTCS.exists(), reason="the Twenty Datasets are not at hand")
def test_a_trained_nltcs_model_sums_to_one(job, monkeypatch):
    packed = np.load(NLTCS)
    data = datasets.Dataset("nltcs", *(np.unpackbits(packed[s], axis=1) for s in datasets.SPLITS), levels=2)
    monkeypatch.setattr(datasets, "load", lambda *_, **__: data)
    model = {"recipe": "tuned", "width": 16, "dim_feedforward": 16, "num_layers": 1, "neighbours": 4}
    train = {"dataset": "nltcs", "max_steps": 150, "batch_size": 64, "eval_examples": 500}
    (job / "job.yaml").write_text(yaml.safe_dump({"train": train, "model": model}))
    assert run("nltcs", job)["test"]["nll"] < datasets.independent_nll(data) - 2
    rows = torch.tensor(list(itertools.product([0.0, 1.0], repeat=16)))
    assert deformer.load(job).log_probs_by_order(rows, 2).double().exp().sum(1).tolist() == pytest.approx(
        [1, 1], abs=1e-4
    )


def test_the_tuned_head_cannot_gain_from_a_grid():
    spacing, random = 0.25, np.random.RandomState(0)
    combed = ((random.randint(0, 8, (20_000, 1)) + random.rand(20_000, 1) / 2) * spacing).astype(np.float32)
    data = datasets.Dataset("comb", combed, combed, combed, grid=(spacing,)).off_grid()
    phases = np.histogram(data.train % spacing, bins=5, range=(0, spacing))[0] / len(combed)
    assert np.abs(phases - 0.2).max() < 0.015 and data.test is combed


def test_fresh_noise_keeps_each_value_in_its_step(job):
    steps = np.random.RandomState(0).randint(0, 5, (2000, 2))
    x = ((steps + np.random.RandomState(1).rand(2000, 2)) / 4 - 1).astype(np.float32)
    settings = check_job({"train": {"dataset": "power"}, "model": {"recipe": "tuned", "bins": 4}}, "tabular")
    model = deformer.build_model(ModelSpec(kind="tabular", shape=(2,), settings=settings.model))
    task = deformer.DensityTask(model, datasets.Dataset("meters", x, x, x, noise=(0.25, 0)), settings.train)
    seen = []
    model.loss = lambda values, _: seen.append(values.numpy()) or values
    task.loss(torch.arange(2000))
    assert (seen[0][:, 1] == x[:, 1]).all()
    assert (np.floor((seen[0][:, 0] + 1) * 4) == steps[:, 0]).mean() > 0.99
    assert np.abs(seen[0][:, 0] - x[:, 0]).mean() > 0.05
