"""The tuned recipe against zuko's neural spline flow on POWER, which gets twice the time.

    pip install zuko; python benchmarks/flow.py [FLOW_MINUTES [OUR_MINUTES ...]]

The flow's settings are those that do best on validation rows in a tenth of its budget.
"""

import math
import sys
import tempfile
import time
from contextlib import redirect_stdout
from pathlib import Path

import torch
import zuko

from deformer import datasets, reproduce
from deformer.training.base_task import eval_subset

EXAMPLES = 50_000
# Transforms, hidden width, spline bins, batch size, rate, and what the data is divided by: zuko's splines
# act on -5 to 5 only, and standardised POWER reaches 14.
CANDIDATES = [
    (3, 128, 16, 512, 5e-3, 1),
    (3, 128, 16, 512, 5e-3, 3),
    (3, 128, 48, 512, 5e-3, 3),
    (6, 128, 16, 512, 2e-3, 3),
    (2, 256, 64, 512, 4e-3, 3),
]


def flow_nlls(data: datasets.Dataset, candidate: tuple, minutes: float) -> list[float]:
    """On the validation and the test rows, after Adam with a cosine decay."""
    transforms, width, bins, batch, rate, shrink = candidate
    torch.manual_seed(0)
    train = torch.from_numpy(data.train) / shrink
    flow = zuko.flows.NSF(6, transforms=transforms, hidden_features=(width, width), bins=bins)
    optimizer, start = torch.optim.Adam(flow.parameters(), rate, fused=True), time.perf_counter()
    while (spent := (time.perf_counter() - start) / 60 / minutes) < 1:
        optimizer.param_groups[0]["lr"] = rate * min(50 * spent, (1 + math.cos(math.pi * spent)) / 2)
        optimizer.zero_grad()
        (-flow().log_prob(train[torch.randint(len(train), (batch,))]).mean()).backward()
        torch.nn.utils.clip_grad_norm_(flow.parameters(), 5)
        optimizer.step()
    splits = [torch.from_numpy(x[eval_subset(len(x), EXAMPLES)]) / shrink for x in (data.valid, data.test)]
    with torch.no_grad():
        log_probs = [torch.cat([flow().log_prob(part) for part in x.split(2048)]) for x in splits]
    return [6 * math.log(shrink) - each.mean().item() for each in log_probs]


def main(flow_minutes: float = 10, *our_minutes: float) -> None:
    data, trials = datasets.load("power"), {}
    print("| Model | Minutes | Validation NLL | Test NLL |\n|---|--:|--:|--:|")
    for candidate in CANDIDATES:
        trials[candidate] = flow_nlls(data, candidate, flow_minutes / 10)[0]
        print(f"| flow {candidate} | {flow_minutes / 10:g} | {trials[candidate]:.3f} | |", flush=True)
    best = min(trials, key=trials.get)
    valid, test = flow_nlls(data, best, flow_minutes)
    print(f"| flow {best} | {flow_minutes:g} | {valid:.3f} | {test:.3f} |", flush=True)
    for minutes in our_minutes or [flow_minutes / 2]:
        with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
            keys = {"eval_examples": EXAMPLES, "valid_examples": EXAMPLES, "epoch_steps": 10**9}
            results = reproduce.run(
                "power", reproduce.write_job("power", "tuned", minutes, keys, Path(folder))
            )
        valid, test = 6 * results["best_valid_loss"], results["test"]["nll"]
        print(f"| tuned recipe | {minutes:g} | {valid:.3f} | {test:.3f} |", flush=True)


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
