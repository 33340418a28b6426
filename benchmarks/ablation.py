"""What each ingredient of the tuned recipe buys: the validation score with one thing changed at a time.

python benchmarks/ablation.py mnist|power|physionet [MINUTES [VARIANT ...]]
"""

import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

import yaml

from deformer import recipes, reproduce

SHARED = {
    "tuned": {},
    "one attention layer": {"model": {"attention_layers": 1}},
    "Adam": {"train": {"optimizer": "adam", "learning_rate": 0.003}},
    "constant rate": {"train": {"schedule": "plateau", "learning_rate": 0.003}},
    "float32": {"train": {"precision": "float32"}},
}
VARIANTS = {
    "mnist": {
        "every cell": {"model": {"cells_per_example": 784}, "train": {"batch_size": 3}},
        "no lookahead": {"model": {"lookahead": 0}},
        "3 x 3 square": {"model": {"neighbours": 1}},
    },
    "power": {"every cell": {"model": {"cells_per_example": 6}}, "64 bins": {"model": {"bins": 64}}},
    "physionet": {"one member": {"model": {"members": 1}}, "one neighbour": {"model": {"neighbours": 1}}},
}
# Validation examples, and what turns the log's loss into the published score.
VALIDATION = {"mnist": (200, 784), "power": (20_000, 6), "physionet": (160, 1)}


def main(name: str, minutes: float, chosen: list[str]) -> None:
    variants, (examples, cells) = SHARED | VARIANTS[name], VALIDATION[name]
    print("| Variant | Validation score | Steps |\n|---|--:|--:|")
    for variant in chosen or variants:
        job = recipes.job_for(recipes.BENCHMARKS[name], "tuned", minutes, reproduce.device_speed(), True)
        # The test split plays no part in this comparison, so the job scores two examples of it.
        job["train"] |= {"eval_examples": 2, "valid_examples": examples, "epoch_steps": 10**6}
        for section, keys in variants[variant].items():
            job[section] |= keys
        with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
            Path(folder, "job.yaml").write_text(yaml.safe_dump(job))
            results = reproduce.run(name, Path(folder))
        print(f"| {variant} | {cells * results['best_valid_loss']:.4g} | {results['steps']} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]) if sys.argv[2:] else 0.5, sys.argv[3:])
