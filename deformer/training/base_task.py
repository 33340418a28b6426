"""What the loop needs to know of a model and its data: a loss, a validation score and a test."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from deformer.datasets import Dataset
from deformer.schema import LoopSettings
from deformer.storage import default_device
from deformer.trainable import Trainable
from deformer.training.memory import fits, out_of_memory, send
from deformer.training.processes import Processes

EVAL_SEED = 2010  # Not the job's seed, so that all jobs are scored on the same examples and orders.
Loss = tuple[Tensor, int | Tensor]


@dataclass
class TestReport:
    loss: float  # In the units of the log.
    scores: dict[str, Any]
    standard_errors: Mapping[str, float | None]  # None where one example leaves it unknown.


def eval_subset(examples: int, limit: int | None) -> np.ndarray:
    """A random subset, because a split may be sorted: MNIST's test images are, by digit."""
    return np.sort(np.random.RandomState(EVAL_SEED).permutation(examples)[:limit])


class BaseTask(ABC):
    """A task need not know of other processes: each gets a share of the batch, and all validate and test.

    To save time there, score only `processes.share` of the examples, and `gather` the results.
    """

    test_passes = 1  # Over the test examples, for the estimate of its duration.
    reads_rows = False  # Whether `loss` must know its rows on the host, as for their lengths.
    processes = Processes()  # The loop puts the job's here while it runs.

    def __init__(self, model: Trainable, data: Dataset, settings: LoopSettings) -> None:
        self.data, self.settings, self.device = data, settings, default_device()
        if not model.trained:
            model.prepare(torch.from_numpy(data.train))
        with out_of_memory("for the weights: choose a freer GPU, or smaller sizes under `model`"):
            self.model = model.to(self.device)
        train = torch.from_numpy(data.train)
        self.too_large = not fits(train, self.device)
        self.train_data = train if self.too_large or self.reads_rows else train.to(self.device)
        self.valid_rows = eval_subset(len(data.valid), settings.valid_examples or settings.eval_examples)
        self.test_rows = eval_subset(len(data.test), settings.eval_examples)

    def shuffled(self, generator: torch.Generator) -> Tensor:
        """The order of one pass over the training examples, on the host. Batches are cut from it in turn."""
        return torch.randperm(len(self.train_data), generator=generator)

    def examples(self, rows: Tensor) -> Tensor:
        """On the device, even if `train_data` was too large to go there."""
        return send(self.train_data[rows], self.device)

    @abstractmethod
    def loss(self, rows: Tensor) -> Loss:
        """The summed loss of these training examples, and the number of terms in the sum.

        A count that depends on the data should stay a tensor, because reading it would stall a GPU.
        """

    @abstractmethod
    def validate(self, limit: int | None = None) -> float:
        """The mean loss of the validation examples, or of the first `limit`. It must not vary by call."""

    @abstractmethod
    def test(self) -> TestReport: ...
