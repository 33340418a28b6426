"""The gradient of a batch's mean loss, however the batch is split among processes and micro-batches."""

from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from deformer.draws import Part, drawing_for, reseed
from deformer.errors import DeformerError
from deformer.precision import autocast
from deformer.training.base_task import BaseTask, Loss
from deformer.training.distributed import Ranks
from deformer.training.memory import out_of_memory
from deformer.training.processes import Processes


def derived_seed(*sources: int) -> int:
    return int(np.random.SeedSequence(sources).generate_state(1)[0])


class Objective(nn.Module):
    """A task's loss as the module that DistributedDataParallel wants. It has no buffers to send each step."""

    def __init__(self, task: BaseTask) -> None:
        super().__init__()
        self.weights = nn.ParameterList(task.model.parameters())
        self.compiled = task.settings.compile
        self.loss = torch.compile(task.loss, dynamic=False) if self.compiled else task.loss

    def forward(self, rows: Tensor) -> Loss:
        try:
            return self.loss(rows)
        except Exception as error:
            if not (
                self.compiled and type(error).__module__.startswith(("torch._dynamo", "torch._inductor"))
            ):
                raise
            cause = str(error).strip().partition("\n\n")[0].replace("\n", " ")
            raise DeformerError(f"train.compile: set it to false, as compiling failed: {cause}") from None


class Gradients:
    def __init__(self, task: BaseTask, processes: Processes) -> None:
        self.task, self.processes = task, processes
        self.precision = task.model.spec.safe_precision(task.settings.precision)
        self.objective: nn.Module = Objective(task)
        if isinstance(processes, Ranks):
            # A task may leave weights out of some steps, and those must then have no gradient.
            self.objective = DistributedDataParallel(
                self.objective, process_group=processes.device_group, find_unused_parameters=True
            )

    def compute(self, batch: Tensor, seed: int) -> Tensor:
        """Set each weight's gradient. Returns the whole batch's summed loss and count, on the device."""
        own = self.processes.share(len(batch))
        size = min(self.task.settings.micro_batch_size or len(batch), max(own.stop - own.start, 1))
        advice = (
            f"set train.micro_batch_size to {size // 2} or less, which keeps the batch and takes it in parts"
            if size > 1
            else "even one example at a time is too much, so train.micro_batch_size cannot help: the sizes "
            "under `model` must be smaller"
        )
        with out_of_memory(f"in a training step: {advice}"):
            if self.processes.count > 1 or size < len(batch):
                return self._in_parts(batch, seed, own, size)
            reseed(seed, self.task.device)
            total, count = self._loss(batch)
            (total / _or_one(count)).backward()
            return self._pair(total, count)

    def _in_parts(self, batch: Tensor, seed: int, own: slice, size: int) -> Tensor:
        parts = [slice(start, min(start + size, own.stop)) for start in range(own.start, own.stop, size)]
        # A process without rows must still join the others, which it does with a row that counts for nothing.
        weight, parts = (1, parts) if parts else (0, [slice(0, 1)])
        sums = torch.zeros(2, dtype=torch.float64, device=self.task.device)
        for part in parts:
            reseed(derived_seed(seed, 1 + part.start), self.task.device)
            hold_back = nullcontext if part is parts[-1] else getattr(self.objective, "no_sync", nullcontext)
            with hold_back(), drawing_for(self._place(batch, part, seed)):
                total, count = self._loss(batch[part])
                (total * (weight / len(batch))).backward()
            sums += weight * self._pair(total, count)
        # The count is known only now. DistributedDataParallel has divided by the number of processes.
        self.processes.sum(sums)
        factor = sums.new_full((), len(batch) * self.processes.count).div(_or_one(sums[1])).float()
        if gradients := [p.grad for p in self.objective.parameters() if p.grad is not None]:
            torch._foreach_mul_(gradients, factor)
        return sums

    def _place(self, batch: Tensor, part: slice, seed: int) -> Part:
        if self.task.settings.compile:
            # Each seed and offset would be compiled anew, so each part passes for the first and draws alone.
            return Part(batch.roll(-part.start), slice(0, part.stop - part.start))
        return Part(batch, part, seed)

    def _loss(self, rows: Tensor) -> Loss:
        with autocast(self.precision, self.task.device):
            return self.objective(rows)

    def _pair(self, total: Tensor, count: int | Tensor) -> Tensor:
        # Adding a number launches a kernel, where making a tensor of it would wait for the device.
        zero = torch.zeros((), dtype=torch.float64, device=self.task.device)
        return torch.stack([zero + total.detach(), zero + count]).detach()


def _or_one(count: int | Tensor) -> int | Tensor:
    """An empty sum has no gradient to scale."""
    return count + (count == 0)
