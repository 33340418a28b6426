"""The R-Transformer's laws, and those of its baselines."""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from deformer.cache import Cache
from deformer.companions.layers import Dropout, batched_by_length
from deformer.companions.local_rnn import LocalRNN
from deformer.companions.r_transformer import LAST, RTransformer
from deformer.companions.sequences import scoring
from deformer.companions.sequences.data import from_rolls, windows
from deformer.companions.sequences.settings import SequenceModelSettings, SequenceSpec
from deformer.companions.sequences.text_model import TextModel

BODIES = [
    *({"rnn_type": name, "n": 2} for name in ("RNN", "GRU", "LSTM")),
    *({"architecture": name} for name in ("transformer", "lstm", "tcn")),
]
TEXT = {"outputs": 4, "vocabulary": ("\n", "<unk>", "a", "b"), "unit": "char", "seq_len": 6}


def build(data=TEXT, **keys):
    torch.manual_seed(0)
    settings = SequenceModelSettings(**{"d_model": 8, "h": 2, "ksize": 3} | keys)
    return RTransformer(SequenceSpec(settings=settings, **data)).double().eval()


@pytest.mark.parametrize("rnn_type", ["RNN", "GRU", "LSTM"])
@pytest.mark.parametrize(("tokens", "ksize", "stride"), [(7, 3, 1), (2, 5, 1), (4, 1, 1), (8, 4, 3)])
def test_local_rnn_equals_a_loop_over_windows(rnn_type, tokens, ksize, stride):
    torch.manual_seed(0)
    local, x = LocalRNN(rnn_type, 5, ksize, stride).double(), torch.randn(3, tokens, 5).double()
    stock = getattr(torch.nn, rnn_type)(5, 5, batch_first=True).double()
    stock.load_state_dict({f"{name}_l0": weight for name, weight in local.cell.state_dict().items()})
    padded = F.pad(x.requires_grad_(), (0, 0, ksize - 1, 0))
    ends = range(tokens - 1, -1, -stride)[::-1]
    plain = torch.stack([stock(padded[:, end : end + ksize])[0][:, -1] for end in ends], dim=1)
    fast, direction = local(x), torch.randn_like(plain)
    torch.testing.assert_close(fast, plain)
    found, expected = (
        torch.autograd.grad(y, [x, *module.parameters()], direction, materialize_grads=True)
        for y, module in ((fast, local), (plain, stock))
    )
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("body", BODIES, ids=str)
def test_the_probabilities_of_all_texts_sum_to_one(body):
    texts = torch.tensor([(0, *text) for text in itertools.product(range(4), repeat=4)])
    assert scoring.token_nlls(build(**body), texts, 4).sum(1).neg().exp().sum().item() == pytest.approx(1)


def test_the_probabilities_of_all_tunes_sum_to_one():
    tunes = torch.tensor([(1, 0, *bits) for bits in itertools.product((0, 1), repeat=6)]).view(-1, 4, 2)
    nlls = scoring.roll_nlls(build({"inputs": 2, "outputs": 2}), tunes, torch.ones(len(tunes), 3).bool())
    assert nlls[:, 0].neg().exp().sum().item() == pytest.approx(1)


@pytest.mark.parametrize("precision", [torch.float32, torch.bfloat16])
def test_no_frame_of_a_long_tune_sees_a_later_one(precision):
    """Long attention takes another route in bfloat16."""
    model, x = build({"inputs": 2, "outputs": 2}).float(), torch.rand(1, 500, 2).requires_grad_()
    with torch.autocast("cpu", enabled=precision == torch.bfloat16):
        model(x)[0, 300].sum().backward()
    assert x.grad[0, :301].any(1).all()
    assert not x.grad[0, 301:].any()


@pytest.mark.parametrize("body", BODIES, ids=str)
def test_cached_steps_equal_one_pass(body):
    model, tokens, cache = build(**body), torch.randint(4, (2, 11)), Cache(11)
    pieces = [model(piece, LAST, cache) for piece in tokens.split([4, 1, 1, 3, 1, 1], dim=1)]
    torch.testing.assert_close(torch.cat(pieces, dim=1), model(tokens)[:, [3, 4, 5, 8, 9, 10]])


@pytest.mark.parametrize("body", BODIES, ids=str)
def test_every_weight_is_used_and_none_starts_as_a_copy(body):
    model = build(**body)
    model(torch.randint(4, (2, 9))).square().sum().backward()
    assert all(weight.grad.any() for weight in model.parameters())
    firsts = [weight[0, 0].item() for weight in model.parameters() if weight.ndim == 2]
    assert len(set(firsts)) == len(firsts)


def test_only_the_plain_transformer_knows_a_position_by_number():
    """With windows of one token, nothing in the R-Transformer tells like tokens apart."""
    same = torch.full((1, 5), 2)
    for architecture, differs in (("r_transformer", False), ("transformer", True)):
        logits = build(architecture=architecture, ksize=1)(same)[0]
        assert torch.allclose(logits[0], logits[4]) != differs


def test_a_stride_leaves_no_pixel_unread():
    model, pixels = build({"outputs": 3}, stride=3), torch.rand(1, 11, 1).double().requires_grad_()
    model(pixels, LAST)[0, 0, 0].backward()
    assert pixels.grad.all()


def test_a_tune_scores_the_same_alone_and_beside_a_longer_one():
    random = np.random.RandomState(0)
    data = from_rolls("tunes", *[[random.rand(frames, 2) < 0.5 for frames in (5, 40, 1)]] * 3)
    model, stream = build({"inputs": 2, "outputs": 2}), torch.from_numpy(data.streams["test"])

    def scores(tunes):
        return scoring.roll_nlls(model, *scoring.padded_rolls(stream, tunes))

    tunes = torch.from_numpy(data.test)
    torch.testing.assert_close(scores(tunes), torch.cat([scores(tune) for tune in tunes.split(1)]))
    assert scores(tunes)[:, 1].tolist() == [4, 39, 0]


@pytest.mark.parametrize(
    ("tokens", "length", "step"), [(2, 5, 2), (6, 5, 5), (7, 5, 5), (30, 8, 3), (9, 1, 1)]
)
def test_windows_score_every_token_once(tokens, length, step):
    found = windows(tokens, length, step)
    assert [at for _, first, end in found for at in range(first, end)] == list(range(1, tokens))
    assert all(start < first and end - start == min(length + 1, tokens) for start, first, end in found)


def test_windows_give_the_exact_likelihood_when_they_cover_the_models_reach():
    model = TextModel(build(architecture="tcn", n_level=1, ksize=2))
    text = "".join(np.random.RandomState(0).choice([*"ab\n"], 41))
    whole = scoring.token_nlls(model.model, torch.from_numpy(model.vocabulary.encode(text))[None], 41)
    assert model.score(text)["nll"] == pytest.approx(whole.mean().item())


def test_continuations_follow_the_models_probabilities():
    model = TextModel(build())
    expected = model.model(torch.tensor([[0, 2, 3]]))[0, -1, [0, 2, 3]].softmax(0)
    draws = [model.continue_text("ab", 1, seed=seed) for seed in range(300)]
    assert [draws.count(token) / 300 for token in "\nab"] == pytest.approx(expected.tolist(), abs=0.08)


def test_a_continuation_may_outrun_the_context_and_repeats_with_its_seed():
    model = TextModel(build())
    text = model.continue_text("ab?" * 9, 25, seed=1)
    assert len(text) == 25 and set(text) <= set("\nab")
    assert text == model.continue_text("ab?" * 9, 25, seed=1)


def test_quick_dropout_keeps_the_mean_and_drops_its_share():
    torch.manual_seed(0)
    dropout, ones = Dropout(0.25), torch.ones(333, 301)
    assert (dropout(ones) == 0).float().mean().item() == pytest.approx(0.25, abs=0.005)
    assert dropout(ones).mean().item() == pytest.approx(1, abs=0.01)
    assert dropout.eval()(ones).equal(ones)


@pytest.mark.parametrize("examples", [3, 8, 103])
def test_batches_by_length_hold_each_example_once(examples):
    lengths = torch.randperm(examples) + 10
    order = batched_by_length(lengths, 4, torch.Generator().manual_seed(0))
    assert sorted(order.tolist()) == list(range(examples))
    assert all(batch.max() <= 1.1 * batch.min() + 4 for batch in lengths[order].split(4))
