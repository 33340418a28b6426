"""What a job keeps in its folder, written so that a kill at any moment leaves a state to resume from.

`checkpoint.pth` alone is that state. It is written before `best_params.pth`, and holds the same weights
whenever they are the best, so a kill between the two is mended on the next start.
Of several processes, only the leader touches these files, and it hands the others what it reads.
"""

import dataclasses
import filecmp
import itertools
import json
import math
import os
import tempfile
from pathlib import Path
from typing import Any

from deformer import storage
from deformer.errors import DeformerError
from deformer.files import CHECKPOINT, METRICS, RESULTS, atomic_write, write_json, writing
from deformer.schema import FORMAT_VERSION
from deformer.trainable import Trainable
from deformer.training.base_job import BaseJob
from deformer.training.curves import Curves
from deformer.training.optimizers import Optimizer
from deformer.training.report import say
from deformer.training.schedule import MAX_CUTS, Progress

FIXED_KEYS = ("dataset", "train_prop", "missing_ratio", "fold", "optimizer")
VALIDATION_KEYS = {"eval_examples", "valid_examples", "eval_precision"}


class Checkpoints:
    def __init__(self, job: BaseJob[Any], model: Trainable, optimizer: Optimizer, data_digest: str) -> None:
        self.job, self.folder, self.model, self.optimizer = job, job.folder, model, optimizer
        self.data_digest, self.results_file = data_digest, job.folder / RESULTS
        self.processes = job.processes
        self.changed_keys: set[str] = set()

    def restore(self) -> Progress:
        """Resume, or continue from weights that came without a checkpoint, or start afresh."""
        views = self.processes.gather(
            (self.job.settings, self.model.spec.model_dump_json(), self.data_digest)
        )
        if odd := [rank for rank, view in enumerate(views) if view != views[0]]:
            raise DeformerError(
                f"process {odd[0]} has another job file, model or data than process 0: every node must "
                "see the same experiments folder, and the same data"
            )
        progress, self.changed_keys = self.processes.from_leader(lambda: (self._restore(), self.changed_keys))
        moments = [tensor for state in self.optimizer.state for tensor in state.values()]
        self.processes.copy_from_leader([*self.model.state_dict().values(), *moments])
        self.curves = Curves(self.folder, progress.step + 1)
        return progress

    def _restore(self) -> Progress:
        if (self.folder / CHECKPOINT).exists():
            progress = self._resume(self._read_checkpoint())
        else:
            progress = self._adopt_weights()
        spec_file, spec = self.folder / storage.SPEC, self.model.spec.model_dump(mode="json")
        if not spec_file.exists() or progress.validated_step < 0:
            write_json(spec_file, spec)
        if progress.best_step == progress.step and not self._best_is_current():
            if (self.folder / storage.WEIGHTS).exists():
                _keep_copy(self.folder / storage.WEIGHTS)  # It may be a user's, and not just an earlier best.
            storage.write_weights(self.folder, self.model)
        if progress.best_step >= 0 and not (self.folder / storage.WEIGHTS).exists():
            raise self._best_is_gone()
        metrics = self.folder / METRICS
        if metrics.exists() and metrics.stat().st_size > progress.metrics_bytes:
            os.truncate(metrics, progress.metrics_bytes)
        return progress

    def save(self, progress: Progress) -> None:
        if not self.processes.leads:
            return
        weights = self.model.state_dict()
        if not all(tensor.isfinite().all() for tensor in weights.values()):
            raise diverged("weights are", progress.step)
        state = {
            "format_version": FORMAT_VERSION,
            "settings": self.job.settings.train.model_dump(),
            "model_settings": self.job.settings.model.model_dump(),
            "data_digest": self.data_digest,
            "imported": self.model.spec.imported,
            "own_parts": self.model.own_parts(),
            "progress": dataclasses.asdict(progress),
            "weights": weights,
            "optimizer": self.optimizer.state,
        }
        storage.write_tensors(self.folder / CHECKPOINT, state)
        if progress.best_step == progress.step:
            storage.write_weights(self.folder, self.model)

    def load_best(self) -> None:
        self.processes.from_leader(self._load_best)
        self.processes.copy_from_leader(self.model.state_dict().values())

    def read_results(self) -> dict[str, Any] | None:
        path = self.results_file
        try:
            return self.processes.from_leader(
                lambda: json.loads(path.read_bytes()) if path.exists() else None
            )
        except ValueError:
            raise DeformerError(f"{path} is damaged: delete it, and the job will be tested again") from None

    def write_results(self, results: dict[str, Any] | None) -> None:
        """None removes them."""
        if self.processes.leads and results:
            write_json(self.results_file, results)
        elif self.processes.leads:
            # The trial file finds a read-only folder now, and not at the first save.
            with writing(self.folder), tempfile.TemporaryFile(dir=self.folder):
                self.results_file.unlink(missing_ok=True)

    def _load_best(self) -> None:
        if (path := storage.weights_file(self.folder)) is None:
            raise self._best_is_gone()
        storage.load_weights(self.model, storage.read_weights(path)[0], self.folder)

    def record(self, progress: Progress, **metrics: float) -> None:
        if not self.processes.leads:
            return
        line = {
            "step": progress.step,
            "epoch": progress.epoch,
            "seconds": round(progress.seconds, 3),
        } | metrics
        with writing(self.folder / METRICS), (self.folder / METRICS).open("a") as file:
            file.write(json.dumps(line) + "\n")
            progress.metrics_bytes = file.tell()
        with writing(self.curves.path):
            self.curves.add(progress.step, metrics)

    def _read_checkpoint(self) -> dict[str, Any]:
        try:
            return storage.read_tensors(self.folder / CHECKPOINT)
        except DeformerError as error:
            raise DeformerError(f"{error}. Restore it, or delete it to go on from the best weights") from None

    def _best_is_gone(self) -> DeformerError:
        return DeformerError(
            f"{self.folder / storage.WEIGHTS} is gone or replaced: put it back, "
            f"or delete {CHECKPOINT} to start again from what the folder holds"
        )

    def _best_is_current(self) -> bool:
        if not (self.folder / storage.WEIGHTS).exists():
            return False
        saved, current = storage.read_tensors(self.folder / storage.WEIGHTS), self.model.state_dict()
        return saved.keys() == current.keys() and all(
            saved[name].equal(current[name].cpu()) for name in saved
        )

    def _resume(self, state: dict[str, Any]) -> Progress:
        if state.get("format_version") not in range(1, FORMAT_VERSION + 1):
            raise DeformerError(f"{self.folder / CHECKPOINT} is not a checkpoint that this release can read")
        before, now = state["settings"], self.job.settings.train.model_dump()
        changes = {key: (before[key], now[key]) for key in before if before[key] != now[key]}
        for key in FIXED_KEYS:
            if key in changes:
                raise self.job.changed(f"train.{key}", *changes[key])
        if state["data_digest"] != self.data_digest:
            raise DeformerError(f"train.dataset: the data has changed since the job in {self.folder} began")
        # The best weights decide how inputs are scaled, and the checkpoint's must expect the same.
        if state["imported"] != self.model.spec.imported:
            raise self._best_is_gone()
        if state.get("own_parts", parts := self.model.own_parts()) != parts:
            before, now = (", ".join(each) or "nothing" for each in (state["own_parts"], parts))
            raise self.job.changed("what the script adds to the model", before, now)
        storage.load_weights(self.model, state["weights"], self.folder)
        self.optimizer.load(state["optimizer"])
        progress = Progress(**state["progress"])
        say(f"Resuming at step {progress.step}, in epoch {progress.epoch}.")
        for key, (old, new) in changes.items():
            say(f"train.{key} changed from {old} to {new}.")
        for key, old in state.get("model_settings", {}).items():
            if old != (new := getattr(self.job.settings.model, key)):
                say(f"model.{key} changed from {old} to {new}.")
                changes[key] = old, new
        if "learning_rate" in changes:
            progress.rate_cuts = progress.stale_epochs = 0
        self.changed_keys = set(changes)
        return progress

    def _adopt_weights(self) -> Progress:
        progress, path = Progress(), storage.weights_file(self.folder)
        if path is None:
            return progress
        self._load_best()
        kept = _keep_copy(path) if path.name == storage.WEIGHTS else path
        say(f"Continuing from the weights in {path.name}; the old file is kept as {kept.name}.")
        if (self.folder / METRICS).exists():
            _keep_copy(self.folder / METRICS)
        if (self.folder / "optimizer.pth").exists():
            self._adopt_adam(progress)
        return progress

    def _adopt_adam(self, progress: Progress) -> None:
        """Take over the original's Adam state, and its rate if that is the job's rate after some cuts."""
        try:
            saved = storage.read_tensors(self.folder / "optimizer.pth")
            (group,) = saved["param_groups"]
            old_rate = float(group["lr"])
            fits = self.optimizer.load([saved["state"][index] for index in group["params"]])
        except (ValueError, LookupError, TypeError, AttributeError):
            fits = False
        if not fits:
            say("Old optimizer doesn't match.")
            return
        rate = self.job.settings.train.learning_rate
        cuts = [n for n in range(30) if math.isclose(rate * 0.1**n, old_rate)]
        progress.rate_cuts = min(cuts[0], MAX_CUTS) if cuts else 0
        say(f"The saved learning rate is {old_rate:g}; continuing at {rate * 0.1**progress.rate_cuts:g}.")


def diverged(what: str, step: int) -> DeformerError:
    return DeformerError(
        f"the {what} not finite at step {step}. The last good checkpoint and the best weights are intact; "
        "lower train.learning_rate and run the job again"
    )


def _keep_copy(path: Path) -> Path:
    for number in itertools.count(1):
        copy = path.with_suffix(f".original{number if number > 1 else ''}{path.suffix}")
        if not copy.exists():
            with atomic_write(copy) as file:
                file.write(path.read_bytes())
        if filecmp.cmp(path, copy, shallow=False):
            break
    return copy
