"""Score, sample and impute, written once for every model: each is a choice of order."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from deformer.allocator import keep_freed_memory
from deformer.cache import Cache
from deformer.distributions import Quantiles, median_of
from deformer.draws import seeded
from deformer.errors import DeformerError
from deformer.models import DensityModel, Model, SeriesModel
from deformer.precision import autocast, batch_values
from deformer.schema import Precision

CACHE_BYTES = 2**31
MAX_BATCH = 2**16 - 1  # CUDA's fused attention kernels fail on more examples.


def published_orders(cells: int, count: int = 10) -> Tensor:
    """The orders behind the paper's figures: one index array, shuffled again and again."""
    generator, order, orders = np.random.RandomState(2010), np.arange(cells), []
    for _ in range(count):
        generator.shuffle(order)
        orders.append(order.copy())
    return torch.from_numpy(np.stack(orders))


def random_orders(examples: int, cells: int) -> Tensor:
    return torch.rand(examples, cells).argsort(dim=1)


class Predictor(nn.Module):
    """A trained model, as `deformer.load` returns it.

    `x` is an array or tensor of examples, flat or in their own shape, with NaN for unknown cells. Calls
    batch internally, and return CPU tensors without gradients.
    """

    def __init__(
        self, model: Model, precision: Precision | None = None, batch_size: int | None = None
    ) -> None:
        """Without `precision`, scores and point estimates are in float32, and draws run as training does."""
        super().__init__()
        self.model, self.spec, self.batch_size = model, model.spec, batch_size
        self.precision: Precision = precision or "float32"
        self.draw_precision: Precision = precision or model.spec.safe_precision("auto")
        keep_freed_memory()

    def log_prob(self, x: Any, order: Any = None) -> Tensor:
        """Each example's log-likelihood in nats. Unknown cells are marginalised out.

        `order` is one permutation of the cells, or one per example; the default is the first published order.
        """
        return self.cell_log_probs(x, order).sum(1)

    def cell_log_probs(self, x: Any, order: Any = None) -> Tensor:
        """Each cell's log-probability given the cells before it, (examples, cells); 0 where unknown."""
        model, flat = self._density_model(), self._flatten(x)
        result = torch.zeros_like(flat)
        with self.evaluating():
            orders = self._orders(order, len(flat))
            for rows in self._batches(len(flat)):
                values, cells, known = _known_first(flat[rows], orders[rows], model.device)
                log_probs = model(values, cells).log_prob(values)
                log_probs = log_probs.where(
                    torch.arange(model.n_cells, device=model.device) < known[:, None], 0
                )
                result[rows] = _by_cell(log_probs, cells)
        return result

    def log_probs_by_order(self, x: Any, count: int = 10) -> Tensor:
        """Log-likelihoods under each of the published orders, (count, examples)."""
        return torch.stack([self.log_prob(x, order) for order in published_orders(self.model.n_cells, count)])

    def sample(self, n: int, *, order: Any = None, seed: int | None = None) -> Tensor:
        """Draw `n` examples, each in its own random order unless `order` says otherwise."""
        return self._draw(torch.full((n, self.model.n_cells), torch.nan), order, seed).view(
            n, *self.spec.shape
        )

    def impute(
        self, x: Any, *, draws: int | None = None, order: Any = None, seed: int | None = None
    ) -> Tensor:
        """Fill each NaN with its median given the known cells, which stay as they are.

        With `draws`, return that many joint draws instead, stacked on a new first axis.
        """
        given = _as_tensor(x)
        flat = self._flatten(given)
        if draws is None:
            filled = self._medians(flat, order).view(given.shape)
        else:
            orders = None if order is None else self._orders(order, len(flat)).repeat(draws, 1)
            filled = self._draw(flat.repeat(draws, 1), orders, seed).view(draws, *given.shape)
        return filled.where(given.isnan(), given)  # Which keeps all the digits of float64 input.

    def quantiles(self, x: Any, asked: Any) -> Tensor:
        """For a series model, the predicted quantiles of `x[asked]`, whose values it is not shown.

        The result is (asked cells, levels): the levels 0.05, 0.10, ..., 0.95, or the paper model's one point.
        """
        if not isinstance(self.model, SeriesModel):
            raise DeformerError("only series models predict quantiles; use impute(x, draws=N)")
        series, device = self._flatten(x).view(-1, *self.spec.shape), self.model.device
        wanted = _as_tensor(asked).bool().reshape(series.shape)
        with self.evaluating():
            batches = self._batches(max(len(series), 1))
            parts = [
                self.model(series[rows].to(device), wanted[rows].to(device)).quantiles for rows in batches
            ]
        return torch.cat(parts).cpu()

    def _medians(self, flat: Tensor, order: Any) -> Tensor:
        if isinstance(self.model, SeriesModel):
            return flat.masked_scatter(flat.isnan(), Quantiles(self.quantiles(flat, flat.isnan())).median)
        model, filled, orders = self._density_model(), torch.empty_like(flat), self._orders(order, len(flat))
        with self.evaluating():
            for rows in self._batches(len(flat)):
                values, cells, known = _known_first(flat[rows], orders[rows], self.model.device)
                cache, first = None, 0
                if not model.transformer.attending:  # The cells that every example knows need no token.
                    cache = Cache(0)
                    cache.cells = first = min(int(known.min()), model.n_cells - 1)
                values[:, first:] = median_of(model(values, cells, known=known, cache=cache))
                filled[rows] = _by_cell(values, cells)
        return filled

    def _draw(self, flat: Tensor, order: Any, seed: int | None) -> Tensor:
        model = self._density_model()
        tokens = model.n_cells * model.tokens_per_cell
        attending = model.transformer.attending
        cache_bytes = 8 * tokens * self.spec.settings.d_model * attending
        size = min(
            CACHE_BYTES // max(cache_bytes, 1), batch_values(self.model.device) // (8 * model.n_cells), 4096
        )
        if attending:  # The first pass is as large as the cells that it reads.
            read = max((~flat.isnan()).sum(1).tolist(), default=0)
            size = min(size, 16 * self._batch_size(read + 1))
        filled = torch.empty_like(flat)
        with self.evaluating(self.draw_precision), seeded(seed, model.device):
            orders = (
                model.for_drawing(random_orders(*flat.shape))
                if order is None
                else self._orders(order, len(flat))
            )
            for rows in self._batches(len(flat), max(size, 1)):
                values, cells, known = _known_first(flat[rows], orders[rows], model.device)
                cache, first = Cache(tokens), int(known.min())
                cache.cells = 0 if attending else first  # Without attention, there is nothing to read.
                span = model.drawn_together(len(values))
                # The first pass reads all the cells that every example knows; later ones take the next.
                for k in range(first, model.n_cells, span):
                    stop = min(k + span, model.n_cells)
                    _draw_last(model, values[:, :stop], cells[:, :stop], known, k, cache)
                    cache.cells = stop
                filled[rows] = _by_cell(values, cells)
        return filled

    @contextmanager
    def evaluating(self, precision: Precision | None = None) -> Iterator[None]:
        was_training = self.model.training
        self.model.eval()
        try:
            with torch.no_grad(), autocast(precision or self.precision, self.model.device):
                yield
        finally:
            self.model.train(was_training)

    def _batch_size(self, cells: int) -> int:
        per_cell = max(self.spec.settings.dim_feedforward, 4 * self.spec.settings.d_model)
        return min(max(batch_values(self.model.device) // (cells * per_cell), 1), MAX_BATCH)

    def _batches(self, examples: int, size: int | None = None) -> Iterator[slice]:
        size = self.batch_size or size or self._batch_size(self.model.n_cells)
        return (slice(start, start + size) for start in range(0, examples, size))

    def _density_model(self) -> DensityModel:
        if not isinstance(self.model, DensityModel):
            raise DeformerError("a series model has no density: it imputes, but cannot score or sample")
        return self.model

    def _flatten(self, x: Any) -> Tensor:
        values, shape, levels = _as_tensor(x).float(), self.spec.shape, self.spec.levels
        forms = (shape, (self.model.n_cells,), (1, *shape))
        if values.shape[1:] not in forms and values.shape not in forms:
            raise DeformerError(
                f"examples must have shape {shape}, or be flat; got an array of {tuple(values.shape)}"
            )
        wrong = values.isinf()
        if levels:
            wrong = (values != values.round().clamp(0, levels - 1)) & ~values.isnan()
        if wrong.any():
            allowed = f"whole numbers from 0 to {levels - 1}" if levels else "finite"
            raise DeformerError(f"values must be {allowed}, or NaN where unknown; got {values[wrong][0]:g}")
        return values.reshape(-1, self.model.n_cells)

    def _orders(self, order: Any, examples: int) -> Tensor:
        cells = self.model.n_cells
        orders = published_orders(cells, 1)[0] if order is None else _as_tensor(order)
        if (
            orders.shape not in ((cells,), (examples, cells))
            or (orders.sort().values != torch.arange(cells)).any()
        ):
            raise DeformerError(f"order must be a permutation of 0 to {cells - 1}, or one for each example")
        return orders.long().expand(examples, cells)


def _draw_last(
    model: DensityModel, values: Tensor, cells: Tensor, known: Tensor, start: int, cache: Cache
) -> None:
    """Draw the unknown `values` from `start` on, in place.

    Several are drawn again and again from the same noise. Each pass settles at least one more, and one that
    changes nothing shows that each was drawn given those before it, exactly as one at a time.
    """
    count, last = values.shape[1] - start, values[:, start:]
    given = torch.arange(start, start + count, device=known.device) < known[:, None]
    seed = int(torch.randint(2**62, ())) if count > 1 else None
    for _ in range(count):
        with seeded(seed, model.device):
            drawn = last.where(given, model(values, cells, cache=cache).sample()[:, -count:])
        if count > 1 and drawn.equal(last):
            return
        last.copy_(drawn)


def _as_tensor(x: Any) -> Tensor:
    if isinstance(x, Tensor):
        return x.detach().cpu()
    try:
        # A frame's missing values and a list's None become NaN.
        array = x.to_numpy(float, na_value=np.nan) if hasattr(x, "columns") else np.asarray(x)
        return torch.from_numpy(np.array(array, dtype=None if array.dtype.kind in "biuf" else float))
    except (TypeError, ValueError) as error:
        raise DeformerError(f"examples must be an array of numbers: {error}") from None


def _known_first(x: Tensor, order: Tensor, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """The values and the cells in `order` with the unknown ones moved last, and the number known."""
    x, order = x.to(device), order.to(device)
    unknown = x.gather(1, order).isnan()
    order = order.gather(1, unknown.argsort(dim=1, stable=True))
    return x.gather(1, order).nan_to_num(), order, (~unknown).sum(1)


def _by_cell(in_order: Tensor, cells: Tensor) -> Tensor:
    """Undo `_known_first`: back to the cells' natural order, on the CPU."""
    return torch.empty_like(in_order).scatter_(1, cells, in_order).cpu()
