"""Job folders that earlier releases wrote, under their format versions. Never write these again."""

import shutil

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
