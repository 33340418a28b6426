"""Saved models: they describe themselves, load anywhere, and are refused plainly when damaged."""

import json
import shutil

import pytest
import torch
from helpers import KINDS, as_original, best_weights, made_up, run, same

import deformer
from deformer.errors import DeformerError
from deformer.files import atomic_write
from deformer.schema import FORMAT_VERSION


@pytest.mark.parametrize("kind", KINDS)
def test_two_files_make_a_model(job, tmp_path, kind):
    run(job, kind, max_steps=1)
    (copy := tmp_path / "copy").mkdir()
    for name in ("model.json", "best_params.pth"):
        shutil.copy(job / name, copy)
    loaded = deformer.load(copy)
    assert (loaded.spec.kind, loaded.spec.shape, loaded.spec.imported) == (kind, made_up(kind).shape, False)
    assert same(loaded.model.state_dict(), best_weights(job))
    assert "mask" not in best_weights(job)


@pytest.mark.parametrize("kind", KINDS)
def test_the_originals_weights_give_their_kind_away(job, kind):
    weights = as_original(job, kind)
    loaded = deformer.load(job)
    assert (loaded.spec.kind, loaded.spec.shape, loaded.spec.imported) == (kind, made_up(kind).shape, True)
    assert same(loaded.model.state_dict(), weights)


def test_weights_saved_on_a_gpu_load_without_one(job, monkeypatch):
    run(job, max_steps=1)
    expected, weights = deformer.load(job).log_prob(made_up().test), best_weights(job)
    with monkeypatch.context() as patch:
        patch.setattr(torch.serialization, "location_tag", lambda _: "cuda:0")
        torch.save(weights, job / "best_params.pth")
    with pytest.raises(RuntimeError, match="CUDA"):
        best_weights(job)
    assert deformer.load(job).log_prob(made_up().test).equal(expected)


@pytest.mark.parametrize("name", ["best_params.pth", "checkpoint.pth", "model.json"])
@pytest.mark.parametrize("damage", [lambda b: b"", lambda b: b[: len(b) // 2], lambda b: b"<html>" * 99])
def test_a_damaged_file_is_named_and_left_alone(job, name, damage):
    run(job, max_steps=0)
    (job / name).write_bytes(damaged := damage((job / name).read_bytes()))
    with pytest.raises(DeformerError, match=f"{name} is damaged"):
        run(job, max_steps=1)
    assert (job / name).read_bytes() == damaged


@pytest.mark.parametrize("name", ["best_params.pth", "checkpoint.pth"])
def test_code_in_a_weight_file_is_not_run(job, name):
    class Touch:
        def __reduce__(self):
            return (job / "ran").touch, ()

    run(job, max_steps=0)
    torch.save({"weight": Touch()}, job / name)
    with pytest.raises(DeformerError, match=f"{name} .*nothing in it was run"):
        run(job, max_steps=1)
    assert not (job / "ran").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"epoch": 3}, "not a plain state_dict"),
        ([torch.ones(1)], "damaged"),
        ({"weight": torch.ones(1)}, "do not fit"),
    ],
)
def test_other_files_of_tensors_are_refused(job, content, message):
    run(job, max_steps=0)
    torch.save(content, job / "best_params.pth")
    with pytest.raises(DeformerError, match=message):
        deformer.load(job)


def test_a_newer_format_is_refused(job):
    run(job, max_steps=0)
    torch.save({"format_version": FORMAT_VERSION + 1}, job / "checkpoint.pth")
    with pytest.raises(DeformerError, match=r"checkpoint\.pth is not a checkpoint that this release"):
        run(job, max_steps=1)
    (job / "model.json").write_text(json.dumps({"format_version": FORMAT_VERSION + 1, "new": 1}))
    with pytest.raises(DeformerError, match=f"format version {FORMAT_VERSION + 1}.*upgrade"):
        deformer.load(job)


def test_an_empty_folder_is_not_a_model(job):
    with pytest.raises(DeformerError, match=r"has no best_params\.pth"):
        deformer.load(job)


def test_a_failed_write_keeps_the_old_file(job):
    (path := job / "file").write_text("old")
    with pytest.raises(OSError, match=r"cannot write .*file: No space"), atomic_write(path) as file:
        file.write(b"new")
        raise OSError(28, "No space left on device")
    assert [p.read_text() for p in job.iterdir()] == ["old"]


def test_new_series_weights_are_not_taken_for_the_originals(job):
    run(job, "csdi", max_steps=1)
    (job / "model.json").unlink()
    with pytest.raises(DeformerError, match=r"model\.json"):
        deformer.load(job)
