"""TAB-VAE: a hierarchical VAE that splits a window of mains power into appliances.

Tensors are (batch, steps, width). A latent is (batch, steps, rows, latent_dim), with a row for each appliance
and a last one for the remainder. docs/tab-vae.md gives the reasons for the design.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from deformer.companions.energy.correlation import Discriminator, batch_total_correlation
from deformer.companions.energy.gaussians import Gaussian
from deformer.companions.energy.network import Curves, Network
from deformer.companions.energy.settings import EnergySpec, ModelSettings
from deformer.companions.layers import with_quick_dropout
from deformer.encoder import Layer

FIRST_LOG_SCALE = -2.0  # Of the posteriors. With less noise at the start, the decoder learns to read them.
CORRELATED_STEPS = slice(None, None, 4)  # Neighbouring steps would add cost, and little news.


class Cell(nn.Module):
    """A residual convolution, then temporal attention: each step reads the states of the steps up to it."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        width, attends = settings.width, settings.network == "tab_vae"
        self.norm, self.convolution = nn.LayerNorm(width), nn.Linear(3 * width, width)
        layer = Layer(width, settings.nhead, 2 * width, settings.dropout, norm_first=True, attends=attends)
        self.layer = with_quick_dropout(layer, on_attention=0.0)

    def forward(self, x: Tensor) -> Tensor:
        # As a linear layer, because a CPU's bfloat16 convolutions are slow to differentiate.
        padded = F.pad(self.norm(x).relu(), (0, 0, 1, 1))
        return self.layer(
            x + self.convolution(torch.cat([padded[:, :-2], padded[:, 1:-1], padded[:, 2:]], 2))
        )


class Level(nn.Module):
    """One level of both towers. All that passes from the one to the other is the latent."""

    def __init__(self, settings: ModelSettings, below: int, rows: int, is_top: bool) -> None:
        super().__init__()
        width, latent = settings.width, rows * settings.latent_dim
        self.merge, self.up, self.down = nn.Linear(below, width), Cell(settings), Cell(settings)
        self.posterior = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * latent))
        self.embed = nn.Linear(latent, width)
        if not is_top:
            self.split = nn.Linear(width, 2 * width)
            self.prior = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * latent))


class Pass(NamedTuple):
    curves: Curves
    kl: Tensor  # (batch,), in nats, over the rows that were kept.
    correlation: Tensor  # Of the top latent's rows, in nats.
    discriminator_loss: Tensor


class TabVAE(Network):
    def __init__(self, spec: EnergySpec) -> None:
        super().__init__(spec)
        settings = self.settings
        inputs = [settings.stride * spec.input_dim] + [2 * settings.width] * (settings.levels - 1)
        self.levels = nn.ModuleList(
            Level(settings, below, self.rows, is_top=index == settings.levels - 1)
            for index, below in enumerate(inputs)
        )
        self.head = nn.Sequential(
            nn.LayerNorm(settings.width), nn.Linear(settings.width, settings.stride * 2 * self.rows)
        )
        self.discriminator = (
            Discriminator(self.rows * settings.latent_dim, settings.discriminator_layers)
            if settings.tc_estimator == "discriminator"
            else None
        )

    def matrices(self) -> list[Tensor]:
        ends = ("0.merge.weight", "embed.weight", "posterior.1.weight", "prior.1.weight")
        return [p for name, p in self.levels.named_parameters() if p.ndim == 2 and not name.endswith(ends)]

    def encode(self, mains: Tensor) -> list[Gaussian]:
        """Each level's posterior, from the finest up."""
        x, posteriors, merged = self.channels(mains), [], self.settings.stride
        for level in self._levels():
            x = level.up(level.merge(x.reshape(len(x), -1, merged * x.shape[2])))
            posteriors.append(Gaussian.read(level.posterior(x), self.rows, FIRST_LOG_SCALE))
            merged = 2
        return posteriors

    def decode(self, latents: list[Tensor], keep: Tensor | None = None) -> tuple[Curves, list[Gaussian]]:
        """The curves, and each level's prior. Rows are zeroed where `keep`, (batch, rows), is 0."""
        x: Tensor | None = None
        priors: list[Gaussian] = []
        for level, z in zip(self._levels()[::-1], latents[::-1], strict=True):
            embedded = level.embed((z if keep is None else z * keep[:, None, :, None]).flatten(2))
            if x is None:
                priors.append(Gaussian(torch.zeros_like(z), torch.zeros_like(z)))
            else:
                x = level.split(x).view(embedded.shape)
                priors.append(Gaussian.read(level.prior(x), self.rows))
            x = level.down(embedded if x is None else x + embedded)
        return self.curves(self.head(x)), priors[::-1]

    def forward(self, mains: Tensor, keep: Tensor | None = None) -> Curves:
        """From the posteriors' means, so a prediction does not vary."""
        return self.decode([posterior.mean for posterior in self.encode(mains)], keep)[0]

    def sampled(self, mains: Tensor, keep: Tensor) -> Pass:
        """From one draw of the latents, with the terms that regularise them."""
        posteriors = self.encode(mains)
        latents = [posterior.sample() for posterior in posteriors]
        curves, priors = self.decode(latents, keep)
        kl = torch.stack([q.kl(p).sum((1, 3)) for q, p in zip(posteriors, priors, strict=True)]).sum(0)
        z, mean, log_scale = (
            top[:, CORRELATED_STEPS].flatten(0, 1) for top in (latents[-1], *posteriors[-1])
        )
        if self.discriminator is None:
            terms = batch_total_correlation(z, Gaussian(mean, log_scale)), z.new_zeros(())
        else:
            terms = self.discriminator.total_correlation(z), self.discriminator.loss(z)
        return Pass(curves, (kl * keep).sum(1), *terms)

    def _levels(self) -> list[Level]:
        return [level for level in self.levels if isinstance(level, Level)]
