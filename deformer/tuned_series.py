"""The tuned recipe for series: quantiles as offsets from linear interpolation.

A few thousand series are soon learned by heart. So the budget goes on several small networks instead of a
large one, each reads time in both directions, and a prediction is the mean of all those.
"""

import torch
from torch import Tensor, nn

from deformer.distributions import Quantiles
from deformer.draws import uniform
from deformer.encoder import Encoder
from deformer.models import SeriesModel
from deformer.precision import float32
from deformer.series_context import SeriesContext, series_features
from deformer.series_tokens import Room, SeriesTokens, series_tokens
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
        cells, forwards = self._tokens(x, asked, None), asked.new_zeros(len(x))
        shown = x.masked_fill(asked, torch.nan)
        return Quantiles(
            torch.cat([self._by_member(shown, cells, way) for way in (forwards, ~forwards)]).mean(0)
        )

    def loss(
        self, x: Tensor, hidden: Tensor, share: Tensor, room: Room | None
    ) -> tuple[Tensor, int | Tensor]:
        """Each member learns on its own, from a share of the hidden cells if there are many."""
        asked = hidden & (uniform(hidden.shape, x.device) < share)
        backwards, shown = uniform(hidden.shape[:1], x.device) < 0.5, x.masked_fill(hidden, torch.nan)
        cells = self._tokens(shown, asked, room)
        predicted = Quantiles(self._by_member(shown, cells, backwards))
        return cells.total(predicted.pinball(cells.values(x)[cells.answered]).mean(0))

    def _tokens(self, x: Tensor, asked: Tensor, room: Room | None) -> SeriesTokens:
        # Visible cells need tokens only if a layer attends to them.
        return series_tokens(x, asked, room, visible=self.spec.settings.attention_layers > 0)

    def _by_member(self, x: Tensor, cells: SeriesTokens, backwards: Tensor) -> Tensor:
        """(members, answered cells, quantiles). `x` holds only what may be seen."""
        settings, last = self.spec.settings, x.shape[1] - 1
        example, hour, variable, asked = cells.example, cells.hour, cells.variable, cells.answered
        units = variable[asked, None]
        scaled = ((x - self.centre) / self.spread).clamp(-CLIP, CLIP)
        scaled, flipped = scaled.flip(1).where(backwards[:, None, None], scaled), backwards[example]
        features = series_features(
            scaled, example, (last - hour).where(flipped, hour), variable, settings.neighbours
        )

        outputs = []
        for member in self.members:
            assert isinstance(member, Member)
            tokens = member.context(features, example, hour + (last + 1) * flipped, variable)
            encoded = cells.encode(member.transformer, tokens, queries_visible=False)
            with float32(x):
                outputs.append(0.3 * member.head(encoded.float()))
        offsets, pulls = torch.stack(outputs).tensor_split([QUANTILES], dim=2)
        pulled = (pulls * features.departures[asked].clamp(-5, 5)).sum(2, keepdim=True) / 2
        start = features.interpolated[asked, None] + torch.linspace(-0.45, 0.45, QUANTILES, device=x.device)
        quantiles = start + pulled + offsets
        # Training leaves them unsorted, as the loss of each is its own.
        quantiles = quantiles if self.training else quantiles.sort().values
        return quantiles * self.spread[units] + self.centre[units]
