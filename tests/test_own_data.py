"""What a script may bring along: data of its own, and weights that are already trained."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import made_up, run, same

import deformer
from deformer.datasets import Dataset
from deformer.errors import DeformerError
from deformer.reproduce import write_job
from deformer.training.job import Job
from deformer.training.tasks import benchmark_task

ROWS, BITS = np.ones((8, 4)), np.ones((8, 3, 3), np.uint8)


@pytest.mark.parametrize(
    ("kind", "data", "message"),
    [
        ("tabular", Dataset("mine", ROWS, ROWS * np.nan, ROWS), "valid split of mine has NaN"),
        ("tabular", Dataset("mine", ROWS, ROWS, ROWS[:, :3]), r"test split .* shape \(4,\)"),
        ("tabular", Dataset("mine", ROWS, ROWS[:0], ROWS), "valid split"),
        ("tabular", Dataset("mine", pd.DataFrame(ROWS), ROWS, ROWS), "NumPy array"),
        ("image", Dataset("mine", BITS * 255, BITS, BITS, levels=2), "from 0 to 1"),
        ("image", Dataset("mine", BITS, BITS, BITS), "need `levels`"),
    ],
)
def test_unfit_data_is_named_before_training(job, kind, data, message):
    with pytest.raises(DeformerError, match=message):
        run(job, kind, data, max_steps=1)
    assert not (job / "checkpoint.pth").exists()


def test_trained_weights_keep_their_statistics(job):
    data = made_up()
    write_job("power", "tuned", 0.001, {"max_steps": 1}, job)
    with Job(job, "tabular") as opened:
        settings = opened.settings.train
        deformer.train(opened, benchmark_task(opened.build_model(data), data, settings))
        for model in (opened.build_model(data), deformer.load(job).model):
            benchmark_task(model, replace(data, train=data.train * 3), settings)
            assert same(model.state_dict(), torch.load(job / "best_params.pth"))
