"""The four scripts, as users launch them."""

import contextlib
import json
import os
import runpy
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from helpers import KINDS, ROOT, best_weights, checkpoint, child_environment, made_up, same, write_job

import deformer
from deformer import datasets
from deformer.training.job import Job

GOLDEN = Path(__file__).parents[2] / "shared" / "golden"
SCRIPTS = {
    "image": "train_deformer.py",
    "tabular": "train_deformer_tabular.py",
    "ardm": "train_deformer_tabular_ardm.py",
    "csdi": "train_deformer_csdi.py",
}


@pytest.fixture
def launch(job, monkeypatch):
    """Run a script in this process. Without `data`, it must stop before it loads any."""

    def launch(kind, *arguments, data=None):
        monkeypatch.setattr(datasets, "load", lambda *_, **__: data or pytest.fail("loaded data"))
        monkeypatch.setattr(sys, "argv", [SCRIPTS[kind], *arguments])
        runpy.run_path(str(ROOT / SCRIPTS[kind]), run_name="__main__")

    return launch


@pytest.mark.parametrize("kind", KINDS)
def test_each_script_trains_its_model(job, launch, kind):
    write_job(job, kind, max_steps=2)
    launch(kind, "job", data=made_up(kind))
    names = {"job.yaml", "best_params.pth", "model.json", "checkpoint.pth", "metrics.jsonl", "results.json"}
    assert {path.name for path in job.iterdir() if "tfevents" not in path.name} - {".lock"} == names
    assert deformer.load(job).spec.kind == kind
    scores = {"mae", "rmse", "crps"} if kind == "csdi" else {"nll", "nll_ensemble"}
    assert json.loads((job / "results.json").read_text())["standard_errors"].keys() == scores


@pytest.mark.parametrize(
    ("fault", "named"),
    [({"learning_rate": "fast"}, "train.learning_rate"), ({"patiense": 3}, "train.patience")],
)
def test_a_faulty_job_ends_in_one_message_before_data_loads(job, launch, fault, named):
    write_job(job, **fault)
    with pytest.raises(SystemExit, match=f"^error: .*{named}.*$"):
        launch("tabular", "job")
    assert [path.name for path in job.iterdir()] == ["job.yaml"]


@pytest.mark.parametrize("script", sorted(ROOT.glob("train_*.py")), ids=lambda path: path.name)
def test_a_job_file_is_refused_without_importing_anything_heavy(job, script):
    (job / "job.yaml").write_text("train: {patiense: 3}")
    command = [sys.executable, "-X", "importtime", script, "job"]
    done = subprocess.run(command, env=child_environment(), capture_output=True, text=True)
    *imports, message = done.stderr.splitlines()
    assert done.returncode == 1 and "train.patiense is not a known key" in message
    assert not {line.split("|")[-1].strip() for line in imports} & {
        "torch",
        "pandas",
        "matplotlib",
        "sklearn",
    }


def test_a_missing_job_or_argument_is_explained(launch, capsys):
    with pytest.raises(SystemExit, match=r"no job file .*typo/typo\.yaml"):
        launch("image", "typo")
    with pytest.raises(SystemExit, match="2"):
        launch("image")
    assert "JOB" in capsys.readouterr().err


@pytest.mark.parametrize(("arguments", "visible"), [((), "3"), (("1",), "1")])
def test_only_the_gpu_argument_changes_the_visible_devices(job, launch, monkeypatch, arguments, visible):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3")
    write_job(job, max_steps=0)
    launch("tabular", "job", *arguments, data=made_up())
    assert os.environ["CUDA_VISIBLE_DEVICES"] == visible


def test_csdi_without_arguments_is_the_papers_job_and_can_be_edited(launch, tmp_path):
    with pytest.raises(pytest.fail.Exception, match="loaded data"):
        launch("csdi")
    settings = Job(tmp_path / "csdi", "csdi").settings
    assert (settings.train.learning_rate, settings.train.batch_size, settings.model.d_model) == (1e-5, 1, 512)
    write_job(tmp_path / "csdi", "csdi", max_steps=1)
    launch("csdi", data=made_up("csdi"))
    assert checkpoint(tmp_path / "csdi")["progress"]["step"] == 1


@pytest.mark.parametrize(
    ("name", "kind", "shape"),
    [
        ("mnist", "image", (28, 28)),
        ("power", "tabular", (6,)),
        ("power_ardm", "ardm", (6,)),
        ("csdi", "csdi", (48, 35)),
    ],
)
def test_a_folder_that_the_original_wrote_is_continued(launch, tmp_path, capsys, name, kind, shape):
    if not (GOLDEN / name).exists():
        pytest.skip("needs job folders written by the original")
    (folder := tmp_path / name).mkdir()
    for path in (GOLDEN / name).iterdir():
        shutil.copyfile(path, folder / path.name)
    source = next((GOLDEN / name).glob("*best_params.pth"))
    weights = {key: value for key, value in torch.load(source).items() if key != "mask"}
    text, data = (folder / f"{name}.yaml").read_text(), made_up(kind, shape, (2, 1, 1))
    text = text if "train: {" in text else "train: {}\n" + text

    def train(steps):
        (folder / f"{name}.yaml").write_text(text.replace("train: {", f"train: {{max_steps: {steps}, "))
        launch(kind, name, data=data)

    train(0)
    assert same(best_weights(folder), weights)
    assert list(best_weights(folder)) == list(weights)  # Adam's state goes by position.
    assert bool(checkpoint(folder)["optimizer"][0]["step"]) == (kind != "csdi")
    train(1)
    assert not same(checkpoint(folder)["weights"], weights)
    kept = source.name if kind == "csdi" else "best_params.original.pth"
    assert (folder / kept).read_bytes() == source.read_bytes()
    assert "Old optimizer doesn't match." not in capsys.readouterr().out


def test_importing_has_no_side_effects(job, tmp_path):
    code = f"""
import sys, numpy
numpy.random.seed(5)
import {", ".join(name.removesuffix(".py") for name in SCRIPTS.values())}
assert "torch" not in sys.modules
import torch
before = torch.get_rng_state()
from deformer import *
assert torch.get_rng_state().equal(before)
assert numpy.random.rand() == numpy.random.RandomState(5).rand()
"""
    done = subprocess.run([sys.executable, "-c", code], env=child_environment(), capture_output=True, cwd=job)
    assert (done.returncode, done.stdout) == (0, b""), done.stderr
    assert list(tmp_path.rglob("*")) == [job]


RECIPE = """
JOB=20210612000000
mkdir -p ${DEFORMER_EXPERIMENTS_DIR}/${JOB}
echo "train:" >> ${DEFORMER_EXPERIMENTS_DIR}/${JOB}/${JOB}.yaml
for line in "  dataset: digits" "  train_prop: 0.98" "  workers: 10" "  learning_rate: 1.0e-5" \\
    "  patience: 5" "  epoch_steps: 2" "  max_epochs: 1000000" "  eval_examples: 2" "model:" \\
    "  mlp_layers: [8, 8]" "  nhead: 2" "  dim_feedforward: 8" "  num_layers: 1" "  dropout: 0.0"; do
  echo "${line}" >> ${DEFORMER_EXPERIMENTS_DIR}/${JOB}/${JOB}.yaml
done
GPU=0
cd "${DEFORMER_PROJECT_DIR}"
nohup "${PYTHON}" train_deformer.py ${JOB} ${GPU} > ${DEFORMER_EXPERIMENTS_DIR}/${JOB}/train.log &
echo $!
wait $!
"""


@pytest.mark.skipif(not (shutil.which("bash") and shutil.which("nohup")), reason="needs bash and nohup")
def test_the_shell_recipe_outlives_a_hangup_keeps_others_out_and_stops_on_request(launch, tmp_path):
    folder = tmp_path / "20210612000000"
    environment = child_environment() | {"DEFORMER_PROJECT_DIR": str(ROOT), "PYTHON": sys.executable}
    environment.pop("PYTHONUNBUFFERED", None)
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}

    def log():
        return (folder / "train.log").read_bytes() if (folder / "train.log").exists() else b""

    def await_two_more_epochs():
        wanted, deadline = log().count(b"\nepoch_time: ") + 2, time.monotonic() + 300
        while log().count(b"\nepoch_time: ") < wanted:
            assert shell.poll() is None, shell.stderr.read()
            assert time.monotonic() < deadline
            time.sleep(0.05)

    with subprocess.Popen(["bash", "-c", RECIPE], env=environment, start_new_session=True, **pipes) as shell:
        try:
            trainer = int(shell.stdout.readline())
            await_two_more_epochs()
            os.kill(trainer, signal.SIGHUP)
            await_two_more_epochs()
            with pytest.raises(SystemExit, match="another process is already running"):
                launch("image", folder.name)
            os.kill(trainer, signal.SIGTERM)
            assert shell.wait(300) == 128 + signal.SIGTERM
        finally:
            if shell.poll() is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(shell.pid, signal.SIGKILL)
        output = log() + shell.stderr.read()
    assert b"\nStopped by SIGTERM" in output
    assert not any(mark in output for mark in (b"\r", b"\x1b", b"Traceback"))
    assert checkpoint(folder)["progress"]["epoch"] >= 4
    with Job(folder, "image") as freed:
        assert freed.settings.train.dataset == "digits"
