"""How far a job has come, and what follows from that: its learning rate, and when it stops."""

import math
from dataclasses import dataclass

from deformer.schema import LoopSettings

MAX_CUTS = 3
STALE_EPOCHS_WITHOUT_PATIENCE = 20
DECAYING_SHARE = 0.8  # Of the budget, under the linear schedule.


@dataclass
class Progress:
    """With the weights and the optimisers, this is all that a job needs to resume exactly."""

    step: int = 0
    epoch: int = 0  # Completed epochs.
    epoch_step: int = 0
    data_pass: int = 0
    data_offset: int = 0
    seconds: float = 0.0  # Training and validation.
    epoch_seconds: float = 0.0
    valid_seconds: float = 0.0
    last_valid_seconds: float = 0.0
    loss_sum: float = 0.0  # Since the last validation, like the count.
    loss_count: float = 0.0
    validated_step: int = -1
    best_step: int = -1
    best_valid_loss: float = math.inf
    best_train_loss: float = math.inf
    stale_epochs: int = 0
    rate_cuts: int = 0
    metrics_bytes: int = 0


class Schedule:
    def __init__(self, settings: LoopSettings, examples: int) -> None:
        self.settings = settings
        self.epoch_steps = settings.epoch_steps or math.ceil(examples / settings.batch_size)

    def _budgets(self, progress: Progress) -> dict[str, float]:
        """The share of each budget that is spent. Time is set aside for the closing validation."""
        # A larger batch size can shorten an epoch that is under way.
        epoch_step = min(progress.epoch_step, self.epoch_steps - 1)
        spent = {
            "max_steps": progress.step,
            "max_epochs": progress.epoch + epoch_step / self.epoch_steps,
            "max_minutes": (progress.seconds + progress.last_valid_seconds) / 60,
        }
        limits = {key: getattr(self.settings, key) for key in spent}
        return {
            key: spent[key] / limit if limit else 1.0 for key, limit in limits.items() if limit is not None
        }

    def rate(self, progress: Progress) -> float:
        if self.settings.schedule == "plateau":
            return self.settings.learning_rate * 0.1**progress.rate_cuts
        warmth = (progress.step + 1) / self.settings.warmup_steps
        if self.settings.schedule == "warmup":  # Vaswani et al. (2017), with `learning_rate` as its peak.
            return self.settings.learning_rate * min(warmth, warmth**-0.5)
        left = max(1 - max(self._budgets(progress).values()), 0)
        return self.settings.learning_rate * min(warmth, 1) * min(left / DECAYING_SHARE, 1)

    def count_epoch(self, progress: Progress, improved: bool) -> bool:
        """Apply the plateau rule after a whole epoch's validation, and say whether it cut the rate."""
        progress.stale_epochs = 0 if improved else progress.stale_epochs + 1
        out_of_patience = 0 < self.settings.patience <= progress.stale_epochs
        if out_of_patience and self.settings.schedule == "plateau" and progress.rate_cuts < MAX_CUTS:
            progress.rate_cuts, progress.stale_epochs = progress.rate_cuts + 1, 0
            return True
        return False

    def stop_reason(self, progress: Progress) -> str | None:
        for key, share in self._budgets(progress).items():
            if share >= 1:
                return f"reached train.{key} ({getattr(self.settings, key):.12g})"
        patience = self.settings.patience or STALE_EPOCHS_WITHOUT_PATIENCE
        cuts_rate = self.settings.patience and self.settings.schedule == "plateau"
        at_lowest_rate = progress.rate_cuts >= MAX_CUTS or not cuts_rate
        if not self.settings.has_budget and at_lowest_rate and progress.stale_epochs >= patience:
            return f"a plateau, with no better validation loss in {patience} epochs at the lowest rate"
        return None
