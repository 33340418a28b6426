"""LocalRNN against unfolding its windows into nn.GRU: one forward and backward pass, side by side.

python benchmarks/local_rnn.py
"""

import time

import torch
import torch.nn.functional as F
from torch import nn

from deformer.allocator import keep_freed_memory
from deformer.companions.local_rnn import LocalRNN
from deformer.precision import autocast
from deformer.storage import default_device

# Batch, steps, width and window of the paper's three GRU tasks.
SIZES = {"pixel MNIST": (32, 784, 32, 7), "Nottingham": (1, 254, 160, 6), "PTB characters": (16, 400, 512, 7)}


class Unfolded(nn.Module):
    def __init__(self, width, ksize):
        super().__init__()
        self.gru, self.ksize = nn.GRU(width, width, batch_first=True), ksize

    def forward(self, x):
        windows = F.pad(x, (0, 0, self.ksize - 1, 0)).unfold(1, self.ksize, 1).transpose(2, 3)
        return self.gru(windows.flatten(0, 1))[1].view(x.shape)


def seconds(module, x, precision):
    """The best of several passes, after one to warm up."""
    times = []
    while len(times) < 3 or sum(times) < 1:
        start = time.perf_counter()
        with autocast(precision, x.device):
            y = module(x)
        y.float().square().sum().backward()
        x.grad[0, 0, 0].item()  # Waits for a GPU.
        times.append(time.perf_counter() - start)
    return min(times[1:])


if __name__ == "__main__":
    keep_freed_memory()
    device = default_device()
    print("sizes            precision  unfolded ms  ours ms  ratio")
    for name, (batch, steps, width, ksize) in SIZES.items():
        x = torch.randn(batch, steps, width, device=device, requires_grad=True)
        for precision in ("float32", "bfloat16"):
            modules = Unfolded(width, ksize), LocalRNN("GRU", width, ksize)
            plain, ours = (1000 * seconds(module.to(device), x, precision) for module in modules)
            print(f"{name:16} {precision:9} {plain:12.1f} {ours:8.1f} {plain / ours:6.2f}")
