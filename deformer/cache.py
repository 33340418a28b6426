"""The key/value cache, which makes each further cell of a sample cost one step instead of a whole pass."""

import torch
import torch.nn.functional as F
from torch import Tensor


class LayerCache:
    """One layer's keys and values, allocated once and written by position.

    They lie in blocks of tokens, so that the part in use is contiguous and is read without a copy.
    Where the length is not known beforehand, blocks are added as `capacity` is outgrown.
    """

    keys: Tensor  # (block, batch, heads, head width, tokens in a block)
    values: Tensor  # (block, batch, heads, tokens in a block, head width)

    def __init__(self, capacity: int) -> None:
        self.capacity, self.block_size, self.length = capacity, min(capacity, 128), 0
        self.last_input: Tensor | None = None

    def extend(self, new: Tensor) -> None:
        """Append (keys or values, batch, heads, tokens, head width)."""
        _, batch, heads, tokens, width = new.shape
        if not self.length:
            blocks = -(-self.capacity // self.block_size)
            self.keys = new.new_zeros(blocks, batch, heads, width, self.block_size)
            self.values = new.new_zeros(blocks, batch, heads, self.block_size, width)
        if (lacking := -(-(self.length + tokens) // self.block_size) - len(self.keys)) > 0:
            self.keys, self.values = (F.pad(each, (0,) * 9 + (lacking,)) for each in (self.keys, self.values))
        at = torch.arange(self.length, self.length + tokens, device=new.device)
        block, slot = at // self.block_size, at % self.block_size
        self.keys[block, :, :, :, slot], self.values[block, :, :, slot] = new.permute(0, 3, 1, 2, 4)
        self.length += tokens

    def select(self, rows: Tensor) -> None:
        """Go on with these rows of the batch, which may repeat, as a beam search does."""
        self.keys, self.values = self.keys.index_select(1, rows), self.values.index_select(1, rows)

    def attend(self, queries: Tensor, positions: Tensor) -> Tensor:
        """Causal attention of (batch, heads, n, head width) queries, which stand at these n positions."""
        used = -(-self.length // self.block_size)
        scaled = (queries * queries.shape[-1] ** -0.5).expand(used, -1, -1, -1, -1)
        scores = _thin_matmul(scaled, self.keys[:used]).permute(1, 2, 3, 0, 4).flatten(3)
        later = torch.arange(scores.shape[-1], device=scores.device) > positions[:, None]
        weights = scores.masked_fill(later, -torch.inf).softmax(-1).unflatten(3, (used, -1))
        return _thin_matmul(weights.permute(3, 0, 1, 2, 4), self.values[:used]).sum(0)


def _thin_matmul(weights: Tensor, rows: Tensor) -> Tensor:
    """`weights @ rows` where each `weights` has a row or two. On a CPU, a weighted bag of rows runs at the
    speed of memory: twice as fast as `bmm`, and three times as fast as the fused attention kernel."""
    if not rows.is_cpu:
        return weights @ rows
    count, width = rows.shape[-2:]
    index = torch.arange(rows.numel() // width, dtype=torch.int32).view(-1, 1, count)
    bags = index.expand(-1, weights.shape[-2], -1).flatten(0, 1)
    shares = weights.to(rows.dtype).reshape(bags.shape)
    mixed = F.embedding_bag(bags, rows.view(-1, width), per_sample_weights=shares, mode="sum")
    return mixed.view(*weights.shape[:-1], width)


class Cache:
    """What a model remembers of the `cells` that it has predicted. `capacity` is in tokens."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self.cells = capacity, 0
        self.layers: dict[int, LayerCache] = {}

    def layer(self, index: int) -> LayerCache:
        return self.layers.setdefault(index, LayerCache(self.capacity))
