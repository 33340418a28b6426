"""The one training loop. It knows a model only through its task."""

import copy
import math
import os
import sys
import time
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor
from tqdm import tqdm

from deformer.draws import seeded
from deformer.precision import dtype_name
from deformer.training import report
from deformer.training.base_job import BaseJob
from deformer.training.base_task import BaseTask
from deformer.training.checkpoints import VALIDATION_KEYS, Checkpoints, diverged
from deformer.training.gradients import Gradients, derived_seed
from deformer.training.memory import out_of_memory, send
from deformer.training.optimizers import Optimizer
from deformer.training.processes import Processes
from deformer.training.report import duration, say
from deformer.training.schedule import Schedule
from deformer.training.signals import Interrupted, Signals

T = TypeVar("T")
PROGRESS_SECONDS = 60  # Between plain progress lines, where there is no terminal.


def train(job: BaseJob[Any], task: BaseTask) -> dict[str, Any]:
    """Run a job to its end, or from where it left off. Returns what `results.json` holds.

    The task's model is left with the best weights. A termination signal saves the state and exits.
    """
    say(task.model)
    say(f"Parameters: {sum(parameter.numel() for parameter in task.model.parameters())}")
    no_room = "outside a training step: free some, or choose smaller sizes under `model`"
    with seeded(job.settings.train.seed, task.device), Signals() as signals, job.processes.one_message():
        task.processes = job.processes
        try:
            with out_of_memory(no_room):
                return Loop(job, task, signals).run()
        except Interrupted as stop:
            say(f"Stopped by {stop.signal.name}. The state is saved: run the same command to resume.")
            raise SystemExit(128 + stop.signal) from None
        finally:
            task.processes = Processes()


class Loop:
    """Every process runs it, and all take the same turns: they share the leader's clock, and any signal."""

    def __init__(self, job: BaseJob[Any], task: BaseTask, signals: Signals) -> None:
        self.job, self.task, self.signals, self.settings = job, task, signals, job.settings.train
        self.processes = job.processes
        self.optimizer = Optimizer(list(task.model.parameters()), task.model.matrices(), self.settings)
        self.schedule = Schedule(self.settings, len(task.train_data))
        self.checkpoints = Checkpoints(job, task.model, self.optimizer, task.data.digest())
        self.progress = self.checkpoints.restore()
        self.gradients = Gradients(task, self.processes)
        self.clock = self.saved_at = self.reported_at = self.processes.from_leader(time.perf_counter)
        self.signal = 0
        self.shuffled: tuple[int, Tensor] | None = None
        # Each step's summed loss and count wait on the device, because reading them stalls a GPU.
        self.unread: list[Tensor] = []

    def run(self) -> dict[str, Any]:
        progress, checkpoints = self.progress, self.checkpoints
        finished = progress.validated_step == progress.step and self.schedule.stop_reason(progress)
        if finished and not checkpoints.changed_keys and (results := checkpoints.read_results()):
            say(f"This job has finished: {finished}. Raise its budget to train on.")
            checkpoints.load_best()
        else:
            # Results of earlier weights or settings must not pass for those of this run.
            checkpoints.write_results(None)
            self._announce_device()
            reason = self._train_until_stop()
            say(f"Stopped: {reason}.")
            results = self.processes.gather(self._test(reason))[0]
            checkpoints.write_results(results)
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
        hidden = None if self.processes.leads else True
        bar = tqdm(total=self.schedule.epoch_steps, initial=progress.epoch_step, leave=False, disable=hidden)
        with bar:
            while progress.epoch == epoch and not self.schedule.stop_reason(progress):
                if self.signal:
                    raise Interrupted(self.signal)
                if progress.epoch_step % 1000 == 0:
                    say(progress.epoch_step)
                self._step()
                bar.update()
                if self.clock - self.reported_at > PROGRESS_SECONDS and bar.disable:
                    self.reported_at = self.clock
                    say(f"progress: step {progress.step} after {duration(progress.seconds)}")
                if self.clock - self.saved_at > 60 * self.settings.checkpoint_minutes:
                    self._save()
        self._read_losses()  # Which waits for a GPU's queue, so that its time counts as training.
        progress.epoch_seconds += self._tick()
        say(f"epoch_time: {progress.epoch_seconds:.2f}")

    def _step(self) -> None:
        progress, examples = self.progress, len(self.task.train_data)
        rate, news = self.schedule.rate(progress), self.processes.largest(self._news)
        rows = self._shuffle()[progress.data_offset : progress.data_offset + self.settings.batch_size]
        # Every draw of a step follows from its number, so resuming needs no generator state.
        self.unread.append(self.gradients.compute(rows, derived_seed(self.settings.seed, 1, progress.step)))
        self.optimizer.step(rate)

        progress.step, progress.epoch_step = progress.step + 1, progress.epoch_step + 1
        progress.data_offset += len(rows)
        if progress.data_offset == examples:
            progress.data_pass, progress.data_offset = progress.data_pass + 1, 0
        fixed_steps = self.settings.epoch_steps
        if progress.epoch_step >= fixed_steps if fixed_steps else not progress.data_offset:
            progress.epoch, progress.epoch_step = progress.epoch + 1, 0
        progress.epoch_seconds += self._tick(news)
        # Often at first, for the learning curve, and at least every 100 steps.
        if progress.step % min(1 + progress.step // 20, 100) == 0 or len(self.unread) == 100:
            self._read_losses()

    def _read_losses(self) -> None:
        if not self.unread:
            return
        progress, (totals, counts) = self.progress, torch.stack(self.unread, dim=1).tolist()
        for index, total in enumerate(totals):
            if not math.isfinite(total):
                raise diverged("training loss is", progress.step - len(totals) + index + 1)
        count = sum(counts)
        progress.loss_sum, progress.loss_count = sum(totals, progress.loss_sum), progress.loss_count + count
        self.unread.clear()
        if count:
            rate = self.schedule.rate(progress)
            self.checkpoints.record(progress, train_loss=sum(totals) / count, rate=rate)

    def _validate(self) -> None:
        progress, loss = self.progress, self._evaluate(self.task.validate)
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

    def _evaluate(self, work: Callable[[], T]) -> T:
        """All processes work, since a task may share it out or tune the model. The leader's result holds."""
        try:
            # Running statistics drift apart, and so may the weights on unlike machines.
            self.processes.copy_from_leader(self.task.model.state_dict().values())
            with self.signals.interruptible():
                result = work()
            return self.processes.from_leader(lambda: result)
        except Interrupted as stop:
            self.processes.parting_signal(stop.signal)
            raise
        except RuntimeError:
            if signal := self.processes.parting_signal():  # Another process has left, but did not die.
                raise Interrupted(signal) from None
            raise

    def _rescore_best(self) -> None:
        """Losses on different validation examples cannot be compared, so the best weights get a new one."""
        if self.progress.best_step >= 0:
            latest = copy.deepcopy(self.task.model.state_dict())
            self.checkpoints.load_best()
            self.progress.best_valid_loss = self._evaluate(self.task.validate)
            self.task.model.load_state_dict(latest)
            self.progress.last_valid_seconds = self._tick()

    def _test(self, reason: str) -> dict[str, Any]:
        task, progress = self.task, self.progress
        self.checkpoints.load_best()
        test = self._evaluate(task.test)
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
            "hardware": report.hardware(task.device) | {"processes": self.processes.count},
            "versions": report.versions(),
        }

    def _announce_device(self) -> None:
        device, count = self.task.device, self.processes.count
        how = f"in {dtype_name(self.gradients.precision, device)}" + f", with {count} processes" * (count > 1)
        if device.type == "cuda":
            say(f"Training on {report.hardware(device)['name']}, {how}.")
        else:
            asked = os.environ.get("CUDA_VISIBLE_DEVICES")
            wanted = f" (GPU {asked} was asked for)" if asked else ""
            say(f"No CUDA device{wanted}: training on the CPU, {how}.")
        if self.task.too_large:
            say("The training data is too large for the GPU, and goes there batch by batch.")
        if self.settings.batch_size < count:
            say(
                f"note: train.batch_size is {self.settings.batch_size}, so some processes have nothing to do."
            )
        if "SIGHUP" in os.environ.get("TORCHELASTIC_SIGNALS_TO_HANDLE", "") and not sys.stdout.isatty():
            say("note: nohup protects torchrun only if it is given --signals-to-handle=SIGTERM,SIGINT.")
        if device.type == "cpu" and count == 1 and not self.settings.compile:
            self._estimate()

    def _estimate(self) -> None:
        task, settings = self.task, self.settings
        probe = min(settings.batch_size, len(task.valid_rows))
        rows = torch.arange(min(settings.batch_size, len(task.train_data)))
        with self.signals.interruptible():
            example = _time(lambda: task.validate(probe)) / probe
            step = _time(lambda: self.gradients.compute(rows, 0))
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
        self.saved_at = time.perf_counter() if self.processes.leads else math.inf

    def _news(self) -> list[float]:
        return [time.perf_counter() if self.processes.leads else -math.inf, self.signals.received]

    def _tick(self, news: Callable[[], list[float]] | None = None) -> float:
        """Charge the time since the last tick to the budget, and return it. Also learn of any signal."""
        before, (self.clock, signal) = self.clock, (news or self.processes.largest(self._news))()
        self.progress.seconds += self.clock - before
        self.signal = int(signal)
        return self.clock - before

    def _shuffle(self) -> Tensor:
        data_pass = self.progress.data_pass
        if self.shuffled is None or self.shuffled[0] != data_pass:
            generator = torch.Generator().manual_seed(derived_seed(self.settings.seed, 0, data_pass))
            self.shuffled = data_pass, send(self.task.shuffled(generator), self.task.train_data.device)
        return self.shuffled[1]


def _time(work: Callable[[], object]) -> float:
    """A first call includes warm-up, so quick work is timed again."""
    for _ in range(2):
        start = time.perf_counter()
        work()
        if (seconds := time.perf_counter() - start) > 1:
            break
    return seconds
