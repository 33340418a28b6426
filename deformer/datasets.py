"""The benchmarks, split and scaled by their published protocols.

Every draw comes from NumPy's legacy RandomState, in the published order: other draws give other splits.
"""

import hashlib
import io
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from deformer import downloads, physionet
from deformer.downloads import BITS_SHA256, URLS, File, cached, expect, fetch, present
from deformer.errors import DeformerError, tell_notes
from deformer.scales import Scale

TWENTY = tuple(name for name in BITS_SHA256 if name != "mnist")
IMAGES: tuple[str, ...] = ("mnist", "cifar10", "digits")
TABLES: tuple[str, ...] = ("power", "gas", *TWENTY)
SERIES: tuple[str, ...] = ("physionet",)

SPLITS = ("train", "valid", "test")
POWER_ROWS = 2_049_280
POWER_COLUMNS = ("active_power", "voltage", "sub_meter_1", "sub_meter_2", "sub_meter_3", "time")
# Active power comes in steps of 0.002 kW (its deviation is 1.057), and gets only 0.001 of noise.
POWER_GRID = (0.002 / 1.057, 0, 0, 0, 0, 0)
# The sub-meters count whole watt-hours, and get a whole unit of noise. These are their deviations.
POWER_NOISE = (0, 0, 1 / 6.153592, 1 / 5.829920, 1 / 8.441072, 0)
GAS_ROWS = {"train": 852_174, "val": 94_685, "test": 105_206}


@dataclass(frozen=True)
class Dataset:
    """Three splits of shape (N, *shape): uint8 when discrete, else float32 with NaN where unobserved."""

    name: str
    train: np.ndarray
    valid: np.ndarray
    test: np.ndarray
    levels: int | None = None  # The number of discrete values; None is continuous.
    columns: tuple[str, ...] = ()
    protocol: dict[str, str | int | float | bool] = field(default_factory=dict)  # Goes into results.json.
    # Series only: True marks an observed cell to predict. `valid` and `test` still hold its value.
    valid_hidden: np.ndarray | None = None
    test_hidden: np.ndarray | None = None
    # Tables only: the spacing of a grid that each column's noise does not fill, or 0.
    grid: tuple[float, ...] = ()
    # Tables only: the spacing of a grid that noise does fill, from the column's least value on, or 0.
    noise: tuple[float, ...] = ()
    # A user's table only: its values are places on these scales, and `table` says how it was read.
    scales: tuple[Scale, ...] = ()
    table: dict[str, Any] = field(default_factory=dict)
    # Where examples vary in length, the splits hold only their places in these arrays.
    streams: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.train.shape[1:]

    def check_complete(self) -> None:
        """What a density needs of a script's own data. Otherwise training would only seem to diverge."""
        for split in SPLITS:
            x, name = getattr(self, split), f"the {split} split of {self.name}"
            if not isinstance(x, np.ndarray) or x.dtype.kind not in "biuf":
                raise DeformerError(f"{name} must be a NumPy array of numbers")
            if not x.size or x.shape[1:] != self.shape:
                raise DeformerError(f"{name} must hold examples of shape {self.shape}; it is {x.shape}")
            if self.levels and (
                x.min() < 0 or x.max() >= self.levels or (x.dtype.kind == "f" and (x % 1).any())
            ):
                raise DeformerError(f"{name} must hold whole numbers from 0 to {self.levels - 1}")
            if not np.isfinite([x.min(), x.max()]).all():
                raise DeformerError(
                    f"{name} has NaN or infinite values: drop those examples, or save a table with gaps as "
                    "a file and name that in train.dataset"
                )

    def off_grid(self) -> "Dataset":
        """With the training values spread over their grid. A head with fine bins would otherwise learn the
        grid's gaps, and gain up to 0.69 nats on POWER that say nothing about the model."""
        if not self.grid:
            return self
        noise = np.random.RandomState(0).uniform(-0.5, 0.5, self.train.shape) * self.grid
        return replace(self, train=(self.train + noise).astype(np.float32), grid=())

    def digest(self) -> str:
        """Tells a resumed job whether it still has the data that it began with."""
        digest = hashlib.sha256()
        for array in (self.train, self.valid, self.test, *self.streams.values()):
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()


def load(name: str, *, train_prop: float = 0.98, missing_ratio: float = 0.1, fold: int = 0) -> Dataset:
    """Load a benchmark from the data folder, downloading what is absent.

    `train_prop` applies to MNIST and CIFAR-10, `missing_ratio` and `fold` to PhysioNet.
    """
    loaders: dict[str, Callable[[], Dataset]] = {
        "mnist": partial(_mnist, train_prop),
        "cifar10": partial(_cifar10, train_prop),
        "digits": _digits,
        "power": _power,
        "gas": _gas,
        "physionet": partial(_physionet, missing_ratio, fold),
        **{table: partial(_twenty, table) for table in TWENTY},
    }
    if name not in loaders:
        raise DeformerError(f"unknown data set {name!r}; choose from {', '.join(loaders)}")
    data = loaders[name]()
    data.protocol.update({f"{split}_size": len(getattr(data, split)) for split in SPLITS})
    return data


def independent_nll(data: Dataset) -> float:
    """Test NLL in nats per example of independent cells with add-one smoothing: the baseline to beat."""
    if data.levels is None:
        raise DeformerError(f"{data.name} is continuous, and the independent baseline needs discrete data")

    def counts(x: np.ndarray, levels: int) -> np.ndarray:
        return np.array([np.bincount(cell.astype(int), minlength=levels) for cell in x.reshape(len(x), -1).T])

    probability = (counts(data.train, data.levels) + 1) / (len(data.train) + data.levels)
    return float(-(counts(data.test, data.levels) * np.log(probability)).sum() / len(data.test))


# Images


def hold_out(images: np.ndarray, train_prop: float) -> tuple[np.ndarray, np.ndarray]:
    if not (0 < train_prop < 1 and (cut := int(train_prop * len(images)))):
        raise DeformerError(
            f"train_prop must be between 0 and 1 and leave images in both splits, not {train_prop}"
        )
    order = np.random.RandomState(2010).permutation(len(images))
    return images[order[:cut]], images[order[cut:]]


def _mnist(train_prop: float) -> Dataset:
    *published, test = _bits("mnist", "binarized_mnist_{}.amat", "binarized_mnist")
    train, valid = hold_out(np.concatenate(published).reshape(-1, 28, 28), train_prop)
    source = "binarized MNIST (Larochelle and Murray 2011)"
    test = test.reshape(-1, 28, 28)
    return Dataset("mnist", train, valid, test, 2, protocol={"source": source, "train_prop": train_prop})


def _cifar10(train_prop: float) -> Dataset:
    archive = "cifar-10-python.tar.gz"
    source = present(archive, "cifar10_subset.npz") or archive
    if source == archive:
        images, test = fetch(source, _read_cifar10, URLS["cifar10"])
    else:
        images, test = fetch(source, _read_cifar10_subset)
        tell_notes([f"{source} stands in for {archive}: a smoke run, not the benchmark"])
    train, valid = hold_out(images, train_prop)
    data = Dataset("cifar10", train, valid, test, 256, protocol={"source": source, "train_prop": train_prop})
    data.protocol["subset"] = source != archive
    return data


def _read_cifar10(file: File) -> list[np.ndarray]:
    expect("MD5", hashlib.file_digest(file, "md5").hexdigest(), downloads.CIFAR10_MD5)
    file.seek(0)
    batches = {}
    for name, content in downloads.tar_members(file, r"(data_batch_\d|test_batch)"):
        rows = downloads.ArrayUnpickler(io.BytesIO(content), encoding="bytes").load()[b"data"]
        batches[name.split("/")[-1]] = rows.reshape(-1, 3, 32, 32)  # A row is three colour planes.
    return [np.concatenate([batches[f"data_batch_{i}"] for i in range(1, 6)]), batches["test_batch"]]


def _read_cifar10_subset(file: File) -> list[np.ndarray]:
    arrays = np.lib.npyio.NpzFile(file)
    splits = [arrays["train_images"], arrays["test_images"]]
    if any(x.shape[1:] != (32, 32, 3) or x.dtype != np.uint8 or not len(x) for x in splits):
        raise ValueError("train_images and test_images must be uint8 arrays of N x 32 x 32 x 3")
    return [np.ascontiguousarray(x.transpose(0, 3, 1, 2)) for x in splits]


def _digits() -> Dataset:
    from sklearn.datasets import load_digits

    images = np.random.RandomState(2010).permutation(load_digits().images.astype(np.uint8))
    train, valid, test = np.split(images, [1297, 1497])
    return Dataset("digits", train, valid, test, 17, protocol={"source": "scikit-learn's digits"})


# Tables


def _bits(name: str, local: str, remote: str) -> list[np.ndarray]:
    return [
        fetch(
            local.format(split),
            partial(_read_bits, sha256=sha256),
            f"{URLS['bits']}/{remote}/{remote}.{split}.data",
        )
        for split, sha256 in zip(SPLITS, BITS_SHA256[name], strict=True)
    ]


def _read_bits(file: File, sha256: str) -> np.ndarray:
    text = downloads.verified_text(file.read(), sha256)
    # In the published files every second byte is a bit, so nothing needs parsing.
    return np.frombuffer(text, np.uint8).reshape(-1, text.index(b"\n") + 1)[:, ::2] - np.uint8(ord("0"))


def _twenty(name: str) -> Dataset:
    train, valid, test = _bits(name, name + ".{}.data", name)
    return Dataset(name, train, valid, test, 2, protocol={"source": "the Twenty Datasets"})


def _power() -> Dataset:
    zipped = "individual+household+electric+power+consumption.zip"
    readers = {
        "power/data.npy": _power_from_array,
        "data/power/data.npy": _power_from_array,
        "data.tar.gz": _power_from_archive,
        "household_power_consumption.txt": _power_from_text,
        "household_power_consumption.zip": _power_from_text,
        zipped: _power_from_text,
    }
    source = present(*readers) or zipped
    rows = fetch(source, readers[source], URLS["power"] if source == zipped else None)
    train, valid, test = np.split(rows, _power_cuts(len(rows)))
    data = Dataset("power", train, valid, test, columns=POWER_COLUMNS, grid=POWER_GRID, noise=POWER_NOISE)
    data.protocol.update(source=source, reconstruction=readers[source] is _power_from_text)
    return data


def _power_cuts(rows: int) -> tuple[int, int]:
    """Where the validation rows and the test rows begin."""
    test = rows - int(0.1 * rows)
    return test - int(0.1 * test), test


def _power_protocol(rows: np.ndarray) -> np.ndarray:
    """The preprocessing of MAF (Papamakarios et al. 2017), from its eight columns."""
    n, random = len(rows), np.random.RandomState(42)
    x = np.delete(rows, [1, 3], axis=1)[random.permutation(n)]  # Drops reactive power and intensity.
    x[:, 1] += 0.01 * random.rand(n)  # Voltage is the second column, but is drawn first.
    x[:, 0] += 0.001 * random.rand(n)
    x[:, 2:5] += random.rand(n, 3)
    seen = x[: _power_cuts(n)[1]]
    return ((x - seen.mean(axis=0)) / seen.std(axis=0)).astype(np.float32)


def _power_from_array(file: File) -> np.ndarray:
    return _power_protocol(_read_table(file, POWER_ROWS))


@cached
def _power_from_archive(file: File) -> np.ndarray:
    arrays = [content for _, content in downloads.tar_members(file, r"power/data\.npy")]
    expect("copies of power/data.npy", len(arrays), 1)
    return _power_from_array(io.BytesIO(arrays[0]))


@cached
def _power_from_text(file: File) -> np.ndarray:
    """Rebuild MAF's array from the UCI recording. The time column is an assumption."""
    import pandas as pd

    text = file.read()
    if text.startswith(b"PK"):
        text = zipfile.ZipFile(file).read("household_power_consumption.txt")
    text = downloads.verified_text(text, downloads.POWER_SHA256)
    table = pd.read_csv(
        io.BytesIO(text), sep=";", na_values="?", usecols=range(1, 9), dtype={"Time": "category"}
    ).dropna()
    time = table.pop("Time").cat
    minute = (pd.to_timedelta(time.categories).seconds // 60).to_numpy()[time.codes]
    # Without noise the column has 1,440 values, on which a density can grow without limit.
    noise = np.random.RandomState(0).rand(len(table))
    return _power_protocol(np.column_stack([table, minute + noise]))


def _gas() -> Dataset:
    # MAF's own file is a pickle, which could run code and needs an old pandas; these are its splits.
    train, valid, test = (
        fetch(
            present(f"gas_{split}.npy", f"gas/{split}.npy") or f"gas_{split}.npy",
            partial(_read_gas, rows=rows),
            f"{URLS['gas']}/{split}.npy",
        )
        for split, rows in GAS_ROWS.items()
    )
    source = "MAF's GAS splits"
    return Dataset("gas", train, valid, test, protocol={"source": source, "scaling_includes_test": True})


def _read_gas(file: File, rows: int) -> np.ndarray:
    x = _read_table(file, rows)
    # Loose, because the protocol standardises the three splits together.
    if (abs(x.mean(axis=0)) > 1).any() or (abs(x.std(axis=0) - 1) > 0.75).any():
        raise ValueError("its columns are not standardised, as those of the published splits are")
    return x.astype(np.float32, order="C")


def _read_table(file: File, rows: int) -> np.ndarray:
    """No checksum is known for MAF's arrays, so they are verified by content."""
    x = np.lib.format.read_array(file, allow_pickle=False)
    expect("shape", x.shape, (rows, 8))
    if x.dtype.kind != "f" or not np.isfinite(x).all():
        raise ValueError("it holds values that are not finite floating-point numbers")
    return x.astype(np.float64, copy=False)


# Series


def _physionet(missing_ratio: float, fold: int) -> Dataset:
    """The protocol of CSDI (Tashiro et al. 2021), with the DEformer's larger share for training."""
    if not 0 < missing_ratio < 1:
        raise DeformerError(f"missing_ratio must be between 0 and 1, not {missing_ratio}")
    if fold not in range(5):
        raise DeformerError(f"fold must be 0, 1, 2, 3 or 4, not {fold}")
    x = physionet.patients()["values"]
    x = ((x - np.nanmean(x, axis=(0, 1))) / np.nanstd(x, axis=(0, 1))).astype(np.float32)

    random, hidden = np.random.RandomState(1), np.zeros(x.shape, bool)
    for patient, mask in zip(x, hidden, strict=True):
        cells = np.flatnonzero(~np.isnan(patient))
        mask.flat[random.permutation(cells)[: int(len(cells) * missing_ratio)]] = True

    # Each of the two shuffles starts from a new generator.
    order = np.random.RandomState(1).permutation(len(x))
    held_out = slice(int(fold * 0.2 * len(x)), int((fold + 1) * 0.2 * len(x)))
    test, rest = order[held_out], np.random.RandomState(1).permutation(np.delete(order, held_out))
    train, valid = np.split(rest, [int(0.95 * len(rest))])
    if not (hidden[valid].any() and hidden[test].any()):
        raise DeformerError(f"missing_ratio {missing_ratio} is too small to hide cells in both scored splits")
    return Dataset(
        "physionet",
        x[train],
        x[valid],
        x[test],
        columns=physionet.ATTRIBUTES,
        protocol={
            "source": "PhysioNet Challenge 2012, set A",
            "fold": fold,
            "missing_ratio": missing_ratio,
            "test_targets": int(hidden[test].sum()),
            "scaling_includes_test": True,
        },
        valid_hidden=hidden[valid],
        test_hidden=hidden[test],
    )
