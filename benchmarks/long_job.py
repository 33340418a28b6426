"""Train for ten minutes, and report the growth in memory and the cost of saving and logging.

    python benchmarks/long_job.py [NAME] [--recipe tuned|paper] [--minutes M]

NAME is a benchmark of `deformer reproduce`, run with its recipe's sizes and epochs. The job also saves once
a minute, ten times as often as the default. Resident memory is read from /proc, so this needs Linux.
"""

import argparse
import mmap
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import torch

from deformer import reproduce
from deformer.training import loop
from deformer.training.checkpoints import Checkpoints

PARTS = 10
spent: dict[str, list[float]] = defaultdict(list)
samples: list[tuple[float, float]] = []


def timed(owner: Any, name: str, label: str) -> None:
    work: Callable[..., Any] = getattr(owner, name)

    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        if torch.cuda.is_available():  # Or queued steps would count as saving.
            torch.cuda.synchronize()
        start = time.perf_counter()
        result = work(*arguments, **keywords)
        spent[label].append(time.perf_counter() - start)
        return result

    setattr(owner, name, wrapper)


def watch_memory() -> None:
    """Sample during training and validation, and not while the data loads or the test runs."""
    train = loop.Loop._train_until_stop

    def wrapper(self: loop.Loop) -> str:
        done, start = threading.Event(), time.perf_counter()

        def sample() -> None:
            while not done.wait(0.25):
                pages = int(Path("/proc/self/statm").read_text().split()[1])
                samples.append((time.perf_counter() - start, pages * mmap.PAGESIZE / 2**20))

        threading.Thread(target=sample, daemon=True).start()
        try:
            return train(self)
        finally:
            done.set()

    loop.Loop._train_until_stop = wrapper


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("name", nargs="?", default="mnist")
    parser.add_argument("--recipe", choices=["tuned", "paper"], default="tuned")
    parser.add_argument("--minutes", type=float, default=10.0)
    arguments = parser.parse_args()
    timed(Checkpoints, "save", "saving")
    timed(Checkpoints, "record", "logging")
    timed(loop, "say", "logging")
    watch_memory()
    keys = {"max_minutes": arguments.minutes, "max_steps": None, "checkpoint_minutes": 1, "eval_examples": 16}
    with tempfile.TemporaryDirectory(dir=".") as name:  # /tmp may be in memory, where saving costs nothing.
        folder = reproduce.write_job(arguments.name, arguments.recipe, None, keys, Path(name))
        with (folder / "train.log").open("w") as log, redirect_stdout(log):
            results = reproduce.run(arguments.name, folder)

    seconds, length = results["train_seconds"], samples[-1][0] / PARTS
    peaks = [
        max(mb for at, mb in samples if part * length < at <= (part + 1.001) * length)
        for part in range(PARTS)
    ]
    print("{steps} steps in {train_seconds:.0f} s, {parameters} parameters, {hardware}".format(**results))
    print(f"Peak resident MB in each tenth of the run: {' '.join(f'{peak:.0f}' for peak in peaks)}")
    print(f"Growth from the second tenth to the last: {peaks[-1] / peaks[1] - 1:+.1%}")
    for label, times in spent.items():
        print(f"{label.capitalize()}: {len(times)} calls, {sum(times):.2f} s, {sum(times) / seconds:.2%}")


if __name__ == "__main__":
    main()
