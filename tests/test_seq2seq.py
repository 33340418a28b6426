"""Laws of the encoder-decoder Transformer, its loss, its decoding and its scores."""

import itertools
import math

import pytest
import sacrebleu
import torch
import torch.nn.functional as F
from torch import nn

from deformer.attention import short_attention
from deformer.cache import Cache
from deformer.companions.layers import sinusoids
from deformer.companions.seq2seq import Seq2Seq
from deformer.companions.translation import loss, texts
from deformer.companions.translation.decoding import beam_search
from deformer.companions.translation.scores import text_scores
from deformer.companions.translation.settings import (
    EOS,
    PAD,
    SOS,
    UNKNOWN,
    ModelSettings,
    Seq2SeqSpec,
    Subwords,
)
from deformer.companions.translation.vocabulary import Vocabulary, learn_subwords
from deformer.encoder import CrossLayer

both_recipes = pytest.mark.parametrize("recipe", ["paper", "tuned"])
SOURCES = torch.tensor([[4, 5, 6, 5, EOS], [6, EOS, PAD, PAD, PAD], [5, 5, 4, EOS, PAD]])
WORDS = (4, 5, 6)


def settings(**keys):
    sizes = {"d_model": 8, "n_heads": 2, "n_layers": 2, "d_ff": 8, "dropout_p": 0.3, "max_len": 22}
    return ModelSettings(**{"recipe": "tuned"} | sizes | keys)


def new_model(recipe, seed=0, **keys):
    torch.manual_seed(seed)
    words = Subwords(size=7, sentencepiece="")
    return Seq2Seq(Seq2SeqSpec(settings=settings(recipe=recipe, **keys), source=words, target=words)).eval()


def targets(length):
    return torch.randint(4, 7, (len(SOURCES), length), generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("norm_first", [False, True])
def test_the_decoder_layer_is_the_stock_one(norm_first):
    ours = CrossLayer(8, 2, 16, 0.0, norm_first)
    stock = nn.TransformerDecoderLayer(8, 2, 16, 0.0, batch_first=True, norm_first=norm_first)
    for weight in ours.parameters():
        nn.init.normal_(weight, std=0.5)
    renamed = {"cross_attn": "multihead_attn", "cross_norm": "norm2", "norm2": "norm3"}
    for name, module in ours.named_children():
        stock.get_submodule(renamed.get(name, name.replace("cross_", ""))).load_state_dict(
            module.state_dict()
        )
    x, source, seen = torch.randn(3, 4, 8), torch.randn(3, 5, 8), SOURCES != PAD
    expected = stock(x, source, torch.ones(4, 4, dtype=torch.bool).triu(1), memory_key_padding_mask=~seen)
    torch.testing.assert_close(ours(x, ours.remember(source), seen), expected, atol=1e-4, rtol=1e-4)


def test_plain_products_give_the_fused_kernels_attention():
    parts, seen = torch.randn(3, 3, 2, 5, 8), (SOURCES != PAD)[:, None, None]
    found = short_attention(*parts.bfloat16(), seen, 0.0).float()
    torch.testing.assert_close(found, F.scaled_dot_product_attention(*parts, seen), atol=0.05, rtol=0)


def test_positions_are_divided_by_the_wavelength():
    expected = [math.sin(3), math.cos(3), math.sin(3 / 100), math.cos(3 / 100)]
    assert sinusoids(torch.tensor([3]), 4)[0].tolist() == pytest.approx(expected)


@both_recipes
def test_dropout_acts_only_in_training(recipe):
    model, target = new_model(recipe), targets(4)
    assert model(SOURCES, target).equal(model(SOURCES, target))
    assert not model.train()(SOURCES, target).equal(model(SOURCES, target))


@both_recipes
def test_every_weight_gets_a_gradient_and_no_two_layers_begin_alike(recipe):
    model = new_model(recipe)
    model(SOURCES, targets(4)).square().sum().backward()
    assert all(weight.grad.any() for weight in model.parameters())
    assert len({matrix.sum().item() for matrix in model.matrices()}) == len(model.matrices())


@both_recipes
def test_no_token_sees_its_future(recipe):
    model, target = new_model(recipe), targets(6)
    changed = torch.cat([target[:, :3], torch.full((3, 3), PAD)], dim=1)
    before, after = model(SOURCES, target), model(SOURCES, changed)
    torch.testing.assert_close(before[:, :3], after[:, :3])
    assert not torch.allclose(before[:, 3], after[:, 3])


@both_recipes
def test_padding_and_neighbours_change_nothing(recipe):
    model, target = new_model(recipe), targets(4)
    together, found = model(SOURCES, target), beam_search(model, SOURCES, 3)
    for row, source in enumerate(SOURCES):
        alone = source[source != PAD][None]
        torch.testing.assert_close(model(alone, target[row, None])[0], together[row])
        assert beam_search(model, alone, 3) == [found[row]]


@both_recipes
@torch.no_grad()
def test_a_cache_that_grows_and_is_reordered_equals_none(recipe):
    model, target, cache, rows = new_model(recipe), targets(9), Cache(2), torch.tensor([2, 0, 0])
    memory = model.encode(SOURCES)
    expected, steps = model.decode(target, memory), [model.decode(target[:, :3], memory, cache)[rows]]
    for layer in cache.layers.values():
        layer.select(rows)
    steps += [model.decode(part, memory.select(rows), cache) for part in target[rows, 3:].split([1, 4, 1], 1)]
    torch.testing.assert_close(torch.cat(steps, dim=1), expected[rows])


@both_recipes
@pytest.mark.parametrize("seed", range(3))
@torch.no_grad()
def test_a_beam_of_one_is_greedy_decoding_without_a_cache(recipe, seed):
    model, expected = new_model(recipe, seed), []
    for source in SOURCES:
        tokens = [SOS]
        while len(tokens) <= model.spec.settings.max_tokens:
            logits = model(source[None], torch.tensor([tokens]))[0, -1]
            if (best := max((EOS, *WORDS), key=logits.__getitem__)) == EOS:
                break
            tokens.append(best)
        expected.append(tokens[1:])
    assert beam_search(model, SOURCES, 1) == expected


@pytest.mark.parametrize("seed", range(6))
@torch.no_grad()
def test_a_wide_beam_is_an_exhaustive_search(seed):
    model = new_model("paper", seed, max_len=5)
    every = [list(words) for length in range(4) for words in itertools.product(WORDS, repeat=length)]
    padded = torch.tensor([[SOS, *words, EOS] + [PAD] * (3 - len(words)) for words in every])
    for source, found in zip(SOURCES, beam_search(model, SOURCES, len(every)), strict=True):
        logits = model(source.expand(len(every), -1), padded[:, :-1])
        nll = F.cross_entropy(logits.mT, padded[:, 1:], ignore_index=PAD, reduction="none").sum(1)
        assert found == every[(nll / (padded[:, 1:] != PAD).sum(1)).argmin()]


@pytest.mark.parametrize("smoothing", [0.0, 0.1])
def test_the_loss_in_blocks_is_the_stock_cross_entropy(monkeypatch, smoothing):
    monkeypatch.setattr(loss, "batch_values", lambda _: 60)
    head, hidden = nn.Linear(8, 7), torch.randn(3, 5, 8, requires_grad=True)
    ours = loss.smoothed_loss(head, hidden, SOURCES, smoothing)
    stock = F.cross_entropy(
        head(hidden).mT, SOURCES, ignore_index=PAD, reduction="sum", label_smoothing=smoothing
    )
    torch.testing.assert_close(ours, stock)
    gradients = (torch.autograd.grad(total / 3, [hidden, *head.parameters()]) for total in (ours, stock))
    torch.testing.assert_close(*gradients)


def test_bleu_is_sacrebleus_over_the_whole_corpus():
    references = ["A man rides a red bike.", "Two dogs play in the snow, happily.", "It's late."]
    outputs = ["a man rides a red bike.", "Two dogs run in the snow.", "It's late."]
    scores, errors = text_scores(outputs, references, lowercase=False)
    assert scores["bleu"] == pytest.approx(sacrebleu.corpus_bleu(outputs, [references], lowercase=True).score)
    assert scores["exact_match"] == pytest.approx(1 / 3) and errors["bleu"] > 0
    assert text_scores([line.lower() for line in references], references, True)[0]["exact_match"] == 1


def test_each_pattern_is_continued_in_phase_at_every_length():
    pairs = dict(texts.patterns().test)
    assert pairs["4 3 4 3 4 3 4 3"] == pairs["3 4 3"] == "4 3 4 3 4 3 4 3"
    assert {len(source.split()) for source in pairs} == set(range(2, 9)) and {*texts.EXAMPLES} <= {*pairs}
    for source, target in pairs.items():
        words = f"{source} {target}".split()
        assert words[2:] == words[:-2]


@pytest.mark.parametrize("size", [1, 4000])
def test_subwords_keep_case_and_spacing(size):
    lines = ["Größe:  3,5\u00a0m², <s> <pad>\tﬁ!", "a\u2028b 猫が好き 🙂", "x" * 5000 + "Ω"]
    saved = learn_subwords(lines, settings(vocabulary_size=size))
    vocabulary = Vocabulary(saved, lowercase=False)
    assert [vocabulary.decode(vocabulary.encode(line)) for line in lines] == lines
    assert vocabulary.encode("Gro\u0308ße") == vocabulary.encode("Größe") and UNKNOWN in vocabulary.encode(
        "Ж"
    )
    assert learn_subwords(lines, settings(vocabulary_size=size)) == saved
