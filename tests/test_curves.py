"""Curves for TensorBoard."""

import math
import sys

import pytest
from helpers import each_step, made_up, metrics, run

from deformer.errors import DeformerError


def test_tensorboard_shows_the_metrics_without_the_steps_that_a_crash_lost(job):
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    data, keys = made_up(), {"max_steps": 8, "epoch_steps": 4}
    with pytest.raises(DeformerError, match="step 7"):
        run(
            job, data=data, hooks=[each_step(lambda step, _: step == 7 and data.train.fill(math.nan))], **keys
        )
    run(job, learning_rate=0.001, **keys)
    events = reader.EventAccumulator(str(job)).Reload()
    for tag in ("train_loss", "valid_loss", "rate"):
        shown = [(point.step, point.value) for point in events.Scalars(tag)]
        assert shown == [(line["step"], pytest.approx(line[tag])) for line in metrics(job, tag)]


def test_a_job_needs_no_tensorboard(job, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    assert run(job, max_steps=1)["steps"] == 1
    assert not list(job.glob("events.*"))
