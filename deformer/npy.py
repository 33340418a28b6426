"""A user's .npy file."""

from pathlib import Path

import numpy as np

from deformer.errors import DeformerError


def open_npy(path: Path) -> np.ndarray:
    """As a memory map, which cannot unpickle, and checks the header against the file before allocating."""
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except ValueError:
        raise DeformerError(f"{path} is not a whole .npy array of numbers; nothing in it was run") from None
    check_real(path, array.dtype)
    return array


def check_real(name: object, dtype: np.dtype) -> None:
    if dtype.kind not in "biuf":
        raise DeformerError(f"{name} must hold real numbers, not {dtype}; nothing in it was run")
