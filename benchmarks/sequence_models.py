"""The R-Transformer beside a plain Transformer, an LSTM and a TCN: one recipe, and the same time for each.

python benchmarks/sequence_models.py NAME [MINUTES]
"""

import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

from deformer import recipes
from deformer.companions.sequences.job import JOB
from deformer.training.loop import train

# A TCN needs more levels to see as far back as the others.
MODELS = {"r_transformer": {}, "transformer": {}, "lstm": {}, "tcn": {"n_level": 5}}


def main(name: str, minutes: float) -> None:
    print("| Architecture | Parameters | Steps | Test NLL |\n|---|--:|--:|--:|")
    for architecture, keys in MODELS.items():
        content = recipes.read(f"tuned/{name}")
        content["train"] |= {"max_minutes": minutes, "epoch_steps": 10**6}
        content["model"] |= {"architecture": architecture} | keys
        with (
            tempfile.TemporaryDirectory() as folder,
            JOB.create(Path(folder), content) as job,
            redirect_stdout(sys.stderr),
        ):
            data = job.load_data()
            results = train(job, job.task(job.build_model(data), data))
        cells = f"{results['parameters']:,} | {results['steps']:,} | {results['test']['nll']:.3f}"
        print(f"| `{architecture}` | {cells} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1], float(sys.argv[2]) if sys.argv[2:] else 1)
