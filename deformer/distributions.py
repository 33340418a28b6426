"""What heads return. Beyond torch's interface, each has a `median`: the point estimate."""

from collections.abc import Callable
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, distributions
from torch.distributions import Distribution

from deformer.bins import locate
from deformer.errors import DeformerError
from deformer.scales import MARGIN


def median_of(distribution: Distribution) -> Tensor:
    """Also of one of torch's own, which a script's head may return."""
    if hasattr(type(distribution), "median"):
        return cast(Any, distribution).median
    try:
        return distribution.icdf(torch.tensor(0.5))
    except NotImplementedError:
        raise DeformerError(
            f"{type(distribution).__name__} has neither `median` nor `icdf`: give it one, or ask for draws"
        ) from None


class Bits(distributions.Bernoulli):
    def __init__(self, logits: Tensor) -> None:
        super().__init__(logits=logits, validate_args=False)

    @property
    def median(self) -> Tensor:
        return (self.logits > 0).float()


class Levels(distributions.Categorical):
    """Ordered values 0, 1, ..., such as grey levels."""

    def __init__(self, logits: Tensor) -> None:
        super().__init__(logits=logits, validate_args=False)

    @property
    def median(self) -> Tensor:
        return (self.probs.cumsum(-1) < 0.5).sum(-1).float()


class GaussianMixture(distributions.MixtureSameFamily):
    def __init__(self, logits: Tensor, means: Tensor, deviations: Tensor) -> None:
        weights = distributions.Categorical(logits=logits, validate_args=False)
        super().__init__(weights, distributions.Normal(means, deviations, False), validate_args=False)

    @property
    def median(self) -> Tensor:
        means = self.component_distribution.mean
        return _bisect(self.cdf, means.amin(-1), means.amax(-1))


def _bisect(cdf: Callable[[Tensor], Tensor], low: Tensor, high: Tensor) -> Tensor:
    for _ in range(40):
        middle = (low + high) / 2
        below = cdf(middle) < 0.5
        low, high = middle.where(below, low), high.where(below, middle)
    return high


class RoundedLogistics(Distribution):
    """A mixture of logistics, rounded to 0, ..., levels - 1. The two ends take the tails."""

    def __init__(self, logits: Tensor, means: Tensor, scales: Tensor, levels: int) -> None:
        super().__init__(logits.shape[:-1], validate_args=False)
        self.log_weights, self.means, self.scales, self.top = (
            logits.log_softmax(-1),
            means,
            scales,
            levels - 1,
        )

    def log_prob(self, value: Tensor) -> Tensor:
        value = value[..., None]
        upper, lower = (value + 0.5 - self.means) / self.scales, (value - 0.5 - self.means) / self.scales
        # sigmoid(u) - sigmoid(l) = sigmoid(u) * sigmoid(-l) * (1 - exp(l - u)), which is safe in the tails.
        log_mass = F.logsigmoid(upper) * (value < self.top) + F.logsigmoid(-lower) * (value > 0)
        log_mass = log_mass + (-torch.expm1(-1 / self.scales)).log() * ((value > 0) & (value < self.top))
        return (self.log_weights + log_mass).logsumexp(-1)

    def sample(self, sample_shape: object = ()) -> Tensor:
        component = distributions.Categorical(logits=self.log_weights).sample()[..., None]
        draws = self.means + self.scales * torch.rand_like(self.means).logit(eps=1e-7)
        return self._round(draws.gather(-1, component)[..., 0])

    def share_below(self, value: Tensor) -> Tensor:
        """Before rounding."""
        return (self.log_weights.exp() * ((value[..., None] - self.means) / self.scales).sigmoid()).sum(-1)

    @property
    def median(self) -> Tensor:
        return self._round(_bisect(self.share_below, self.means.amin(-1), self.means.amax(-1)))

    def _round(self, value: Tensor) -> Tensor:
        return (value + 0.5).floor().clamp(0, self.top)


class SpikesAndSlopes(Distribution):
    """Levels from a softmax over `logits`, with the log-odds `odds`, and otherwise from `slopes`."""

    def __init__(self, odds: Tensor, logits: Tensor, slopes: RoundedLogistics) -> None:
        super().__init__(odds.shape, validate_args=False)
        self.odds, self.logits, self.slopes = odds, logits, slopes

    def log_prob(self, value: Tensor) -> Tensor:
        spikes = self.logits.log_softmax(-1).gather(-1, value.long()[..., None])[..., 0]
        return torch.logaddexp(spikes + self.odds, self.slopes.log_prob(value)) - F.softplus(self.odds)

    def sample(self, sample_shape: object = ()) -> Tensor:
        upto = self.logits.softmax(-1).cumsum(-1)
        spikes = torch.searchsorted(upto, (1 - torch.rand_like(self.odds))[..., None] * upto[..., -1:])
        return (
            spikes[..., 0]
            .float()
            .where(torch.rand_like(self.odds) < self.odds.sigmoid(), self.slopes.sample())
        )

    @property
    def median(self) -> Tensor:
        upto, share, top = self.logits.softmax(-1).cumsum(-1), self.odds.sigmoid(), self.slopes.top
        low, high = torch.zeros_like(share), torch.full_like(share, top)
        for _ in range(top.bit_length()):
            middle = ((low + high) / 2).floor()
            spikes = upto.gather(-1, middle.long()[..., None])[..., 0]
            below = (self.slopes.share_below(middle + 0.5).lerp(spikes, share) < 0.5) & (middle < high)
            low, high = (middle + 1).where(below, low), high.where(below, middle)
        return high


class Histogram(Distribution):
    """A density that is flat within each bin, with exponential tails in the first and the last.

    `logits` is (..., bins). `edges` is (columns, bins + 1), and `columns` (...) picks each row of it.
    The two outer edges only set how fast the tails fall, so every real number has a density.
    """

    def __init__(self, logits: Tensor, edges: Tensor, columns: Tensor) -> None:
        super().__init__(columns.shape, validate_args=False)
        self.logits, self.edges, self.columns = logits, edges, columns

    def log_prob(self, value: Tensor) -> Tensor:
        bins, fraction = locate(value, self.edges, self.columns)
        log_mass = -F.cross_entropy(self.logits.flatten(0, -2), bins.flatten(), reduction="none")
        in_tail = (1 - fraction) * (bins == 0) + fraction * (bins == self.logits.shape[-1] - 1)
        return log_mass.view_as(bins) - self.edges.diff()[self.columns, bins].log() - in_tail

    def icdf(self, value: Tensor) -> Tensor:
        mass = self.logits.softmax(-1)
        upto, last = mass.cumsum(-1), mass.shape[-1] - 1
        bins = (upto < value[..., None]).sum(-1, keepdim=True).clamp(max=last)
        above = ((upto.gather(-1, bins) - value[..., None]) / mass.gather(-1, bins))[..., 0].nan_to_num(0.5)
        bins, above = bins[..., 0], above.clamp(1e-7, 1 - 1e-7)
        fraction = (1 + (-above).log1p()).where(bins == 0, (-above.log()).where(bins == last, 1 - above))
        return self.edges[self.columns, bins] + fraction * self.edges.diff()[self.columns, bins]

    def sample(self, sample_shape: object = ()) -> Tensor:
        return self.icdf(torch.rand(self.batch_shape, device=self.logits.device))

    @property
    def median(self) -> Tensor:
        return self.icdf(torch.full(self.batch_shape, 0.5, device=self.logits.device))


class Places(Distribution):
    """A density over 0 to `bins` that is flat within each whole step. `shares` is (..., bins)."""

    def __init__(self, shares: Tensor) -> None:
        super().__init__(shares.shape[:-1], validate_args=False)
        self.shares = shares

    def log_prob(self, value: Tensor) -> Tensor:
        return self.shares.gather(-1, value.long()[..., None])[..., 0].log()

    def surprise(self, value: Tensor) -> Tensor:
        """Nats beyond those of a typical value, which compare between columns. A tail is a whole bin,
        so how far out a value lies in it is for the caller to add."""
        return -self.log_prob(value) - torch.special.entr(self.shares).sum(-1)

    def icdf(self, value: Tensor) -> Tensor:
        upto = self.shares.cumsum(-1)
        sought = value[..., None] * upto[..., -1:]  # So that rounding cannot carry it past the last bin.
        bins = torch.searchsorted(upto, sought)
        above = (upto.gather(-1, bins) - sought) / self.shares.gather(-1, bins)
        return (bins + (1 - above).nan_to_num(0.5).clamp(MARGIN, 1 - MARGIN))[..., 0]

    def sample(self, sample_shape: object = ()) -> Tensor:
        return self.icdf(1 - torch.rand(self.batch_shape, device=self.shares.device))

    @property
    def median(self) -> Tensor:
        return self.icdf(torch.full(self.batch_shape, 0.5, device=self.shares.device))


class Quantiles(Distribution):
    """A prediction given by its quantiles, (..., n), at evenly spaced levels. One quantile is a point."""

    def __init__(self, quantiles: Tensor) -> None:
        super().__init__(quantiles.shape[:-1], validate_args=False)
        self.quantiles = quantiles

    def pinball(self, value: Tensor) -> Tensor:
        """Twice the quantile loss, averaged over the levels: the absolute error, for a point."""
        count = self.quantiles.shape[-1]
        levels = torch.arange(1, count + 1, device=value.device) / (count + 1)
        error = value[..., None] - self.quantiles
        return 2 * torch.maximum(levels * error, (levels - 1) * error).mean(-1)

    @property
    def median(self) -> Tensor:
        return self.quantiles[..., self.quantiles.shape[-1] // 2]
