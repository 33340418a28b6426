"""The files of a data set, as recordings on the model's grid."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from deformer.companions.energy import nilmtk
from deformer.companions.energy.meters import House, on_grid
from deformer.companions.energy.settings import TrainSettings
from deformer.companions.energy.tables import MeterTable
from deformer.errors import DeformerError, tell_notes
from deformer.tables.sheets import FORMATS, read_sheet
from deformer.training.report import say

COARSEST = 2  # A file teaches nothing of the model's steps if its own are over so many times as long.


class Recording(NamedTuple):
    house: str
    watts: np.ndarray  # (samples, 1 + appliances), the mains first. NaN is a gap, or a missing meter.


def find_files(path: Path) -> list[Path]:
    """One file, the tables and HDF5 files anywhere in a folder, or what a pattern such as *.csv matches."""
    if path.is_file():
        return [path]
    found = path.rglob("*") if path.is_dir() else path.parent.glob(path.name or "*")
    return sorted(
        file
        for file in found
        if file.is_file()
        and not file.name.startswith((".", "~$"))
        and (nilmtk.is_hdf5(file) or Path(file.name.lower().removesuffix(".gz")).suffix in FORMATS)
    )


def house_of(file: Path) -> str:
    """The number after `house` or `building` in its name or its folder's; else its name."""
    match = re.search(r"(?:house|building)[ _-]?0*(\d+)", f"{file.name} {file.parent.name}", re.IGNORECASE)
    return match[1] if match else file.name.partition(".")[0]


def read_recordings(file: Path, settings: TrainSettings) -> list[Recording]:
    if nilmtk.is_hdf5(file):
        with nilmtk.buildings(file, settings.mains) as buildings:
            return [each for pair in buildings.items() for each in _recording(file, *pair, settings)]
    sheet = read_sheet(file, settings.for_table())
    _tell(file, sheet.notes)
    try:
        return list(_recording(file, house_of(file), MeterTable(sheet.frame, settings), settings))
    except DeformerError as error:
        # The readers name the command's options, which in a job file are keys.
        as_keys = re.sub(r"--([a-z-]+)", lambda option: f"train.{option[1].replace('-', '_')}", str(error))
        raise DeformerError(f"cannot read {file}: {as_keys}") from None


def _recording(file: Path, name: str, house: House, settings: TrainSettings) -> Iterator[Recording]:
    mains, given = house.mains(), settings.columns.get(name, {})
    appliances = [house.appliance(each, given.get(each, ())) for each in settings.appliances]
    if (step := max(meter.step for meter in mains)) > COARSEST * settings.step:
        notes = [f"left out, as it has a reading every {step:g} s and train.step is {settings.step:g}"]
    elif not any(appliances):
        notes = [f"house {name} is left out, as it meters none of the appliances: see train.columns"]
    else:
        notes = house.notes
        yield Recording(name, on_grid([mains, *appliances], settings.step)[1])
    _tell(file, notes)


def _tell(file: Path, notes: list[str]) -> None:
    tell_notes((f"{file.name}: {note}" for note in notes), say)
