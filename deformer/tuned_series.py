"""The tuned recipe for series: quantiles as offsets from linear interpolation.

A few thousand series are soon learned by heart. So the budget goes on several small networks instead of a
large one, each reads time in both directions, and a prediction is the mean of all those.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from deformer.deformer import SeriesModel, series_cells, series_slots
from deformer.distributions import Quantiles
from deformer.draws import uniform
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


def _lesson(hidden: Tensor, share: Tensor) -> tuple[Tensor, Tensor]:
    """The hidden cells to ask for, and the examples to read backwards."""
    asked = hidden & (uniform(hidden.shape, hidden.device) < share)
    return asked, uniform(hidden.shape[:1], hidden.device) < 0.5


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

    def losses(self, x: Tensor, hidden: Tensor, share: Tensor) -> Tensor:
        """Each member learns on its own, from a share of the hidden cells if there are many."""
        asked, backwards = _lesson(hidden, share)
        predicted = self._quantiles(x.masked_fill(hidden, torch.nan), asked, backwards)
        return Quantiles(predicted).pinball(x[asked]).mean(0)

    def padded_losses(
        self, x: Tensor, hidden: Tensor, share: Tensor, room: tuple[int, int]
    ) -> tuple[Tensor, Tensor]:
        (asked, backwards), shown = _lesson(hidden, share), x.masked_fill(hidden, torch.nan)
        cells, query, visible = series_slots(
            shown, asked, room[0 if self.spec.settings.attention_layers else 1]
        )
        tokens, read = torch.arange(cells.numel(), device=x.device).view_as(cells), slice(room[1])

        def encode(encoder: Encoder, inputs: Tensor) -> Tensor:
            if not encoder.attending:
                return encoder(inputs[None])[0]
            return encoder.encode_padded(inputs.unflatten(0, cells.shape), visible, read).flatten(0, 1)

        places = torch.stack([tokens // cells.shape[1], cells // x.shape[2], cells % x.shape[2]]).flatten(1)
        predicted = self._predict(shown, backwards, places, tokens[:, read].flatten(), encode)
        truth = x.flatten(1).gather(1, cells[:, read]).nan_to_num()
        return Quantiles(predicted).pinball(truth.flatten()).mean(0).view_as(truth), query[:, read]

    def _quantiles(self, x: Tensor, asked: Tensor, backwards: Tensor) -> Tensor:
        """(members, asked cells, quantiles)."""
        # Visible cells need tokens only if a layer attends to them.
        example, query, hour, variable = series_cells(
            x if self.spec.settings.attention_layers else x * torch.nan, asked
        )
        n = len(query)

        def encode(encoder: Encoder, inputs: Tensor) -> Tensor:
            if not encoder.attending:
                return encoder(inputs[None])[0, :n]
            return encoder.encode_sets(inputs[:n], example, query, queries_visible=False)

        places = F.pad(torch.stack([example, hour, variable]), (0, round_up(n) - n))
        return self._predict(
            x.masked_fill(asked, torch.nan), backwards, places, query.nonzero()[:, 0], encode
        )

    def _predict(
        self,
        x: Tensor,
        backwards: Tensor,
        places: Tensor,
        asked: Tensor,
        encode: Callable[[Encoder, Tensor], Tensor],
    ) -> Tensor:
        """`places` holds each token's example, hour and variable. `encode` returns the `asked` tokens."""
        settings, last, (example, hour, variable) = self.spec.settings, x.shape[1] - 1, places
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
            encoded = encode(member.transformer, tokens)
            with float32(x):
                outputs.append(0.3 * member.head(encoded.float()))
        offsets, pulls = torch.stack(outputs).tensor_split([QUANTILES], dim=2)
        pulled = (pulls * features.departures[asked].clamp(-5, 5)).sum(2, keepdim=True) / 2
        start = features.interpolated[asked, None] + torch.linspace(-0.45, 0.45, QUANTILES, device=x.device)
        quantiles = start + pulled + offsets
        # Training leaves them unsorted, as the loss of each is its own.
        return (quantiles if self.training else quantiles.sort().values) * self.spread[units] + self.centre[
            units
        ]
