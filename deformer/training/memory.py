"""Where the training data lives, and what a job says when memory runs out."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from deformer.errors import DeformerError

DATA_SHARE = 0.5  # Of a GPU's free memory. The rest is for the optimiser and the activations.


def fits(data: Tensor, device: torch.device) -> bool:
    return device.type != "cuda" or data.nbytes <= DATA_SHARE * torch.cuda.mem_get_info(device)[0]


def send(tensor: Tensor, device: torch.device) -> Tensor:
    """A copy from ordinary memory waits for the GPU's queue, and one from pinned memory does not."""
    if tensor.is_cpu and device.type == "cuda":
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=tensor.is_cpu)


@contextmanager
def out_of_memory(advice: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # Only torch's GPU allocator has an exception of its own. The CPU's and CUDA's libraries use words.
        signs = ("can't allocate memory", "not enough memory", "out of memory", "ALLOC_FAILED", "bad_alloc")
        if isinstance(error, MemoryError | torch.OutOfMemoryError) or any(s in str(error) for s in signs):
            raise DeformerError(f"out of memory {advice}") from None
        raise
