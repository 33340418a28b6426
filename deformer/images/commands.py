"""What the commands do with a user's images."""

import json
import math
from collections import Counter
from itertools import cycle
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from deformer.errors import DeformerError, tell, tell_notes
from deformer.files import RESULTS, atomic_write, check_has_folder, check_not_input
from deformer.images.formats import ARRAYS, LOSSLESS, PICTURES
from deformer.images.grids import grid, to_pixels
from deformer.images.pictures import check_lossless, encode, files_in
from deformer.images.reading import read_images
from deformer.images.values import Images
from deformer.printing import defuse

if TYPE_CHECKING:
    from deformer.images.model import ImageModel


def fit(data: Path, out: Path, array: str | None, keys: dict[str, Any]) -> None:
    images = read_images(data, array)  # Before torch is imported, so that a refusal comes at once.
    from deformer import fitting
    from deformer.images.fitting import ImageSet

    found = ImageSet(images)
    del images
    tell_notes(found.notes)
    content = fitting.job_content("image", data, {"array": array} | keys, found.defaults)
    tell(f"Fitting {found.describe()}. The log is {out / fitting.LOG}.")
    model = fitting.run_in_folder(out, "image", content, found.run)
    tell(f"{_report(model.results, model.model.n_cells)}\nThe model is in {out}.")


def _report(results: dict[str, Any], cells: int) -> str:
    from deformer.training.report import plus_minus

    nats_in_a_bit, error = cells * math.log(2), results["standard_errors"]["nll"]
    bits, spread = results["test"]["nll"] / nats_in_a_bit, plus_minus(error and error / nats_in_a_bit)
    protocol = results["protocol"]
    split = "held-out" if "test_rows" in protocol else "test"
    return (
        f"{bits:.4f}{spread} bits per dimension on {protocol['test_examples']:,} of "
        f"{protocol['test_size']:,} {split} images, after {results['steps']:,} steps."
    )


def score(
    folder: Path,
    model: "ImageModel",
    data: Path | None,
    out: Path | None,
    array: str | None,
    orders: int | None,
    examples: int | None,
) -> None:
    from deformer.commands import check_output, write_table

    if examples:
        raise DeformerError("--examples applies to a benchmark's test split")
    if data is None:
        if out or array or orders or not (folder / RESULTS).exists():
            raise DeformerError("name the images to score: deformer score MODEL DATA")
        try:
            print(_report(json.loads((folder / RESULTS).read_bytes()), model.model.n_cells))
        except (ValueError, KeyError, TypeError):
            raise DeformerError(f"{folder / RESULTS} is damaged") from None
        return
    check_output(out, (".csv",), data)
    images = model.read(data, array=array)
    tell_notes(images.notes)
    bits = model.bits_per_dim(images, orders or 1)
    rows = zip(map(defuse, images.names), (f"{each:.5f}" for each in bits), strict=True)
    write_table(out, ["image", "bits_per_dim"], rows)
    tell(f"Mean: {bits.mean():.4f} bits per dimension over {len(bits):,} image(s).")


def sample(
    model: "ImageModel", n: int, given: Path | None, out: Path | None, array: str | None, seed: int
) -> None:
    from deformer.commands import check_output, draw, read_examples, write_draws

    to_folder = out is not None and (out.is_dir() or not out.suffix)
    if out and to_folder:
        check_not_input(out, given)
        _check_folder(out)
    else:
        check_output(out, (".csv", ".npy", ".png"), given)
        _check_not_inputs([out] if out else [], given)
    known = None
    if given and (array or model.reads_as_images(given)):
        known = model.values(model.read(given, array=array)).numpy()
    elif given:
        known = read_examples(given)
    elif array:
        raise DeformerError("--array applies only to --given")
    x = draw(model, n, known, seed)
    if out and to_folder:
        paths = [out / f"sample_{index:0{len(str(len(x) - 1))}}.png" for index in range(len(x))]
        _check_not_inputs(paths, given)
        _write(dict(zip(paths, model.pictures(x), strict=True)))
    elif out and out.suffix.lower() == ".png":
        _write({out: grid(to_pixels(x, model.spec), n if len(x) > n else min(n, 10))})
    else:
        write_draws(x, model.spec, out)


def impute(
    data: Path,
    folder: Path | None,
    out: Path | None,
    mask: Path | None,
    array: str | None,
    estimate: str,
    draws: int | None,
    seed: int,
) -> None:
    from deformer import storage
    from deformer.images.model import ImageModel

    if folder is None or out is None:
        raise DeformerError("in-painting needs a model from `deformer fit`, and an output: give -m and -o")
    if estimate != "median":
        raise DeformerError(f"--estimate {estimate} applies only to tables")
    if (predictor := storage.load(folder)).spec.kind != "image":
        raise DeformerError(f"{data} holds images, and {folder} is not a model of images")
    model = ImageModel(predictor.model)
    is_array = data.is_file() and data.suffix.lower() in ARRAYS
    to_folder = not is_array and (data.is_dir() or out.is_dir() or (draws or 1) > 1)
    check_not_input(out, mask)
    if to_folder:
        _check_folder(out)
    elif not is_array:
        check_lossless(out)
    elif out.is_dir() or out.suffix.lower() != ".npy":
        raise DeformerError(f"{out}: for an array, -o must name a .npy file")
    check_has_folder(out)

    images = model.read(data, mask, array)
    tell_notes(images.notes)
    if mask is None and not images.unknown.any():
        raise DeformerError(f"{data} has no transparent or NaN pixels: say what to fill with --mask")
    paths = _paths_in(out, images, data, draws) if to_folder else [out]
    _check_not_inputs(paths, mask)
    filled = model.inpaint(images, draws=draws, seed=seed)
    if is_array:
        with atomic_write(out) as file:
            np.save(file, filled)
    else:
        pictures = filled if draws is None else [picture for each in filled for picture in each]
        _write(dict(zip(paths, pictures, strict=True)))
    tell(f"Pixels filled: {images.unknown.any(1).sum():,} in {len(images.names):,} image(s).")


def _paths_in(out: Path, images: Images, data: Path, draws: int | None) -> list[Path]:
    """Each picture keeps its name, and its format if that is lossless."""
    endings = [f"_draw{number}" for number in range(1, draws + 1)] if draws and draws > 1 else [""]
    paths = [
        out
        / name.with_name(name.stem + ending + (name.suffix if name.suffix.lower() in LOSSLESS else ".png"))
        for ending in endings
        for name in map(Path, images.names)
    ]
    ((commonest, count),) = Counter(paths).most_common(1)
    if count > 1:
        raise DeformerError(f"two pictures in {data} would both be written to {commonest}: rename one")
    # Only in place, and only by its own filling, may an input be replaced.
    in_place = out.resolve() == data.resolve()
    others = [path for path, name in zip(paths, cycle(images.names)) if not (in_place and path == out / name)]
    _check_not_inputs(others, data)
    if (
        out.resolve() == data.parent.resolve()
        and data.is_file()
        and (taken := next(filter(Path.exists, paths), None))
    ):
        raise DeformerError(f"{taken} is another picture beside the input: choose another folder for -o")
    return paths


def _check_not_inputs(paths: list[Path], source: Path | None) -> None:
    inputs = (
        {file.resolve() for file in files_in(source) if file.suffix.lower() in PICTURES} if source else ()
    )
    if taken := next((path for path in paths if path.resolve() in inputs), None):
        raise DeformerError(f"{taken} is an input: choose another place for -o")


def _check_folder(out: Path) -> None:
    if not out.is_dir() and (out.exists() or out.suffix.lower() in (*PICTURES, *ARRAYS)):
        raise DeformerError(f"{out}: for several pictures, -o must name a folder")
    check_has_folder(out)


def _write(pictures: dict[Path, Image.Image]) -> None:
    """All are encoded first, so that one that cannot be leaves nothing behind."""
    for path, content in {path: encode(picture, path) for path, picture in pictures.items()}.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(path) as file:
            file.write(content)
