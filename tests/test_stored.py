"""Job folders that earlier releases wrote, under their format versions. Never write these again."""

import json
import runpy
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import KINDS, ROOT, made_up

import deformer
from deformer.training.job import Job

STORED = ROOT / "tests" / "stored"


@pytest.mark.parametrize("stored", sorted((STORED / "1").iterdir()), ids=lambda path: path.name)
def test_a_job_of_format_1_predicts_the_same_and_trains_on(job, stored, capsys):
    kind = next(kind for kind in KINDS if stored.name.endswith(kind))
    data, model = made_up(kind), deformer.load(stored)
    found = (
        model.quantiles(data.test, data.test_hidden)[:5, 0] if kind == "csdi" else model.log_prob(data.test)
    )
    assert found.numpy() == pytest.approx(np.loadtxt(stored / "expected.txt"), abs=1e-3)

    shutil.copytree(stored, job, dirs_exist_ok=True)
    content = yaml.safe_load((job / f"{stored.name}.yaml").read_text())
    content["train"]["max_steps"] = 3
    (job / f"{stored.name}.yaml").write_text(yaml.safe_dump(content))
    with Job(job, kind) as opened:
        task = deformer.SeriesTask if kind == "csdi" else deformer.DensityTask
        built = deformer.build_model(opened.model_spec(data))
        assert deformer.train(opened, task(built, data, opened.settings.train))["steps"] == 3
    assert "Resuming at step 2" in capsys.readouterr().out


def test_a_table_model_of_format_2_scores_and_fills_the_same():
    model, rows = deformer.load(STORED / "2" / "table"), pd.read_csv(STORED / "2" / "rows.csv")
    assert model.log_prob(rows) == pytest.approx(rows.log_prob, abs=1e-3)
    assert model.impute(rows.assign(kg=np.nan)).kg.to_numpy() == pytest.approx(rows.filled_kg, abs=0.011)


def test_a_series_model_of_format_3_scores_and_fills_the_same():
    model, rows = (
        deformer.load(STORED / "3" / "series"),
        pd.read_csv(STORED / "3" / "series" / "stations.csv"),
    )
    expected = pd.read_csv(STORED / "3" / "series.csv")
    assert model.log_prob(rows) == pytest.approx(expected.log_prob, abs=5e-3)
    assert model.impute(rows).heat.to_numpy() == pytest.approx(expected.filled_heat, abs=0.11)


def test_an_image_model_of_format_3_scores_the_same():
    bits = deformer.load(STORED / "3" / "images").bits_per_dim(STORED / "3" / "images" / "tiles.npy")
    assert bits == pytest.approx(np.loadtxt(STORED / "3" / "images.txt"), abs=1e-3)


@pytest.mark.parametrize(
    ("stored", "script"),
    [
        ("2/table", "train_deformer_tabular.py"),
        ("3/series", "train_deformer_csdi.py"),
        ("3/images", "train_deformer.py"),
    ],
)
def test_a_stored_job_on_a_users_file_trains_on(job, monkeypatch, capsys, stored, script):
    shutil.copytree(STORED / stored, job, dirs_exist_ok=True)
    content = yaml.safe_load((file := next(job.glob("*.yaml"))).read_text())
    steps, content["train"]["max_steps"] = content["train"]["max_steps"], 41
    file.write_text(yaml.safe_dump(content))
    monkeypatch.setattr(sys, "argv", [script, "job"])
    runpy.run_path(str(ROOT / script), run_name="__main__")
    assert f"Resuming at step {steps}" in capsys.readouterr().out
    assert json.loads((job / "results.json").read_text())["steps"] == 41
