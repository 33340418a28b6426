"""The protocols: published check values from the real files, and made-up files for the other formats."""

import hashlib
import io
import lzma
import os
import pickle
import re
import shutil
import struct
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest

from deformer import datasets, downloads, physionet
from deformer.datasets import SPLITS, Dataset, independent_nll, load
from deformer.errors import DeformerError

SHARED = Path(__file__).parents[2] / "shared" / "data"


def real(name):
    if not (SHARED / name).exists():
        pytest.skip(f"needs the real {name}")
    return SHARED / name


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """An empty data folder, and no way to download."""
    monkeypatch.setenv("DEFORMER_DATA_DIR", str(tmp_path))
    monkeypatch.setattr("pooch.HTTPDownloader", lambda **_: pytest.fail("tried to download"))
    return tmp_path


def sizes(data):
    return tuple(len(getattr(data, split)) for split in SPLITS)


def write_bits(path, bits, separator):
    text = np.full((len(bits), 2 * bits.shape[1]), ord(separator), np.uint8)
    text[:, ::2], text[:, -1] = bits + ord("0"), ord("\n")
    text.tofile(path)


def write_tar(path, members):
    with tarfile.open(path, "w:gz", compresslevel=1) as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))


def test_import_is_light_and_digits_touch_neither_the_data_folder_nor_the_global_generator(folder):
    script = """
import sys, numpy as np
np.random.seed(0)
from deformer import datasets
assert not {"pandas", "sklearn", "pooch", "scipy"} & set(sys.modules)
datasets.load("digits")
assert np.random.rand() == np.random.RandomState(0).rand()
"""
    env = os.environ | {"DEFORMER_DATA_DIR": str(folder / "absent")}
    subprocess.run([sys.executable, "-c", script], env=env, cwd=Path(__file__).parents[1], check=True)
    assert not list(folder.iterdir())


def test_digits():
    data = load("digits", train_prop=0.5)
    assert (sizes(data), data.shape, data.levels) == ((1297, 200, 300), (8, 8), 17)
    assert (data.train.dtype, data.train.max()) == (np.uint8, 16)
    assert np.array_equal(data.test, load("digits").test)


def test_independent_nll():
    train, test = np.array([[0, 2], [0, 1]], np.uint8), np.array([[0, 0], [1, 2]], np.uint8)
    expected = -np.log(3 / 5 * 1 / 5 * 1 / 5 * 2 / 5) / 2
    assert independent_nll(Dataset("toy", train, test, test, 3)) == pytest.approx(expected)
    with pytest.raises(DeformerError, match="continuous"):
        independent_nll(Dataset("toy", train, test, test))


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("mnsit", {}, "'mnsit'; choose from mnist"),
        ("physionet", {"fold": 5}, "fold"),
        ("physionet", {"missing_ratio": 0}, "missing_ratio"),
        ("physionet", {"missing_ratio": 1}, "missing_ratio"),
    ],
)
def test_bad_settings(name, settings, message):
    with pytest.raises(DeformerError, match=message):
        load(name, **settings)


def test_mnist(folder):
    packed = np.load(real("mnist/binarized_mnist.npz"))
    bits = {split: np.unpackbits(packed[split], axis=1) for split in SPLITS}
    for split in SPLITS:
        write_bits(folder / f"binarized_mnist_{split}.amat", bits[split], " ")
    data, joined = load("mnist"), np.concatenate([bits["train"], bits["valid"]]).reshape(-1, 28, 28)
    assert (sizes(data), data.levels, data.train.dtype) == ((58_800, 1200, 10_000), 2, np.uint8)
    assert np.array_equal(data.train[:3], joined[[47422, 54690, 33299]])
    assert np.array_equal(data.valid[:3], joined[[36703, 7745, 25650]])
    assert np.array_equal(data.test, bits["test"].reshape(-1, 28, 28))
    assert independent_nll(data) == pytest.approx(205.8, abs=0.1)


TWENTY_NLL = {
    "nltcs": 9.23,
    "msnbc": 6.77,
    "kdd": 2.45,
    "plants": 31.27,
    "baudio": 49.34,
    "jester": 63.88,
    "bnetflix": 64.56,
    "accidents": 45.56,
    "tretail": 11.42,
    "pumsb_star": 75.86,
    "dna": 100.39,
    "kosarek": 13.33,
    "msweb": 11.36,
    "book": 41.12,
    "tmovie": 83.61,
    "cwebkb": 179.98,
    "cr52": 108.12,
    "c20ng": 172.39,
    "bbc": 277.10,
    "ad": 63.82,
}


@pytest.mark.parametrize("name", TWENTY_NLL)
def test_twenty_datasets(folder, name):
    packed = np.load(real(f"twenty/{name}.npz"))
    bits = {split: np.unpackbits(packed[split], axis=1, count=int(packed["n_columns"])) for split in SPLITS}
    for split in SPLITS:
        write_bits(folder / f"{name}.{split}.data", bits[split], ",")
    data = load(name)
    assert name in datasets.TABLES
    assert all(np.array_equal(getattr(data, split), bits[split]) for split in SPLITS)
    assert independent_nll(data) == pytest.approx(TWENTY_NLL[name], abs=0.005)
    shutil.rmtree(folder)


# CIFAR-10


def python2_batch(rows):
    """A batch as Python 2 pickled it, with byte strings and NumPy's old module name."""
    return (
        b"\x80\x02}U\x04datacnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
        b"(K\x01" + struct.pack("<cHcH", b"M", len(rows), b"M", 3072) + b"\x86"
        b"cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb"
        b"\x89T" + struct.pack("<I", rows.size) + rows.tobytes() + b"tbs."
    )


def write_cifar10(folder, monkeypatch, batches):
    path = folder / "cifar-10-python.tar.gz"
    write_tar(path, {f"cifar-10-batches-py/{name}": batch for name, batch in batches.items()})
    monkeypatch.setattr(downloads, "CIFAR10_MD5", hashlib.md5(path.read_bytes()).hexdigest())
    return path


def test_cifar10_archive(folder, monkeypatch):
    rows = np.random.default_rng(0).integers(256, size=(6, 10, 3072), dtype=np.uint8)
    batches = {f"data_batch_{i}": python2_batch(rows[i - 1]) for i in (4, 3, 2, 5, 1)}
    path = write_cifar10(folder, monkeypatch, batches | {"test_batch": python2_batch(rows[5])})
    data = load("cifar10")
    assert (sizes(data), data.shape, data.levels) == ((49, 1, 10), (3, 32, 32), 256)
    assert not data.protocol["subset"]
    order = np.arange(50)
    np.random.RandomState(2010).shuffle(order)
    assert np.array_equal(data.train.reshape(49, -1), rows[:5].reshape(50, -1)[order[:49]])
    assert data.test[7, 2, 5, 9] == rows[5, 7, 2 * 1024 + 5 * 32 + 9]
    assert list(folder.iterdir()) == [path]
    for train_prop in (0, 0.001, 1, float("nan")):
        with pytest.raises(DeformerError, match="train_prop"):
            load("cifar10", train_prop=train_prop)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(DeformerError, match="MD5"):
        load("cifar10")


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_cifar10_pickle_with_code_is_refused(folder, monkeypatch):
    write_cifar10(folder, monkeypatch, {"data_batch_1": pickle.dumps(MakesFolder(folder / "ran"))})
    with pytest.raises(DeformerError, match="carries code"):
        load("cifar10")
    assert not (folder / "ran").exists()


def test_cifar10_subset(folder, capsys):
    images = np.random.default_rng(0).integers(256, size=(50, 32, 32, 3), dtype=np.uint8)
    np.savez(folder / "cifar10_subset.npz", train_images=images, test_images=images[:5])
    data = load("cifar10")
    assert (sizes(data), data.protocol["subset"]) == ((49, 1, 5), True)
    assert data.test[3, 2, 5, 9] == images[3, 5, 9, 2]
    assert "smoke run" in capsys.readouterr().err
    np.savez(folder / "cifar10_subset.npz", train_images=images / 255, test_images=images)
    with pytest.raises(DeformerError, match="uint8"):
        load("cifar10")


# POWER and GAS


def test_power_from_the_raw_text(folder):
    import pandas as pd

    text = folder / "household_power_consumption.txt"
    text.write_bytes(lzma.decompress(real(f"power/{text.name}.xz").read_bytes()))
    data = load("power")
    assert (sizes(data), data.shape) == ((1_659_917, 184_435, 204_928), (6,))
    assert (data.train.dtype, data.protocol["reconstruction"]) == (np.float32, True)

    train = data.train.astype(float)
    covariance, centred = np.cov(train.T), data.test - train.mean(axis=0)
    distance = (centred @ np.linalg.inv(covariance) * centred).sum(axis=1).mean()
    assert -(distance + np.linalg.slogdet(2 * np.pi * covariance)[1]) / 2 == pytest.approx(-7.7417, abs=1e-4)

    # The recording's first rows have no gaps and begin at 17:24. Find them after the shuffle.
    first = pd.read_csv(text, sep=";", nrows=1440)
    place = np.argsort(np.random.RandomState(42).permutation(2_049_280))[:1440]
    rows = np.concatenate([data.train, data.valid, data.test])[place].astype(float)
    assert np.polyfit(rows[:, 1], first["Voltage"] + 0.005, 1) == pytest.approx([3.2396, 240.8448], abs=3e-4)
    time = (17 * 60 + 24 + np.arange(1440)) % 1440 + np.random.RandomState(0).rand(1440)
    assert np.polyval(np.polyfit(rows[:, 5], time, 1), rows[:, 5]) == pytest.approx(time, abs=1e-3)
    assert len(np.unique(data.test[:, 5])) > 200_000

    assert np.array_equal(load("power").test, data.test)
    os.truncate(text, 10_000)
    with pytest.raises(DeformerError, match="not the published file"):
        load("power")
    shutil.rmtree(folder)


@pytest.mark.parametrize("name", ["power/data.npy", "data/power/data.npy", "data.tar.gz"])
def test_power_prefers_mafs_array(folder, monkeypatch, name):
    x, array = np.random.default_rng(0).normal(size=(1005, 8)), io.BytesIO()
    np.save(array, x)
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    if name == "data.tar.gz":
        write_tar(
            folder / name, {"data/gas/ethylene_CO.pickle": b"", "data/power/data.npy": array.getvalue()}
        )
    else:
        (folder / name).write_bytes(array.getvalue())
    (folder / "household_power_consumption.txt").write_text("never read")
    with pytest.raises(DeformerError, match="2049280"):
        load("power")
    monkeypatch.setattr(datasets, "POWER_ROWS", 1005)
    data = load("power")

    random = np.random.RandomState(42)
    random.shuffle(x)
    voltage, active, meters = 0.01 * random.rand(1005, 1), 0.001 * random.rand(1005, 1), random.rand(1005, 3)
    x = x[:, [0, 2, 4, 5, 6, 7]] + np.hstack([active, voltage, meters, np.zeros((1005, 1))])
    x = (x - x[:905].mean(axis=0)) / x[:905].std(axis=0)
    assert (sizes(data), data.protocol["reconstruction"]) == ((815, 90, 100), False)
    np.testing.assert_allclose(np.concatenate([data.train, data.valid, data.test]), x, atol=1e-6)


@pytest.mark.parametrize("pattern", ["gas_{}.npy", "gas/{}.npy"])
def test_gas(folder, monkeypatch, pattern):
    monkeypatch.setattr(datasets, "GAS_ROWS", {"train": 81, "val": 40, "test": 50})
    (folder / "gas").mkdir()
    for split, rows in datasets.GAS_ROWS.items():
        x = np.random.default_rng(rows).normal(size=(rows, 8))
        np.save(folder / pattern.format(split), x)
    data = load("gas")
    assert (sizes(data), data.shape, data.levels) == ((81, 40, 50), (8,), None)
    assert np.array_equal(data.test, x.astype(np.float32))
    for wrong in (x[1:], 100 * x, np.where(x > 2, np.nan, x), np.array([MakesFolder(folder / "ran")])):
        np.save(folder / pattern.format("test"), wrong)
        with pytest.raises(DeformerError, match=r"test\.npy"):
            load("gas")
    assert not (folder / "ran").exists()


# PhysioNet

RECORD = b"Time,Parameter,Value\n00:00,RecordID,132539\n00:50,HR,70\n00:07,HR,73\n47:59,pH,735\n48:00,K,4\n"


@pytest.fixture(scope="module")
def physionet_folder(tmp_path_factory):
    """Shared by the tests below, so that they also show that one cache serves every fold and ratio."""
    folder = tmp_path_factory.mktemp("physionet")
    shutil.copyfile(real("physionet/set-a.tar.gz"), folder / "set-a.tar.gz")
    return folder


@pytest.fixture
def patients(physionet_folder, monkeypatch):
    monkeypatch.setenv("DEFORMER_DATA_DIR", str(physionet_folder))
    return physionet.patients()


def test_physionet_fold_0(patients):
    ids, values, data = patients["id"], patients["values"], load("physionet")
    assert (len(ids), np.isfinite(values).sum()) == (3997, 1_308_246)
    assert not {140501, 140936, 141264} & set(ids)
    mean, std = np.nanmean(values, axis=(0, 1)), np.nanstd(values, axis=(0, 1))
    assert (data.columns[1], round(mean[1], 4), round(std[1], 4)) == ("HR", 86.7232, 17.7899)
    assert (sizes(data), data.shape, data.test.dtype) == ((3038, 160, 799), (48, 35), np.float32)
    for split, first in [
        (data.test, [133039, 139758, 134108, 137414, 141589]),
        (data.valid, [135530, 133671]),
        (data.train, [138218, 137588]),
    ]:
        expected = (values[np.searchsorted(ids, first)] - mean) / std
        np.testing.assert_allclose(split[: len(first)], expected, rtol=1e-6)
    assert (data.test_hidden.sum(), data.valid_hidden.sum()) == (25_718, 5115)
    assert abs(data.test[data.test_hidden]).mean() == pytest.approx(0.70476, abs=5e-6)


def test_physionet_folds_test_every_patient_once(patients):
    folds = [load("physionet", fold=fold) for fold in range(5)]
    assert np.cumsum([len(data.test) for data in folds]).tolist() == [799, 1598, 2398, 3197, 3997]
    assert [data.test_hidden.sum() for data in folds] == [25_718, 25_833, 25_802, 25_826, 25_861]
    by_patient = np.argsort(np.random.RandomState(1).permutation(3997))
    observed = np.concatenate([np.isfinite(data.test) for data in folds])[by_patient]
    hidden = np.concatenate([data.test_hidden for data in folds])[by_patient]
    assert np.array_equal(observed, np.isfinite(patients["values"]))
    assert (patients["id"][0], observed[0].sum(), hidden[0].sum()) == (132539, 259, 25)
    assert hidden[0].flat[[1171, 200, 1173]].all()
    assert patients["id"][~hidden.any(axis=(1, 2))].tolist() == [133628, 139060]


@pytest.mark.parametrize(
    ("ratio", "targets", "mae"), [(0.1, 25_718, 0.3713), (0.5, 130_214, 0.4191), (0.9, 234_397, 0.5531)]
)
def test_physionet_interpolation_baseline(patients, ratio, targets, mae):
    data, errors = load("physionet", missing_ratio=ratio), []
    for patient, attribute in np.argwhere(data.test_hidden.any(axis=1)):
        series, hidden = data.test[patient, :, attribute], data.test_hidden[patient, :, attribute]
        visible = np.flatnonzero(np.isfinite(series) & ~hidden)
        guess = np.interp(np.flatnonzero(hidden), visible, series[visible]) if len(visible) else 0
        errors.append(abs(series[hidden] - guess))
    assert data.protocol["test_targets"] == targets
    assert np.concatenate(errors).mean(dtype=float) == pytest.approx(mae, abs=5e-5)


def test_a_ratio_that_hides_nothing_is_refused(patients):
    with pytest.raises(DeformerError, match="too small"):
        load("physionet", missing_ratio=1e-4)


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_a_record_keeps_the_last_line_of_each_hour(newline):
    grid = physionet.read_record(RECORD.replace(b"\n", newline))
    assert (grid[0, 1], grid[47, 7], np.isfinite(grid).sum()) == (73, 735, 2)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "first line"),
        (RECORD[:-1], "cut off in line 6"),
        (RECORD.replace(b"HR,73", b"HR,7,3"), "line 4"),
        (RECORD.replace(b"HR,73", b"HR,nan"), "line 4"),
        (RECORD.replace(b"47:59", b"74:59"), "line 5"),
        (RECORD + b"\xff\n", "decode"),
    ],
)
def test_a_damaged_record_is_named(folder, content, message):
    write_tar(folder / "set-a.tar.gz", {"set-a/132539.txt": RECORD, "set-a/132540.txt": content})
    with pytest.raises(DeformerError, match=re.escape("set-a/132540.txt is damaged") + f".*{message}"):
        load("physionet")


def test_trimmed_and_broken_archives_are_refused(folder, monkeypatch):
    path = folder / "set-a.tar.gz"
    write_tar(path, {"set-a/132539.txt": RECORD})
    with pytest.raises(DeformerError, match="files: 1, expected 4000"):
        load("physionet")
    monkeypatch.setitem(physionet.COUNTS, "files", 1)
    with pytest.raises(DeformerError, match="lines: 6, expected 1761980"):
        load("physionet")
    whole = path.read_bytes()
    for broken, cause in [(whole[:60], "ended before"), (whole[:-8] + bytes(8), "CRC")]:
        path.write_bytes(broken)
        with pytest.raises(DeformerError, match=rf"set-a\.tar\.gz.*{cause}"):
            load("physionet")
