"""A disk that fills or refuses: one message, the last good state intact, and the same end after a repair."""

import contextlib
import os
import tempfile
from pathlib import Path

import pytest
from helpers import assert_same_outcome, best_weights, checkpoint, each_step, files, run, same, write_job

from deformer.errors import DeformerError, plain_errors

resource = pytest.importorskip("resource")
NOBODY = 65534


def test_a_write_that_runs_out_of_room_costs_nothing(job, tmp_path, capsys):
    run(job, max_steps=2)
    before, limits = files(job), resource.getrlimit(resource.RLIMIT_FSIZE)
    half = (job / "checkpoint.pth").stat().st_size // 2
    fill = each_step(lambda *_: resource.setrlimit(resource.RLIMIT_FSIZE, (half, limits[1])))
    try:
        with (
            pytest.raises(SystemExit, match=r"^error: cannot write \S*checkpoint\.pth: [\w ]+$"),
            plain_errors(),
        ):
            run(job, max_steps=6, hooks=[fill])
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert all(files(job)[name] == before[name] for name in ("checkpoint.pth", "best_params.pth"))
    assert not list(job.glob(".*.partial"))
    run(job, max_steps=6)
    run(tmp_path / "whole", max_steps=6)
    assert_same_outcome(job, tmp_path / "whole")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_names_the_log_that_it_stopped(job):
    def fill(*_):
        (job / "metrics.jsonl").unlink()
        (job / "metrics.jsonl").symlink_to("/dev/full")

    with pytest.raises(OSError, match=r"^cannot write \S*metrics\.jsonl: No space left on device$"):
        run(job, max_steps=2, hooks=[each_step(fill)])
    assert same(checkpoint(job)["weights"], best_weights(job))


@contextlib.contextmanager
def without_privilege():
    """Root may write anywhere."""
    user = os.geteuid()
    os.seteuid(user or NOBODY)
    try:
        yield
    finally:
        os.seteuid(user)


@pytest.mark.parametrize("lock_mode", [0o444, 0o666])
def test_a_read_only_folder_is_refused_before_any_training(job, lock_mode):
    with tempfile.TemporaryDirectory() as name:  # pytest's own folders are closed to other users.
        folder = Path(name)
        run(folder, max_steps=2)
        write_job(folder, max_steps=4)
        (folder / "results.json").unlink()
        (folder / ".lock").touch()
        for path in (*folder.iterdir(), folder):
            path.chmod(lock_mode if path.name == ".lock" else 0o555)
        before, no_step = files(folder), each_step(lambda *_: pytest.fail("it trained"))
        with (
            without_privilege(),
            pytest.raises(OSError, match=rf"^cannot write {name}\S*: Permission denied$"),
        ):
            run(folder, max_steps=4, hooks=[no_step])
        assert files(folder) == before


def test_a_truncated_checkpoint_says_how_to_go_on(job):
    run(job, max_steps=2)
    weights = best_weights(job)
    os.truncate(job / "checkpoint.pth", 1000)
    with pytest.raises(DeformerError, match=r"checkpoint\.pth is damaged.*delete it to go on from the best"):
        run(job, max_steps=4)
    (job / "checkpoint.pth").unlink()
    run(job, max_steps=0)
    assert same(best_weights(job), weights)


def test_damaged_results_are_named_and_can_be_made_again(job):
    loss = run(job, max_steps=2)["test_loss"]
    os.truncate(job / "results.json", 9)
    with pytest.raises(DeformerError, match=r"results\.json is damaged: delete it"):
        run(job, max_steps=2)
    (job / "results.json").unlink()
    assert run(job, max_steps=2)["test_loss"] == loss
