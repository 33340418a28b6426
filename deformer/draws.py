"""Random draws that do not depend on how a batch is split among processes and micro-batches.

Each part draws for the whole batch, from the same seed, and keeps its own rows. Draws made without this
module, such as dropout's, come from a seed of the part's own: they are as good, but differ with the split.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor


@contextmanager
def seeded(seed: int | None, device: torch.device) -> Iterator[None]:
    """Draw from `seed` and leave the caller's generators as they were. None uses those generators."""
    with torch.random.fork_rng([device] if device.type == "cuda" else [], enabled=seed is not None):
        if seed is not None:
            reseed(seed, device)
        yield


def reseed(seed: int, device: torch.device) -> None:
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        with torch.cuda.device(device):
            torch.cuda.manual_seed(seed)


class Part:
    """The rows `batch[own]` of a step. Without a seed, draws come from torch's global generator."""

    def __init__(self, batch: Tensor, own: slice = slice(None), seed: int | None = None) -> None:
        self.batch, self.own, self.seed = batch, own, seed
        self._generators: dict[str, torch.Generator] = {}

    def generator(self, device: torch.device) -> torch.Generator | None:
        """Gives every part of the step the same numbers."""
        # By type: `cuda` and `cuda:0` compare unequal, and two generators would repeat each other's numbers.
        if self.seed is not None and device.type not in self._generators:
            self._generators[device.type] = torch.Generator(device).manual_seed(self.seed)
        return self._generators.get(device.type)


_THREAD = threading.local()  # In torch 2.10, a ContextVar would split a compiled loss into several graphs.


@contextmanager
def drawing_for(part: Part) -> Iterator[None]:
    _THREAD.part = part
    try:
        yield
    finally:
        _THREAD.part = None


def _current(examples: int) -> Part | None:
    part = getattr(_THREAD, "part", None)
    return part if part and len(part.batch[part.own]) == examples else None


def part_of(rows: Tensor) -> Part:
    """Where the rows that a task was given lie in their step's batch."""
    return _current(len(rows)) or Part(rows)


def leading(examples: int, divisor: int) -> int:
    """How many of these examples lie in the first `1 / divisor` of their step's batch."""
    part = _current(examples)
    if part is None or part.seed is None:  # Such a part draws alone.
        return examples // divisor
    return len(range(len(part.batch) // divisor)[part.own])


def uniform(shape: Sequence[int], device: torch.device) -> Tensor:
    """`torch.rand`, for a first axis that runs over the examples."""
    if (part := _current(shape[0])) is None:
        return torch.rand(shape, device=device)
    whole = torch.rand((len(part.batch), *shape[1:]), device=device, generator=part.generator(device))
    return whole[part.own]
