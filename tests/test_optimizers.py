import pytest
import torch

from deformer.settings import TrainSettings
from deformer.training.optimizers import Optimizer

STOCK = {
    "adam": lambda matrices: torch.optim.AdamW(matrices, 0.1, weight_decay=0.1),
    "muon": lambda matrices: torch.optim.Muon(
        matrices, 0.1, weight_decay=0.1, momentum=0.9, adjust_lr_fn="match_rms_adamw"
    ),
}


@pytest.mark.parametrize(("name", "tolerance"), [("adam", 1e-5), ("muon", 0.01)])
def test_steps_follow_torchs_optimizer(name, tolerance):
    torch.manual_seed(0)
    ours = [torch.randn(shape, requires_grad=True) for shape in [(8, 24), (24, 8), (8, 8)]]
    theirs = [matrix.detach().clone().requires_grad_() for matrix in ours]
    settings = TrainSettings(dataset="power", learning_rate=0.1, weight_decay=0.1, optimizer=name)
    optimizer, stock = Optimizer(ours, ours, settings), STOCK[name](theirs)
    for _ in range(3):
        for mine, other in zip(ours, theirs, strict=True):
            mine.grad = other.grad = torch.randn_like(mine)
        optimizer.step(0.1)
        stock.step()
    for mine, other in zip(ours, theirs, strict=True):
        torch.testing.assert_close(mine, other, atol=tolerance, rtol=0)
