import pytest
import torch

from deformer.bins import bin_edges
from deformer.distributions import GaussianMixture, Histogram, Levels, RoundedLogistics

N = 40_000


def family(name):
    torch.manual_seed(1)
    logits, means, scales = (t.expand(N, 5) for t in (torch.randn(5), torch.randn(5), torch.rand(5) + 0.3))
    edges = torch.tensor([[-9.0, -8, -7, -6, -5, -4], [-3, -2, 0, 0.5, 2, 2.7]])
    return {
        "gaussians": GaussianMixture(logits, means, scales),
        "histogram": Histogram(logits, edges, torch.ones(N, dtype=torch.long)),
        "levels": Levels(logits),
        "logistics": RoundedLogistics(logits, 2 + means, scales, levels=5),
    }[name]


@pytest.mark.parametrize("name", ["gaussians", "histogram"])
def test_density_draws_and_median_agree(name):
    distribution, grid = family(name), torch.linspace(-20, 20, N)
    cdf = distribution.log_prob(grid).exp().cumsum(0) * 40 / N
    drawn = torch.searchsorted(distribution.sample().sort().values, grid) / N
    assert cdf[-1] == pytest.approx(1, abs=2e-3) and (cdf - drawn).abs().max() < 0.015
    assert cdf[grid < distribution.median[0]][-1] == pytest.approx(0.5, abs=2e-3)


@pytest.mark.parametrize("name", ["levels", "logistics"])
def test_mass_draws_and_median_agree(name):
    distribution = family(name)
    mass = distribution.log_prob(torch.arange(N) % 5)[:5].exp()
    assert mass.sum() == pytest.approx(1, abs=1e-5)
    assert (distribution.sample().long().bincount() / N - mass).abs().max() < 0.015
    assert distribution.median[0] == (mass.cumsum(0) < 0.5).sum()


def test_bins_have_width_even_for_repeated_values():
    columns = [torch.zeros(500), torch.full((500,), 7.5e3), (torch.arange(500) % 2).float(), torch.randn(500)]
    assert (bin_edges(torch.stack(columns, 1), 64).diff() > 0).all()
