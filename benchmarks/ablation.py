"""What each ingredient of the tuned recipe buys on MNIST: validation NLL with one thing changed at a time.

python benchmarks/ablation.py [MINUTES [VARIANT ...]]
"""

import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

import yaml

from deformer import recipes, reproduce

VARIANTS = {
    "tuned": {},
    "every cell": {"model": {"cells_per_example": 784}, "train": {"batch_size": 3}},
    "no lookahead": {"model": {"lookahead": 0}},
    "3 x 3 square": {"model": {"neighbours": 1}},
    "one attention layer": {"model": {"attention_layers": 1}},
    "Adam": {"train": {"optimizer": "adam", "learning_rate": 0.003}},
    "constant rate": {"train": {"schedule": "plateau", "learning_rate": 0.003}},
    "float32": {"train": {"precision": "float32"}},
}


def main(minutes: float, names: list[str]) -> None:
    print("| Variant | Validation NLL | Steps |\n|---|--:|--:|")
    for name in names:
        job = recipes.job_for(recipes.BENCHMARKS["mnist"], "tuned", minutes, reproduce.device_speed(), True)
        # The test split plays no part in this comparison, so the job scores one image of it.
        job["train"] |= {"eval_examples": 1, "valid_examples": 200, "epoch_steps": 10**6}
        for section, keys in VARIANTS[name].items():
            job[section] |= keys
        with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
            Path(folder, "job.yaml").write_text(yaml.safe_dump(job))
            results = reproduce.run("mnist", Path(folder))
        print(f"| {name} | {784 * results['best_valid_loss']:.1f} | {results['steps']} |", flush=True)


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 1, sys.argv[2:] or list(VARIANTS))
