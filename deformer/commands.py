"""What the commands do with a benchmark's model."""

import codecs
import csv
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from deformer import storage
from deformer.datasets import POWER_COLUMNS
from deformer.errors import DeformerError, tell
from deformer.files import atomic_write, check_has_folder, check_not_input, experiments_dir, output
from deformer.inference import Predictor
from deformer.metrics import nll_by_example
from deformer.npy import open_npy
from deformer.printing import defuse
from deformer.settings import ModelSpec
from deformer.training.job import Job
from deformer.training.tasks import benchmark_task


def find_model(model: Path) -> Path:
    """A folder as it is named, or else the job of that name."""
    folders = dict.fromkeys([model.expanduser().absolute(), experiments_dir() / model])
    for folder in folders:
        if storage.weights_file(folder):
            return folder
    raise DeformerError(f"there is no saved model ({storage.WEIGHTS}) in {' or '.join(map(str, folders))}")


def score(
    folder: Path, predictor: Predictor, data: Path | None, out: Path | None, examples: int | None
) -> None:
    if data and examples:
        raise DeformerError("--examples applies to the job's test split; with DATA, every example is scored")
    x = read_examples(data) if data else None
    check_output(out, (".csv",), data)
    if x is None:
        rows = _score_test_split(Job(folder, predictor.spec.kind), predictor, examples)
        write_table(out, list(rows[0]), (row.values() for row in rows))
    else:
        nlls = nll_by_example(predictor.log_probs_by_order(x))
        write_table(out, list(nlls), np.column_stack(list(nlls.values())).astype(np.float32))


def _score_test_split(job: Job, predictor: Predictor, examples: int | None) -> list[dict[str, Any]]:
    """One row a score, each with what a reader needs to compare it with a published one."""
    data, settings = job.load_data(), job.settings.train
    keys = {"eval_examples": examples or settings.eval_examples, "valid_examples": len(data.valid)}
    settings = settings.model_copy(update=keys | {"eval_precision": "float32"})
    task = benchmark_task(predictor.model, replace(data, train=data.train[:1]), settings)  # Nothing trains.
    scored, total = len(task.test_rows), len(data.test)
    reason = "--examples" if examples else "the job's eval_examples; see --examples"
    count = f"all {total}" if scored == total else f"{scored} of {total}"
    subset = "" if scored == total else f", a seeded random subset ({reason})"
    tell(f"Scoring {count} test examples of {data.name}{subset}.")
    test = task.test()
    protocol = ("ensemble_orders",) if data.test_hidden is None else ("fold", "missing_ratio")
    facts = {"dataset": data.name, "examples": scored, "test_size": total}
    facts |= {key: getattr(settings, key) for key in protocol}
    return [
        {"score": name, "value": f"{test.scores[name]:.4f}"}
        | {"standard_error": "" if error is None else f"{error:.4f}"}
        | facts
        for name, error in test.standard_errors.items()
    ]


def sample(predictor: Predictor, n: int, given: Path | None, out: Path | None, seed: int) -> None:
    known = read_examples(given) if given else None
    check_output(out, (".csv", ".npy"), given)
    write_draws(draw(predictor, n, known, seed), predictor.spec, out)


def draw(predictor: Predictor, n: int, known: np.ndarray | None, seed: int | None) -> np.ndarray:
    """`n` examples, or `n` completions of each known one, the first one's first."""
    spec = predictor.spec
    if known is None:
        x = predictor.sample(n, seed=seed).numpy()
    else:
        x = predictor.impute(known, draws=n, seed=seed).numpy()
        x = x.reshape(n, -1, *spec.shape).swapaxes(0, 1).reshape(-1, *spec.shape)
    return x.round().astype(np.min_scalar_type(spec.levels - 1)) if spec.levels else x


def write_draws(x: np.ndarray, spec: ModelSpec, out: Path | None) -> None:
    if out and out.suffix.lower() == ".npy":
        with atomic_write(out) as file:
            np.save(file, x)
    else:
        write_table(out, column_names(spec), x.reshape(len(x), -1))


def column_names(spec: ModelSpec) -> Sequence[str]:
    # The original saves no names, but POWER is its only table of this width.
    if spec.imported and spec.shape == (len(POWER_COLUMNS),):
        return spec.columns or POWER_COLUMNS
    return spec.columns or [f"x{cell}" for cell in range(math.prod(spec.shape))]


def read_examples(path: Path) -> np.ndarray:
    if path.suffix.lower() != ".npy":
        raise DeformerError(f"{path}: examples must be in a .npy file, as numpy.save writes it")
    x = open_npy(path)
    if not x.size:
        raise DeformerError(f"{path} holds no examples")
    return np.array(x, dtype=np.float32 if x.itemsize <= 4 else np.float64)


def write_table(out: Path | None, header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    """Write CSV to `out`, or to standard output."""
    with output(out) as file:
        writer = csv.writer(codecs.getwriter("utf-8")(file, "backslashreplace"), lineterminator="\n")
        writer.writerow(map(defuse, header))
        writer.writerows(rows)


def check_output(out: Path | None, suffixes: tuple[str, ...], source: Path | None) -> None:
    """Before the work, which can take hours. None of a job's own files has one of these suffixes."""
    if out is None:
        return
    check_not_input(out, source)
    if out.is_dir() or out.suffix.lower() not in suffixes:
        raise DeformerError(f"{out}: -o must name a {' or '.join(suffixes)} file")
    check_has_folder(out)
