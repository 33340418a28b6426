"""The usual networks of energy disaggregation, with TAB-VAE's inputs and output distribution."""

from torch import Tensor, nn

from deformer.companions.energy.network import Curves, Network
from deformer.companions.energy.settings import EnergySpec

CONVOLUTIONS = ((30, 10), (30, 8), (40, 6), (50, 5), (50, 5))  # Filters and widths.
DENSE, FILTERS, CODE = 1024, 8, 128


def _convolution(inputs: int, outputs: int, width: int, stride: int = 1) -> list[nn.Module]:
    return [nn.ZeroPad1d(((width - 1) // 2, width // 2)), nn.Conv1d(inputs, outputs, width, stride)]


class Convolutional(Network):
    """Sequence to sequence, or to the midpoint (Zhang et al. 2018). The first layers share `stride`."""

    def __init__(self, spec: EnergySpec) -> None:
        super().__init__(spec)
        window, stride = self.settings.window, self.settings.stride
        if self.settings.network == "seq2point":
            self.answers = self.trusted = slice(window // 2, window // 2 + 1)
        layers, inputs = [], spec.input_dim
        for index, (filters, width) in enumerate(CONVOLUTIONS):
            layers += [*_convolution(inputs, filters, width, 2 if 2**index < stride else 1), nn.ReLU()]
            inputs = filters
        self.layers = nn.Sequential(
            *layers,
            nn.Flatten(),
            nn.Linear(inputs * window // stride, DENSE),
            nn.ReLU(),
            nn.Linear(DENSE, (self.answers.stop - self.answers.start) * 2 * self.rows),
        )

    def forward(self, mains: Tensor) -> Curves:
        return self.curves(self.layers(self.channels(mains).mT))


class DenoisingAutoencoder(Network):
    """A convolution, three dense layers and a convolution (Kelly and Knottenbelt 2015)."""

    def __init__(self, spec: EnergySpec) -> None:
        super().__init__(spec)
        window, stride = self.settings.window, self.settings.stride
        flat = FILTERS * window // stride
        self.layers = nn.Sequential(
            *_convolution(spec.input_dim, FILTERS, stride + 3, stride),
            nn.Flatten(),
            *(
                m
                for pair in ((flat, flat), (flat, CODE), (CODE, flat))
                for m in (nn.Linear(*pair), nn.ReLU())
            ),
            nn.Unflatten(1, (FILTERS, -1)),
            *_convolution(FILTERS, stride * 2 * self.rows, 4),
        )

    def forward(self, mains: Tensor) -> Curves:
        return self.curves(self.layers(self.channels(mains).mT).mT.contiguous())
