"""Several processes on one job, through torch.distributed.

Gradients and weights travel over NCCL between GPUs, and over gloo between CPUs. Whatever the host must read
always travels over gloo, which leaves a GPU's queue alone and fails at once when a process dies.
"""

import atexit
import os
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from deformer.errors import DeformerError
from deformer.training.processes import Processes

T = TypeVar("T")
PATIENCE = timedelta(minutes=30)  # For a process that is silent but not dead, as in a first download.


class Ranks(Processes):
    """Joins the group that the environment describes, for the life of this process."""

    def __init__(self) -> None:
        try:
            store, self.rank, self.count = next(dist.rendezvous("env://", timeout=PATIENCE))
        except (ValueError, dist.DistError) as error:
            raise DeformerError(
                f"WORLD_SIZE asks for several processes, which cannot meet: {error}"
            ) from None
        # torchrun may keep its store when it restarts the processes.
        self.store = dist.PrefixStore(f"deformer/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)
        self.on_gpu = False
        if not self.leads:
            sys.stdout = Path(os.devnull).open("w")  # noqa: SIM115 (The script's own prints too.)
        with self.one_message():
            dist.init_process_group("gloo", None, PATIENCE, self.count, self.rank, self.store)
            if torch.cuda.is_available():
                self._take_gpu()
            if len(set(self.gather(self.on_gpu))) > 1:
                raise DeformerError("some of this job's processes have a GPU, and some have none")
            backend = "nccl" if self.on_gpu else "gloo"
            self.device_group: Any = dist.new_group(backend=backend, timeout=PATIENCE)
        atexit.register(dist.destroy_process_group)

    def _take_gpu(self) -> None:
        index, visible = int(os.environ.get("LOCAL_RANK", 0)), torch.cuda.device_count()
        if index >= visible:
            raise DeformerError(
                f"each process needs a GPU of its own, and this node shows {visible}: lower --nproc-per-node"
            )
        torch.cuda.set_device(index)
        self.on_gpu = True

    def gather(self, value: T) -> list[T]:
        values = [value] * self.count
        dist.all_gather_object(values, value)
        return values

    def from_leader(self, work: Callable[[], T]) -> T:
        result: list[Any] = [work() if self.leads else None]
        dist.broadcast_object_list(result, 0)
        return result[0]

    def copy_from_leader(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors:
            dense = tensor.detach().contiguous()
            dist.broadcast(dense.view(-1).view(torch.uint8), 0, self.device_group)  # Bytes suit any backend.
            if not tensor.is_contiguous():
                tensor.detach().copy_(dense)

    def sum(self, tensor: Tensor) -> None:
        dist.all_reduce(tensor, group=self.device_group)

    def largest(self, read: Callable[[], list[float]]) -> Callable[[], list[float]]:
        numbers = torch.tensor(read(), dtype=torch.float64)
        work = dist.all_reduce(numbers, dist.ReduceOp.MAX, async_op=True)

        def wait() -> list[float]:
            work.wait()
            return numbers.tolist()

        return wait

    def parting_signal(self, leaving_on: int = 0) -> int:
        with suppress(RuntimeError):  # The store may have gone with its node.
            if leaving_on:
                self.store.set("signal", str(int(leaving_on)))
            if self.store.check(["signal"]):
                return int(self.store.get("signal"))
        return leaving_on

    @contextmanager
    def one_message(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            # Printed here and now: as soon as one process exits, torchrun ends the others.
            if self._first_to_fail():
                print(self._describe(error), file=sys.stderr, flush=True)
            if self.on_gpu:  # An orderly exit would wait for NCCL operations that will never end.
                sys.stdout.flush()
                os._exit(1)
            raise SystemExit(1) from None

    def _first_to_fail(self) -> bool:
        try:
            return self.store.add("failures", 1) == 1
        except RuntimeError:  # The store went with its node.
            return os.environ.get("LOCAL_RANK", "0") == "0"

    def _describe(self, error: Exception) -> str:
        if isinstance(error, DeformerError | OSError):
            return f"error: {error}" + ("" if self.leads else f" (in process {self.rank})")
        if isinstance(error, RuntimeError) and "gloo/transport" in str(error):
            return (
                "error: another process of this job has died or cannot be reached. The last checkpoint and "
                "the best weights are intact: run the same command to resume"
            )
        return "".join(traceback.format_exception(error))
