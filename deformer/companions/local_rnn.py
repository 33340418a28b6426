"""LocalRNN: for each position, an RNN reads the last few inputs from a zero state."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from deformer.cache import LayerCache
from deformer.precision import working_dtype

CELLS = {"RNN": nn.RNNCell, "GRU": nn.GRUCell, "LSTM": nn.LSTMCell}


def with_history(x: Tensor, steps: int, cache: LayerCache | None) -> Tensor:
    """(batch, tokens, width), after the `steps` inputs that came before it, or after zeros."""
    if cache is None or cache.last_input is None:
        x = F.pad(x, (0, 0, steps, 0))
    else:
        x = torch.cat([cache.last_input, x], dim=1)
    if cache is not None:
        cache.last_input = x[:, x.shape[1] - steps :]
    return x


class LocalRNN(nn.Module):
    """All windows take each step together. An input is projected once, not once for each of its windows,
    and the first step needs no product with its zero state. `cell` only holds the weights."""

    def __init__(self, rnn_type: str, width: int, ksize: int, stride: int = 1) -> None:
        super().__init__()
        self.cell, self.ksize, self.stride = CELLS[rnn_type](width, width), ksize, stride
        self.step = {"RNN": _rnn_step, "GRU": _gru_step, "LSTM": _lstm_step}[rnn_type]

    def forward(self, x: Tensor, cache: LayerCache | None = None) -> Tensor:
        """The state of every `stride`-th window, counted back from the last."""
        batch, tokens, width = x.shape
        dtype, cell = working_dtype(x), self.cell
        # Time comes first and each gate has its own tensor, so that every step works on contiguous memory.
        padded = with_history(x.to(dtype), self.ksize - 1, cache).transpose(0, 1).contiguous()
        weights, biases = cell.weight_hh.to(dtype).split(width), list(cell.bias_hh.split(width))
        input_biases = list((cell.bias_ih + cell.bias_hh).split(width))
        if isinstance(cell, nn.GRUCell):  # Its last bias lies inside the reset gate.
            input_biases[2] = cell.bias_ih[2 * width :]
        gates = (
            _Shifts.apply(F.linear(padded, weight, bias), self.ksize, (tokens - 1) % self.stride, self.stride)
            for weight, bias in zip(cell.weight_ih.split(width), input_biases, strict=True)
        )
        state: tuple[Tensor, ...] = ()
        for inputs in zip(*gates, strict=True):
            state = self.step(inputs, state, weights, biases[-1].to(dtype))
        return state[0].view(-1, batch, width).transpose(0, 1)


Tensors = tuple[Tensor, ...]


def _sums(inputs: Tensors, state: Tensors, weights: Tensors) -> list[Tensor]:
    if not state:
        return [each.clone() for each in inputs]
    return [torch.addmm(each, state[0], weight.T) for each, weight in zip(inputs, weights, strict=True)]


def _rnn_step(inputs: Tensors, state: Tensors, weights: Tensors, _: Tensor) -> Tensors:
    return (_sums(inputs, state, weights)[0].tanh_(),)


def _gru_step(inputs: Tensors, state: Tensors, weights: Tensors, bias: Tensor) -> Tensors:
    reset, update = (each.sigmoid_() for each in _sums(inputs[:2], state, weights[:2]))
    new = inputs[2].addcmul(reset, F.linear(state[0], weights[2], bias) if state else bias).tanh_()
    return (new.addcmul(update, state[0] - new) if state else new - update * new,)


def _lstm_step(inputs: Tensors, state: Tensors, weights: Tensors, _: Tensor) -> Tensors:
    admit, forget, new, output = _sums(inputs, state, weights)
    memory = admit.sigmoid_() * new.tanh_()
    if state:
        memory = memory.addcmul(forget.sigmoid_(), state[1])
    return output.sigmoid_() * memory.tanh(), memory


class _Shifts(torch.autograd.Function):
    """Each step's inputs, (windows * batch, width). Autograd would give every slice a padded gradient."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, ksize: int, first: int, stride: int) -> Tensors:
        ctx.shape = x.shape
        ctx.slices = [slice(first + step, len(x) - ksize + 1 + step, stride) for step in range(ksize)]
        return tuple(x[rows].flatten(0, 1) for rows in ctx.slices)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None, None, None]:
        total = gradients[0].new_zeros(ctx.shape)
        for rows, gradient in zip(ctx.slices, gradients, strict=True):
            total[rows].add_(gradient.reshape(-1, *ctx.shape[1:]))
        return total, None, None, None
