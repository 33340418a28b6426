"""What the commands do with a benchmark's model."""

import codecs
import csv
import math
import sys
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from deformer import storage
from deformer.datasets import POWER_COLUMNS
from deformer.errors import DeformerError, tell
from deformer.files import atomic_write, check_has_folder, check_not_input, experiments_dir
from deformer.inference import Predictor
from deformer.metrics import likelihood_scores, nll_by_example, series_scores
from deformer.settings import ModelSpec
from deformer.training.base_task import eval_subset
from deformer.training.job import Job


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
    rows = eval_subset(len(data.test), examples or settings.eval_examples)
    x, reason = data.test[rows], "--examples" if examples else "the job's eval_examples; see --examples"
    count = f"all {len(x)}" if len(x) == len(data.test) else f"{len(x)} of {len(data.test)}"
    subset = "" if len(x) == len(data.test) else f", a seeded random subset ({reason})"
    tell(f"Scoring {count} test examples of {data.name}{subset}.")
    if data.test_hidden is None:
        scores, errors = likelihood_scores(predictor.log_probs_by_order(x, settings.ensemble_orders))
        facts = {"ensemble_orders": scores["ensemble_orders"]}
    else:
        hidden = data.test_hidden[rows]
        if not hidden.any():
            raise DeformerError("none of these series has a hidden cell: raise --examples")
        scores, errors = series_scores(predictor.quantiles(x, hidden), x, hidden)
        facts = {"fold": settings.fold, "missing_ratio": settings.missing_ratio}
    facts = {"dataset": data.name, "examples": len(x), "test_size": len(data.test)} | facts
    return [
        {"score": name, "value": f"{scores[name]:.4f}", "standard_error": f"{error:.4f}"} | facts
        for name, error in errors.items()
    ]


def sample(predictor: Predictor, n: int, given: Path | None, out: Path | None, seed: int) -> None:
    known = read_examples(given) if given else None
    check_output(out, (".csv", ".npy"), given)
    write_draws(draw(predictor, n, known, seed), predictor.spec, n, out)


def draw(predictor: Predictor, n: int, known: np.ndarray | None, seed: int | None) -> np.ndarray:
    """`n` examples, or `n` completions of each known one, the first one's first."""
    spec = predictor.spec
    if known is None:
        x = predictor.sample(n, seed=seed).numpy()
    else:
        x = predictor.impute(known, draws=n, seed=seed).numpy()
        x = x.reshape(n, -1, *spec.shape).swapaxes(0, 1).reshape(-1, *spec.shape)
    return x.round().astype(np.min_scalar_type(spec.levels - 1)) if spec.levels else x


def write_draws(x: np.ndarray, spec: ModelSpec, n: int, out: Path | None) -> None:
    if out and out.suffix.lower() == ".npy":
        with atomic_write(out) as file:
            np.save(file, x)
    elif out and out.suffix.lower() == ".png":
        from deformer.figures import grid, to_pixels, write_png

        write_png(out, grid(to_pixels(x, spec), n if len(x) > n else min(n, 10)))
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
    try:
        # A memory map cannot unpickle, and checks the header against the file's size before allocating.
        x = np.lib.format.open_memmap(path, mode="r")
    except ValueError:
        raise DeformerError(f"{path} is not a whole .npy array of numbers; nothing in it was run") from None
    if x.dtype.kind not in "biuf":
        raise DeformerError(f"{path} must hold real numbers, not {x.dtype}")
    if not x.size:
        raise DeformerError(f"{path} holds no examples")
    return np.array(x, dtype=np.float32 if x.itemsize <= 4 else np.float64)


def as_text(name: str) -> str:
    """The apostrophe keeps a spreadsheet from running a name as a formula."""
    return "'" * name.lstrip().startswith(("=", "+", "-", "@")) + name


def write_table(out: Path | None, header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    """Write CSV to `out`, or to standard output."""
    with atomic_write(out) if out else nullcontext(sys.stdout.buffer) as file:
        writer = csv.writer(codecs.getwriter("utf-8")(file, "backslashreplace"), lineterminator="\n")
        writer.writerow(map(as_text, header))
        writer.writerows(rows)
        file.flush()


def check_output(out: Path | None, suffixes: tuple[str, ...], source: Path | None) -> None:
    """Before the work, which can take hours. None of a job's own files has one of these suffixes."""
    if out is None:
        return
    check_not_input(out, source)
    if out.is_dir() or out.suffix.lower() not in suffixes:
        raise DeformerError(f"{out}: -o must name a {' or '.join(suffixes)} file")
    check_has_folder(out)
