"""Several processes, and micro-batches: the same job as one process gives, and failures that end plainly."""

import contextlib
import errno
import json
import math
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from helpers import (
    ROOT,
    assert_same_outcome,
    best_weights,
    checkpoint,
    child_environment,
    each_step,
    files,
    made_up,
    metrics,
    run,
    same,
    write_job,
)
from ranks import LOOPBACK, TIMEOUT, launch, script, write_tuned_job
from test_scripts import SCRIPTS

import deformer
from deformer import storage
from deformer.errors import plain_errors
from deformer.training import tasks
from deformer.training.job import Job

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs fork and POSIX signals")
NO_DROPOUT = {"dropout": 0.0}
# Batches of 7 and 1 leave two processes uneven shares, and then one of them none.
UNEVEN = {"batch_size": 7, "max_steps": 3, "learning_rate": 1e-7}


def rank():
    return int(os.environ.get("RANK", 0))


def train(kind="tabular", task_type=deformer.DensityTask, hook=None, *arguments):
    """A user's copy of a script."""
    with plain_errors(), Job.from_command_line(kind) as job:
        data = made_up(kind)
        task = task_type(deformer.build_model(job.model_spec(data)), data, job.settings.train)
        if hook:
            hook(task, *arguments)
        deformer.train(job, task)


def alone(folder, work, *arguments):
    assert launch(1, folder, work, *arguments).codes == [0]


def assert_close_jobs(ours, theirs):
    """At a rate too low to move the weights, the optimiser's moments are averages of the gradients."""
    for mine, other in zip(checkpoint(ours)["optimizer"], checkpoint(theirs)["optimizer"], strict=True):
        torch.testing.assert_close(mine, other, rtol=1e-3, atol=2e-6)
    for key in ("train_loss", "valid_loss"):
        losses = [[line[key] for line in metrics(folder, key)] for folder in (ours, theirs)]
        assert losses[0] == pytest.approx(losses[1], rel=1e-4)
    found, expected = (json.loads((folder / "results.json").read_text()) for folder in (ours, theirs))
    for part in ("test", "standard_errors"):
        torch.testing.assert_close(found[part], expected[part], rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize(
    ("kind", "tuned", "count", "micro"),
    [
        ("image", None, 2, None),
        ("tabular", None, 2, 3),
        ("ardm", None, 1, 2),
        ("csdi", None, 2, None),
        ("image", {"anchored": True, "cells_per_example": 4}, 2, 2),
        ("tabular", {"bins": 4, "cells_per_example": 2}, 3, None),
        ("csdi", {"cells_per_example": 1, "attention_layers": 1}, 2, 2),
    ],
    ids=str,
)
def test_a_split_batch_gives_the_same_gradients_and_scores(job, tmp_path, kind, tuned, count, micro):
    whole, sizes = tmp_path / "whole", (8, 1, 7)  # With one validation example, a process has none.
    for folder, keys in ((whole, UNEVEN), (job, UNEVEN | {"micro_batch_size": micro})):
        write_tuned_job(folder, kind, tuned, **keys) if tuned else write_job(folder, kind, NO_DROPOUT, **keys)
    one = launch(1, whole, script, SCRIPTS[kind], kind, sizes)
    many = launch(count, job, script, SCRIPTS[kind], kind, sizes)
    assert (many.codes, many.errors) == ([0] * count, [])
    assert_close_jobs(job, whole)
    assert many.logs[1:] == [""] * (count - 1)
    assert many.logs[0].count("\n") == one.logs[0].count("\n") - (count > 1)  # It has no estimates.


def test_a_split_batch_of_a_users_table_gives_the_same(job, tmp_path):
    """Three processes share two rows of each group."""
    keys = UNEVEN | {"dataset": str(ROOT / "tests" / "stored" / "2" / "table" / "pets.csv"), "batch_size": 16}
    for folder, count in ((tmp_path / "whole", 1), (job, 3)):
        write_tuned_job(folder, "tabular", {"members": 2}, **keys)
        done = launch(count, folder, script, SCRIPTS["tabular"], "tabular")
        assert (done.codes, done.errors) == ([0] * count, [])
    assert_close_jobs(job, tmp_path / "whole")


class OwnTask(tasks.Task):
    """Knows nothing of ranks. Its count depends on the data, and one weight serves only row 0."""

    def loss(self, rows):
        x, weights = self.train_data[rows], list(self.model.parameters())
        misses = (weights[1].sum() - x[x > 0]).square()
        total = misses.sum() + (weights[0].square().sum() if 0 in rows else 0)
        return total, len(misses) if len(rows) % 2 else torch.tensor(len(misses))

    def validate(self, limit=None):
        return float(self.data.valid.sum())

    def test(self):
        return tasks.TestReport(1.0, {"examples": len(self.test_rows)}, {})


def test_a_task_that_knows_nothing_of_ranks_is_right(job, tmp_path):
    write_job(tmp_path / "whole", **UNEVEN)
    write_job(job, micro_batch_size=3, **UNEVEN)
    alone(tmp_path / "whole", train, "tabular", OwnTask)
    assert launch(2, job, train, "tabular", OwnTask).codes == [0, 0]
    assert_close_jobs(job, tmp_path / "whole")
    assert [int(state["step"]) for state in checkpoint(job)["optimizer"][1:3]] == [3, 0]


def watch(task, folder):
    """Record the examples that are scored, and a plain draw in each step."""
    score, path = task.predictor.cell_log_probs, folder / f"seen{rank()}"

    def note(*numbers):
        with path.open("a") as file:
            print(*numbers, file=file)

    task.predictor.cell_log_probs = lambda x, order: note(*x[:, 0]) or score(x, order)
    each_step(lambda *_: note(torch.rand(1, dtype=torch.float64).item()))(task)


def test_processes_share_the_scoring_and_not_their_draws(job, tmp_path):
    write_job(job, max_steps=2, micro_batch_size=1)
    assert launch(2, job, train, "tabular", deformer.DensityTask, watch, tmp_path).codes == [0, 0]
    first, second = ((tmp_path / f"seen{index}").read_text().split() for index in range(2))
    assert not set(first) & set(second)
    assert len(first + second) == 2 * 5 + 10 * 7 + 8 and len({*first, *second}) == 5 + 7 + 8


def send(task, number, target, when):
    """Signal one process, in its step `when` or in its second validation."""
    validate, calls = task.validate, []

    def validating():
        calls.append(1)
        if (rank(), when, len(calls)) == (target, "validation", 2):
            signal.raise_signal(number)
        return validate()

    each_step(lambda step, _: (rank(), step) == (target, when) and signal.raise_signal(number))(task)
    task.validate = validating


def test_a_signal_or_a_kill_in_any_one_process_changes_nothing(job, tmp_path):
    for folder in (job, tmp_path / "whole"):
        write_job(folder, max_steps=12, epoch_steps=5)
    launch(2, tmp_path / "whole", train)
    for target, when, step in [(1, "validation", 5), (1, 1, 7), (0, 1, 9)]:
        stop = launch(2, job, train, "tabular", deformer.DensityTask, send, signal.SIGTERM, target, when)
        assert (stop.codes, stop.errors) == ([128 + signal.SIGTERM] * 2, [])
        assert "Stopped by SIGTERM" in stop.logs[0] and checkpoint(job)["progress"]["step"] == step
    for target in (0, 1):
        before = files(job)
        killed = launch(2, job, train, "tabular", deformer.DensityTask, send, signal.SIGKILL, target, 1)
        assert (killed.codes[target], killed.codes[1 - target]) == (-signal.SIGKILL, 1)
        assert len(killed.errors) == 1 and "another process of this job has died" in killed.errors[0]
        assert files(job) == before
    launch(2, job, train)
    assert_same_outcome(job, tmp_path / "whole")
    before, again = files(job), launch(2, job, train)
    assert (again.codes, "This job has finished" in again.logs[0], files(job)) == ([0, 0], True, before)


def test_a_job_resumes_on_another_number_of_processes(job, tmp_path):
    keys = UNEVEN | {"batch_size": 3, "epoch_steps": 2}
    for count, steps in ((2, 2), (1, 4), (3, 6)):
        write_job(job, model=NO_DROPOUT, **keys | {"max_steps": steps})
        assert launch(count, job, train).codes == [0] * count
    write_job(tmp_path / "whole", model=NO_DROPOUT, **keys | {"max_steps": 6})
    alone(tmp_path / "whole", train)
    assert_close_jobs(job, tmp_path / "whole")
    assert json.loads((job / "results.json").read_text())["hardware"]["processes"] == 3


def unequal_clocks(task, folder):
    ticks = iter(range(10**6))
    time.perf_counter = lambda: next(ticks) * (1.0 + 9 * rank()) + 1000 * rank()
    each_step(lambda *_: torch.save(task.model.state_dict(), folder / f"weights{rank()}"))(task)


def test_processes_keep_the_leaders_time(job, tmp_path):
    write_job(job, max_minutes=0.5, schedule="linear", epoch_steps=4)
    assert launch(2, job, train, "tabular", deformer.DensityTask, unequal_clocks, tmp_path).codes == [0, 0]
    assert checkpoint(job)["progress"]["step"] > 4
    assert same(*(torch.load(tmp_path / f"weights{index}") for index in range(2)))


def spoil(task, fault):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    if fault == "disk":
        os.fsync = full
    elif fault == "loss" and rank():
        each_step(lambda *_: task.train_data.fill_(math.nan))(task)
    elif fault == "memory" and rank():
        each_step(lambda *_: torch.empty(2**60, dtype=torch.uint8))(task)
    elif fault == "data" and rank():
        task.data.test[0] += 1


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("disk", "checkpoint.pth: No space left"),
        ("loss", "not finite at step 3"),
        ("memory", "train.micro_batch_size to 1"),
        ("data", "process 1 has another job file, model or data"),
        ("checkpoint", "checkpoint.pth is damaged"),
        ("key", "did you mean train.patience"),
        ("lock", "another process is already running"),
    ],
)
def test_a_failure_in_any_process_ends_all_with_one_message(job, fault, message):
    run(job, max_steps=2)
    weights = best_weights(job)
    write_job(job, max_steps=4, **({"patiense": 1} if fault == "key" else {}))
    if fault == "checkpoint":
        os.truncate(job / "checkpoint.pth", 1000)
    with Job(job, "tabular") if fault == "lock" else contextlib.nullcontext():
        failed = launch(2, job, train, "tabular", deformer.DensityTask, spoil, fault)
    assert failed.codes == [1, 1]
    assert len(failed.errors) == 1 and failed.errors[0].startswith("error: ") and message in failed.errors[0]
    assert same(storage.read_model(job)[1], weights)


def test_a_bug_in_one_process_keeps_its_traceback(job):
    write_job(job, max_steps=4)
    failed = launch(2, job, train, "tabular", deformer.DensityTask, bug)
    assert failed.codes == [1, 1]
    assert (failed.errors[0][:9], failed.errors[-2][:17]) == ("Traceback", "ZeroDivisionError")


def bug(task):
    each_step(lambda *_: 1 / (1 - rank()))(task)


@pytest.mark.skipif(not shutil.which("nohup"), reason="needs nohup")
def test_torchrun_under_nohup_outlives_a_hangup_and_stops_on_request(job, tmp_path):
    keys = {"epoch_steps": 3, "eval_examples": 2, "patience": 0}
    write_job(job, "image", max_steps=10**9, **keys)
    log = tmp_path / "train.log"
    command = ["nohup", sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command += ["--signals-to-handle=SIGTERM,SIGINT", str(ROOT / "tests" / "ranks.py"), "job"]

    def await_two_more_epochs():
        wanted, deadline = log.read_text().count("\nepoch_time: ") + 2, time.monotonic() + TIMEOUT
        while log.read_text().count("\nepoch_time: ") < wanted:
            assert torchrun.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.05)

    with (
        log.open("w") as file,
        subprocess.Popen(
            command, env=child_environment() | LOOPBACK, stdin=subprocess.DEVNULL, stdout=file, stderr=file
        ) as torchrun,
    ):
        try:
            await_two_more_epochs()
            children = Path(f"/proc/{torchrun.pid}/task/{torchrun.pid}/children")
            for pid in [torchrun.pid, *(children.read_text().split() if children.exists() else [])]:
                os.kill(int(pid), signal.SIGHUP)
            await_two_more_epochs()
        finally:
            torchrun.terminate()
            torchrun.wait(TIMEOUT)
    text = log.read_bytes()
    assert text.count(b"\nStopped by SIGTERM") == text.count(b"\nParameters: ") == 1
    assert not any(mark in text for mark in (b"\r", b"error: ", b"note: "))
    stopped = checkpoint(job)
    write_job(tmp_path / "whole", "image", max_steps=stopped["progress"]["step"], **keys)
    assert launch(2, tmp_path / "whole", script, SCRIPTS["image"], "image").codes == [0, 0]
    assert same(stopped["weights"], checkpoint(tmp_path / "whole")["weights"])
