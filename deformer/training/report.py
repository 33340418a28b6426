"""What a job tells its user: log lines, and the facts that go with its results."""

import platform
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import metadata
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import torch
from tqdm import tqdm

_LOG: ContextVar[TextIO | None] = ContextVar("log", default=None)


@contextmanager
def logging_to(file: TextIO) -> Iterator[None]:
    """Keep a job's log off standard output, in this thread alone."""
    token = _LOG.set(file)
    try:
        yield
    finally:
        _LOG.reset(token)


def say(line: object = "") -> None:
    """Print above the progress bar, and flush, so that a redirected log grows line by line."""
    file = _LOG.get() or sys.stdout
    tqdm.write(str(line), file)
    file.flush()


def duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 1.5 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{seconds:.1f} seconds"


def hardware(device: torch.device) -> dict[str, Any]:
    if device.type == "cuda":
        return {"device": "cuda", "name": torch.cuda.get_device_name(device)}
    cpuinfo = Path("/proc/cpuinfo")  # On Linux, platform.processor() gives only the architecture.
    name = re.search(r"model name\s*: (.*)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return {
        "device": "cpu",
        "name": name[1] if name else platform.processor(),
        "threads": torch.get_num_threads(),
    }


def versions() -> dict[str, str]:
    found = {"python": platform.python_version(), "torch": str(torch.__version__), "numpy": np.__version__}
    # The scripts also run from a checkout that was never installed.
    return found | {
        "deformer": next((d.version for d in metadata.distributions(name="deformer")), "checkout")
    }


def plus_minus(error: float | None) -> str:
    return "" if error is None else f" +/- {error:.4f}"


def say_scores(results: dict[str, Any]) -> None:
    say(f"test_loss_best_valid: {results['test_loss']}")
    for name, error in results["standard_errors"].items():
        say(f"test {name}: {results['test'][name]:.4f}{plus_minus(error)}")
    if not results["best_step"]:
        say(
            f"The job took {results['steps']} steps, and the best weights are still those that it began with."
        )
    if results["protocol"]["test_examples"] < results["protocol"]["test_size"]:
        say("These are scores on {test_examples} of {test_size} test examples.".format(**results["protocol"]))
