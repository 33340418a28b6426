"""NILMTK's HDF5 files. Their attributes are pickles, which pandas and PyTables would run: h5py does not."""

import io
import pickle
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

import h5py
import hdf5plugin  # noqa: F401  (It registers Blosc, NILMTK's default compression.)
import numpy as np
from pydantic import BaseModel, PositiveFloat, TypeAdapter

from deformer.companions.energy.grid import longest_hold, usual_step
from deformer.companions.energy.meters import Meter, is_appliance, without_outages
from deformer.errors import DeformerError

MAX_READINGS = 200_000_000  # Of one meter.
MAX_HOLD = 3600.0  # Seconds, whatever a device claims: a silence that is bridged takes memory.
POWER = (("power", "active"), ("power", "apparent"))  # In order of preference.


class _Device(BaseModel):
    max_sample_period: PositiveFloat | None = None


class _Root(BaseModel):
    meter_devices: dict[str, _Device] = {}


class _Meter(BaseModel):
    device_model: str = ""
    site_meter: bool = False
    disabled: bool = False


class _Appliance(BaseModel):
    type: str
    meters: list[int] = []


class _Building(BaseModel):
    elec_meters: dict[int, _Meter] = {}
    appliances: list[_Appliance] = []


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise DeformerError(f"it holds a pickle of {f'{module}.{name}'[:80]!r}, which could run code")


def _attribute(node: Any, name: str, schema: Any) -> Any:
    try:
        plain = _PlainUnpickler(io.BytesIO(bytes(node.attrs[name])), encoding="latin-1").load()
        return TypeAdapter(schema).validate_python(plain)
    except DeformerError:
        raise
    except Exception:  # A damaged pickle fails with whatever its opcodes happen to raise.
        raise DeformerError(f"{node.name} has no {name!r} attribute as NILMTK writes it") from None


def _inside(node: Any, path: str) -> Any:
    """Links and external storage could make this file read any other."""
    for name in path.split("/"):
        if not isinstance(node, h5py.Group) or (link := node.get(name, getlink=True)) is None:
            raise DeformerError(f"{node.name} has no {name}")
        if not isinstance(link, h5py.HardLink):
            raise DeformerError(f"{name} in {node.name} is a link, and links are not followed")
        node = node[name]
    if isinstance(node, h5py.Dataset) and (node.external or node.is_virtual):
        raise DeformerError(f"{node.name} keeps its data in other files, which are not read")
    return node


class Building:
    """A `House`, whose meters are named meter1, meter2 and so on."""

    def __init__(self, file: h5py.File, number: str, mains: Sequence[str]) -> None:
        self.group, self.given_mains = _inside(file, f"building{number}"), mains
        self.devices = _attribute(file, "metadata", _Root).meter_devices
        self.metadata: _Building = _attribute(self.group, "metadata", _Building)
        self.notes: list[str] = []

    def mains(self) -> list[Meter]:
        working = self._working()
        if not (numbers := self._numbers(self.given_mains) or [n for n in working if working[n].site_meter]):
            raise DeformerError(f"{self.group.name} has no site meter: name one, as in --mains meter1")
        meters = [self._meter(number) for number in numbers]
        if len(meters) > 1:  # One phase may well draw nothing.
            return meters
        return [meter._replace(watts=without_outages(meter.watts, self.notes)) for meter in meters]

    def appliance(self, name: str, given: Sequence[str]) -> list[Meter]:
        own = {n for each in self.metadata.appliances if is_appliance(each.type, name) for n in each.meters}
        submeters = [n for n, meter in self._working().items() if n in own and not meter.site_meter]
        return [self._meter(number) for number in self._numbers(given) or submeters]

    def _working(self) -> dict[int, _Meter]:
        return {number: meter for number, meter in self.metadata.elec_meters.items() if not meter.disabled}

    def _numbers(self, given: Sequence[str]) -> list[int]:
        known = {str(number): number for number in self.metadata.elec_meters}
        wanted = [part.strip().removeprefix("meter") for each in given for part in each.split(",")]
        for each in set(wanted) - known.keys():
            raise DeformerError(f"{self.group.name} has no meter {each!r}, only {', '.join(known)}")
        return [known[each] for each in dict.fromkeys(wanted)]

    def _meter(self, number: int) -> Meter:
        table = _inside(self.group, f"elec/meter{number}/table")
        fields = getattr(getattr(table, "dtype", None), "names", None) or ()
        if "index" not in fields or table.ndim != 1 or not 0 < len(table) <= MAX_READINGS:
            raise DeformerError(f"{table.name} is not a table of 1 to {MAX_READINGS:,} readings")
        columns = {
            kind: (field, index)
            for field in fields
            if field.startswith("values_block_")
            for index, kind in enumerate(_attribute(table, f"{field}_kind", list[tuple[str, str | None]]))
        }
        if (kind := next((kind for kind in POWER if kind in columns), None)) is None:
            raise DeformerError(f"{table.name} has neither active nor apparent power")
        try:
            field, index = columns[kind]
            watts = table.fields(field)[:][:, index].astype(float)
            unit = re.search(rb"\[(\w+)", bytes(table.attrs.get("index_kind", b"")))
            ticks = table.fields("index")[:].astype(f"m8[{unit[1].decode() if unit else 'ns'}]")
        except (IndexError, TypeError, ValueError):
            raise DeformerError(f"{table.name} does not hold what its attributes say") from None
        times = ticks / np.timedelta64(1, "s")
        times, watts = (each[np.isfinite(times)] for each in (times, watts))
        step, device = usual_step(times), self.devices.get(self.metadata.elec_meters[number].device_model)
        hold = (device and device.max_sample_period) or longest_hold(step)
        return Meter(times, np.where(np.isfinite(watts), watts, np.nan), step, min(hold, MAX_HOLD))


def is_hdf5(path: Path) -> bool:
    return path.suffix.lower() in (".h5", ".hdf5", ".hdf")


@contextmanager
def buildings(path: Path, mains: Sequence[str] = ()) -> Iterator[dict[str, Building]]:
    """By number. Their meters can be read while this is open."""
    try:
        with h5py.File(path, "r") as file:
            numbers = [match[1] for name in file if (match := re.fullmatch(r"building(\d+)", name))]
            if not numbers:
                raise DeformerError("it has no group such as building1, so it is not NILMTK's")
            yield {number: Building(file, number, mains) for number in sorted(numbers, key=int)}
    except FileNotFoundError:
        raise DeformerError(f"cannot read {path}: there is no such file") from None
    except (OSError, KeyError, RuntimeError) as error:
        raise DeformerError(f"cannot read {path}: it is not a whole HDF5 file ({error})") from None
    except DeformerError as error:
        raise DeformerError(f"cannot read {path}: {error}") from None
