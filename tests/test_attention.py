"""The fast routes through attention, at lengths that span several blocks, against the plain formula."""

import pytest
import torch

from deformer.attention import causal_attention
from deformer.cache import LayerCache


def plain(queries, keys, values, positions):
    scores = queries @ keys.mT / queries.shape[-1] ** 0.5
    return (
        scores.masked_fill(torch.arange(keys.shape[2]) > positions[:, None], -torch.inf).softmax(-1) @ values
    )


@pytest.mark.parametrize("read", [slice(None), slice(0, None, 2)])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 0.015)])
def test_outputs_and_gradients(read, dtype, tolerance):
    torch.manual_seed(0)
    positions, inputs = torch.arange(501)[read], torch.randn(3, 2, 2, 501, 8).requires_grad_()
    target = torch.randn(2, 2, len(positions), 8)
    queries, keys, values = inputs.to(dtype)
    fast = causal_attention(queries[:, :, read], keys, values, read, 0.0).float()
    exact = plain(inputs[0][:, :, read], inputs[1], inputs[2], positions)
    gradients = [torch.autograd.grad(output, inputs, target)[0] for output in (fast, exact)]
    for ours, theirs in [(fast, exact), *zip(*gradients, strict=True)]:
        assert (ours - theirs).norm() < tolerance * theirs.norm()


def test_the_cache_across_its_blocks():
    torch.manual_seed(0)
    everything, cache = torch.randn(3, 2, 2, 301, 8), LayerCache(301)
    exact = plain(*everything, torch.arange(301))
    cache.extend(everything[1:, :, :, :125])
    for start in range(125, 301, 2):
        new = everything[:, :, :, start : start + 2]
        cache.extend(new[1:])
        torch.testing.assert_close(
            cache.attend(new[0], torch.arange(start, start + 2)), exact[:, :, start : start + 2]
        )
