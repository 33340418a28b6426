"""The tuned recipe for series: quantiles as offsets from linear interpolation.

A few thousand series are soon learned by heart. So the budget goes on several small networks instead of a
large one, each reads time in both directions, and a prediction is the mean of all those.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from deformer.deformer import SeriesModel, series_cells
from deformer.distributions import Quantiles
from deformer.encoder import Encoder, round_up
from deformer.precision import float32
from deformer.series_context import SeriesContext, series_features
from deformer.settings import ModelSpec

QUANTILES = 19
CLIP = 30  # Records hold impossible values, such as a pH of 735.


class Member(nn.Module):
    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.context, self.transformer = SeriesContext(spec), Encoder(spec.settings)
        self.head = nn.Linear(spec.settings.width, QUANTILES + 2 * spec.settings.neighbours)
        nn.init.zeros_(self.head.weight)
        nn.init.zeros_(self.head.bias)


class TunedSeries(SeriesModel):
    """Asked cells never see each other, so a prediction does not depend on what else is asked."""

    centre: Tensor
    spread: Tensor

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        self.register_buffer("centre", torch.zeros(spec.shape[1]))
        self.register_buffer("spread", torch.ones(spec.shape[1]))
        self.members = nn.ModuleList(Member(spec) for _ in range(spec.settings.members))

    def prepare(self, train: Tensor) -> None:
        """Robust units: the distance from the median, over its 80th percentile."""
        cells = train.flatten(0, 1)
        self.centre.copy_(cells.nanmedian(0).values.nan_to_num())
        self.spread.copy_((cells - self.centre).abs().nanquantile(0.8, dim=0).nan_to_num(1).clamp(min=0.02))

    def matrices(self) -> list[Tensor]:
        inputs = [context.children() for context in self.modules() if isinstance(context, SeriesContext)]
        return super().matrices() + [
            layer.weight for each in inputs for layer in each if isinstance(layer, nn.Linear)
        ]

    def forward(self, x: Tensor, asked: Tensor) -> Quantiles:
        forwards = asked.new_zeros(len(x))
        return Quantiles(torch.cat([self._quantiles(x, asked, way) for way in (forwards, ~forwards)]).mean(0))

    def losses(self, x: Tensor, hidden: Tensor) -> Tensor:
        """Each member learns on its own, from a share of the hidden cells if there are many."""
        share = self.spec.settings.cells_per_example * len(x) / hidden.sum()
        asked, backwards = hidden & (torch.rand_like(x) < share), torch.rand(len(x), device=x.device) < 0.5
        predicted = self._quantiles(x.masked_fill(hidden, torch.nan), asked, backwards)
        return Quantiles(predicted).pinball(x[asked]).mean(0)

    def _quantiles(self, x: Tensor, asked: Tensor, backwards: Tensor) -> Tensor:
        """(members, asked cells, quantiles)."""
        settings, last = self.spec.settings, x.shape[1] - 1
        # Visible cells need tokens only if a layer attends to them.
        example, query, hour, variable = series_cells(
            x if settings.attention_layers else x * torch.nan, asked
        )
        n, units = len(query), variable[query, None]
        example, hour, variable = (F.pad(index, (0, round_up(n) - n)) for index in (example, hour, variable))
        scaled = ((x.masked_fill(asked, torch.nan) - self.centre) / self.spread).clamp(-CLIP, CLIP)
        scaled, flipped = scaled.flip(1).where(backwards[:, None, None], scaled), backwards[example]
        features = series_features(
            scaled, example, (last - hour).where(flipped, hour), variable, settings.neighbours
        )

        outputs = []
        for member in self.members:
            assert isinstance(member, Member)
            tokens = member.context(features, example, hour + (last + 1) * flipped, variable)
            if settings.attention_layers:
                encoded = member.transformer.encode_sets(
                    tokens[:n], example[:n], query, queries_visible=False
                )
            else:
                encoded = member.transformer(tokens[None])[0, :n]
            with float32(x):
                outputs.append(0.3 * member.head(encoded.float()))
        offsets, pulls = torch.stack(outputs).tensor_split([QUANTILES], dim=2)
        pulled = (pulls * features.departures[:n][query].clamp(-5, 5)).sum(2, keepdim=True) / 2
        start = features.interpolated[:n][query, None] + torch.linspace(
            -0.45, 0.45, QUANTILES, device=x.device
        )
        quantiles = start + pulled + offsets
        # Training leaves them unsorted, as the loss of each is its own.
        return (quantiles if self.training else quantiles.sort().values) * self.spread[units] + self.centre[
            units
        ]
