"""Run `deformer fit` on grey MNIST or the CIFAR-10 subset, and measure the model on the test images.

python benchmarks/images.py mnist|binary|cifar10 FOLDER [options of `deformer fit`]

The data folder must hold MNIST's two *-images-idx3-ubyte.gz, or cifar10_subset.npz. FOLDER gets the model,
samples and in-paintings. `binary` is MNIST cut at half brightness, with every tenth test image.
"""

import gzip
import io
import math
import resource
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sklearn.metrics import roc_auc_score

import deformer
from deformer import figures
from deformer.files import data_dir
from deformer.inference import random_orders

RANKED = 500


def splits(name: str) -> list[np.ndarray]:
    if name == "binary":
        train, test = ((x > 127) * np.uint8(255) for x in splits("mnist"))
        return [train, test[::10]]
    if name == "cifar10":
        with np.load(data_dir() / "cifar10_subset.npz") as arrays:
            return [arrays["train_images"], arrays["test_images"]]
    files = (data_dir() / f"{split}-images-idx3-ubyte.gz" for split in ("train", "t10k"))
    return [
        np.frombuffer(gzip.decompress(f.read_bytes()), np.uint8, offset=16).reshape(-1, 28, 28) for f in files
    ]


@contextmanager
def timed(work: str) -> Iterator[None]:
    start = time.process_time()
    yield
    print(f"{work}: {time.process_time() - start:.2f} CPU seconds", flush=True)


def png_bits(image: np.ndarray) -> tuple[float, float]:
    """Per value: of the whole file, and of its compressed pixels alone."""
    Image.fromarray(image).save(file := io.BytesIO(), "png", optimize=True)
    content = file.getvalue()
    at = content.index(b"IDAT")
    return 8 * len(content) / image.size, 8 * int.from_bytes(content[at - 4 : at]) / image.size


def spoiled(digits: np.ndarray, levels: int) -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    noisy = (digits + random.normal(0, 8, digits.shape)).round().clip(0, 255).astype(np.uint8)
    if levels == 2:
        noisy = np.where(random.random(digits.shape) < 0.02, ~digits, digits)
    return {
        "mirrored": digits[:, :, ::-1],
        "upside down": digits[:, ::-1],
        "noisy": noisy,
        "shuffled": random.permuted(digits.reshape(len(digits), -1), axis=1).reshape(digits.shape),
    }


def main(name: str, folder: Path, options: list[str]) -> None:
    train, test = splits(name)
    folder.mkdir(parents=True, exist_ok=True)
    np.savez(folder / "images.npz", train=train, test=test)
    fit = [sys.executable, "-m", "deformer", "fit", folder / "images.npz", "-o", folder / "model", *options]
    subprocess.run(fit, check=True)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"fit: {usage.ru_utime + usage.ru_stime:.0f} CPU seconds, {usage.ru_maxrss / 1024:.0f} MB")

    model, cells = deformer.load(folder / "model"), test[0].size
    torch.manual_seed(0)
    with timed(f"scoring {len(test)} images, each in its own random order"):
        bits = -model.log_prob(model.values(test), random_orders(len(test), cells)) / cells / math.log(2)
    png = np.array([png_bits(image) for image in test])
    print(f"bits per dimension: {bits.mean():.4f} +/- {bits.std() / len(bits) ** 0.5:.4f}")
    print("PNG: {:.3f}, or {:.3f} without headers".format(*png.mean(0)))
    print(f"smaller than PNG without headers: {(bits.numpy() < png[:, 1]).sum()} images")

    some = np.random.default_rng(0).permutation(test)[:RANKED]
    if name != "cifar10":
        real = model.bits_per_dim(some)
        for change, images in spoiled(some, model.levels).items():
            odd = model.bits_per_dim(images)
            auc = roc_auc_score(np.repeat([0, 1], len(some)), np.concatenate([real, odd]))
            print(f"{change}: {odd.mean():.3f} bits, AUC {auc:.3f}, above its own {(odd > real).mean():.1%}")

    with timed("50 samples"):
        samples = model.sample(50, seed=0).numpy()
    figures.write_png(folder / "samples.png", figures.grid(figures.to_pixels(samples, model.spec), 10))
    square = figures.patterns(*test.shape[1:3], 0)[0]
    with timed("a square in 10 images, by medians"):
        medians = model.inpaint(some[:10], square)
    with timed("a square in 10 images, by 2 draws"):
        draws = model.inpaint(some[:10], square, draws=2, seed=0)
    holed = some[:10].copy()
    holed[:, square] = 128
    figures.write_png(
        folder / "filled.png", figures.grid(np.concatenate([some[:10], holed, medians, *draws]), 10)
    )


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), sys.argv[3:])
