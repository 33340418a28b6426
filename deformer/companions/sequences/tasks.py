"""Pixel-by-pixel classification, and predicting the next frame of a tune or token of a text."""

import math
from abc import abstractmethod
from functools import partial

import numpy as np
import torch
from torch import Tensor

from deformer.companions.layers import batched_by_length
from deformer.companions.r_transformer import RTransformer
from deformer.companions.sequences import scoring
from deformer.companions.sequences.settings import SequenceTrainSettings
from deformer.datasets import Dataset
from deformer.draws import uniform
from deformer.metrics import pooled
from deformer.training.base_task import BaseTask, Loss, TestReport
from deformer.training.memory import send

Estimate = tuple[float, float | None]  # A score and its standard error.


class SequenceTask(BaseTask):
    model: RTransformer
    settings: SequenceTrainSettings

    def __init__(self, model: RTransformer, data: Dataset, settings: SequenceTrainSettings) -> None:
        super().__init__(model, data, settings)
        self.streams = {split: torch.from_numpy(x).to(self.device) for split, x in data.streams.items()}

    @abstractmethod
    def score(self, split: str, examples: Tensor) -> Tensor:
        """A row for each example: its summed NLL, the number of terms in that, and whatever else counts."""

    @abstractmethod
    def steps(self, examples: np.ndarray) -> int:
        """The length of the longest."""

    def derived(self, scores: Tensor, nll: float, error: float | None) -> dict[str, Estimate]:
        """Further scores, with their standard errors."""
        return {}

    def _scores(self, split: str, rows: np.ndarray) -> Tensor:
        examples = getattr(self.data, split)[rows]
        own, score = examples[self.processes.share(len(rows))], partial(self.score, split)
        batches = scoring.evaluate(self.model, score, own, self.steps(examples), self.settings.eval_precision)
        return torch.cat([batch for share in self.processes.gather(batches) for batch in share])

    def validate(self, limit: int | None = None) -> float:
        scores = self._scores("valid", self.valid_rows[:limit])
        return pooled(scores[:, 0], scores[:, 1])[0]

    def test(self) -> TestReport:
        scores = self._scores("test", self.test_rows)
        nll = pooled(scores[:, 0], scores[:, 1])
        found = self.derived(scores, *nll) | {"nll": nll}
        values = {name: value for name, (value, _) in found.items()}
        return TestReport(nll[0], values, {name: error for name, (_, error) in found.items()})


class PixelTask(SequenceTask):
    def loss(self, rows: Tensor) -> Loss:
        return scoring.class_scores(self.model, self.examples(rows))[:, 0].sum(), len(rows)

    def score(self, split: str, examples: Tensor) -> Tensor:
        return scoring.class_scores(self.model, send(examples, self.device))

    def steps(self, examples: np.ndarray) -> int:
        return examples.shape[1]

    def derived(self, scores: Tensor, nll: float, error: float | None) -> dict[str, Estimate]:
        return {"accuracy": pooled(scores[:, 2], scores[:, 1])}


class MusicTask(SequenceTask):
    """Losses are in nats per frame."""

    reads_rows = True

    def shuffled(self, generator: torch.Generator) -> Tensor:
        return batched_by_length(self.train_data.diff()[:, 0], self.settings.batch_size, generator)

    def loss(self, rows: Tensor) -> Loss:
        frames, real = scoring.padded_rolls(self.streams["train"], self.train_data[rows])
        if reach := self.settings.transpose:
            keys = torch.arange(frames.shape[2], device=self.device)
            shifts = (uniform((len(rows), 1, 1), self.device) * (2 * reach + 1)).long() - reach
            frames = frames.gather(2, ((keys + shifts) % len(keys)).expand_as(frames))
        total, count = scoring.roll_nlls(self.model, frames, real).sum(0)
        return total, count.detach()

    def score(self, split: str, examples: Tensor) -> Tensor:
        return scoring.roll_nlls(self.model, *scoring.padded_rolls(self.streams[split], examples))

    def steps(self, examples: np.ndarray) -> int:
        return int(np.diff(examples).max())


class TextTask(SequenceTask):
    """Losses are in nats per token."""

    def loss(self, rows: Tensor) -> Loss:
        stream, scored = self.streams["train"], self.settings.scored_in_training
        # A window moves at random, and wraps around, so that each pass gives a token another context.
        moves = (uniform((len(rows), 1), self.device) * scored).long()
        places = (
            self.examples(rows)[:, :1] + moves + torch.arange(self.settings.seq_len + 1, device=self.device)
        )
        return scoring.token_nlls(self.model, stream[places % len(stream)], scored).sum(), scored * len(rows)

    def score(self, split: str, examples: Tensor) -> Tensor:
        return scoring.window_nlls(self.model, self.streams[split], examples)

    def steps(self, examples: np.ndarray) -> int:
        return self.settings.seq_len

    def derived(self, scores: Tensor, nll: float, error: float | None) -> dict[str, Estimate]:
        if self.settings.unit == "char":
            return {"bpc": (nll / math.log(2), error and error / math.log(2))}
        return {"perplexity": (math.exp(nll), error and math.exp(nll) * error)}
