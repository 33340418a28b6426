"""The encoder-decoder Transformer as users meet it: job files, parallel text, the script and the command."""

import contextlib
import gzip
import hashlib
import importlib
import json
import math
import os
import re
import runpy
import shutil
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
import yaml
from helpers import ROOT, assert_same_outcome, checkpoint, child_environment, each_step, metrics
from ranks import launch
from test_processes import assert_close_jobs

import deformer
from deformer import cli, companions, recipes
from deformer.companions.translation import texts
from deformer.companions.translation.job import TranslationJob
from deformer.companions.translation.settings import EOS, SOS
from deformer.errors import DeformerError
from deformer.training import base_task
from deformer.training.gradients import Gradients
from deformer.training.processes import Processes

STORED = ROOT / "tests" / "stored" / "4" / "seq2seq"
TINY = {"d_model": 8, "n_heads": 2, "n_layers": 1, "d_ff": 8, "max_len": 12}
SOURCES = [f"{'größer ' * (n % 3)}Zahl {n}" for n in range(24)]
TARGETS = [f"{'Bigger ' * (n % 4)}number {n}" for n in range(24)]
ORIGINAL = """
train: {batch_size: 16, epochs: 20, learning_rate: 0.001, warmup_steps: 5, SIZES}
test: {SIZES}
""".replace("SIZES", "d_model: 512, n_heads: 8, n_layers: 6, d_ff: 2048, dropout_p: 0.1, max_len: 10")


def write(path, lines):
    path.write_text("".join(f"{line}\n" for line in lines), "utf-8")
    return path


def write_job(folder, model=None, **train):
    """An epoch of this job is batches of 7, 7, 7 and 1."""
    folder.mkdir(exist_ok=True)
    for name, lines in (("a.de", SOURCES), ("a.en", TARGETS)):
        if not (folder / name).exists():
            write(folder / name, lines)
    keys = {"dataset": "a.de", "targets": "a.en", "batch_size": 7, "max_steps": 4, "precision": "float32"}
    content = {"train": keys | train, "model": TINY | (model or {})}
    (folder / f"{folder.name}.yaml").write_text(yaml.safe_dump(content))
    return TranslationJob(folder)


def task_of(job):
    data = job.load_data()
    return job.task(job.build_model(data), data)


def run(folder, model=None, hook=lambda task: None, **train):
    with write_job(folder, model, **train) as job:
        hook(task := task_of(job))
        return deformer.train(job, task)


def script():
    runpy.run_path(str(ROOT / "train_seq2seq.py"), run_name="__main__")


def train_launched():
    with TranslationJob.from_command_line() as job:
        deformer.train(job, task_of(job))


@pytest.fixture
def command(job, monkeypatch, capfd):
    def call(*arguments):
        capfd.readouterr()
        monkeypatch.setattr(sys, "argv", ["deformer", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, *capfd.readouterr()

    return call


# Job files


def test_the_originals_config_is_the_paper_recipe_on_patterns(job):
    (job / "job.yaml").write_text(ORIGINAL)
    settings = TranslationJob(job).settings
    assert settings == TranslationJob.check(recipes.read("paper/patterns"))
    assert (settings.train.adam_beta2, settings.train.adam_eps, settings.model.d_ff) == (0.98, 1e-9, 2048)


def test_the_rate_follows_the_papers_formula_step_by_step(job):
    run(job, {"recipe": "paper"}, warmup_steps=3, max_steps=6)
    rates = {line["step"] + 1: line["rate"] for line in metrics(job, "train_loss")}
    assert rates == pytest.approx({s: 8**-0.5 * min(s**-0.5, s * 3**-1.5) for s in range(2, 8)})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{train: {d_model: 8}, test: {d_model: 16}}", "test.d_model is 16, but the model is trained with 8"),
        ("{test: {beam: 2}}", "`test` may only repeat"),
        ("{train: {epochs: 1, max_epochs: 2}}", "train.epochs and train.max_epochs are the same"),
        ("{train: {d_model: wide}}", "model.d_model: should be a valid integer"),
        ("{train: {warmup_steps: 0}}", "train.warmup_steps: should be greater than 0"),
        ("{model: {n_heads: 7}}", "must divide model.d_model"),
        ("{model: {dropout: 0.1}}", "did you mean model.dropout_p"),
        ("{train: {dataset: a.de}}", "train.targets is missing"),
        ("{train: {dataset: wmt}}", "choose patterns, multi30k"),
        ("{train: {targets: a.en}}", "train.targets applies only"),
        ("{train: {dataset: a.de, targets: a.en, test_files: b.de}}", "train.test_files: .*two files"),
        ("{train: {compile: true}}", "train.compile"),
    ],
)
def test_a_wrong_job_file_is_refused_by_key(job, content, message):
    (job / "job.yaml").write_text(content)
    with pytest.raises(DeformerError, match=message):
        TranslationJob(job)


def test_a_job_file_is_checked_without_torch():
    code = "import sys, deformer.cli, train_seq2seq; train_seq2seq.TranslationJob.check({}); "
    subprocess.run(
        [sys.executable, "-c", code + "assert 'torch' not in sys.modules"],
        env=child_environment(),
        check=True,
    )


@pytest.mark.parametrize("recipe", ["paper/multi30k", "tuned/multi30k"])
def test_the_recipes_are_valid(recipe):
    assert TranslationJob.check(recipes.read(recipe)).model.recipe == recipe.partition("/")[0]


# Parallel text


@pytest.mark.parametrize(
    "saved_as",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("cp1252"),
        lambda text: gzip.compress(text.encode()),
        lambda text: text.rstrip().encode(),
        lambda text: (text.replace("\n", " \n") + "\n\n").encode(),
        lambda text: text.replace("ö", "o\u0308").encode(),
    ],
)
def test_a_file_gives_the_same_tokens_however_it_was_saved(job, saved_as):
    expected = write_job(job).load_data()
    (job / "a.de").write_bytes(saved_as((job / "a.de").read_text("utf-8")))
    assert write_job(job).load_data().digest() == expected.digest()


def test_only_a_line_end_ends_a_line_and_half_pairs_are_noted(tmp_path):
    files = (
        write(tmp_path / "a", ["x\u2028y\x0c\x85z", "", "b", "c"]),
        write(tmp_path / "b", ["1", "", " ", "3"]),
    )
    pairs, (note,) = texts.read_pairs(*files)
    assert pairs == [("x\u2028y\x0c\x85z", "1"), ("c", "3")] and "line 3" in note


@pytest.mark.parametrize(
    ("sources", "targets", "message"),
    [
        (SOURCES, TARGETS[1:], "a.de has 24 lines and .*a.en has 23"),
        (["", " "], ["a", "b"], "a.de: it is empty"),
        (["a", ""], ["", "b"], "no line with text in both"),
        (["a", "b", "A"], ["1", "2", "3"], "only 2 different lines"),
        (
            [f"{line} " * 9 for line in SOURCES],
            TARGETS,
            "every train pair of a.de is longer than model.max_len",
        ),
    ],
)
def test_unusable_files_are_refused(job, sources, targets, message):
    write(job / "a.de", sources), write(job / "a.en", targets)
    with pytest.raises(DeformerError, match=message):
        write_job(job).load_data()


def test_a_source_is_in_one_split_only():
    pairs = [(f"line {n % 50}", str(n)) for n in range(200)]
    splits = texts.hold_out(pairs, 2, "a")
    assert sorted(pair for split in splits for pair in split) == sorted(pairs) and all(splits)
    assert sum(len({source for source, _ in split}) for split in splits) == 50


def test_named_test_files_stay_out_of_the_vocabulary_and_long_pairs_are_noted(job, capsys):
    write(job / "b.de", ["Ж", "Zahl " * 20]), write(job / "b.en", ["Ж", "number"])
    data = write_job(job, test_files=["b.de", "b.en"]).load_data()
    assert (len(data.train), len(data.valid), data.test_pairs) == (23, 1, [("Ж", "Ж")])
    assert "1 of 2 test pairs are left out" in capsys.readouterr().err and "left out" in data.protocol["note"]
    write(job / "b.en", ["number", "number"])
    assert write_job(job, test_files=["b.de", "b.en"]).load_data().target == data.target


def test_multi30k_is_verified_and_found_under_either_name(job, monkeypatch):
    (folder := job.with_name("data")).mkdir()
    for split in ("train", "val", "test2016"):
        for language in ("de", "en"):
            (folder / f"{split}.{language}.gz").write_bytes(gzip.compress(f"{language}\n".encode()))
    with pytest.raises(DeformerError, match=r"train\.de\.gz: it is not the published file"):
        texts.multi30k()
    sums = tuple(hashlib.sha256(text).hexdigest() for text in (b"de\n", b"en\n"))
    monkeypatch.setattr(texts, "MULTI30K_SHA256", dict.fromkeys(texts.MULTI30K_SHA256, sums))
    assert texts.multi30k().test == [("de", "en")]


# Training


def test_an_epoch_has_every_pair_once(job):
    batches = []
    run(job, hook=each_step(lambda _, rows: batches.append(rows.tolist())))
    assert sorted(row for batch in batches for row in batch) == list(range(22))


def test_perplexity_is_unsmoothed_and_counts_the_end_but_no_padding(job):
    results = run(job, test_files=["a.de", "a.en"], label_smoothing=0.5)
    translator, losses = companions.load(job), []
    for source, target in zip(SOURCES, TARGETS, strict=True):
        given, wanted = [*translator.source.encode(source), EOS], translator.target.encode(target)
        logits = translator.model(torch.tensor([given]), torch.tensor([[SOS, *wanted]]))[0]
        losses += F.cross_entropy(logits, torch.tensor([*wanted, EOS]), reduction="none").tolist()
    assert results["test"]["perplexity"] == pytest.approx(math.exp(sum(losses) / len(losses)), rel=1e-4)


def test_resuming_is_exact(job, tmp_path):
    run(tmp_path / "whole", max_steps=8, schedule="warmup")
    run(job, max_steps=4, schedule="warmup")
    run(job, max_steps=8, schedule="warmup")
    assert_same_outcome(job, tmp_path / "whole")


def test_a_job_that_has_begun_keeps_its_data_and_its_vocabulary(job):
    run(job, max_steps=1)
    with pytest.raises(DeformerError, match=r"model\.vocabulary_size was 4000"):
        run(job, {"vocabulary_size": 30})
    write(job / "a.en", TARGETS[::-1])
    with pytest.raises(DeformerError, match="the data has changed"):
        run(job)


@pytest.mark.skipif(os.name != "posix", reason="needs fork")
def test_two_processes_equal_one(job, tmp_path):
    keys = {"learning_rate": 1e-7, "optimizer": "adam", "test_files": ["a.de", "a.en"], "batch_size": 11}
    run(tmp_path / "one", {"dropout_p": 0}, **keys)
    write_job(job, {"dropout_p": 0}, **keys)
    outcome = launch(2, job, train_launched)
    assert (outcome.codes, outcome.errors) == ([0, 0], [])
    assert_close_jobs(job, tmp_path / "one")


def test_a_step_needs_no_value_from_the_device(job, monkeypatch):
    importlib.import_module("torch._dynamo")  # Meta kernels load it, and it must not learn the patches below.
    monkeypatch.setattr(base_task, "default_device", lambda: torch.device("meta"))
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: contextlib.nullcontext())
    monkeypatch.setattr(torch, "is_autocast_enabled", lambda *_: False)
    assert Gradients(task_of(write_job(job)), Processes()).compute(torch.arange(4), 0).is_meta


def test_reproduce_learns_the_patterns_and_prints_the_examples(job, command, monkeypatch):
    smaller = recipes.read("tuned/patterns")
    smaller["train"] |= {"max_steps": 150, "batch_size": 28, "learning_rate": 0.01, "precision": "float32"}
    smaller["model"] |= {"d_model": 32, "d_ff": 32, "dropout_p": 0}
    monkeypatch.setattr(recipes, "read", lambda name: smaller if name == "tuned/patterns" else {})
    monkeypatch.setattr(texts, "PATTERN_TRAINING_PAIRS", 1400)
    code, out, _ = command("reproduce", "patterns", "-o", job)
    assert code == 0 and json.loads((job / "results.json").read_text())["test"]["exact_match"] == 1
    assert "Example 4\nInput: 3 4 3\nContinuation: 4 3 4 3 4 3 4 3\n" in out
    assert (job / "learning_curve.png").exists()


# A saved model


def test_the_stored_job_translates_the_same_and_trains_on(job, command, monkeypatch, capfd):
    expected = (STORED / "expected.txt").read_text("utf-8")
    assert command("translate", STORED, STORED / "numbers.de") == (0, expected, "")
    shutil.copytree(STORED, job, dirs_exist_ok=True)
    content = yaml.safe_load((job / "seq2seq.yaml").read_text())
    steps = content["train"]["max_steps"]
    content["train"]["max_steps"] += 1
    (job / "seq2seq.yaml").write_text(yaml.safe_dump(content))
    monkeypatch.setattr(sys, "argv", ["train_seq2seq.py", "job"])
    script()
    assert f"Resuming at step {steps}" in capfd.readouterr().out
    assert checkpoint(job)["progress"]["step"] == steps + 1


def test_output_lines_stay_aligned_with_input_lines(job, command):
    lines = ["eins zwei", "", "Ж", "drei\u2028vier", "eins zwei. " * 30, "  ", "x" * 300, "eins zwei", ""]
    code, out, notes = command("translate", STORED, write(job / "in", lines), "--beam", 2)
    found = out.split("\n")[:-1]
    assert code == 0 and len(found) == len(lines)
    assert found[0] == found[7] == "One two" and found[1] == found[5] == found[8] == ""
    assert found[4] == " ".join(["One two"] * 30)
    assert re.search("never seen .* line 3", notes) and re.search("in parts .* line 5", notes)


def test_an_unknown_kind_of_space_still_parts_words():
    source = companions.load(STORED).source
    assert source.encode("eins\u00a0zwei\u2009drei") == source.encode("eins zwei drei")


def test_scores_go_wherever_the_translations_do_not(job, command):
    source, reference = write(job / "in", ["eins zwei", "", "drei"]), write(job / "ref", ["One two", "", "x"])
    _, out, scores = command("translate", STORED, source, "--reference", reference)
    assert "exact_match: 0.5000" in scores
    assert command("translate", STORED, source, "--reference", reference, "-o", job / "out.en") == (
        0,
        scores,
        "",
    )
    assert (job / "out.en").read_text() == out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("model in -o in", "is the input"),
        ("model in --reference ref -o ref", "is the input"),
        ("model in -o model/best_params.pth", "is part of a model"),
        ("model in -o absent/out", "there is no folder"),
        ("model in --reference model/numbers.en", "in has 1 lines and"),
        ("model absent", "absent: No such file"),
        ("table in", "does not describe an encoder-decoder"),
    ],
)
def test_the_command_refuses_with_one_message(job, command, monkeypatch, arguments, message):
    monkeypatch.chdir(job)
    shutil.copytree(STORED, "model"), shutil.copytree(ROOT / "tests" / "stored" / "2" / "table", "table")
    write(job / "in", ["eins"]), write(job / "ref", ["One"])
    code, out, _ = command("translate", *arguments.split())
    assert message in code and not out and (job / "in").read_text() == "eins\n"


@pytest.mark.parametrize("damage", ["", "not base64", "AAAA"])
def test_a_damaged_vocabulary_is_named(job, damage):
    shutil.copytree(STORED, job, dirs_exist_ok=True)
    spec = json.loads((job / "model.json").read_text())
    spec["target"]["sentencepiece"] = damage
    (job / "model.json").write_text(json.dumps(spec))
    with pytest.raises(DeformerError, match=r"the vocabulary in model\.json is damaged"):
        companions.load(job)
