"""Laws that every density model obeys, whatever its weights."""

import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn

import deformer
from deformer import Predictor, build_model
from deformer.cache import Cache
from deformer.encoder import Encoder
from deformer.errors import DeformerError
from deformer.inference import published_orders, random_orders
from deformer.settings import ModelSettings, ModelSpec

PAPER = {"mlp_layers": [8, 16], "idx_embed_dim": 4, "mix_comps": 3, "dropout": 0.1}
TUNED = {"recipe": "tuned", "width": 16, "neighbours": 2, "bins": 8, "members": 2, "dropout": 0.1}
RECIPES = {"paper": PAPER} | {f"tuned{n}": TUNED | {"attention_layers": n} for n in range(3)}
ANCHORED = {"anchored": TUNED | {"anchored": True}}
DATA = {
    "bits": ("image", (2, 2), 2),
    "colour": ("image", (3, 1, 2), 3),
    "flags": ("tabular", (4,), 2),
    "numbers": ("tabular", (4,), None),
    "ardm": ("ardm", (4,), None),
}
DENSITIES = [(r, d) for r in RECIPES for d in DATA if r == "paper" or d != "ardm"]
DENSITIES += [("anchored", "bits"), ("anchored", "colour")]
DISCRETE = [(r, d) for r, d in DENSITIES if DATA[d][2]]


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def examples(spec, n):
    shape = (n, int(np.prod(spec.shape)))
    return torch.randint(spec.levels, shape).float() if spec.levels else torch.randn(shape)


def make(recipe, kind, shape, levels=None, **changes):
    """A model with noise on every weight: zero-initialised layers would hide a leak."""
    settings = ModelSettings(
        **{"nhead": 2, "dim_feedforward": 24, "num_layers": 2} | (RECIPES | ANCHORED)[recipe] | changes
    )
    model = build_model(ModelSpec(kind=kind, shape=shape, levels=levels, settings=settings))
    model.prepare(examples(model.spec, 50).view(-1, *shape))
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.add_(0.15 * torch.randn_like(parameter))
    return model.eval()


def every_example(spec):
    return torch.tensor(list(itertools.product(range(spec.levels), repeat=int(np.prod(spec.shape))))).float()


@pytest.mark.parametrize(("recipe", "data"), DISCRETE)
def test_probabilities_sum_to_one_in_every_order(recipe, data):
    model = make(recipe, *DATA[data])
    orders = itertools.permutations(range(4)) if model.n_cells == 4 else published_orders(model.n_cells)
    x = every_example(model.spec)
    for order in orders:
        assert Predictor(model).log_prob(x, order).exp().sum() == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize(("recipe", "kind"), [("paper", "tabular"), ("paper", "ardm"), ("tuned1", "tabular")])
@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_density_integrates_to_one(recipe, kind, order):
    axis = torch.linspace(-3.7, 3.7, 300)
    grid, weights = torch.sinh(axis), torch.cosh(axis) * (axis[1] - axis[0])
    density = Predictor(make(recipe, kind, (2,))).log_prob(torch.cartesian_prod(grid, grid), order).exp()
    assert weights @ density.view(300, 300) @ weights == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(("recipe", "data"), DENSITIES)
def test_no_prediction_sees_its_own_or_a_later_value(recipe, data):
    model = make(recipe, *DATA[data])
    values, other, probe = (examples(model.spec, 16) for _ in range(3))
    order = random_orders(*values.shape)
    before = model(values, order).log_prob(probe)
    for k in range(model.n_cells):
        after = model(torch.cat([values[:, :k], other[:, k:]], 1), order).log_prob(probe)
        assert after[:, : k + 1].equal(before[:, : k + 1])
        assert k == model.n_cells - 1 or not after.equal(before), "earlier values must matter"


@pytest.mark.parametrize(("recipe", "data"), DENSITIES)
@pytest.mark.parametrize("prefix", [1, 3])
def test_cached_steps_equal_a_full_pass(recipe, data, prefix):
    model = make(recipe, *DATA[data])
    values = examples(model.spec, 5)
    order, cache, steps = random_orders(*values.shape), Cache(2 * model.n_cells), []
    with torch.no_grad():
        for end in range(prefix, model.n_cells + 1):
            step = model(values[:, :end], order[:, :end], cache=cache)
            steps.append(step.log_prob(values[:, cache.cells : end]))
            cache.cells = end
        torch.testing.assert_close(
            torch.cat(steps, 1), model(values, order).log_prob(values), atol=1e-4, rtol=1e-4
        )


@pytest.mark.parametrize(("recipe", "data"), [case for case in DISCRETE if case[1] != "colour"])
def test_draws_follow_the_scored_distribution(recipe, data):
    model, order = Predictor(make(recipe, *DATA[data])), [2, 0, 3, 1]
    x = every_example(model.spec)
    probability = model.log_prob(x, order).exp()

    def frequency(draws):
        return (draws.view(-1, 1, 4) == x).all(2).float().mean(0)

    assert (frequency(model.sample(8000, order=order)) - probability).abs().max() < 0.025
    # Rows that know different cells share a batch.
    given = torch.tensor([[1, torch.nan, 0, torch.nan], [torch.nan] * 4])
    conditional = probability * (x[:, 0] == 1) * (x[:, 2] == 0)
    draws = model.impute(given, draws=8000, order=order)
    assert (frequency(draws[:, 0]) - conditional / conditional.sum()).abs().max() < 0.025


@pytest.mark.parametrize(("recipe", "data"), DENSITIES)
def test_each_gap_gets_its_median_given_the_known_cells(recipe, data):
    model = make(recipe, *DATA[data])
    x, order = examples(model.spec, 12), torch.arange(model.n_cells)
    gaps = torch.rand_like(x) < 0.5
    gaps[0], gaps[1] = True, False
    filled = Predictor(model).impute(x.masked_fill(gaps, torch.nan), order=order)
    assert filled[~gaps].equal(x[~gaps])
    for row, cell in gaps.nonzero():
        cells = torch.cat([order[~gaps[row]], cell[None]])[None]
        alone = model(x[row][cells], cells).median[0, -1].item()
        assert filled[row, cell] == pytest.approx(alone, abs=1e-3)


@pytest.mark.parametrize(("recipe", "data"), DENSITIES)
def test_batch_size_and_shape_change_nothing(recipe, data):
    model = make(recipe, *DATA[data])
    x = examples(model.spec, 7)
    order = random_orders(*x.shape)
    together = Predictor(model.train()).log_prob(x.view(7, *model.spec.shape).numpy(), order)
    torch.testing.assert_close(
        Predictor(model, batch_size=2).log_prob(x, order), together, atol=1e-4, rtol=1e-4
    )
    assert model.training and not together.requires_grad and together.dtype == torch.float32


@pytest.mark.parametrize("recipe", RECIPES)
def test_unknown_cells_are_marginalised(recipe):
    model, order = Predictor(make(recipe, *DATA["flags"])), [3, 0, 1, 2]
    both = model.log_prob([[1, 0, 0, 1], [1, 0, 1, 1]], order).logsumexp(0)
    assert model.log_prob([[1, 0, np.nan, 1]], [2, 3, 0, 1]).item() == pytest.approx(both.item(), abs=1e-5)


@pytest.mark.parametrize(("recipe", "data"), DENSITIES)
def test_every_parameter_learns(recipe, data):
    model = make(recipe, *DATA[data]).train()
    x = examples(model.spec, 32)
    with torch.autocast("cpu", torch.bfloat16):
        loss = model.loss(x, random_orders(*x.shape))
    loss.mean().backward()
    assert loss.dtype == torch.float32
    assert [name for name, p in model.named_parameters() if p.grad is None or not p.grad.any()] == []


def test_an_anchored_model_draws_whole_pixels_in_a_random_order():
    order = make("anchored", "image", (3, 2, 2), 3).for_drawing(random_orders(50, 12))
    pixels = order.view(50, 4, 3) % 4
    assert (order.sort().values == torch.arange(12)).all() and (pixels == pixels[..., :1]).all()
    assert len(order[:, 0].unique()) > 8


def test_an_anchored_pixel_of_256_levels_sums_to_one_and_draws_as_it_scores():
    model, order = make("anchored", "image", (3, 3, 3), 256), random_orders(1, 27).expand(256, -1)
    values = examples(model.spec, 1).repeat(256, 1)
    values[:, 20] = torch.arange(256)
    with torch.no_grad():
        predicted = model(values, order)
        shares = predicted.log_prob(values)[:, 20].exp()
        draws = torch.cat([predicted.sample()[:, 20] for _ in range(20)])
    assert shares.sum() == pytest.approx(1, abs=1e-4)
    assert predicted.median[0, 20] == (shares.cumsum(0) < 0.5).sum()
    assert (draws.long().bincount(minlength=256) / len(draws) - shares).cumsum(0).abs().max() < 0.03


@pytest.mark.parametrize(
    ("recipe", "data"),
    [*itertools.product(["tuned0", "tuned1"], ["bits", "flags", "numbers"]), ("anchored", "bits")],
)
def test_the_loss_on_sampled_cells_is_unbiased(recipe, data):
    model = make(recipe, *DATA[data], cells_per_example=2)
    x, order = examples(model.spec, 1), random_orders(1, 4)
    estimates = model.loss(x.expand(20_000, -1), order.expand(20_000, -1)).detach()
    exact = -Predictor(model).log_prob(x, order).item() / 4
    assert estimates.mean().item() == pytest.approx(
        exact, abs=4 * estimates.std().item() / 20_000**0.5 + 1e-5
    )


def test_the_encoder_equals_the_stock_one():
    ours = Encoder(ModelSettings(mlp_layers=[16], nhead=4, dim_feedforward=24, num_layers=3))
    stock = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 4, 24, 0.0, batch_first=True), 3)
    stock.load_state_dict(ours.state_dict())
    x, target = torch.randn(2, 7, 16), torch.randn(2, 4, 16)
    plain = stock(x, nn.Transformer.generate_square_subsequent_mask(7))[:, ::2]
    fast = ours(x, read=slice(0, None, 2))
    torch.testing.assert_close(fast, plain)
    for output in (plain, fast):
        (output * target).sum().backward()
    for mine, theirs in zip(ours.parameters(), stock.parameters(), strict=True):
        torch.testing.assert_close(mine.grad, theirs.grad, atol=1e-4, rtol=1e-4)
    assert isinstance(ours, nn.TransformerEncoder)
    assert not ours.layers[0].linear1.weight.equal(ours.layers[1].linear1.weight)


def gappy_series():
    x = torch.randn(4, 6, 3).masked_fill(torch.rand(4, 6, 3) < 0.4, torch.nan)
    x[2] = torch.nan
    asked = torch.rand_like(x) < 0.3
    asked[3] = False
    return x, asked


@pytest.mark.parametrize("recipe", RECIPES)
def test_padding_changes_no_series(recipe):
    model, (x, asked) = make(recipe, "csdi", (6, 3)), gappy_series()
    together = Predictor(model).quantiles(x, asked)
    torch.testing.assert_close(
        together, Predictor(model, batch_size=1).quantiles(x, asked), atol=1e-4, rtol=1e-4
    )
    assert together.isfinite().all() and len(together) == asked.sum() and (together.diff() >= 0).all()


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_series_prediction_sees_no_hidden_value(recipe):
    model, (x, asked) = Predictor(make(recipe, "csdi", (6, 3))), gappy_series()
    assert model.quantiles(x.masked_fill(asked, 1e6), asked).equal(model.quantiles(x, asked))
    filled = model.impute(x)
    assert filled.isfinite().all() and filled[~x.isnan()].equal(x[~x.isnan()])


@pytest.mark.parametrize("recipe", ["tuned0", "tuned1", "tuned2"])
def test_a_tuned_series_prediction_ignores_what_else_is_asked(recipe):
    model, (x, _) = Predictor(make(recipe, "csdi", (6, 3))), gappy_series()
    some = x.isnan() & (torch.rand_like(x) < 0.3)
    among_all = model.quantiles(x, x.isnan())[some[x.isnan()]]
    torch.testing.assert_close(model.quantiles(x, some), among_all, atol=1e-4, rtol=1e-4)


def test_frames_and_lists_keep_their_digits_and_gaps():
    model = Predictor(make("tuned0", *DATA["numbers"]))
    frame = pd.DataFrame({"a": [0.1, 0.2], "b": pd.array([1, None]), "c": [True, False], "d": [np.nan, 0.3]})
    filled = model.impute(frame)
    assert filled[:, 0].tolist() == [0.1, 0.2] and filled.isfinite().all()
    assert model.impute([[0.1, 1, 1, None], [0.2, None, 0, 0.3]]).equal(filled)
    assert model.impute(frame, draws=3)[:, :, 0].tolist() == [[0.1, 0.2]] * 3
    assert model.log_prob(frame[:0]).shape == (0,) and model.sample(0).shape == (0, 4)


def test_a_seed_repeats_draws_and_leaves_the_global_generator_alone():
    model, state = Predictor(make("paper", *DATA["numbers"])), torch.get_rng_state()
    first, again, other = (model.sample(3, seed=seed) for seed in (1, 1, 2))
    assert first.equal(again) and not first.equal(other) and torch.get_rng_state().equal(state)


@pytest.mark.parametrize(
    ("x", "order", "message"),
    [
        (np.zeros((2, 5)), None, "shape"),
        ([["a"] * 6], None, "array of numbers"),
        (np.zeros((2, 1, 2, 3)), None, "shape"),
        (np.full((2, 6), 255), None, "from 0 to 2"),
        (np.full((2, 6), 0.5), None, "whole numbers"),
        (np.zeros((2, 6)), [0, 1, 2, 3, 4, 4], "permutation"),
    ],
)
def test_bad_input_is_refused(x, order, message):
    with pytest.raises(DeformerError, match=message):
        Predictor(make("paper", *DATA["colour"])).log_prob(x, order)


def test_cells_that_are_drawn_together_follow_the_density():
    settings = ModelSettings(
        recipe="tuned", anchored=True, width=8, dim_feedforward=8, num_layers=1, neighbours=1
    )
    model = deformer.build_model(ModelSpec(kind="image", shape=(2, 2), levels=3, settings=settings))
    with torch.no_grad():
        model.head.habit += 1  # So that a level tends to recur.
    assert model.drawn_together(8) >= model.n_cells
    given, order = torch.tensor([torch.nan, 1, torch.nan, torch.nan]), [1, 3, 0, 2]
    drawn = deformer.Predictor(model, "float32", 8).impute(given, draws=1200, order=order, seed=0)
    rows, counts = drawn.unique(dim=0, return_counts=True)
    chances = deformer.Predictor(model).cell_log_probs(rows, order)[:, [0, 2, 3]].sum(1).exp()
    assert (rows[:, 1] == 1).all() and (counts / len(drawn) - chances).abs().sum() < 0.12
