"""Every feature through every interface, on a small and a large made-up input.

    python benchmarks/interfaces.py [start-up table series images text translation energy]

Scripts and commands are whole processes, start-up included. A Python call starts from a file too, in a
process that has its imports behind it. Training takes a fixed number of steps, so the interfaces compare.
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import chdir, redirect_stderr
from pathlib import Path

import made_up
import numpy as np
import pandas as pd
import yaml
from process import timed

import deformer
from deformer import DEformerImputer, companions, fit_images

ROOT, STEPS = Path(__file__).resolve().parents[1], 100


def row(
    work: str, script: Sequence[object] = (), command: str = "", call: Callable[[], object] | None = None
) -> None:
    runs = (script, command and ("-m", "deformer", *command.split()))
    cells = ["{:.1f} s, {:.1f} GB".format(*timed(*words)) if words else "" for words in runs]
    start = time.perf_counter()
    if call:
        with Path(os.devnull).open("w") as nowhere, redirect_stderr(nowhere):
            call()
    cells.append(f"{time.perf_counter() - start:.2f} s" if call else "")
    print(f"| {work} | {' | '.join(cells)} |", flush=True)


def job(script: str, **train: object) -> tuple[Path, str]:
    Path("job").mkdir()
    Path("job/job.yaml").write_text(yaml.safe_dump({"train": {"max_steps": STEPS} | train}))
    return ROOT / script, "job"


def start_up(_: int) -> None:
    script = job("train_deformer.py", learning_rate="fast")
    for work, words, status in [
        ("`import torch`, the floor under all that follows", ("-c", "import torch"), 0),
        ("`deformer --help`", ("-m", "deformer", "--help"), 0),
        ("`deformer jobs`", ("-m", "deformer", "jobs"), 0),
        *(
            (f"A refused job, `{each.name}`", (each, script[1]), 1)
            for each in sorted(ROOT.glob("train_*.py"))
        ),
    ]:
        print(f"| {work} | | {min(timed(*words, status=status)[0] for _ in range(3)):.2f} s | |", flush=True)


def frames(name: str, script: str, draws: int, **reading: str) -> None:
    options = "".join(f" --{key} {value}" for key, value in reading.items())
    row(
        f"{name}: fit",
        job(script, dataset="in.csv", **reading),
        f"fit in.csv -o model --steps {STEPS}{options}",
        lambda: DEformerImputer(max_steps=STEPS, **reading).fit(pd.read_csv("in.csv")),
    )
    for verb, command, call in [
        ("impute", "in.csv -m model", lambda model: model.impute(pd.read_csv("in.csv"))),
        ("score", "model in.csv", lambda model: model.score(pd.read_csv("in.csv"))),
        ("sample", f"model -n {draws}", lambda model: model.sample(draws)),
    ]:
        row(verb, (), f"{verb} {command} -o out.csv", lambda call=call: call(deformer.load("model")))


def table(rows: int) -> None:
    made_up.table(rows, Path("in.csv"))
    frames(f"**Table, {rows:,} rows**", "train_deformer_tabular.py", rows)


def series(rows: int) -> None:
    made_up.series(rows, Path("in.csv"))
    frames(f"**Series, {rows:,} rows**", "train_deformer_csdi.py", max(rows // 500, 1), time="time")


def images(count: int) -> None:
    made_up.images(count, Path("in.npy"), Path("gaps.npy"))
    row(
        f"**{count:,} images**: fit",
        job("train_deformer.py", dataset="in.npy"),
        f"fit in.npy -o model --steps {STEPS}",
        lambda: fit_images("in.npy", steps=STEPS),
    )
    for verb, command, call in [
        ("impute", "gaps.npy -m model -o out.npy", lambda model: model.inpaint(np.load("gaps.npy"))),
        ("score", "model in.npy", lambda model: model.bits_per_dim("in.npy")),
        ("sample", f"model -n {count // 10} -o out.npy", lambda model: model.sample(count // 10)),
    ]:
        row(verb, (), f"{verb} {command}", lambda call=call: call(deformer.load("model")))
    row("figures", (), "figures model")


def text(lines: int) -> None:
    made_up.sentences(lines, Path("in.de"), Path("in.txt"))
    row(f"**Text, {lines:,} lines**: train", job("train_r_transformer.py", dataset="in.txt"))
    row("score", (), "score job in.txt", lambda: companions.load("job").score(Path("in.txt").read_text()))
    tokens = lines // 10
    row(
        "continue",
        (),
        f"continue job --prompt one -n {tokens}",
        lambda: companions.load("job").continue_text("one", n=tokens),
    )


def translation(lines: int) -> None:
    made_up.sentences(lines, Path("in.de"), Path("in.en"))
    script = job("train_seq2seq.py", dataset="in.de", targets="in.en", batch_size=32)
    row(f"**Parallel text, {lines:,} lines**: train", script)
    sources = Path("in.de").read_text(encoding="utf-8").splitlines()
    row("translate", (), "translate job in.de", lambda: companions.load("job").translate(sources))


def energy(rows: int) -> None:
    made_up.house(rows, Path("in.csv"))
    script = job("train_tab_vae.py", dataset="in.csv", appliances=["fridge", "kettle"])
    row(f"**Meter, {rows:,} rows**: train", script)
    row(
        "disaggregate",
        (),
        "disaggregate job in.csv -o out.csv",
        lambda: companions.load("job").disaggregate(pd.read_csv("in.csv")),
    )


PARTS = {
    "start-up": (start_up, [0]),
    "table": (table, [500, 50_000]),
    "series": (series, [500, 50_000]),
    "images": (images, [50, 2000]),
    "text": (text, [200, 20_000]),
    "translation": (translation, [100, 3000]),
    "energy": (energy, [10_000, 1_000_000]),
}

if __name__ == "__main__":
    os.environ["DEFORMER_EXPERIMENTS_DIR"] = "."
    print("| Work | Script | Command | Python |\n|---|--:|--:|--:|")
    for part, sizes in (PARTS[name] for name in sys.argv[1:] or PARTS):
        for size in sizes:
            with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
                part(size)
