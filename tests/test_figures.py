import json

import numpy as np
import pytest
import torch
import yaml
from PIL import Image, ImageSequence

from deformer import datasets, figures, storage
from deformer.datasets import Dataset
from deformer.errors import DeformerError
from deformer.inference import Predictor
from deformer.training.job import Job

SIZES = {"mlp_layers": [4], "nhead": 1, "dim_feedforward": 4, "num_layers": 1, "dropout": 0}
RANDOM = np.random.default_rng(0)


def made_up(name, test, levels=None, **fields):
    return Dataset(name, test, test, test, levels, **fields)


@pytest.fixture
def saved(tmp_path, monkeypatch):
    """Save an untrained model as a job whose benchmark is `data`."""

    def save(kind, data):
        monkeypatch.setattr(datasets, "load", lambda *_, **__: data)
        model = SIZES | ({} if kind == "image" else {"idx_embed_dim": 2, "mix_comps": 2})
        job = {"train": {"dataset": data.name, "learning_rate": 0.01}, "model": model}
        (tmp_path / "job.yaml").write_text(yaml.safe_dump(job))
        spec = Job(tmp_path, kind).model_spec(data)
        (tmp_path / storage.SPEC).write_text(spec.model_dump_json())
        storage.write_tensors(tmp_path / storage.WEIGHTS, storage.build_model(spec).state_dict())
        return tmp_path

    return save


def tiles(path, side):
    sheet = np.asarray(Image.open(path))
    starts = [range(0, size, side + 1) for size in sheet.shape[:2]]
    return np.array([[sheet[y : y + side, x : x + side] for x in starts[1]] for y in starts[0]])


def frames(path):
    with Image.open(path) as gif:
        return [(np.asarray(f.convert("RGB")), f.info["duration"]) for f in ImageSequence.Iterator(gif)]


def test_mnist_figures_are_the_papers(saved, capsys):
    test = RANDOM.integers(0, 2, (10_000, 28, 28), dtype=np.uint8)
    folder = saved("image", made_up("mnist", test, 2))
    paths = {path.name: path for path in figures.write_figures(folder, orders=1)}
    assert "learning_curve.png is skipped" in capsys.readouterr().err
    assert {name: Image.open(path).size for name, path in paths.items()} == {
        "samples.png": (289, 144),
        "test_nlls.png": (289, 144),
        "filled.png": (202, 144),
        "random_order.gif": (112, 112),
        "fixed_order.gif": (112, 112),
    }
    sheet = np.asarray(Image.open(paths["samples.png"]))
    assert (sheet[28::29] == 255).all() and (sheet[:, 28::29] == 255).all()

    filled = tiles(paths["filled.png"], 28)
    assert (filled[:, 0, ..., 0] == 255 * test[[2501, 3501, 4501, 8501, 9501]]).all()
    red = (filled[:, 1::2] == figures.RED).all(-1)
    assert (red.sum((2, 3)) == 100).all() and (red == red[0]).all()
    assert red[0, 0, 9:19, 9:19].all() and red[0, 1, [5, 10, 15]].all() and red[0, 1, 20, 6:22].all()
    assert (filled[:, 2::2] == filled[:, :1])[~red].all()
    assert np.isin(filled[:, 2::2], (0, 255)).all()

    pictures, durations = zip(*frames(paths["fixed_order.gif"]), strict=True)
    assert len(pictures) == 784 and np.mean(durations) == 75
    middle = pictures[400][::4, ::4].reshape(784, 3)
    assert (255 * test[7700].ravel()[:400] == middle[:400].T).all()
    assert (middle[400] == figures.RED).all() and (middle[401:] == figures.GREEN).all()


def test_small_images_are_enlarged_sorted_and_seeded(saved):
    folder = saved("image", datasets.load("digits"))
    first, again, other = (
        figures.write_figures(folder, folder / name, seed, 2) for name, seed in (("a", 1), ("b", 1), ("c", 2))
    )
    assert [path.read_bytes() for path in first] == [path.read_bytes() for path in again]
    assert first[0].read_bytes() != other[0].read_bytes()
    for path in first[:2]:
        x = (tiles(path, 32)[..., ::4, ::4].reshape(50, 8, 8) / 255 * 16).round()
        assert (storage.load(folder).log_probs_by_order(x, 2).mean(0).diff() < 1e-3).all()


def test_animation_follows_its_order_and_keeps_every_grey(tmp_path):
    image = RANDOM.integers(0, 256, (8, 8, 1), dtype=np.uint8).repeat(3, axis=2)
    order = RANDOM.permutation(64)
    animation = frames(figures.write_animation(tmp_path / "order.gif", image, order))
    assert len(animation) == 64
    for now, (picture, _) in enumerate(animation):
        expected = [*image.reshape(64, 3)[order[:now]], figures.RED, *[figures.GREEN] * (63 - now)]
        assert (picture[::16, ::16].reshape(64, 3)[order] == expected).all()


def test_colour_images_lose_whole_pixels(saved):
    test = RANDOM.integers(1, 256, (5, 3, 4, 4), dtype=np.uint8)
    folder = saved("image", made_up("cifar10", test, 256))
    figures.write_figures(folder, orders=1)
    filled = tiles(folder / "filled.png", 32)[:, :, ::8, ::8]
    assert (filled[:, 0] == test[[1, 1, 2, 4, 4]].transpose(0, 2, 3, 1)).all()
    red = (filled[:, 1::2] == figures.RED).all(-1)
    assert (red == figures.patterns(4, 4, 0)).all() and (filled[:, 2::2] == filled[:, :1])[~red].all()


def test_table_figures_take_names_as_text_and_a_cut_metrics_file(saved):
    rows = RANDOM.normal(size=(50, 2)).astype(np.float32)
    folder = saved("tabular", made_up("power", rows, columns=(r"$\nonsense{$", "b")))
    records = [{"step": 0, "valid_loss": 3}, {"step": 1, "train_loss": 2}, {"step": 1, "valid_loss": 1}]
    (folder / "metrics.jsonl").write_text("".join(json.dumps(r) + "\n" for r in records) + '{"step": 2, "tr')
    assert [path.name for path in figures.write_figures(folder)] == ["learning_curve.png", "marginals.png"]
    lines = figures.learning_curve(folder / "metrics.jsonl", "loss").axes[0].lines
    assert [list(line.get_ydata()) for line in lines] == [[2], [3, 1]]


def test_binary_tables_compare_column_means(saved):
    data = made_up("nltcs", RANDOM.integers(0, 2, (50, 16), dtype=np.uint8), 2)
    (axes,) = figures.marginals(storage.load(saved("tabular", data)), data, 0).axes
    assert np.allclose(axes.collections[0].get_offsets()[:, 0], data.test.mean(0))


def test_series_show_a_band_only_with_quantiles(saved, monkeypatch):
    x = RANDOM.normal(size=(1, 6, 1)).astype(np.float32)
    data = made_up("physionet", x, test_hidden=np.arange(6).reshape(x.shape) % 3 == 0)
    folder = saved("csdi", data)
    assert [path.name for path in figures.write_figures(folder)] == ["predictions.png"]
    assert not figures.predictions(storage.load(folder), data, 0).axes[0].collections

    monkeypatch.setattr(Predictor, "quantiles", lambda *_: torch.arange(19.0).expand(2, 19))
    (axes,) = figures.predictions(storage.load(folder), data, 0).axes
    visible, truth, predicted = (line.get_ydata().tolist() for line in axes.lines)
    assert (visible, truth, predicted) == (x[0, [1, 2, 4, 5], 0].tolist(), x[0, [0, 3], 0].tolist(), [9, 9])
    assert axes.collections[0].get_segments()[1].tolist() == [[3, 0], [3, 18]]


def test_data_of_another_shape_is_refused(saved, monkeypatch):
    folder = saved("tabular", made_up("nltcs", np.zeros((4, 3), np.uint8), 2))
    monkeypatch.setattr(datasets, "load", lambda *_, **__: made_up("dna", np.zeros((4, 5), np.uint8), 2))
    with pytest.raises(DeformerError, match="not for dna"):
        figures.write_figures(folder)
