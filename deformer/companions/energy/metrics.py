"""Scores by the protocol of BERT4NILM (Yue et al. 2020), pooled over all samples that have a true value."""

import numpy as np

from deformer.companions.energy.grid import runs
from deformer.companions.energy.settings import FLOOR, Appliance


def true_states(watts: np.ndarray, appliance: Appliance, step: float) -> np.ndarray:
    """The threshold; then pauses up to `min_off` are bridged, and runs below `min_on` dropped. NaN is a gap,
    which nothing bridges."""
    on = watts >= appliance.threshold
    for start, stop in runs(watts < appliance.threshold):
        if start and stop < len(on) and on[start - 1] and on[stop]:
            on[start:stop] = (stop - start) * step <= appliance.min_off
    for start, stop in runs(on):
        on[start:stop] = (stop - start) * step >= appliance.min_on
    return on


def scores(truth: np.ndarray, predicted: np.ndarray, appliance: Appliance, step: float) -> dict[str, float]:
    """Of one appliance, in watts. There are none if it has no meter."""
    if not (known := ~np.isnan(truth)).any():
        return {}
    truth = np.minimum(truth * (truth >= FLOOR), appliance.cutoff).astype(float)
    on, said_on = true_states(truth, appliance, step)[known], predicted[known] >= appliance.threshold
    truth, predicted = truth[known], np.minimum(predicted[known], appliance.cutoff) * said_on
    errors = np.abs(truth - predicted)
    found = {
        "f1": 2 * (on & said_on).sum() / max(on.sum() + said_on.sum(), 1),
        "mae": errors.mean(),
        "mse": np.square(errors).mean(),
        "accuracy": (on == said_on).mean(),
        "mre": (errors / np.maximum(np.maximum(truth, predicted), 1e-9)).mean(),
        "zero_mae": truth.mean(),
        "zero_mse": np.square(truth).mean(),
    }
    return {name: float(value) for name, value in found.items()}


def all_scores(
    truth: np.ndarray, predicted: np.ndarray, appliances: dict[str, Appliance], step: float
) -> dict[str, float]:
    """Under names such as `fridge_f1`. Both arrays have a column for each appliance."""
    return {
        f"{name}_{score}": value
        for column, (name, appliance) in enumerate(appliances.items())
        for score, value in scores(truth[:, column], predicted[:, column], appliance, step).items()
    }
