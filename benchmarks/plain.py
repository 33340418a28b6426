"""The paper's models as its description reads: stock modules, float32, a dense mask, and plain Adam.

Today's torch recognises the causal mask and fuses the attention, so this is faster than the 2021 code was.

`paper_speed.py` runs this file as the baseline. It prints one number, in seconds:

    python benchmarks/plain.py KIND STEPS    the mean training step, after two to warm up
    python benchmarks/plain.py pass PASSES   one full pass over an image, which a sampled pixel costs
"""

import functools
import math
import sys
import time
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from deformer import datasets

WIDTH, EMBED, COMPONENTS, WARM_UP = 512, 20, 150, 2
dense_mask = functools.cache(nn.Transformer.generate_square_subsequent_mask)


class Plain(nn.Module):
    def __init__(self, inputs: list[int], outputs: int, dropout: float) -> None:
        super().__init__()
        self.embedding = nn.Embedding(35, EMBED)
        self.dummy = nn.Parameter(torch.randn(1, 1, EMBED + 1))
        self.mlps = nn.ModuleList(
            nn.Sequential(nn.Linear(n, 128), nn.ReLU(), nn.Linear(128, 256), nn.ReLU(), nn.Linear(256, WIDTH))
            for n in inputs
        )
        layer = nn.TransformerEncoderLayer(WIDTH, 8, 2048, dropout)
        self.encoder = nn.TransformerEncoder(layer, 6, enable_nested_tensor=False)
        self.head = nn.Linear(WIDTH, outputs)

    def token(self, which: int, *parts: Tensor) -> Tensor:
        return self.mlps[which](torch.cat(parts, -1)) * math.sqrt(WIDTH)

    def causal(self, tokens: Tensor) -> Tensor:
        return self.head(self.encoder(tokens.transpose(0, 1), dense_mask(tokens.shape[1])).transpose(0, 1))

    def interleaved(self, identity: Tensor, values: Tensor) -> Tensor:
        pairs = [self.token(0, identity), self.token(1, identity, values[..., None])]
        return self.causal(torch.stack(pairs, 2).flatten(1, 2))[:, ::2]


def shuffled(x: Tensor) -> tuple[Tensor, Tensor]:
    order = torch.rand(x.flatten(1).shape).argsort(1)
    return x.flatten(1).gather(1, order), order


def mixture_loss(outputs: Tensor, values: Tensor) -> Tensor:
    logits, means, log_deviations = outputs.chunk(3, -1)
    normal = torch.distributions.Normal(means, log_deviations.exp())
    return -(logits.log_softmax(-1) + normal.log_prob(values[..., None])).logsumexp(-1).mean()


def image_loss(model: Plain, x: Tensor) -> Tensor:
    values, order = shuffled(x)
    logits = model.interleaved(torch.stack([order // 28, order % 28], -1).float(), values)
    return F.binary_cross_entropy_with_logits(logits[..., 0], values)


def tabular_loss(model: Plain, x: Tensor) -> Tensor:
    values, order = shuffled(x)
    return mixture_loss(model.interleaved(model.embedding(order), values), values)


def ardm_loss(model: Plain, x: Tensor) -> Tensor:
    values, order = shuffled(x)
    identity = model.embedding(order)
    previous = [model.dummy.expand(len(x), 1, -1), torch.cat([identity, values[..., None]], -1)[:, :-1]]
    return mixture_loss(model.causal(model.token(0, torch.cat(previous, 1), identity)), values)


def csdi_loss(model: Plain, x: Tensor) -> Tensor:
    cells = (~x[0].isnan()).nonzero()
    hour, variable = cells[torch.randperm(len(cells))].T
    values, hidden = x[0, hour, variable, None], math.ceil(0.1 * len(cells))
    identity = torch.cat([hour[:, None], model.embedding(variable)], 1)
    tokens = [model.token(0, values[hidden:], identity[hidden:]), model.token(1, identity[:hidden])]
    return F.l1_loss(model.head(model.encoder(torch.cat(tokens)[:, None]))[-hidden:, 0], values[:hidden])


# Data set, batch size, the token MLPs' inputs, the head's outputs, dropout and loss.
RECIPES = {
    "image": ("mnist", 1, [2, 3], 1, 0.0, image_loss),
    "tabular": ("power", 128, [EMBED, EMBED + 1], 3 * COMPONENTS, 0.2, tabular_loss),
    "ardm": ("power", 128, [2 * EMBED + 1], 3 * COMPONENTS, 0.2, ardm_loss),
    "csdi": ("physionet", 1, [EMBED + 2, EMBED + 1], 1, 0.0, csdi_loss),
}


def mean_seconds(work: Callable[[], object], repeats: int) -> float:
    for _ in range(WARM_UP):
        work()
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    return (time.perf_counter() - start) / repeats


def main(kind: str, repeats: int) -> float:
    torch.manual_seed(0)
    name, batch_size, inputs, outputs, dropout, loss = RECIPES["image" if kind == "pass" else kind]
    data, model = datasets.load(name), Plain(inputs, outputs, dropout)
    train, optimizer = torch.from_numpy(data.train), torch.optim.Adam(model.parameters(), 1e-5)

    def step() -> None:
        optimizer.zero_grad()
        loss(model, train[torch.randint(len(train), (batch_size,))].float()).backward()
        optimizer.step()

    if kind != "pass":
        return mean_seconds(step, repeats)
    with torch.no_grad():
        return mean_seconds(lambda: loss(model.eval(), train[:1].float()), repeats)


if __name__ == "__main__":
    print(main(sys.argv[1], int(sys.argv[2])))
