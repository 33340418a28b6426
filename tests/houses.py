"""Made-up houses with a fridge and a kettle, and tiny energy jobs on them."""

import pickle

import h5py
import hdf5plugin
import numpy as np
import pandas as pd
import yaml

import deformer
from deformer.companions.energy.job import EnergyJob

START = 1_400_000_000
TINY = {"window": 32, "stride": 2, "levels": 2, "width": 8, "latent_dim": 2, "discriminator_layers": [8]}


def house(rows=600, seed=0, step=6):
    random, at = np.random.RandomState(seed), np.arange(rows)
    fridge = 120.0 * ((at + 7 * seed) % 30 < 12)
    kettle = 2500.0 * ((at + 11 * seed) % 47 < 5)
    mains = (60 + 3 * random.rand(rows) + fridge + kettle).round()
    times = pd.to_datetime(START + step * at, unit="s")
    return pd.DataFrame({"time": times, "mains": mains, "fridge": fridge, "kettle": kettle})


def write_job(folder, model=None, **train):
    """Houses 1 and 2 are written beside the job's folder, and house 2 is the test."""
    data = folder.parent / "houses"
    if not data.exists():
        data.mkdir()
        for number in (1, 2):
            house(seed=number).to_csv(data / f"house{number}.csv", index=False)
    keys = {"dataset": str(data), "appliances": ["fridge", "kettle"], "test_houses": 2, "max_steps": 2}
    keys |= {"batch_size": 4, "precision": "float32"}
    folder.mkdir(exist_ok=True)
    content = {"train": keys | train, "model": TINY | (model or {})}
    (folder / f"{folder.name}.yaml").write_text(yaml.safe_dump(content, sort_keys=False))
    return folder


def task_of(folder, model=None, **train):
    job = EnergyJob(write_job(folder, model, **train))
    data = job.load_data()
    return job.task(job.build_model(data), data)


def run(folder, model=None, **train):
    return resume(write_job(folder, model, **train))


def resume(folder):
    with EnergyJob(folder) as job:
        data = job.load_data()
        return deformer.train(job, job.task(job.build_model(data), data))


def pickled(value):
    return np.bytes_(pickle.dumps(value, protocol=0))


def write_nilmtk(path, buildings=(1, 2), unit="ns"):
    """Mains on meters 1 and 2, of which 3 is a disabled copy; the fridge on 4 and 5, and the kettle on 6."""
    with h5py.File(path, "w") as file:
        file.attrs["metadata"] = pickled({"meter_devices": {"clamp": {"max_sample_period": 20}}})
        for number in buildings:
            frame, group = house(seed=number), file.create_group(f"building{number}")
            parts = [
                frame.mains - 10,
                10 + 0 * frame.mains,
                frame.mains,
                *[frame.fridge / 2] * 2,
                frame.kettle,
            ]
            meters = {
                n: {"device_model": "clamp", "site_meter": n <= 3, "disabled": n == 3} for n in range(1, 7)
            }
            appliances = [{"type": "fridge freezer", "meters": [4, 5]}, {"type": "kettle", "meters": [6]}]
            group.attrs["metadata"] = pickled({"elec_meters": meters, "appliances": appliances})
            for meter, watts in enumerate(parts, start=1):
                rows = np.zeros(len(frame), [("index", "<i8"), ("values_block_0", "<f4", (2,))])
                rows["index"] = (frame.time.to_numpy(f"M8[{unit}]") + np.timedelta64(meter - 1, "s")).view(
                    int
                )
                rows["values_block_0"] = np.stack([230 + 0 * watts, watts], 1)
                table = group.create_dataset(f"elec/meter{meter}/table", data=rows, **hdf5plugin.Blosc())
                table.attrs["index_kind"] = np.bytes_("datetime64" + f"[{unit}]" * (unit != "ns"))
                power = ("power", "apparent" if meter <= 3 else "active")
                table.attrs["values_block_0_kind"] = pickled([("voltage", ""), power])
    return path
