"""Windows of long recordings. NaN in the mains is a gap or a file's end, and no window reads past one."""

import numpy as np
import torch
from torch import Tensor

from deformer.companions.energy.grid import runs
from deformer.companions.energy.network import Curves, Network
from deformer.precision import batch_values


class Stretches:
    """The gap-free stretches of the mains."""

    def __init__(self, mains: np.ndarray, device: torch.device) -> None:
        self.first, self.end = torch.from_numpy(runs(~np.isnan(mains)).T.copy()).to(device)

    def around(self, places: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor]:
        """The samples at `offsets` from each place, and whether they lie in its stretch. Beyond the stretch,
        its first or last sample repeats."""
        own = torch.searchsorted(self.end, places.contiguous(), right=True)[..., None]
        wanted = places[..., None] + offsets
        samples = wanted.clamp(self.first[own], self.end[own] - 1)
        return samples, samples == wanted


@torch.no_grad()
def read_curves(model: Network, mains: np.ndarray, only: int | None = None) -> Curves:
    """Each is (samples, rows), and NaN in gaps. With `only`, all other rows of the latents are masked."""
    model.eval()
    device, window, trusted = model.device, model.settings.window, model.trusted
    stretches, values = Stretches(mains, device), torch.from_numpy(mains).to(device, torch.float32)
    hop, offsets = trusted.stop - trusted.start, torch.arange(window, device=device) - trusted.start
    places = [
        torch.arange(*pair, hop)
        for pair in zip(stretches.first.tolist(), stretches.end.tolist(), strict=True)
    ]
    found = values.new_full((2, len(values), model.rows), torch.nan)
    keep = () if only is None else (torch.eye(model.rows, device=device)[only, None],)
    part = slice(trusted.start - model.answers.start, trusted.stop - model.answers.start)
    for some in torch.cat(places).to(device).split(max(batch_values(device) // (64 * window), 1)):
        samples, inside = stretches.around(some, offsets)
        curves = torch.stack(model(values[samples], *keep))[:, :, part]
        found[:, samples[:, trusted][inside[:, trusted]]] = curves[:, inside[:, trusted]]
    return Curves(*found)


def appliance_watts(model: Network, curves: Curves) -> np.ndarray:
    """(samples, appliances)"""
    return model.watts(curves)[:, :-1].cpu().numpy()
