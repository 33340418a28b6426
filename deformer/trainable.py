"""What the loop and the job folder need of any model."""

import torch
from torch import Tensor, nn

from deformer.schema import BaseSpec


class Trainable(nn.Module):
    def __init__(self, spec: BaseSpec) -> None:
        super().__init__()
        self.spec = spec

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def prepare(self, train: Tensor) -> None:
        """Take whatever fixed statistics the model needs from the training examples."""

    def matrices(self) -> list[Tensor]:
        """The hidden layers' weights, which Muon may train. Embeddings and heads need Adam."""
        return []
