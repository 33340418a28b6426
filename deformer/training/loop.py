"""The one training loop. It knows a model only through its task."""

import copy
import json
import math
import os
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from deformer.files import write_json
from deformer.inference import reseed, seeded
from deformer.precision import autocast, dtype_name
from deformer.training import report
from deformer.training.checkpoints import VALIDATION_KEYS, Checkpoints, diverged
from deformer.training.job import Job
from deformer.training.optimizers import Optimizer
from deformer.training.report import duration, say
from deformer.training.schedule import Schedule
from deformer.training.signals import Interrupted, Signals
from deformer.training.tasks import Task

PROGRESS_SECONDS = 60  # Between plain progress lines, where there is no terminal.


def train(job: Job, task: Task) -> dict[str, Any]:
    """Run a job to its end, or from where it left off. Returns what `results.json` holds.

    The task's model is left with the best weights. A termination signal saves the state and exits.
    """
    say(task.model)
    say(f"Parameters: {sum(parameter.numel() for parameter in task.model.parameters())}")
    try:
        with seeded(job.settings.train.seed, task.device), Signals() as signals:
            return Loop(job, task, signals).run()
    except Interrupted as stop:
        say(f"Stopped by {stop.signal.name}. The state is saved: run the same command to resume.")
        raise SystemExit(128 + stop.signal) from None


class Loop:
    def __init__(self, job: Job, task: Task, signals: Signals) -> None:
        self.job, self.task, self.signals, self.settings = job, task, signals, job.settings.train
        self.optimizer = Optimizer(list(task.model.parameters()), task.model.matrices(), self.settings)
        self.precision = task.model.spec.safe_precision(self.settings.precision)
        self.schedule = Schedule(self.settings, len(task.train_data))
        self.checkpoints = Checkpoints(job, task.model, self.optimizer, task.data.digest())
        self.progress = self.checkpoints.restore()
        self.clock = self.saved_at = self.reported_at = time.perf_counter()
        self.shuffled: tuple[int, Tensor] | None = None
        # Losses wait on the device, because reading one stalls a GPU.
        self.unread: list[tuple[Tensor, int]] = []

    def run(self) -> dict[str, Any]:
        progress, results_file = self.progress, self.checkpoints.results_file
        finished = progress.validated_step == progress.step and self.schedule.stop_reason(progress)
        if finished and results_file.exists() and not self.checkpoints.changed_keys:
            say(f"This job has finished: {finished}. Raise its budget to train on.")
            self.checkpoints.load_best()
            results = json.loads(results_file.read_bytes())
        else:
            # Results of earlier weights or settings must not pass for those of this run.
            results_file.unlink(missing_ok=True)
            self._announce_device()
            reason = self._train_until_stop()
            say(f"Stopped: {reason}.")
            results = self._test(reason)
            write_json(results_file, results)
        report.say_scores(results)
        return results

    def _train_until_stop(self) -> str:
        if self.checkpoints.changed_keys & VALIDATION_KEYS:
            self._rescore_best()
        try:
            while True:
                progress = self.progress
                if progress.validated_step < progress.step and (
                    not progress.epoch_step or self.schedule.stop_reason(progress)
                ):
                    self._validate()
                if reason := self.schedule.stop_reason(progress):
                    break
                self._train_epoch()
        except Interrupted:
            self._save()
            raise
        if self.checkpoints.changed_keys:
            self._save()
        return reason

    def _train_epoch(self) -> None:
        progress, epoch = self.progress, self.progress.epoch
        self.task.model.train()
        bar = tqdm(total=self.schedule.epoch_steps, initial=progress.epoch_step, leave=False, disable=None)
        with bar:
            while progress.epoch == epoch and not self.schedule.stop_reason(progress):
                self.signals.check()
                if progress.epoch_step % 1000 == 0:
                    say(progress.epoch_step)
                self._step()
                bar.update()
                if self.clock - self.reported_at > PROGRESS_SECONDS and bar.disable:
                    self.reported_at = self.clock
                    say(f"progress: step {progress.step} after {duration(progress.seconds)}")
                if self.clock - self.saved_at > 60 * self.settings.checkpoint_minutes:
                    self._save()
        say(f"epoch_time: {progress.epoch_seconds:.2f}")

    def _step(self) -> None:
        progress, examples = self.progress, len(self.task.train_data)
        rate = self.schedule.rate(progress)
        rows = self._shuffle()[progress.data_offset : progress.data_offset + self.settings.batch_size]
        # Every draw of a step follows from its number, so resuming needs no generator state.
        reseed(self._seed(1, progress.step), self.task.device)
        self.unread.append(self._backward(rows))
        self.optimizer.step(rate)

        progress.step, progress.epoch_step = progress.step + 1, progress.epoch_step + 1
        progress.data_offset += len(rows)
        if progress.data_offset == examples:
            progress.data_pass, progress.data_offset = progress.data_pass + 1, 0
        fixed_steps = self.settings.epoch_steps
        if progress.epoch_step >= fixed_steps if fixed_steps else not progress.data_offset:
            progress.epoch, progress.epoch_step = progress.epoch + 1, 0
        progress.epoch_seconds += self._tick()
        # Often at first, for the learning curve, and at least every 100 steps.
        if progress.step % min(1 + progress.step // 20, 100) == 0 or len(self.unread) == 100:
            self._read_losses()

    def _backward(self, rows: Tensor) -> tuple[Tensor, int]:
        with autocast(self.precision, self.task.device):
            total, count = self.task.loss(rows)
        (total / count).backward()  # With a count of 0 the sum is empty, and no gradient reaches a weight.
        return total.detach(), count

    def _read_losses(self) -> None:
        if not self.unread:
            return
        progress, totals = self.progress, torch.stack([total for total, _ in self.unread]).tolist()
        for index, total in enumerate(totals):
            if not math.isfinite(total):
                raise diverged("training loss is", progress.step - len(totals) + index + 1)
        count = float(sum(count for _, count in self.unread))
        progress.loss_sum, progress.loss_count = sum(totals, progress.loss_sum), progress.loss_count + count
        self.unread.clear()
        if count:
            rate = self.schedule.rate(progress)
            self.checkpoints.record(progress, train_loss=sum(totals) / count, rate=rate)

    def _validate(self) -> None:
        self._read_losses()
        progress = self.progress
        with self.signals.interruptible():
            loss = self.task.validate()
        if not math.isfinite(loss):
            raise diverged("validation loss is", progress.step)
        progress.last_valid_seconds = self._tick()
        progress.valid_seconds += progress.last_valid_seconds
        progress.validated_step = progress.step
        improved = loss < progress.best_valid_loss
        if improved:
            progress.best_valid_loss, progress.best_step = loss, progress.step
        train_loss = progress.loss_sum / progress.loss_count if progress.loss_count else None
        progress.best_train_loss = min(
            progress.best_train_loss, math.inf if train_loss is None else train_loss
        )

        say(f"\nepoch: {progress.epoch + bool(progress.epoch_step)}")
        if not progress.epoch_step:  # A budget may end an epoch early, which says nothing of a plateau.
            progress.loss_sum = progress.loss_count = progress.epoch_seconds = 0.0
            if self.schedule.count_epoch(progress, improved):
                say("Reducing learning rate.")
        say(f"total_train_loss: {train_loss}\nbest_train_loss: {progress.best_train_loss}")
        say(f"total_valid_loss: {loss}\nbest_valid_loss: {progress.best_valid_loss}")
        self.checkpoints.record(progress, valid_loss=loss, rate=self.schedule.rate(progress))
        self._save()

    def _rescore_best(self) -> None:
        """Losses on different validation examples cannot be compared, so the best weights get a new one."""
        if self.progress.best_step >= 0:
            latest = copy.deepcopy(self.task.model.state_dict())
            self.checkpoints.load_best()
            with self.signals.interruptible():
                self.progress.best_valid_loss = self.task.validate()
            self.task.model.load_state_dict(latest)
            self.progress.last_valid_seconds = self._tick()

    def _test(self, reason: str) -> dict[str, Any]:
        task, progress = self.task, self.progress
        self.checkpoints.load_best()
        with self.signals.interruptible():
            test = task.test()
        examples = {"valid_examples": len(task.valid_rows), "test_examples": len(task.test_rows)}
        sizes = {"dataset": task.data.name, "test_size": len(task.data.test)}
        return {
            "test": test.scores,
            "standard_errors": test.standard_errors,
            "test_loss": test.loss,
            "best_valid_loss": progress.best_valid_loss,
            "train_seconds": progress.seconds,
            "valid_seconds": progress.valid_seconds,
            "test_seconds": time.perf_counter() - self.clock,
            "steps": progress.step,
            "best_step": progress.best_step,
            "stop_reason": reason,
            "parameters": sum(parameter.numel() for parameter in task.model.parameters()),
            "protocol": sizes | task.data.protocol | examples,
            "eval_precision": dtype_name(self.settings.eval_precision, task.device),
            "settings": self.job.settings.model_dump(mode="json"),
            "hardware": report.hardware(task.device),
            "versions": report.versions(),
        }

    def _announce_device(self) -> None:
        task, settings = self.task, self.settings
        precision = dtype_name(self.precision, task.device)
        if task.device.type == "cuda":
            say(f"Training on {report.hardware(task.device)['name']}, in {precision}.")
            return
        asked = os.environ.get("CUDA_VISIBLE_DEVICES")
        wanted = f" (GPU {asked} was asked for)" if asked else ""
        say(f"No CUDA device{wanted}: training on the CPU, in {precision}.")
        probe = min(settings.batch_size, len(task.valid_rows))
        rows = torch.arange(min(settings.batch_size, len(task.train_data)), device=task.device)
        with self.signals.interruptible():
            example, step = _time(lambda: task.validate(probe)) / probe, _time(lambda: self._backward(rows))
        task.model.zero_grad()
        say(
            f"Estimates: validation {duration(example * len(task.valid_rows))}, "
            f"an epoch {duration(step * self.schedule.epoch_steps)}, "
            f"the test {duration(example * len(task.test_rows) * task.test_passes)}. "
            "train.eval_examples shortens validation and the test; "
            "train.max_minutes or train.max_steps, training."
        )
        self.clock = time.perf_counter()

    def _save(self) -> None:
        self._read_losses()
        self.checkpoints.save(self.progress)
        self.saved_at = time.perf_counter()

    def _tick(self) -> float:
        """Charge the time since the last tick to the budget, and return it."""
        before, self.clock = self.clock, time.perf_counter()
        self.progress.seconds += self.clock - before
        return self.clock - before

    def _seed(self, *purpose: int) -> int:
        return int(np.random.SeedSequence([self.settings.seed, *purpose]).generate_state(1)[0])

    def _shuffle(self) -> Tensor:
        data_pass = self.progress.data_pass
        if self.shuffled is None or self.shuffled[0] != data_pass:
            generator = torch.Generator().manual_seed(self._seed(0, data_pass))
            order = torch.randperm(len(self.task.train_data), generator=generator)
            self.shuffled = data_pass, order.to(self.task.device)
        return self.shuffled[1]


def _time(work: Callable[[], object]) -> float:
    """A first call includes warm-up, so quick work is timed again."""
    for _ in range(2):
        start = time.perf_counter()
        work()
        if (seconds := time.perf_counter() - start) > 1:
            break
    return seconds
