"""A trained energy model, as `deformer.companions.load` returns it."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from deformer.companions.energy.meters import Meter, on_grid
from deformer.companions.energy.network import Network
from deformer.companions.energy.settings import MeterReading
from deformer.companions.energy.tables import MeterTable
from deformer.companions.energy.windows import appliance_watts, read_curves
from deformer.errors import DeformerError

COARSE, TOO_COARSE = 2, 10  # A file's step, over the model's.


class Disaggregator:
    def __init__(self, model: Network) -> None:
        self.model, self.appliances, self.step = model, list(model.spec.appliances), model.spec.step

    def disaggregate(self, mains: Any, *, only: str | None = None, **reading: Any) -> pd.DataFrame:
        """Each appliance's watts, with the index of `mains`, and NaN where the mains has no reading.

        mains: a DataFrame, a Series or an array. Times may be in the index.
        only: an appliance, whose latent row is then the only one that is not masked.
        reading: the options of `deformer disaggregate`, such as `unit="kW"` or `file_step=3`.
        """
        options, given = MeterReading.of(reading), pd.DataFrame(mains)
        has_times = given.index.dtype.kind in "mM" or given.index.name is not None
        table = MeterTable(given.reset_index(drop=not has_times).rename(columns=str), options)
        watts = self.by_row(table, only)
        for note in table.notes:
            warnings.warn(note, stacklevel=2)
        return pd.DataFrame(watts, given.index, self.appliances)

    def by_row(self, table: MeterTable, only: str | None = None) -> np.ndarray:
        """(rows, appliances). What the user should know is added to the table's notes."""
        watts = np.full((len(table.frame), len(self.appliances)), np.nan)
        watts[table.placed] = self._at_readings(table.mains()[0], table.notes, only)
        # The network is not told of the sum, and a part cannot be more than the whole.
        total = np.maximum(watts.sum(1), table.watts)
        return watts * (table.watts / total)[:, None]

    def _at_readings(self, mains: Meter, notes: list[str], only: str | None) -> np.ndarray:
        if mains.step > COARSE * self.step:
            problem = f"the readings are {mains.step:g} s apart, and the model knows steps of {self.step:g} s"
            if mains.step > TOO_COARSE * self.step:
                raise DeformerError(f"{problem}: train one with train.step near {mains.step:g}")
            notes.append(f"{problem}, so expect larger errors")
        grid, watts = on_grid([[mains]], self.step)
        predicted = appliance_watts(self.model, read_curves(self.model, watts[:, 0], self._row(only)))
        return grid.at(mains.times, predicted, mains.step)

    def _row(self, only: str | None) -> int | None:
        if only is None:
            return None
        if not self.model.settings.is_vae:
            raise DeformerError(f"a {self.model.settings.network} model has no latent rows to mask")
        if only not in self.appliances:
            raise DeformerError(f"the model has no latent row {only!r}, only {', '.join(self.appliances)}")
        return self.appliances.index(only)
