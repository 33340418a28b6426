"""What a GPU needs of a step, checked without one: no waiting for the device, and a way out of low memory."""

import contextlib
import importlib

import numpy as np
import pytest
import torch
import yaml
from helpers import ROOT, best_weights, checkpoint, each_step, made_up, run, same, write_job
from ranks import write_tuned_job
from test_series import stations
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import deformer
from deformer import heads, tuned_mixed
from deformer.datasets import Dataset
from deformer.draws import Part
from deformer.errors import DeformerError
from deformer.training import base_task, memory, table_task, tasks
from deformer.training.gradients import Gradients
from deformer.training.job import Job
from deformer.training.processes import Processes

FEW = {"cells_per_example": 2}
MODELS = [
    *((kind, None, None) for kind in ("image", "tabular", "ardm", "csdi")),
    ("image", FEW | {"attention_layers": 1}, 2),
    ("image", FEW, 17),
    ("tabular", FEW | {"bins": 4}, None),
    ("tabular", FEW | {"attention_layers": 1}, 2),
    ("csdi", {"cells_per_example": 1, "members": 2}, None),
    ("csdi", {"attention_layers": 1}, None),
    ("image", FEW | {"anchored": True}, 256),
    ("file", FEW | {"members": 2}, None),
]


def make_task(folder, kind, tuned=None, levels=None, **train):
    if from_file := kind == "file":
        kind, train["dataset"] = "tabular", str(ROOT / "tests" / "stored" / "2" / "table" / "pets.csv")
    write_tuned_job(folder, kind, tuned, **train) if tuned else write_job(
        folder, kind, {"dropout": 0}, **train
    )
    data, job = made_up(kind), Job(folder, kind)
    if from_file:
        data = deformer.load_table(job)
    if levels:
        x = np.random.RandomState(0).randint(levels, size=data.train.shape).astype(np.uint8)
        data = Dataset(data.name, x, x, x, levels=levels)
    model = deformer.build_model(job.model_spec(data))
    with torch.no_grad():  # Layers that start at zero would hide the others.
        for weight in model.parameters():
            weight += 0.1 * torch.randn(weight.shape, generator=torch.Generator().manual_seed(0))
    task = (
        deformer.TableTask if from_file else deformer.SeriesTask if kind == "csdi" else deformer.DensityTask
    )
    return task(model, data, job.settings.train)


class NoTransfers(TorchDispatchMode):
    """A copy to the device waits for it too."""

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        result = operation(*arguments, **keywords or {})
        given = torch.utils._pytree.tree_leaves([arguments, result])
        assert len({each.device for each in given if torch.is_tensor(each) and each.ndim}) < 2, operation
        return result


@pytest.mark.parametrize(("kind", "tuned", "levels"), MODELS, ids=str)
def test_a_gradient_needs_no_value_on_the_host(job, monkeypatch, kind, tuned, levels):
    """Tensors on the meta device have no values, so whatever would wait for a GPU fails."""
    importlib.import_module("torch._dynamo")  # Meta kernels load it, and it must not learn the patches below.
    monkeypatch.setattr(base_task, "default_device", lambda: torch.device("meta"))
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: contextlib.nullcontext())
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda *_: False)
    task, rows = make_task(job, kind, tuned, levels), torch.arange(4, device="meta")
    gradients = Gradients(task, Processes())
    with NoTransfers():
        assert gradients.compute(rows, 0).is_meta
    assert all(weight.grad.is_meta for weight in task.model.parameters())


def series_task(folder, **train):
    stations(30).to_csv(folder / "stations.csv", index=False)
    keys = {"dataset": "stations.csv", "time": "when", "id": "station", "precision": "float32"} | train
    (folder / "job.yaml").write_text(yaml.safe_dump({"train": keys}))
    job = Job(folder, "csdi")
    data = deformer.load_table(job)
    return deformer.TimelineTask(deformer.build_model(job.model_spec(data)), data, job.settings.train)


def test_a_gradient_of_a_users_series_needs_no_value_on_the_host(job, monkeypatch):
    importlib.import_module("torch._dynamo")
    task = series_task(job)  # Which reads values, once.
    task.model.to("meta")
    for owner in (task, task.timeline, task.holes):
        vars(owner).update(
            {name: each.to("meta") for name, each in vars(owner).items() if torch.is_tensor(each)}
        )
    task.device = torch.device("meta")
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: contextlib.nullcontext())
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda *_: False)
    with NoTransfers():
        assert Gradients(task, Processes()).compute(torch.arange(4, device="meta"), 0).is_meta


def test_a_users_series_has_the_same_gradient_in_parts(job):
    tasks = series_task(job), series_task(job, micro_batch_size=7)
    for task in tasks:
        Gradients(task, Processes()).compute(torch.arange(20), 0)
    torch.testing.assert_close(*([weight.grad for weight in task.model.parameters()] for task in tasks))


class Reads(TorchFunctionMode):
    count = 0

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        names = ("item", "tolist", "numpy", "cpu", "nonzero", "__bool__", "__int__", "__float__", "__index__")
        self.count += getattr(function, "__name__", "") in names
        return function(*arguments, **keywords or {})


@pytest.mark.parametrize("keys", [{}, {"optimizer": "muon", "micro_batch_size": 3}], ids=str)
def test_the_loop_reads_nothing_between_logged_steps(job, keys):
    reads, counts = Reads(), []
    with reads:
        run(
            job,
            max_steps=45,
            epoch_steps=99,
            hooks=[each_step(lambda *_: counts.append(reads.count))],
            **keys,
        )
    calls = len(counts) // 45
    assert counts[41 * calls] < counts[42 * calls] == counts[44 * calls]  # Step 42 is logged, and then 45.


@pytest.mark.parametrize(("kind", "tuned", "levels"), [MODELS[index] for index in (3, 6, 8, 9, 11)], ids=str)
def test_fixed_shapes_give_the_same_loss_and_gradient(job, monkeypatch, kind, tuned, levels):
    found = []
    for fixed in (False, True):
        for module in (tasks, heads, table_task, tuned_mixed):
            monkeypatch.setattr(module, "fixed_shapes", lambda _, fixed=fixed: fixed)
        task = make_task(job, kind, tuned, levels, missing_ratio=0.3)
        sums = Gradients(task, Processes()).compute(torch.arange(8), 0)
        found.append([sums.float(), *(weight.grad for weight in task.model.parameters())])
    assert found[0][0].all()
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("cells", [[1] * 500 + [0, 3], [4], [0, 1, 2, 3, 4] * 33, [0] * 33 + [2] * 33])
def test_a_deal_in_fixed_shapes_has_a_slot_for_every_token(monkeypatch, cells):
    monkeypatch.setattr(heads, "fixed_shapes", lambda _: True)
    columns, slots, room = heads.deal(torch.tensor(cells), 5)
    assert columns[slots // room].tolist() == cells
    assert len(slots.unique()) == len(cells) and columns.max() < 5


def test_a_part_has_one_generator_however_its_device_is_spelt():
    part = Part(torch.arange(4), seed=0)
    assert part.generator(torch.device("cpu")) is part.generator(torch.device("cpu", 0))


def test_data_goes_to_a_gpu_only_if_it_leaves_room(job, monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (1000, 8000))
    assert [memory.fits(torch.empty(n), torch.device("cuda")) for n in (125, 126)] == [True, False]
    monkeypatch.setattr(base_task, "default_device", lambda: torch.device("meta"))
    monkeypatch.setattr(base_task, "fits", lambda *_: False)
    task = make_task(job, "tabular")
    assert task.train_data.is_cpu and task.examples(torch.arange(3)).is_meta


def test_running_out_of_memory_names_the_key_that_mends_it(job):
    def room_for(examples):
        def allocate(_, rows):
            if len(rows) > examples:
                raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")

        return [each_step(allocate)]

    with pytest.raises(DeformerError, match=r"out of memory .* set train\.micro_batch_size to 2 or less"):
        run(job, max_steps=2, hooks=room_for(2))
    with pytest.raises(DeformerError, match="sizes under `model` must be smaller"):
        run(job, max_steps=2, micro_batch_size=1, hooks=room_for(0))
    assert run(job, max_steps=2, micro_batch_size=2, hooks=room_for(2))["steps"] == 2
    assert checkpoint(job)["progress"]["data_pass"] == 1


@pytest.fixture
def compiler(monkeypatch):
    """Choose torch.compile's backend: the real one takes a minute, and needs a C++ compiler."""
    real = torch.compile
    yield lambda backend: monkeypatch.setattr(torch, "compile", lambda f, **k: real(f, backend=backend, **k))
    torch.compiler.reset()


def test_a_compiled_job_trains_the_same_and_saves_plain_weights(job, tmp_path, compiler):
    graphs = []
    compiler(lambda graph, _: graphs.append(graph) or graph.forward)
    run(job, "ardm", max_steps=4, compile=True)
    run(tmp_path / "plain", "ardm", max_steps=4)
    assert len(graphs) == 1 and same(best_weights(job), best_weights(tmp_path / "plain"))


def test_micro_batches_share_one_graph_and_each_gets_its_own_rows(job, compiler):
    graphs = []
    compiler(lambda graph, _: graphs.append(graph) or graph.forward)
    task = make_task(job, "csdi", {"members": 1}, micro_batch_size=2, missing_ratio=0.5, compile=True)
    gradients = Gradients(task, Processes())
    counts = [gradients.compute(torch.arange(8), seed)[1] for seed in range(3)]
    assert len(graphs) == 1 and counts == [task.to_hide.sum()] * 3


def test_a_failed_compilation_names_the_key(job, compiler):
    def no_compiler(*_):
        raise RuntimeError("No working C++ compiler found")

    compiler(no_compiler)
    with pytest.raises(DeformerError, match=r"train\.compile: set it to false.*No working C\+\+ compiler"):
        run(job, max_steps=1, compile=True)
