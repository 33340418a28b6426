"""What the loop and the job folder need of any model."""

import torch
from torch import Tensor, nn

from deformer.schema import BaseSpec


class Trainable(nn.Module):
    def __init__(self, spec: BaseSpec) -> None:
        super().__init__()
        self.spec = spec
        self.trained = False  # Saved weights bring their statistics, which `prepare` must then leave alone.
        self.register_load_state_dict_post_hook(Trainable._mark_trained)

    def _mark_trained(self, *_: object) -> None:
        self.trained = True

    def own_parts(self) -> tuple[str, ...]:
        """The classes that a script has added. Weights alone do not show them, if their shapes are ours."""
        classes = {type(module) for module in self.modules()}
        stock = ("deformer.", "torch.")
        return tuple(sorted(each.__name__ for each in classes if not each.__module__.startswith(stock)))

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def prepare(self, train: Tensor) -> None:
        """Take whatever fixed statistics the model needs from the training examples."""

    def matrices(self) -> list[Tensor]:
        """The hidden layers' weights, which Muon may train. Embeddings and heads need Adam."""
        return []
