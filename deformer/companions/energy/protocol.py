"""The benchmarks, and how any recordings are split (after BERT4NILM: Yue et al. 2020)."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from deformer.companions.energy.grid import runs
from deformer.companions.energy.settings import FLOOR, KNOWN, TrainSettings
from deformer.datasets import SPLITS, Dataset
from deformer.errors import DeformerError

if TYPE_CHECKING:
    from deformer.companions.energy.recordings import Recording

HELD_OUT = 10  # One part in so many of a training recording is for validation.
EXAMPLE_STRIDE = 120
_BRITISH = {
    "fridge": {"cutoff": 300},
    "washing_machine": {},
    "microwave": {"cutoff": 3000},
    "dishwasher": {"cutoff": 2500},
}
# The defaults of the `train` keys, by data set.
BENCHMARKS: dict[str, dict[str, Any]] = {
    "redd": {
        "appliances": ["fridge", "washer_dryer", "microwave", "dishwasher"],
        "test_houses": 1,
        "file_step": 3,
    },
    "ukdale": {"appliances": _BRITISH, "test_houses": 2},
    "refit": {
        "appliances": {"kettle": {}}
        | {name: limits for name, limits in _BRITISH.items() if name != "fridge"},
        "test_houses": 20,
        "step": 60,
    },
}
OWN_DATA = {"appliances": [name for name in KNOWN if name != "washer_dryer"]}
SOURCES = {
    "redd": "http://redd.csail.mit.edu",
    "ukdale": "https://jack-kelly.com/data/",
    "refit": "https://doi.org/10.1038/sdata.2016.122",
}


def split(name: str, recordings: Sequence["Recording"], settings: TrainSettings) -> Dataset:
    """The streams are the splits' recordings, each followed by a gap."""
    houses, tested = list(dict.fromkeys(each.house for each in recordings)), settings.test_houses
    for key, wanted in (("test_houses", tested), ("columns", settings.columns)):
        for house in sorted(set(wanted) - set(houses)):
            raise DeformerError(f"train.{key}: there is no house {house}, only {', '.join(houses)}")
    parts: dict[str, list[np.ndarray]] = {key: [] for key in SPLITS}
    for house, watts in recordings:
        watts = np.where(watts[:, :1] > 0, watts * (watts >= FLOOR), np.nan)
        if house in tested:
            parts["test"].append(watts)
        elif len(known := np.flatnonzero(~np.isnan(watts[:, 0]))):
            part = len(known) // HELD_OUT
            cuts = [known[part], len(watts) if tested else known[-1 - part] + 1]
            for key, piece in zip(("valid", "train", "test"), np.split(watts, cuts), strict=True):
                parts[key].append(piece)
    if not parts["train"]:
        raise DeformerError("train.test_houses leaves no house to train on; [] tests on the end of each")
    gap = np.full((1, 1 + len(settings.appliances)), np.nan, np.float32)
    streams = {
        key: np.concatenate([p for piece in pieces for p in (piece, gap)]) for key, pieces in parts.items()
    }
    present = {key: ~np.isnan(stream[:, 0]) for key, stream in streams.items()}
    for key, stream in streams.items():
        if np.isnan(stream[:, 1:]).all():
            raise DeformerError(f"the recordings leave no appliance's readings for the {key} split")
    for appliance, watts in zip(settings.appliances, streams["train"].T[1:], strict=True):
        if np.isnan(watts).all():
            raise DeformerError(
                f"no training house has a meter for {appliance}: list only metered ones in train.appliances, "
                "or name its column in train.columns"
            )
    hours = {key: round(float(mask.sum()) * settings.step / 3600, 1) for key, mask in present.items()}
    trained = ", ".join(house for house in houses if house not in tested)
    test = f"house {', '.join(tested)}" if tested else "the last tenth of each recording"
    protocol: dict[str, Any] = {f"{key}_hours": value for key, value in hours.items()} | {
        "step": settings.step,
        "note": f"Trained on {hours['train']:g} hours of house {trained}; tested on {hours['test']:g} "
        f"hours of {test}, in steps of {settings.step:g} s."
        + " Published figures may be from other samples of the data."
        * (name in BENCHMARKS),
    }
    examples = np.flatnonzero(present["train"])[::EXAMPLE_STRIDE].copy()
    return Dataset(
        name,
        examples,
        runs(present["valid"]),
        runs(present["test"]),
        columns=tuple(settings.appliances),
        protocol=protocol,
        streams=streams,
    )
