"""One run of the loop: its log, budgets, schedule and results."""

import dataclasses
import json
import math
import os
import re
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from helpers import (
    KINDS,
    assert_same_outcome,
    best_weights,
    checkpoint,
    each_step,
    made_up,
    metrics,
    run,
    same,
    validation_losses,
    validations,
)

import deformer
from deformer.errors import DeformerError
from deformer.inference import published_orders
from deformer.training import loop

LOSSES = ["total_train_loss", "best_train_loss", "total_valid_loss", "best_valid_loss"]


def logged(log, name):
    return re.findall(rf"^{name}: (.*)$", log, re.MULTILINE)


@pytest.mark.parametrize("kind", KINDS)
def test_the_log_has_the_originals_lines_in_order(job, capsys, kind):
    results = run(job, kind, max_steps=3, patience=1, hooks=[validation_losses(0.5, 0.75, 1 / 3)])
    log, errors = capsys.readouterr()
    head, body = log.split("\n\n", 1)
    assert head.startswith("DEformer")
    assert logged(head, "Parameters") == [str(sum(w.numel() for w in best_weights(job).values()))]
    assert [line.split(": ")[0] for line in body.splitlines() if not line.startswith("test ")] == [
        *["epoch", *LOSSES, "0", "epoch_time", ""],
        *["epoch", "Reducing learning rate.", *LOSSES, "0", "epoch_time", ""],
        *["epoch", *LOSSES, "Stopped", "test_loss_best_valid"],
    ]
    assert logged(log, "epoch") == ["0", "1", "2"]
    assert logged(log, "total_valid_loss") == ["0.5", "0.75", repr(1 / 3)]
    assert logged(log, "best_valid_loss") == ["0.5", "0.5", repr(1 / 3)]
    none, first, second = logged(log, "total_train_loss")
    assert (none, logged(log, "best_train_loss")) == ("None", ["inf", first, min(first, second, key=float)])
    assert all(re.fullmatch(r"\d+\.\d\d", seconds) for seconds in logged(log, "epoch_time"))
    assert logged(log, "test_loss_best_valid") == [repr(results["test_loss"])]
    assert (errors, "\r" in log) == ("", False)


def test_the_step_number_is_printed_every_thousand_steps(job, capsys):
    def cheap(task):
        task.loss = lambda rows: (next(task.model.parameters()).sum(), 1)

    run(job, max_epochs=1, epoch_steps=1001, hooks=[cheap])
    assert re.findall(r"^\d+$", capsys.readouterr().out, re.MULTILINE) == ["0", "1000"]


def test_a_terminal_gets_a_progress_bar(job, monkeypatch):
    termios = pytest.importorskip("termios")
    screen, end = os.openpty()
    termios.tcsetwinsize(end, (24, 80))
    with os.fdopen(end, "w") as terminal, os.fdopen(screen, "rb", 0) as shown, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", terminal)
        run(job, max_steps=1)
        print("end", file=terminal, flush=True)
        text = b""
        while b"end" not in text:
            text += shown.read(4096)
    assert re.search(rb"\r *0%\|.*\| 0/2", text)


@pytest.mark.parametrize(
    ("budget", "steps", "key"),
    [
        ({"max_steps": 0}, [0], "max_steps"),
        ({"max_steps": 3, "max_epochs": 9}, [0, 2, 3], "max_steps"),
        ({"max_steps": 9, "max_epochs": 2}, [0, 2, 4], "max_epochs"),
        ({"max_epochs": 2, "epoch_steps": 3}, [0, 3, 6], "max_epochs"),
    ],
)
def test_the_first_budget_to_run_out_stops_the_job(job, budget, steps, key):
    results = run(job, **budget)
    assert [step for step, *_ in validations(job)] == steps
    assert (results["steps"], results["stop_reason"]) == (steps[-1], f"reached train.{key} ({budget[key]})")


def test_minutes_cover_training_and_validation_over_restarts_but_not_the_test(job, monkeypatch, capsys):
    now = [0.0]
    monkeypatch.setattr(loop, "time", SimpleNamespace(perf_counter=lambda: now[0]))

    def taking(seconds, work):
        def timed(*arguments):
            now[0] += seconds
            return work(*arguments)

        return timed

    def clock(task):
        task.loss, task.validate = taking(10, task.loss), taking(20, task.validate)
        task.test = taking(999, task.test)

    results = run(job, max_minutes=2, epoch_steps=99, hooks=[clock])
    assert [results[f"{part}_seconds"] for part in ("train", "valid", "test")] == [120, 40, 999]
    log = capsys.readouterr().out
    assert (results["steps"], logged(log, "epoch_time")) == (8, ["80.00"])
    assert logged(log, "progress")
    now[0] += 1e6
    results = run(job, max_minutes=3, epoch_steps=99, hooks=[clock])
    assert (results["steps"], results["train_seconds"]) == (12, 180)


@pytest.mark.parametrize("kind", KINDS)
def test_one_plateau_rule_cuts_three_times_and_then_stops(job, kind):
    results = run(job, kind, patience=2, epoch_steps=1, hooks=[validation_losses(1, 1, 0.5, 0.5)])
    rates = [rate for *_, rate in validations(job)]
    assert rates == pytest.approx([1e-2] * 4 + [1e-3] * 2 + [1e-4] * 2 + [1e-5] * 3)
    assert (results["best_step"], "plateau" in results["stop_reason"]) == (2, True)


def test_no_patience_never_cuts_and_still_ends(job):
    assert run(job, patience=0, epoch_steps=1, hooks=[validation_losses(1)])["steps"] == 20
    assert {rate for *_, rate in validations(job)} == {0.01}


def test_a_budget_outlasts_a_plateau(job):
    assert run(job, patience=1, epoch_steps=1, max_steps=7, hooks=[validation_losses(1)])["steps"] == 7


def test_the_linear_schedule_rises_and_then_falls_to_zero(job):
    run(job, schedule="linear", max_steps=40, epoch_steps=40)
    rates = [line["rate"] for line in metrics(job, "train_loss")]
    peak = rates.index(max(rates))
    assert rates[:peak] == sorted(rates[:peak]) and rates[peak:] == sorted(rates[peak:], reverse=True)
    assert rates[-1] == 0 < rates[0] < rates[peak] <= 0.01


def test_the_model_left_is_the_best_and_not_the_last(job):
    data, tasks = made_up(sizes=(60, 20, 7)), []
    data.train[:] *= 0.3  # The closer the fit to these rows, the worse for the wider validation rows.
    results = run(job, data=data, batch_size=30, max_epochs=12, patience=0, hooks=[tasks.append])
    assert results["best_step"] < results["steps"] / 2
    lowest = min(loss for _, _, loss, _ in validations(job))
    assert tasks[0].validate() == lowest == results["best_valid_loss"]
    assert same(tasks[0].model.state_dict(), best_weights(job))


def test_the_test_split_is_scored_once_and_never_shapes_training(job, tmp_path):
    data, calls = made_up(), []

    def count(task):
        test = task.test
        task.test = lambda: calls.append(1) or test()

    first = run(job, data=data, max_epochs=3, hooks=[count])
    second = run(tmp_path / "other", data=dataclasses.replace(data, test=data.test + 3), max_epochs=3)
    assert calls == [1] and first["test_loss"] != second["test_loss"]
    assert validations(job) == validations(tmp_path / "other")


def test_results_hold_the_published_figure_of_the_saved_model(job):
    results = run(job, max_steps=3, ensemble_orders=12)
    assert json.loads((job / "results.json").read_text()) == results
    model, test = deformer.load(job), results["test"]
    nll = -torch.stack([model.log_prob(made_up().test, order) for order in published_orders(4)]).mean(0)
    assert test["nll"] == pytest.approx(nll.mean().item()) == 4 * results["test_loss"]
    assert results["standard_errors"]["nll"] == pytest.approx(nll.std().item() / math.sqrt(7), rel=1e-4)
    assert sum(test["nll_by_column"].values()) == pytest.approx(test["nll"])
    assert (test["ensemble_orders"], test["examples"], results["protocol"]["dataset"]) == (12, 7, "power")
    assert (results["hardware"]["device"], results["versions"]["torch"]) == ("cpu", torch.__version__)
    lines = metrics(job, "step")
    assert all(len(line.keys() - {"step", "epoch", "seconds", "rate"}) == 1 for line in lines)
    assert all([m[key] for m in lines] == sorted(m[key] for m in lines) for key in ("step", "seconds"))


def test_a_subset_is_stated_and_is_the_same_for_every_seed(job, tmp_path, capsys):
    tasks = []
    results = run(job, max_steps=0, eval_examples=3, hooks=[tasks.append])
    run(tmp_path / "other", max_steps=0, eval_examples=3, seed=1, hooks=[tasks.append])
    assert results["test"]["examples"] == results["protocol"]["valid_examples"] == 3
    assert "3 of 7 test examples" in capsys.readouterr().out
    assert list(tasks[0].test_rows) == list(tasks[1].test_rows) != [0, 1, 2]
    assert tasks[0].valid_orders.equal(tasks[1].valid_orders)
    assert len(tasks[0].valid_orders.unique(dim=0)) > 1


@pytest.mark.parametrize("batch_size", [2, 5])
def test_every_example_counts_equally(job, capsys, batch_size):
    data = made_up(sizes=(5, 5, 5))
    data.train[:] = data.valid[:] = data.test[:] = np.array([[1], [1], [1], [1], [6]])

    def value_is_loss(task):
        weight = next(task.model.parameters())
        task.model.forward = lambda *_: SimpleNamespace(log_prob=lambda values: 0 * weight.sum() - values)
        task.predictor.batch_size = batch_size

    run(job, data=data, batch_size=batch_size, max_epochs=1, hooks=[value_is_loss])
    log = capsys.readouterr().out
    names = ("total_train_loss", "total_valid_loss", "test_loss_best_valid")
    assert [logged(log, name)[-1] for name in names] == ["2.0"] * 3


def test_the_seed_matters_and_workers_do_not(job, tmp_path):
    state = torch.get_rng_state()
    run(job, max_epochs=2, workers=0)
    assert torch.get_rng_state().equal(state)
    run(tmp_path / "workers", max_epochs=2, workers=2)
    assert_same_outcome(job, tmp_path / "workers")
    run(tmp_path / "seed", max_epochs=2, seed=1)
    assert validations(job) != validations(tmp_path / "seed")


def test_each_epoch_sees_every_row_once_in_fresh_orders(job):
    seen, orders = [], []

    def watch(task):
        loss = task.model.loss
        task.model.loss = lambda x, order: orders.append(order) or loss(x, order)

    hooks = [watch, each_step(lambda _, rows: seen.extend(rows.tolist()))]
    run(job, "image", batch_size=3, max_epochs=2, hooks=hooks)
    assert sorted(seen[:8]) == sorted(seen[8:]) == list(range(8)) and seen[:8] != seen[8:]
    assert len(torch.cat(orders[-6:]).unique(dim=0)) == 16


@pytest.mark.parametrize("step", [3, 44])  # Late in a job, losses are read some steps after the fact.
def test_a_non_finite_loss_names_its_step_and_spares_the_checkpoint(job, step):
    data = made_up()
    poison = each_step(lambda number, _: number == step and data.train.fill(math.nan))

    with pytest.raises(DeformerError, match=f"training loss is not finite at step {step}\\."):
        run(job, data=data, max_steps=50, epoch_steps=40, hooks=[poison])
    assert checkpoint(job)["progress"]["step"] == step // 40 * 40
    assert deformer.load(job).log_prob(made_up().test).isfinite().all()
    assert not (job / "results.json").exists()


def test_a_non_finite_validation_loss_ends_the_job(job):
    with pytest.raises(DeformerError, match="validation loss is not finite at step 2"):
        run(job, max_epochs=3, hooks=[validation_losses(1, math.inf)])
    assert checkpoint(job)["progress"]["step"] == 0


def test_series_without_a_hidden_cell_contribute_nothing(job, tmp_path):
    data = made_up("csdi")
    data.valid_hidden[0] = data.test_hidden[0] = False
    rest = {name: getattr(data, name)[1:] for name in ("valid", "test", "valid_hidden", "test_hidden")}
    whole = run(job, "csdi", data, max_steps=2, batch_size=1)
    without = run(tmp_path / "other", "csdi", dataclasses.replace(data, **rest), max_steps=2, batch_size=1)
    assert whole["best_valid_loss"] == pytest.approx(without["best_valid_loss"], rel=1e-5)
    for score in ("mae", "rmse", "crps", "targets"):
        assert whole["test"][score] == pytest.approx(without["test"][score], rel=1e-5)


def test_a_step_with_nothing_to_predict_does_no_harm(job):
    data = made_up("csdi")
    data.train[1::2] = np.nan
    assert math.isfinite(run(job, "csdi", data, max_steps=8, batch_size=1)["test_loss"])
    assert len(metrics(job, "train_loss")) < 8
