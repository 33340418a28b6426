"""Every fenced example in the README and the docs is taken from its page and run, at a tiny size.

bash runs a shell example with stand-ins for the project's programs, which only note their arguments. The
noted commands are then run in this process, which spares each the import of torch.
"""

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import houses
import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import ROOT, as_original, made_up, write_job
from PIL import Image
from torch.distributed.run import get_args_parser

import deformer
from deformer import cli, datasets, settings
from deformer.companions.job import CompanionJob
from deformer.companions.sequences import data as sequences
from deformer.companions.translation import texts
from deformer.companions.translation.job import TranslationJob
from deformer.errors import DeformerError

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TINY_COMPANIONS = {
    "r_transformer": {"d_model": 8, "h": 2, "n_level": 1},
    "seq2seq": {"d_model": 8, "n_heads": 2, "n_layers": 1, "d_ff": 8, "max_len": 10},
    "tab_vae": {"window": 32, "stride": 2, "levels": 2, "width": 8},
}
TINY_MODEL = {
    "mlp_layers": [8],
    "width": 8,
    "nhead": 2,
    "dim_feedforward": 8,
    "num_layers": 1,
    "mix_comps": 2,
}
NOTE = """#!/bin/sh
printf '%s\\0' "$DEFORMER_EXPERIMENTS_DIR" "$PWD" "${0##*/}" "$@" >> "$NOTES"; echo >> "$NOTES"
"""
STAND_INS = dict.fromkeys(["deformer", "python", "python3", "torchrun"], NOTE) | {
    "srun": '#!/bin/sh\nexec "$@"\n',
    "scontrol": "#!/bin/sh\necho localhost\n",
    "pytest": "#!/bin/sh\n",
}
PREAMBLE = """set -eu
make() { command make --silent --assume-old=.venv/installed BIN="$STAND_INS" "$@"; }
"""

pytestmark = pytest.mark.skipif(
    not (shutil.which("bash") and shutil.which("make")), reason="needs bash and make"
)


def examples(page):
    """A block without a language shows output."""
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)
    return [(language, code) for language, code in blocks if language]


class Reader:
    """Follows a page from top to bottom, in a home folder that is also the checkout."""

    def __init__(self, home, monkeypatch):
        self.home, self.monkeypatch = home, monkeypatch
        self.jobs = home / "deformer_experiments"
        self.names = {"deformer": deformer, "DEformerImputer": deformer.DEformerImputer, "frame": visits()}

    def follow(self, page):
        for language, code in examples(page):
            {"sh": self.shell, "bash": self.shell, "python": self.python, "yaml": self.job}[language](code)

    def shell(self, code):
        notes = self.home / "notes"
        notes.write_text("")
        variables = {"NOTES": notes, "STAND_INS": self.home / "bin", "DEFORMER_PROJECT_DIR": self.home}
        variables |= {"PATH": f"{self.home / 'bin'}{os.pathsep}{os.environ['PATH']}"}
        variables |= {"SLURM_JOB_NODELIST": "localhost", "SLURM_NNODES": "1", "SLURM_JOB_ID": "1"}
        subprocess.run(["bash", "-c", f"{PREAMBLE}{code}wait"], env=os.environ | variables, check=True)
        lines = notes.read_text().splitlines()
        assert lines, f"nothing of the project was run by {code}"
        for line in lines:
            experiments, folder, *words = line.split("\0")[:-1]
            with self.monkeypatch.context() as patch:
                patch.setenv("DEFORMER_EXPERIMENTS_DIR", experiments)
                patch.chdir(folder)
                self.run(*words)

    def run(self, program, *words):
        if program == "torchrun":
            parsed = get_args_parser().parse_args(words)
            words = parsed.training_script, *parsed.training_script_args
        self.monkeypatch.setattr(sys, "argv", ["deformer", *words] if program == "deformer" else [*words])
        if program != "deformer":
            runpy.run_path(words[0], run_name="__main__")
            return
        if words[0] == "fit":  # A page's lines are alternatives, which may name the same folder.
            shutil.rmtree(words[words.index("-o") + 1], ignore_errors=True)
        with pytest.raises(SystemExit) as stop:
            cli.main()
        assert not stop.value.code, words

    def python(self, code):
        if file := re.match(r"# (\w+\.py)\n", code):
            Path(file[1]).write_text(code)
        else:
            if '.save("model")' in code:  # Likewise.
                shutil.rmtree("model", ignore_errors=True)
            exec(code, self.names)

    def job(self, code):
        train = yaml.safe_load(code).get("train", {})
        if "targets" in train:  # Its page says where it goes, and then runs it.
            (self.jobs / "captions/captions.yaml").write_text(code)
            return
        if "appliances" in train:
            script = "train_tab_vae.py"
        elif "time" in train or "dataset" not in train:
            script = "train_deformer_csdi.py"
        else:
            script = "train_deformer.py" if Path(train["dataset"]).is_dir() else "train_deformer_tabular.py"
        shutil.rmtree(self.jobs / "example", ignore_errors=True)
        (self.jobs / "example").mkdir()
        (self.jobs / "example/example.yaml").write_text(code)
        self.run("python3", script, "example")


def visits():
    random = np.random.RandomState(0)
    frame = pd.DataFrame(
        {"patient": ["a", "b"] * 15, "day": np.arange(30) // 2, "kg": random.rand(30).round(2)}
    )
    return frame.assign(pet=random.choice(["cat", "dog"], 30), zip=random.choice([10, 20], 30)).mask(
        (np.arange(30) == 7)[:, None] & (np.arange(5) == 2)
    )


def lay_out_files(page):
    """What the examples take for granted."""
    frame, random = visits(), np.random.RandomState(0)
    labs = frame.rename(columns={"pet": "test", "kg": "result"})
    air = pd.DataFrame({"Date": "2024-01-31", "Time": [f"{hour}:00" for hour in range(24)]})
    tables = {"data": frame, "visits": frame, "labs": labs, "some": frame[["pet"]][:2]}
    tables |= {"air": air.assign(CO=[-200, *random.rand(22).round(1), None])}
    for name, table in (tables | {"new": labs if page == "series" else frame}).items():
        table.to_csv(f"{name}.csv", index=False)
    for folder in ("photos", "new"):
        Path(folder).mkdir()
        for number in range(4):
            Image.fromarray(random.randint(256, size=(3, 4), dtype=np.uint8)).save(f"{folder}/{number}.png")
    shutil.copy("new/0.png", "photo.png")
    Image.fromarray(np.eye(3, 4, dtype=bool)).save("mask.png")
    np.save("digits.npy", np.ones((2, 3, 3)))
    np.save("gaps.npy", np.where(np.eye(3), np.nan, 1))


@pytest.fixture
def reader(job, monkeypatch):
    home = job.parent
    for name, value in {"HOME": home, "DEFORMER_EXPERIMENTS_DIR": home / "deformer_experiments"}.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # An example sets it.
    monkeypatch.chdir(home)
    monkeypatch.syspath_prepend(home)
    for folder in ("bin", ".venv/bin", "deformer_experiments", "deformer/recipes/tuned"):
        (home / folder).mkdir(parents=True)
    for path in (*ROOT.glob("train_*.py"), ROOT / "Makefile", ROOT / "deformer/recipes/tuned/digits.yaml"):
        shutil.copy(path, home / path.relative_to(ROOT))
    (home / ".venv/bin/activate").touch()
    for name, text in STAND_INS.items():
        (home / "bin" / name).write_text(text)
        (home / "bin" / name).chmod(0o755)

    validated, check, load = settings.validated, CompanionJob.check.__func__, datasets.load

    def shrunk(job, model):
        """Each job is checked as it is written, and only then made small."""
        train = job.train.model_copy(update={"max_steps": 1, "eval_examples": 2, "precision": "float32"})
        return job.model_copy(update={"train": train, "model": job.model.model_copy(update=model)})

    def shrunk_companion(cls, *arguments, **keys):
        return shrunk(check(cls, *arguments, **keys), TINY_COMPANIONS[cls.kind])

    def small_benchmark(name, **_):
        kind = {"power": "tabular", "physionet": "csdi"}.get(name, "image")
        return load(name) if name == "digits" else made_up(kind)

    monkeypatch.setattr(settings, "validated", lambda *arguments: shrunk(validated(*arguments), TINY_MODEL))
    monkeypatch.setattr(CompanionJob, "check", classmethod(shrunk_companion))
    monkeypatch.setattr(datasets, "load", small_benchmark)
    yield Reader(home, monkeypatch)
    sys.modules.pop("train_mine", None)


def prepare_r_transformer(reader):
    Path("story.txt").write_text("Once upon a time\n" * 20)
    tunes = [np.eye(4, 88)] * 2
    reader.monkeypatch.setattr(sequences, "music", lambda name: sequences.from_rolls(name, *[tunes] * 3))


def prepare_seq2seq(reader):
    pairs = [(f"Hund {n}", f"dog {n}") for n in range(20)]
    (reader.jobs / "captions").mkdir()
    for name in (reader.jobs / "captions/captions", "sentences", "new", "test"):
        for language, lines in zip(("de", "en"), zip(*pairs, strict=True), strict=True):
            Path(f"{name}.{language}").write_text("\n".join(lines))
    reader.monkeypatch.setattr(texts, "multi30k", lambda: texts.Texts("multi30k", *[pairs] * 3))
    reader.monkeypatch.setattr(texts, "PATTERN_TRAINING_PAIRS", 28)
    reader.names["job"] = TranslationJob.create(reader.jobs / "JOB", {})


def prepare_tab_vae(reader):
    for folder in ("data/redd", "meters"):
        Path(folder).mkdir(parents=True)
    for number in (1, 2, 20):
        frame = houses.house(200, seed=number)
        redd = frame.drop(columns="time").assign(**{"washer dryer": 0, "microwave": 0, "dish washer": 0})
        redd.rename(columns={"mains": "main"}).to_csv(f"data/redd/redd_house{number}_0.csv")
        refit = frame.set_axis(["Time", "Aggregate", "Appliance1", "Appliance8"], axis=1)
        refit.assign(Appliance9=frame.kettle).to_csv(f"meters/CLEAN_House{number}.csv", index=False)
    frame[["time", "mains"]].to_csv("mains.csv", index=False)
    houses.write_job(reader.jobs / "JOB")


def prepare(reader, page):
    companions = {
        "r-transformer": prepare_r_transformer,
        "seq2seq": prepare_seq2seq,
        "tab-vae": prepare_tab_vae,
    }
    if page in companions:
        companions[page](reader)
        return
    lay_out_files(page)
    write_job(reader.jobs / "JOB", "image")
    if page == "commands":
        reader.run("deformer", "reproduce", "power", "-o", "power")
    elif page == "python":
        reader.run("deformer", "reproduce", "digits", "-o", "demo")
    elif page == "original":
        as_original(reader.jobs / "20210612000000", "image")


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.stem)
def test_a_pages_examples_run(reader, page):
    prepare(reader, page.stem)
    reader.follow(page)


def test_a_scripts_own_head_is_never_taken_for_a_stock_one(reader):
    script, launch, reopen = (code for _, code in examples(ROOT / "docs/python.md")[1:])
    reader.python(script)
    reader.shell(launch)
    reader.names["np"] = np
    reader.python(reopen)
    model, folder = reader.names["model"], reader.jobs / "walks"
    assert model.log_prob(model.sample(3)).isfinite().all()
    filled = model.impute([[1.0, np.nan, 0.0, 2.0]] * 2001, draws=1, seed=0)[0, :, 1]
    assert (filled < model.impute([1.0, np.nan, 0.0, 2.0])[1]).float().mean() == pytest.approx(0.5, abs=0.05)

    with pytest.raises(DeformerError, match=r"own LaplaceHead: .* edit="):
        deformer.load(folder)
    reader.run("python3", "train_mine.py", "walks")
    reader.python(script.replace("LaplaceHead", "OtherHead"))
    with pytest.raises(SystemExit, match="was LaplaceHead when this job began and is now OtherHead"):
        reader.run("python3", "train_mine.py", "walks")


def test_links_lead_to_files_and_headings():
    for page in [ROOT / "CHANGELOG.md", ROOT / "README.md", *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
            slugs = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
            assert not anchor or anchor in slugs, (page.name, file, anchor)
