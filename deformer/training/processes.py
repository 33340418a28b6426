"""The processes that run a job: here just one, and in `distributed.py` those that torchrun starts.

Every process must make the same exchanges, in the same order.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from torch import Tensor

T = TypeVar("T")


class Processes:
    rank, count = 0, 1

    @property
    def leads(self) -> bool:
        """Whether this is the process that logs and saves."""
        return self.rank == 0

    def share(self, examples: int) -> slice:
        """This process's examples. Nothing is padded or repeated, so a share may be empty."""
        return slice(*(-(-examples * rank // self.count) for rank in (self.rank, self.rank + 1)))

    def gather(self, value: T) -> list[T]:
        """Each process's value, by rank. Tensors in it must be on the CPU."""
        return [value]

    def from_leader(self, work: Callable[[], T]) -> T:
        """Only the leader does the work. The others wait, and get its result."""
        return work()

    def copy_from_leader(self, tensors: Iterable["Tensor"]) -> None:
        """Overwrite these tensors with the leader's."""

    def sum(self, tensor: "Tensor") -> None:
        """Add up a tensor in place, on its device."""

    def largest(self, read: Callable[[], list[float]]) -> Callable[[], list[float]]:
        """Begin to find the maximum of each number. Calling the result waits for them."""
        return read

    def parting_signal(self, leaving_on: int = 0) -> int:
        """Leave word of a signal, or ask for it, without waiting for the others. 0 is none."""
        return leaving_on

    @contextmanager
    def one_message(self) -> Iterator[None]:
        """However many processes an error brings down, one of them reports it."""
        yield
