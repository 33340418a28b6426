"""Stopping and starting again: signals, kills, changed job files and the original's folders."""

import contextlib
import itertools
import os
import random
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
import torch
from helpers import (
    KINDS,
    as_original,
    assert_same_outcome,
    best_weights,
    checkpoint,
    child_environment,
    each_step,
    files,
    made_up,
    run,
    same,
    validation_losses,
    validations,
)
from tqdm import tqdm

import deformer
from deformer.errors import DeformerError

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")


def signal_at(step, number=signal.SIGTERM):
    return each_step(lambda n, _: n == step and signal.raise_signal(number))


@contextlib.contextmanager
def handled_by(number, handler):
    previous = signal.signal(number, handler)
    try:
        yield
    finally:
        signal.signal(number, previous)


@pytest.mark.parametrize("kind", KINDS)
def test_a_signal_in_mid_epoch_changes_nothing(job, tmp_path, kind):
    settings = {"max_epochs": 3, "precision": "auto"}
    run(tmp_path / "whole", kind, **settings)
    with pytest.raises(SystemExit) as stop:
        run(job, kind, hooks=[signal_at(3)], **settings)
    assert (stop.value.code, checkpoint(job)["progress"]["step"]) == (128 + signal.SIGTERM, 3)
    assert not (job / "results.json").exists()
    run(job, kind, **settings)
    assert_same_outcome(job, tmp_path / "whole")


@pytest.mark.parametrize("name", ["SIGINT", "SIGHUP"])
def test_other_signals_stop_a_job_unless_they_were_ignored(job, name):
    number = signal.Signals[name]
    with handled_by(number, signal.default_int_handler):
        with pytest.raises(SystemExit) as stop:
            run(job, max_steps=4, hooks=[signal_at(1, number)])
        assert (stop.value.code, signal.getsignal(number)) == (128 + number, signal.default_int_handler)
    with handled_by(number, signal.SIG_IGN):
        assert run(job, max_steps=4, hooks=[signal_at(1, number)])["steps"] == 4


@pytest.mark.parametrize("work", ["validate", "test"])
def test_a_signal_does_not_wait_for_scoring(job, tmp_path, work):
    def interrupt(limit=None):
        if limit is None:
            signal.raise_signal(signal.SIGTERM)
            pytest.fail("scoring went on")
        return 0.0

    with pytest.raises(SystemExit):
        run(job, max_steps=2, hooks=[lambda task: setattr(task, work, interrupt)])
    run(job, max_steps=2)
    run(tmp_path / "whole", max_steps=2)
    assert_same_outcome(job, tmp_path / "whole")


def test_the_best_loss_survives_a_restart(job):
    run(job, max_epochs=2, hooks=[validation_losses(0.9, 0.5, 0.7)])
    before = files(job)["best_params.pth"]
    results = run(job, max_epochs=3, hooks=[validation_losses(0.6)])
    assert (results["best_valid_loss"], results["steps"]) == (0.5, 6)
    assert files(job)["best_params.pth"] == before


def test_the_schedule_survives_a_restart(job, tmp_path):
    losses, settings = (0.9, 0.5, 0.6, 0.7, 0.6, 0.55, 0.4), {"max_epochs": 6, "patience": 2}
    run(tmp_path / "whole", hooks=[validation_losses(*losses)], **settings)
    with pytest.raises(SystemExit):
        run(job, hooks=[validation_losses(*losses), signal_at(8)], **settings)
    run(job, hooks=[validation_losses(*losses[len(validations(job)) :])], **settings)
    assert [rate for *_, rate in validations(job)] == pytest.approx([1e-2] * 3 + [1e-3] * 2 + [1e-4] * 2)
    assert_same_outcome(job, tmp_path / "whole")


def test_a_long_epoch_is_saved_on_the_way(job):
    saved = []
    watch = each_step(lambda *_: saved.append(checkpoint(job)["progress"]["step"]))
    run(job, max_steps=3, epoch_steps=99, checkpoint_minutes=1e-12, hooks=[watch])
    assert saved == [0, 1, 2]


@pytest.mark.parametrize("imported", [False, True])
def test_a_crash_before_any_one_write_is_mended(tmp_path, job, monkeypatch, imported):
    class Crash(BaseException):
        pass

    def attempt(folder, crash_at=None):
        writes, replace = itertools.count(), Path.replace

        def crashing(*paths):
            if next(writes) == crash_at:
                raise Crash
            return replace(*paths)

        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", crashing)
            run(folder, "image", max_epochs=1)
        return next(writes)

    if imported:
        as_original(job, "image")
    for write in range(attempt(job)):
        folder = tmp_path / str(write)
        if imported:
            as_original(folder, "image")
        with pytest.raises(Crash):
            attempt(folder, write)
        attempt(folder)
        assert_same_outcome(folder, job)


def kill_repeatedly(folder, kills=20):
    """Runs in a process of its own, whose forks need not import torch again."""
    tqdm.monitor_interval = 0
    tqdm.set_lock(threading.RLock())  # The default lock would be shared with forks that die holding it.
    settings, moments = {"max_steps": 6 * kills, "patience": 15}, random.Random(0)
    run(folder.with_name("whole"), **settings)
    for _ in range(kills):
        (wait, ready), first = os.pipe(), moments.randint(1, 2)

        def step(number, _, first=first, ready=ready):
            if number == first:
                os.write(ready, b".")
            if number == 6:  # However late the kill comes, it finds the job unfinished.
                time.sleep(60)

        if not (child := os.fork()):
            try:
                run(folder, hooks=[each_step(step)], **settings)
            finally:
                os._exit(1)
        os.close(ready)
        assert os.read(wait, 1), "a restart failed"
        time.sleep(moments.uniform(0, 0.04))
        os.kill(child, signal.SIGKILL)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
    assert checkpoint(folder)["progress"]["step"] > 0
    run(folder, **settings)


def test_twenty_kills_change_nothing(job):
    command = [sys.executable, __file__, str(job)]
    done = subprocess.run(command, env=child_environment(), capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert_same_outcome(job, job.with_name("whole"))
    assert not list(job.glob(".*.partial"))


@pytest.mark.parametrize("settings", [{"max_steps": 0}, {"max_steps": 3}, {"patience": 1}], ids=str)
def test_a_finished_job_is_only_reported(job, capsys, settings):
    results, before = run(job, hooks=[validation_losses(1)], **settings), files(job)
    capsys.readouterr()
    assert run(job, **settings) == results
    assert files(job) == before
    assert f"test_loss_best_valid: {results['test_loss']}\n" in capsys.readouterr().out


def test_a_raised_budget_trains_on(job, tmp_path):
    run(job, max_epochs=1)
    run(job, max_epochs=3)
    run(tmp_path / "whole", max_epochs=3)
    assert_same_outcome(job, tmp_path / "whole")


def test_a_new_rate_is_logged_and_keeps_adams_state(job, capsys):
    run(job, max_epochs=1, patience=1, hooks=[validation_losses(1)])
    run(job, max_epochs=2, patience=1, learning_rate=0.02, hooks=[validation_losses(0)])
    assert "train.learning_rate changed from 0.01 to 0.02.\n" in capsys.readouterr().out
    assert [rate for *_, rate in validations(job)] == pytest.approx([0.01, 0.001, 0.02])
    assert checkpoint(job)["optimizer"][0]["step"] == 4


def test_a_change_to_how_the_model_trains_is_logged(job, capsys):
    run(job, max_steps=1)
    run(job, max_steps=2, model={"dropout": 0.3})
    assert "model.dropout changed from 0.1 to 0.3.\n" in capsys.readouterr().out
    run(job, max_steps=2, model={"dropout": 0.3})
    assert "changed" not in capsys.readouterr().out


def test_less_patience_cuts_the_rate_before_it_stops(job):
    run(job, max_epochs=3, patience=9, hooks=[validation_losses(1)])
    run(job, patience=1, hooks=[validation_losses(1)])
    assert validations(job)[-1][-1] == pytest.approx(1e-5)


def test_a_larger_batch_in_mid_epoch_still_gets_all_its_epochs(job):
    run(job, batch_size=1, max_steps=6)
    run(job, batch_size=4, max_epochs=2)
    assert checkpoint(job)["progress"]["data_pass"] == 2


def test_other_validation_examples_rescore_the_best_weights(job):
    run(job, max_epochs=1, hooks=[validation_losses(-99, 1)])
    tasks = []
    results = run(job, max_epochs=1, eval_examples=2, hooks=[tasks.append])
    assert (results["best_valid_loss"], results["test"]["examples"]) == (tasks[0].validate(), 2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": {"nhead": 4}}, r"model\.nhead was 2 .* now 4"),
        ({"model": {"num_layers": 2}}, r"model\.num_layers was 1 .* now 2"),
        ({"dataset": "gas"}, r"train\.dataset was power .* now gas"),
        ({"kind": "ardm"}, "kind tabular, and this script trains ardm"),
        ({"data": made_up(sizes=(9, 5, 7))}, "the data has changed"),
        ({"data": made_up(shape=(5,))}, "data of another shape"),
    ],
)
def test_a_change_that_makes_it_another_job_is_refused(job, change, message):
    run(job, max_steps=1)
    before = files(job)
    with pytest.raises(DeformerError, match=message):
        run(job, max_steps=2, **change)
    assert files(job) | {"job.yaml": None} == before | {"job.yaml": None}


def test_lost_best_weights_are_noticed_before_training(job):
    run(job, max_epochs=1, hooks=[validation_losses(1)])
    (job / "best_params.pth").unlink()
    with pytest.raises(DeformerError, match=r"best_params\.pth is gone"):
        run(job, max_epochs=2, hooks=[validation_losses(1)])
    assert checkpoint(job)["progress"]["step"] == 2


def test_the_originals_weights_do_not_mix_with_another_jobs_checkpoint(job, tmp_path):
    run(job, "image", max_steps=0)
    weights = as_original(tmp_path / "old", "image")
    (tmp_path / "old" / "best_params.pth").replace(job / "best_params.pth")
    with pytest.raises(DeformerError, match=r"delete checkpoint\.pth"):
        run(job, "image", max_steps=0)
    (job / "checkpoint.pth").unlink()
    run(job, "image", max_steps=0)
    assert same(best_weights(job), weights) and deformer.load(job).spec.imported


@pytest.mark.parametrize("kind", KINDS)
def test_the_originals_folder_is_continued_and_its_file_kept(job, capsys, kind):
    weights, before = as_original(job, kind), files(job)
    run(job, kind, max_steps=0)
    assert same(best_weights(job), weights)
    run(job, kind, max_steps=2)
    assert deformer.load(job).spec.imported
    assert "Old optimizer doesn't match." not in capsys.readouterr().out
    if kind == "csdi":
        assert files(job)["csdi_best_params.pth"] == before["csdi_best_params.pth"]
    else:
        assert files(job)["best_params.original.pth"][0] == before["best_params.pth"][0]
        assert checkpoint(job)["optimizer"][0]["step"] == 3


@pytest.mark.parametrize(("saved", "used"), [(0.01 * 0.1 * 0.1, 1e-4), (0.5, 0.01)])
def test_the_originals_cut_rate_is_kept_and_an_edited_one_wins(job, saved, used):
    as_original(job, rate=saved)
    run(job, max_steps=0)
    assert validations(job)[0][-1] == pytest.approx(used)


@pytest.mark.parametrize("fault", ["another model", "cut short", "not Adam"])
def test_an_unfit_optimizer_is_reported_and_the_weights_still_used(job, tmp_path, capsys, fault):
    weights, path = as_original(job), job / "optimizer.pth"
    if fault == "another model":
        as_original(tmp_path / "other", "ardm")
        (tmp_path / "other" / "optimizer.pth").replace(path)
    elif fault == "cut short":
        path.write_bytes(path.read_bytes()[:500])
    else:
        torch.save({"param_groups": None}, path)
    run(job, max_steps=0)
    assert "Old optimizer doesn't match." in capsys.readouterr().out.splitlines()
    assert same(best_weights(job), weights)


if __name__ == "__main__":
    kill_repeatedly(Path(sys.argv[1]))
