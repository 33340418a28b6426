"""Tiny jobs on made-up data, run in process."""

import json
import os
from pathlib import Path

import numpy as np
import torch
import yaml

import deformer
from deformer.datasets import Dataset
from deformer.training.job import Job

ROOT = Path(__file__).parents[1]
KINDS = ("image", "tabular", "ardm", "csdi")
DATASETS = {"image": "mnist", "tabular": "power", "ardm": "power", "csdi": "physionet"}
TINY = {"mlp_layers": [8, 8], "nhead": 2, "dim_feedforward": 8, "num_layers": 1, "dropout": 0.1}


def made_up(kind="tabular", shape=None, sizes=(8, 5, 7)):
    random = np.random.RandomState(0)
    if kind == "image":
        splits = [(random.rand(n, *(shape or (3, 3))) < 0.3).astype(np.uint8) for n in sizes]
        return Dataset("mnist", *splits, levels=2)
    if kind != "csdi":
        splits = [random.randn(n, *(shape or (4,))).astype(np.float32) for n in sizes]
        return Dataset("power", *splits, columns=tuple("abcdefgh"[: splits[0].shape[1]]))
    splits = [random.randn(n, *(shape or (48, 2))).astype(np.float32) for n in sizes]
    for x in splits:
        x[random.rand(*x.shape) < 1 - 20 / x[0].size] = np.nan
    valid, test = (~np.isnan(x) & (random.rand(*x.shape) < 0.3) for x in splits[1:])
    protocol = {"fold": 0, "missing_ratio": 0.1, "train_size": sizes[0]}
    return Dataset("physionet", *splits, protocol=protocol, valid_hidden=valid, test_hidden=test)


def write_job(folder, kind="tabular", model=None, **train):
    """With `made_up` data, an epoch of this job is two steps."""
    sizes = {"image": {}, "csdi": {"idx_embed_dim": 3}}.get(kind, {"idx_embed_dim": 3, "mix_comps": 2})
    defaults = {"dataset": DATASETS[kind], "batch_size": 4, "learning_rate": 0.01, "precision": "float32"}
    folder.mkdir(exist_ok=True)
    text = yaml.safe_dump({"train": defaults | train, "model": TINY | sizes | (model or {})})
    path = folder / f"{folder.name}.yaml"
    if not path.exists() or path.read_text() != text:
        path.write_text(text)
    return path


def run(folder, kind="tabular", data=None, model=None, hooks=(), **train):
    """Do what the scripts do. Each hook may alter the task before training starts."""
    write_job(folder, kind, model, **train)
    data = data or made_up(kind)
    with Job(folder, kind) as job:
        built = deformer.build_model(job.model_spec(data), job.settings.train.seed)
        task_type = deformer.SeriesTask if kind == "csdi" else deformer.DensityTask
        task = task_type(built, data, job.settings.train)
        for hook in hooks:
            hook(task)
        return deformer.train(job, task)


def validation_losses(*losses):
    """A hook that dictates the validation losses. The last one repeats."""
    left = list(losses)

    def validate(limit=None):
        return left.pop(0) if limit is None and len(left) > 1 else left[0]

    return lambda task: setattr(task, "validate", validate)


def each_step(action):
    """A hook that calls `action(number, rows)` in each step of this run, counting from 1."""

    def hook(task):
        loss, steps = task.loss, 0
        task.model.eval()  # Until an epoch begins: the estimate of its duration computes losses too.

        def watched(rows):
            nonlocal steps
            if task.model.training:
                steps += 1
                action(steps, rows)
            return loss(rows)

        task.loss = watched

    return hook


def checkpoint(folder):
    return torch.load(folder / "checkpoint.pth")


def best_weights(folder):
    return torch.load(folder / "best_params.pth")


def same(a, b):
    return a.keys() == b.keys() and all(a[name].equal(b[name]) for name in a)


def metrics(folder, key):
    lines = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [line for line in lines if key in line]


def validations(folder):
    return [(m["step"], m["epoch"], m["valid_loss"], m["rate"]) for m in metrics(folder, "valid_loss")]


def assert_same_outcome(a, b):
    assert same(checkpoint(a)["weights"], checkpoint(b)["weights"])
    assert same(best_weights(a), best_weights(b))
    assert validations(a) == validations(b)
    assert len({json.loads((f / "results.json").read_text())["test_loss"] for f in (a, b)}) == 1


def files(folder):
    return {p.name: (p.read_bytes(), p.stat().st_mtime_ns) for p in folder.iterdir() if p.name != ".lock"}


def as_original(folder, kind="tabular", rate=0.01):
    """Fill the folder as the original would have, and return the weights."""
    write_job(folder, kind)
    model = deformer.build_model(Job(folder, kind).model_spec(made_up(kind)), seed=7)
    adam = torch.optim.Adam(model.parameters(), rate)
    sum(parameter.square().sum() for parameter in model.parameters()).backward()
    adam.step()
    weights = dict(model.state_dict())
    if kind == "csdi":
        torch.save(weights, folder / "csdi_best_params.pth")
        return weights
    mask = torch.nn.Transformer.generate_square_subsequent_mask(model.n_cells * model.tokens_per_cell)
    torch.save({"mask": mask} | weights, folder / "best_params.pth")
    torch.save(adam.state_dict(), folder / "optimizer.pth")
    return weights


def child_environment():
    path = os.pathsep.join([str(ROOT), str(ROOT / "tests")])
    return os.environ | {"PYTHONPATH": path, "OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""}
