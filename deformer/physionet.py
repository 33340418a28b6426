"""The records of the PhysioNet Challenge 2012, set A, as grids of hours by attributes."""

import re
from pathlib import PurePosixPath

import numpy as np

from deformer.downloads import URLS, File, cached, expect, fetch, tar_members

# CSDI's order, on which the mask's draws and trained embeddings depend.
ATTRIBUTES = (
    *("DiasABP", "HR", "Na", "Lactate", "NIDiasABP", "PaO2", "WBC", "pH", "Albumin", "ALT", "Glucose"),
    *("SaO2", "Temp", "AST", "Bilirubin", "HCO3", "BUN", "RespRate", "Mg", "HCT", "SysABP", "FiO2", "K"),
    *("GCS", "Cholesterol", "NISysABP", "TroponinT", "MAP", "TroponinI", "PaCO2", "Platelets", "Urine"),
    *("NIMAP", "Creatinine", "ALP"),
)
COLUMN = {name: column for column, name in enumerate(ATTRIBUTES)}
SHAPE = (48, len(ATTRIBUTES))
# The archive has no known checksum, and trimmed copies with the right ids circulate.
COUNTS = {"files": 4000, "lines": 1_761_980, "patients": 3997, "cells": 1_308_246}

HEADER = "Time,Parameter,Value"
READING = re.compile(r"([0-3]\d|4[0-8]):[0-5]\d,(\w+),(-?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d\d?)?)")


def patients() -> np.ndarray:
    """Patients with any cell, by ascending `id`. Their `values` are in raw units, NaN where unobserved."""
    return fetch("set-a.tar.gz", _physionet_records, URLS["physionet"])


def read_record(content: bytes) -> np.ndarray:
    """One patient's grid. The last reading of an hour wins, and impossible values stay."""
    lines = content.decode().splitlines()
    if lines[:1] != [HEADER]:
        raise ValueError(f"its first line is not {HEADER}")
    if not content.endswith(b"\n"):
        raise ValueError(f"it is cut off in line {len(lines)}")
    grid = np.full(SHAPE, np.nan)
    for number, line in enumerate(lines[1:], start=2):
        if not (reading := READING.fullmatch(line)):
            raise ValueError(f"line {number} is {line[:60]!r}, not HH:MM,name,number")
        hour, name, value = reading.groups()
        if name in COLUMN and hour != "48":
            grid[int(hour), COLUMN[name]] = float(value)
    return grid


@cached
def _physionet_records(file: File) -> np.ndarray:
    files = sorted(tar_members(file, r"\d{6}\.txt"))
    records = np.empty(len(files), [("id", np.int64), ("values", np.float64, SHAPE)])
    for index, (name, content) in enumerate(files):
        try:
            records[index] = int(PurePosixPath(name).stem), read_record(content)
        except ValueError as error:
            # Skipping it would shift every later mask and all the folds.
            raise ValueError(f"{name} is damaged: {error}") from error
    cells = (~np.isnan(records["values"])).sum(axis=(1, 2))
    lines = sum(content.count(b"\n") for _, content in files)
    found = {"files": len(files), "lines": lines, "patients": np.count_nonzero(cells), "cells": cells.sum()}
    for what, published in COUNTS.items():
        expect(what, found[what], published)
    return records[cells > 0]
