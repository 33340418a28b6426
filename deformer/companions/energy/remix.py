"""Training windows, remixed. With only a few houses to learn from, a network would learn the houses."""

import numpy as np
import torch
from torch import Tensor

from deformer.companions.energy.gaussians import normal_like
from deformer.companions.energy.network import Network
from deformer.companions.energy.settings import TrainSettings
from deformer.companions.energy.windows import Stretches
from deformer.draws import uniform

SWAPPED = 0.6  # The chance that an appliance's trace is another house's or time's,
RUNNING = 0.15  # and then, that it is sure to be on somewhere in the window.
SECOND_REMAINDER = 0.4
GAIN, PACE = 1.5, 1.4  # A trace is up to this many times higher or lower, and faster or slower.
APPARENT = 1.25  # A mains meter may count reactive power too.
BASE_LOAD = 300.0
LOADS, LOAD_CHANCE, LOAD_WATTS = 3, 0.35, (20.0, 5000.0)  # Made-up loads, which switch on and off.
DIFFUSION_STEPS = 1000


class Remix:
    def __init__(self, stream: np.ndarray, model: Network, settings: TrainSettings) -> None:
        """`stream` is (samples, 1 + appliances), with the mains first."""
        self.settings, self.spec, device = settings, model.spec, model.device
        self.stretches, window = Stretches(stream[:, 0], device), model.settings.window
        self.offsets = torch.arange(window, device=device) - window // 2
        watts = torch.from_numpy(stream.T.copy()).to(device)
        # The appliances, then the remainder, which holds whatever has no meter.
        self.traces = torch.cat([watts[1:], (watts[0] - watts[1:].nansum(0))[None]])
        metered = ~self.traces.isnan()
        # Only a remainder that holds none of the appliances may be added to another house.
        self.donors = _Pools([*metered[:-1], metered.all(0)])
        self.running = _Pools([*(self.traces[:-1] >= model.thresholds[:-1, None]), metered.all(0)])
        betas = torch.linspace(0, settings.beta_end, DIFFUSION_STEPS, dtype=torch.float64)
        self.noise_shares = (1 - (1 - betas).cumprod(0)).float().to(device)

    def __call__(self, places: Tensor) -> tuple[Tensor, Tensor]:
        """The mains (batch, window), and each row's watts (batch, window, rows), NaN where unknown."""
        batch, rows = len(places), len(self.traces)
        jitter, remixed, base = uniform((batch, 3), places.device).T[..., None]
        swap, running, donor, place, pace, gain, apparent = uniform((batch, 7, rows), places.device).unbind(1)
        remixed = (remixed < self.settings.remix).float()
        shift = ((jitter - 0.5) * len(self.offsets) / 4).long()
        samples, inside = self.stretches.around(places, self.offsets + shift)
        own = self.traces[:, samples].transpose(0, 1)  # (batch, rows, window)

        donors = torch.where(running < RUNNING, self.running.draw(donor), self.donors.draw(donor))
        offsets = (self.offsets + (place[..., None] - 0.5) * len(self.offsets)) * _either_way(PACE, pace)[
            ..., None
        ]
        borrowed = self.traces.gather(
            1, self.stretches.around(donors.T, offsets.long().transpose(0, 1))[0].flatten(1)
        )
        borrowed = borrowed.view(rows, batch, -1).transpose(0, 1).nan_to_num()

        chances = torch.full_like(swap[0], SWAPPED)
        chances[-1] = SECOND_REMAINDER
        taken = ((swap < chances) * remixed * self.donors.exist)[..., None]
        kept = 1 - taken
        kept[:, -1] = 1
        watts = (own.nan_to_num() * kept + borrowed * taken) * (_either_way(GAIN, gain) ** remixed)[..., None]
        # Where meters are out of step, a remainder dips below zero; only its own appliances would fill that.
        extra = watts[:, -1].neg().relu() + BASE_LOAD * base.square() + self._loads(batch)
        extra += (watts[:, :-1] * ((APPARENT - 1) * apparent * taken[..., 0])[:, :-1, None]).sum(1)
        watts[:, -1] += remixed * extra
        mains = self._diffused(watts.sum(1))
        # An appliance without a meter is in the remainder, so it stays unknown whatever is added.
        return mains, (watts + 0 * own).where(inside[:, None], torch.nan).transpose(1, 2).contiguous()

    def _loads(self, batch: int) -> Tensor:
        draws = uniform((batch, 7, LOADS, 1), self.offsets.device).unbind(1)
        present, level, middle, length, period, duty, cycles = draws
        window, (low, high) = len(self.offsets), LOAD_WATTS
        elapsed = self.offsets - (middle - 0.5) * window
        on = (window ** length.sqrt() / 2 - elapsed.abs()).ceil().clamp(0, 1)
        duty = torch.where(cycles < 0.3, 0.1 + 0.8 * duty, 1)  # As under a thermostat.
        on *= (duty - ((elapsed + window) / (4 * 30**period)).frac()).ceil().clamp(0, 1)
        return (on * (low * (high / low) ** level * (present < LOAD_CHANCE))).sum(1)

    def _diffused(self, mains: Tensor) -> Tensor:
        """Half of the windows are taken to a random step of the forward diffusion, in standard units."""
        if not self.settings.beta_end:
            return mains
        step = ((2 * uniform((len(mains), 1), mains.device) - 1).relu() * DIFFUSION_STEPS).long()
        share, spec = self.noise_shares[step], self.spec
        return (
            spec.mean
            + (1 - share).sqrt() * (mains - spec.mean)
            + share.sqrt() * spec.deviation * normal_like(mains)
        )


class _Pools:
    """For each row, the samples to draw from."""

    def __init__(self, masks: list[Tensor]) -> None:
        pools = [mask.nonzero()[:, 0] for mask in masks]
        self.sizes = torch.tensor([len(pool) for pool in pools], device=masks[0].device)
        self.starts, self.exist = self.sizes.cumsum(0) - self.sizes, self.sizes > 0
        self.samples = torch.cat([*pools, self.sizes.new_zeros(1)])  # An empty last pool reads the zero.

    def draw(self, draws: Tensor) -> Tensor:
        return self.samples[self.starts + (draws.double() * self.sizes).long()]


def _either_way(most: float, draws: Tensor) -> Tensor:
    return most ** (2 * draws - 1)
