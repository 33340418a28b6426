"""TAB-VAE and its baselines on a held-out house, with the same data, remixing and time for each.

python benchmarks/energy.py FOLDER [MINUTES [MODEL ...]]

Each model is a job in FOLDER, so a run that was stopped resumes, and a finished one is only printed.
"""

import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from deformer import recipes
from deformer.companions.energy.job import EnergyJob
from deformer.companions.energy.metrics import all_scores
from deformer.companions.energy.network import Network
from deformer.datasets import Dataset
from deformer.files import write_json
from deformer.settings import Reading
from deformer.tables import fitting
from deformer.timelines.timeline import Question
from deformer.training.loop import train
from deformer.training.timeline_task import TimelineTask

DATASET = "redd"
# The dense layers of these grow with the window, and have no matrices for Muon.
PLAIN = {"optimizer": "adam", "learning_rate": 0.001, "weight_decay": 0.0, "batch_size": 64}
MODELS: dict[str, tuple[str, dict[str, Any], dict[str, Any]]] = {
    "tab_vae": ("TAB-VAE", {}, {}),
    "vae": ("No attention", {}, {}),
    "dae": ("DAE", PLAIN, {"window": 512, "stride": 8}),
    "seq2seq": ("Seq2seq", PLAIN, {"window": 512, "stride": 16}),
    "seq2point": ("Seq2point", PLAIN, {"window": 256, "stride": 16}),
    "series": ("DEformer series", {}, {}),
}
SERIES_WINDOWS, CHANNELS = 1000, 7


class FromMains(TimelineTask):
    """The series model usually learns to fill short gaps. Here it is asked only what the test will ask: an
    appliance's value, from the other networks' input channels alone."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.holes = self
        self.train_data = self.train_data[self.train_data % len(self.timeline.variables) >= CHANNELS]
        held = self.held_out.part(self.held_out.variable >= CHANNELS)
        self.held_out = self.around(held.row, held.variable)

    def around(self, row: torch.Tensor, variable: torch.Tensor) -> Question:
        timeline = self.timeline
        hidden = (timeline.variables >= CHANNELS).expand(len(row), -1)
        whole = timeline.first[row], timeline.end[row]
        return Question(row, variable, *whole, hidden, torch.zeros_like(hidden), torch.ones_like(row))


def as_frame(network: Network, mains: torch.Tensor, watts: torch.Tensor) -> pd.DataFrame:
    """Each window is a series."""
    values = torch.cat([network.channels(mains), watts], 2).flatten(0, 1).double().cpu().numpy()
    frame = pd.DataFrame(values, columns=[*(f"mains{n}" for n in range(CHANNELS)), *network.spec.appliances])
    return frame.assign(series=frame.index // mains.shape[1], time=frame.index)


def series_results(job: EnergyJob, data: Dataset) -> dict[str, Any]:
    """It learns from a table, so its windows are remixed beforehand."""
    if (saved := job.folder / "scores.json").exists():
        return json.loads(saved.read_text())
    settings, task = job.settings.train, job.task(job.build_model(data), data)
    torch.manual_seed(settings.seed)
    mains, watts = task.remix(task.train_data[torch.randint(len(data.train), (SERIES_WINDOWS,))])
    frame = as_frame(task.model, mains, watts.minimum(task.model.cutoffs)[..., :-1])
    table = fitting.Series(frame, Reading(time="time", id="series"))
    table.task = FromMains
    model = fitting.fit(table, {"max_minutes": settings.max_minutes}, sys.stderr)

    test = data.streams["test"]
    present, window = ~np.isnan(test[:, 0]), mains.shape[1]
    mains = torch.from_numpy(np.pad(test[present, 0], (0, -present.sum() % window), "edge")).view(-1, window)
    filled = model.impute(
        as_frame(task.model, mains, torch.full((*mains.shape, len(data.columns)), torch.nan))
    )
    predicted = np.full_like(test[:, 1:], np.nan)
    predicted[present] = filled[list(data.columns)][: present.sum()]
    scores = all_scores(test[:, 1:], predicted, settings.appliances, settings.step)
    write_json(saved, results := model.results | {"test": scores})
    return results


def main(folder: Path, minutes: float, chosen: list[str]) -> None:
    data, rows = None, []
    for name in chosen or MODELS:
        title, train_keys, model_keys = MODELS[name]
        content = recipes.read(f"tuned/{DATASET}")
        content["train"] |= {"max_minutes": minutes, "epoch_steps": 10**6} | train_keys
        content["model"] |= model_keys | ({} if name == "series" else {"network": name})
        with EnergyJob.create(folder / name, content) as job, redirect_stdout(sys.stderr):
            data = data or job.load_data()
            if name == "series":
                results = series_results(job, data)
            else:
                results = train(job, job.task(job.build_model(data), data))
        rows.append((title, f"{results['parameters']:,}", f"{results['steps']:,}", results["test"]))
    assert data is not None
    zero = {key.replace("_zero", ""): value for key, value in rows[0][3].items() if "_zero_" in key}
    rows.append(("Always zero", "", "", zero | {f"{each}_f1": 0.0 for each in data.columns}))

    print(f"| Model | Parameters | Steps | {' | '.join(data.columns)} |")
    print(f"|---{'|--:' * (2 + len(data.columns))}|")
    for *cells, test in rows:
        cells += [
            f"{test[f'{each}_f1']:.3f} / {test[f'{each}_mae']:.1f} / {test[f'{each}_mse']:,.0f}"
            for each in data.columns
        ]
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]) if sys.argv[2:] else 3, sys.argv[3:])
