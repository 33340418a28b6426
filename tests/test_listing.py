"""`deformer jobs`."""

import shutil
import subprocess
import sys

import pytest
from helpers import child_environment, files, run, validation_losses, write_job

from deformer.errors import DeformerError
from deformer.training.job import Job
from deformer.training.listing import listing


def test_each_state_is_listed_and_nothing_is_touched(job, tmp_path):
    results = run(job, max_epochs=2, hooks=[validation_losses(0.9, 0.5, 0.7)])
    for name in ("killed", "live", "spoilt"):
        shutil.copytree(job, tmp_path / name, ignore=shutil.ignore_patterns("results.json"))
    with (tmp_path / "killed" / "metrics.jsonl").open("a") as file:
        file.write('{"step": 9, "epoch": 2, "seconds": 3725.2, "train_loss": 1}\n{"step": 1')
    (tmp_path / "spoilt" / "results.json").write_text("{")
    write_job(tmp_path / "fresh")
    (tmp_path / "notes").mkdir()
    before = files(job)
    with Job(tmp_path / "live", "tabular"):
        rows = {name: rest for name, *rest in map(str.split, listing(None).splitlines()[1:])}
    assert list(rows) == ["fresh", "job", "killed", "live", "spoilt"]
    assert rows["fresh"] == ["new", "-", "-", "-", "-"]
    assert rows["job"][:4] == ["finished", "4", "0.5000", f"{results['test_loss']:.4f}"]
    assert rows["killed"] == ["stopped", "9", "0.5000", "-", "1:02:05"]
    assert (rows["live"][:2], rows["spoilt"][0]) == (["running", "4"], "unreadable")
    assert files(job) == before
    assert listing(job).splitlines()[1].split()[:2] == ["job", "finished"]


def test_an_empty_or_absent_folder_is_explained(tmp_path):
    assert listing(tmp_path) == f"There are no jobs in {tmp_path}."
    with pytest.raises(DeformerError, match=r"no folder .*typo"):
        listing(tmp_path / "typo")


def test_the_command_does_not_import_torch(job):
    write_job(job)
    command = [sys.executable, "-X", "importtime", "-m", "deformer", "jobs"]
    done = subprocess.run(command, env=child_environment(), capture_output=True, text=True, check=True)
    assert done.stdout.splitlines()[1].split()[:2] == ["job", "new"]
    assert " torch\n" not in done.stderr
