"""Time the four scripts at paper size against `plain.py`, each in its own process, on an idle machine.

    python benchmarks/paper_speed.py [image tabular ardm csdi sampling]

The scripts run the original's job files, with only `max_steps` and `eval_examples` added. Their peak
memory is that of the whole job, checkpoints and test included.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from importlib import resources
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[1]
WARM_UP, SAMPLES = 2, 50
# Script, job file and timed steps. Patients differ in size, so they need more steps for a fair mean.
JOBS = {
    "image": ("train_deformer.py", "mnist", 12),
    "tabular": ("train_deformer_tabular.py", "power", 8),
    "ardm": ("train_deformer_tabular_ardm.py", "power", 12),
    "csdi": ("train_deformer_csdi.py", "physionet", 60),
}


def run(*arguments: object) -> tuple[str, float]:
    """A Python process's output, and its peak memory in MB."""
    process = subprocess.Popen(
        [sys.executable, *map(str, arguments)], stdout=subprocess.PIPE, text=True, cwd=ROOT
    )
    assert process.stdout is not None
    output = process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments} failed")
    return output, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def train(kind: str, experiments: Path) -> tuple[float, float]:
    script, recipe, steps = JOBS[kind]
    job = yaml.safe_load(resources.files("deformer").joinpath(f"recipes/paper/{recipe}.yaml").read_text())
    job["train"] |= {"max_steps": WARM_UP + steps, "eval_examples": 1}
    (experiments / kind).mkdir()
    (experiments / kind / f"{kind}.yaml").write_text(yaml.safe_dump(job))
    _, memory = run(script, experiments / kind)
    lines = map(json.loads, (experiments / kind / "metrics.jsonl").read_text().splitlines())
    seconds = {line["step"]: line["seconds"] for line in lines if "train_loss" in line}
    return (seconds[WARM_UP + steps] - seconds[WARM_UP]) / steps, memory


def main(chosen: list[str]) -> None:
    print("| Work | Plain, s | deformer, s | Ratio | Plain, MB | deformer, MB |\n|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        for kind in (kind for kind in JOBS if kind in chosen or (kind == "image" and "sampling" in chosen)):
            output, plain_memory = run("benchmarks/plain.py", kind, JOBS[kind][2])
            plain, (ours, memory) = float(output), train(kind, Path(scratch))
            times = f"{plain:.3f} | {ours:.3f} | {plain / ours:.2f}"
            print(f"| {kind}, a step | {times} | {plain_memory:.0f} | {memory:.0f} |", flush=True)
        if "sampling" in chosen:
            plain = 784 * float(run("benchmarks/plain.py", "pass", 5)[0])
            start = time.perf_counter()
            _, memory = run(
                "-m", "deformer", "sample", f"{scratch}/image", "-n", SAMPLES, "-o", f"{scratch}/x.npy"
            )
            ours = (time.perf_counter() - start) / SAMPLES
            print(f"| sampling, an image | {plain:.0f} | {ours:.2f} | {plain / ours:.0f} | | {memory:.0f} |")
        print(json.loads(next(Path(scratch).glob("*/results.json")).read_text())["hardware"])


if __name__ == "__main__":
    main(sys.argv[1:] or [*JOBS, "sampling"])
