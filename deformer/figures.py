"""A job's figures. Those of images are the paper's, laid out for MNIST and scaled to other sizes."""

import math
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from deformer import storage
from deformer.datasets import Dataset
from deformer.errors import DeformerError, tell
from deformer.files import METRICS, atomic_write
from deformer.images.fitting import load_images
from deformer.images.grids import enlarge, grid, to_pixels
from deformer.inference import Predictor
from deformer.plots import MAX_HISTOGRAMS, learning_curve, legend, panels, write_png
from deformer.training.job import Job
from deformer.training.report import logging_to

RED, GREEN = (255, 0, 0), (0, 255, 0)
# The paper's test images, as places among MNIST's 10,000. Other splits give the same relative places.
FILLED_IMAGES, ANIMATED_IMAGE = np.array([2501, 3501, 4501, 8501, 9501]), 7700


def write_figures(folder: Path, out: Path | None = None, seed: int = 0, orders: int = 10) -> list[Path]:
    """Draw the figures of the job in `folder` into `out`, by default that folder, and return their paths.

    Images are sorted by their mean NLL over `orders` orders.
    """
    predictor, out = storage.load(folder), out or folder
    spec = predictor.spec
    if spec.table:
        raise DeformerError(
            f"{folder} is not a benchmark's job: `deformer impute --plot` draws a table's fills"
        )
    job = Job(folder, spec.kind)
    with logging_to(sys.stderr):
        data = load_images(job) if spec.own_images else job.load_data()
    if (data.shape, data.levels) != (spec.shape, spec.levels):
        raise DeformerError(f"train.dataset: the weights in {folder} are not for {data.name}")
    out.mkdir(parents=True, exist_ok=True)

    paths = []
    if curve := learning_curve(folder / METRICS, "loss" if spec.kind == "csdi" else "NLL, nats per cell"):
        paths.append(write_png(out / "learning_curve.png", curve))
    else:
        tell(f"learning_curve.png is skipped: {folder} has no losses in {METRICS}.")
    if spec.kind == "image":
        paths += _write_image_figures(predictor, data.test, out, seed, orders)
    elif spec.kind == "csdi":
        paths.append(write_png(out / "predictions.png", predictions(predictor, data, seed)))
    else:
        paths.append(write_png(out / "marginals.png", marginals(predictor, data, seed)))
    return paths


# Images


def _write_image_figures(
    predictor: Predictor, test: np.ndarray, out: Path, seed: int, orders: int
) -> Iterator[Path]:
    random, spec = np.random.default_rng(seed), predictor.spec
    tell("Sampling 50 images.")
    for name, x in {
        "samples.png": predictor.sample(50, seed=seed).numpy(),
        "test_nlls.png": test[random.permutation(len(test))[:50]],
    }.items():
        tell(f"{name}: sorting {len(x)} images by NLL, with --orders {orders} (fewer is faster).")
        nll = -predictor.log_probs_by_order(x, orders).mean(0).numpy()
        yield write_png(out / name, grid(to_pixels(x[nll.argsort()], spec), 10))

    tell("filled.png: completing 5 test images under 3 patterns.")
    yield write_png(out / "filled.png", filled(predictor, test[FILLED_IMAGES * len(test) // 10_000], seed))

    (image,) = _rgb(to_pixels(test[[ANIMATED_IMAGE * len(test) // 10_000]], spec))
    pixels = math.prod(spec.shape[-2:])
    yield write_animation(out / "random_order.gif", image, random.permutation(pixels))
    yield write_animation(out / "fixed_order.gif", image, np.arange(pixels))


def _rgb(pixels: np.ndarray) -> np.ndarray:
    return pixels if pixels.ndim == 4 else np.stack([pixels] * 3, axis=-1)


def patterns(height: int, width: int, seed: int) -> np.ndarray:
    """Pixels to remove, (3, height, width): a square, lines and a scatter. At 28 × 28, 100 of each."""
    square, lines, scatter = removed = np.zeros((3, height, width), bool)
    top, bottom, *rows = (np.array([9, 19, 5, 10, 15, 20]) * height + 7) // 28
    left, right, start, stop = (np.array([9, 19, 6, 22]) * width + 7) // 28
    square[top:bottom, left:right] = True
    lines[rows[:3]] = lines[rows[3], start:stop] = True
    scatter.flat[np.random.default_rng(seed).permutation(height * width)[: square.sum()]] = True
    return removed


def filled(predictor: Predictor, images: np.ndarray, seed: int) -> Image.Image:
    """A row for each image: itself, then for each pattern the removed pixels in red and one completion."""
    spec = predictor.spec
    removed = patterns(spec.shape[-2], spec.shape[-1], seed)
    gaps = np.concatenate([np.where(pattern, np.nan, images) for pattern in removed])
    completions = _rgb(to_pixels(predictor.impute(gaps, draws=1, seed=seed)[0].numpy(), spec))
    columns = [originals := _rgb(to_pixels(images, spec))]
    for pattern, completion in zip(removed, np.split(completions, len(removed)), strict=True):
        columns += [np.where(pattern[..., None], np.array(RED, np.uint8), originals), completion]
    return grid(np.stack(columns, axis=1).reshape(-1, *originals.shape[1:]), len(columns))


def write_animation(path: Path, image: np.ndarray, order: np.ndarray) -> Path:
    """Reveal an RGB image in `order`, a pixel a frame: unknown pixels are green and the current one red."""
    # A GIF has 256 colours, and the markers take two. Pillow's default method merges even a few colours.
    quantized = Image.fromarray(image).quantize(254, Image.Quantize.MEDIANCUT)
    colours = np.asarray(quantized)
    red = int(colours.max()) + 1
    palette = [*(quantized.getpalette() or [])[: 3 * red], *RED, *GREEN]
    turn, frames = order.argsort().reshape(colours.shape), []
    for now in range(len(order)):
        shown = np.where(turn < now, colours, red + (turn > now)).astype(np.uint8)
        frames.append(Image.fromarray(enlarge(shown, 4)))
        frames[-1].putpalette(palette)
    # A GIF counts in hundredths of a second, so the paper's 75 ms is a mean.
    durations = [(70, 80)[index % 2] for index in range(len(frames))]
    with atomic_write(path) as file:
        frames[0].save(
            file, "gif", save_all=True, append_images=frames[1:], duration=durations, loop=0, optimize=False
        )
    return path


# Plots


def _column_name(data: Dataset, column: int) -> str:
    return data.columns[column] if data.columns else f"x{column}"


def marginals(predictor: Predictor, data: Dataset, seed: int) -> Figure:
    """Sampled rows against the test split, column by column."""
    (width,) = data.shape
    count = min(max(50_000 // width, 200), 5000)  # A draw takes a pass for each column.
    tell(f"marginals.png: sampling {count} rows.")
    real, drawn = data.test, predictor.sample(count, seed=seed).numpy()
    if data.levels == 2:
        figure, (axes,) = panels(1, 1, (4.6, 4.2))
        axes.scatter(real.mean(0), drawn.mean(0), s=14, alpha=0.7)
        axes.axline((0, 0), slope=1, color="grey", linewidth=1, zorder=0)
        axes.set(xlabel="column mean in the test split", ylabel=f"column mean in {count} samples")
        return figure
    figure, all_axes = panels(min(width, MAX_HISTOGRAMS), min(width, 3 if width < 10 else 4), (3.2, 2.3))
    for column, axes in enumerate(all_axes):
        both = real[:, column], drawn[:, column]
        # Tails are cut, because one wild draw would squeeze all the rest into a bin.
        span = np.nanquantile(np.concatenate([both[0][:count], both[1]]), [0.002, 0.998])
        edges = np.arange(data.levels + 1) - 0.5 if data.levels else np.histogram_bin_edges(span, 50)
        for values, label, fill in zip(both, ("test split", "samples"), (True, False), strict=True):
            share = np.histogram(values, edges)[0] / np.isfinite(values).sum()
            axes.stairs(share, edges, fill=fill, alpha=0.4 if fill else 1, label=label)
        axes.set_title(_column_name(data, column), parse_math=False)
    figure.supylabel("share of rows", fontsize="medium")
    legend(figure)
    return figure


def predictions(predictor: Predictor, data: Dataset, seed: int) -> Figure:
    """A row for each of three test series, with the variables that have the most hidden cells."""
    assert data.test_hidden is not None
    candidates = np.flatnonzero(data.test_hidden.any(axis=(1, 2)))
    examples = np.random.default_rng(seed).permutation(candidates)[:3]
    columns = min(data.shape[1], 4)
    figure, all_axes = panels(len(examples) * columns, columns, (3.2, 2.3))
    for row, example in enumerate(examples):
        x, hidden = data.test[example], data.test_hidden[example]
        quantiles = predictor.quantiles(x, hidden).numpy()
        hours, variables = hidden.nonzero()
        for axes, variable in zip(
            all_axes[row * columns :], (-hidden.sum(0)).argsort()[:columns], strict=False
        ):
            asked, predicted = hours[variables == variable], quantiles[variables == variable].T
            visible = np.flatnonzero(~hidden[:, variable] & ~np.isnan(x[:, variable]))
            axes.plot(visible, x[visible, variable], ".-", color="grey", linewidth=0.6, label="visible")
            axes.plot(asked, x[asked, variable], "x", color="C3", zorder=3, label="hidden truth")
            axes.plot(asked, predicted[len(predicted) // 2], "o", color="C0", ms=4, label="prediction")
            if len(predicted) > 1:
                axes.vlines(asked, predicted[0], predicted[-1], "C0", lw=5, alpha=0.3, label="5% to 95%")
            axes.set_title(f"test example {example}: {_column_name(data, variable)}", parse_math=False)
            axes.set(xlim=(-1, len(x)), xlabel="hour" if row == len(examples) - 1 else None)
    figure.supylabel("standardised value", fontsize="medium")
    legend(figure)
    return figure
