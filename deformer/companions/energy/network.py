"""What TAB-VAE and its baselines share: their inputs, and the distribution that they return."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from deformer.companions.energy.settings import FLOOR, EnergySpec
from deformer.trainable import Trainable

SPREAD = 0.5  # Of the Laplace distribution of log power.
USUAL_LOGIT, USUAL_LOG_SHARE = -2.0, -1.0  # What an output of zero stands for.


class Curves(NamedTuple):
    """Each is (batch, samples, rows). A row is off, or on with a log-Laplace power."""

    on_logit: Tensor
    log_watts: Tensor


class Network(Trainable):
    """`forward` takes (batch, window) watts, and gives the curves of the samples that `answers` selects."""

    spec: EnergySpec
    thresholds: Tensor
    cutoffs: Tensor

    def __init__(self, spec: EnergySpec) -> None:
        super().__init__(spec)
        self.settings, self.rows = spec.settings, len(spec.appliances) + 1
        window = spec.settings.window
        self.answers = slice(0, window)
        self.trusted = slice(window // 4, window - window // 4)  # The answers with context on both sides.
        limits = [(each.threshold, each.cutoff) for each in spec.appliances.values()]
        thresholds, cutoffs = torch.tensor([*limits, (FLOOR, spec.mains_cutoff)]).T
        self.register_buffer("thresholds", thresholds.clone(), persistent=False)
        self.register_buffer("cutoffs", cutoffs.clone(), persistent=False)

    def channels(self, mains: Tensor) -> Tensor:
        """The first `input_dim` views of the mains. Most are there to show a small load on a large one."""
        mains = mains.clamp(0, self.spec.mains_cutoff)
        padded = F.pad(mains, (2, 2), mode="replicate")
        step, above = mains - padded[:, 1:-3], mains - mains.amin(1, keepdim=True)
        views: list[Callable[[], Tensor]] = [
            lambda: (mains - self.spec.mean) / self.spec.deviation,
            lambda: _signed_log(step / 10),
            lambda: (above / 50).log1p() - 1,
            lambda: 3 * (step / 200).tanh(),
            lambda: 3 * (above / 300).tanh() - 1,
            lambda: _signed_log((padded[:, 4:] - padded[:, :-4]) / 30),
            lambda: step / 500,
        ]
        return torch.stack([view() for view in views[: self.spec.input_dim]], 2)

    def curves(self, outputs: Tensor) -> Curves:
        on, power = outputs.float().view(len(outputs), -1, 2, self.rows).unbind(2)
        return Curves(on + USUAL_LOGIT, power + (USUAL_LOG_SHARE + self.cutoffs.log()))

    def nll(self, curves: Curves, watts: Tensor) -> Tensor:
        """Of each value, but for a constant; 0 where `watts` is NaN."""
        known, watts = 1 - watts.isnan().float(), watts.nan_to_num()
        on = (watts >= self.thresholds).float()
        miss = (watts.clamp(self.thresholds, self.cutoffs).log() - curves.log_watts).abs()
        return (F.softplus(curves.on_logit) + on * (miss / SPREAD - curves.on_logit)) * known

    def watts(self, curves: Curves) -> Tensor:
        """The median of the likelier state."""
        return curves.log_watts.exp().clamp(self.thresholds, self.cutoffs) * (curves.on_logit > 0)


def _signed_log(x: Tensor) -> Tensor:
    return x.abs().log1p().copysign(x)
