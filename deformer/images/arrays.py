"""Images in an array: in memory, or in a .npy, .npz or .h5 file. Nothing is unpickled."""

import math
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

import numpy as np

from deformer.errors import DeformerError
from deformer.images.formats import check_size, check_total, split_names
from deformer.images.values import DEEP_NOTE, Images, fill, split_alpha, to_bytes, white_of
from deformer.npy import check_real, open_npy

Shape = tuple[int, ...]
Header = tuple[Shape, np.dtype]
CHANNELS = (1, 3, 4)


@dataclass(kw_only=True)
class ArrayImages(Images):
    original: np.ndarray = field(repr=False)
    model_shape: Shape | None
    white: int

    def filled(self, pixels: np.ndarray) -> np.ndarray:
        """The array in its own type and layout, with `pixels` in the unknown places."""
        result = np.array(self.original, order="C")
        planes = as_planes(self.source, result, self.model_shape)
        if pixels.shape[1] > planes.shape[1]:
            raise DeformerError(f"{self.source} has one channel, and the model's fills have three")
        fill(planes, self.white, pixels, self.unknown)
        return result


def as_planes(name: object, array: np.ndarray, model_shape: Shape | None) -> np.ndarray:
    """A view of (images, channels, height, width). A model's shape settles what the array's leaves open."""
    shape, views = array.shape, []
    if array.ndim == 4:
        views = [array, np.moveaxis(array, 3, 1)]
    elif array.ndim == 3 and model_shape:
        single = [np.moveaxis(array, 2, 0)[None], array[None]]
        views = [*single[::-1], array[:, None]] if len(model_shape) == 3 else [array[:, None], single[0]]
    elif array.ndim == 3 and (shape[2] != 3 or shape[1] == 3):
        views = [array[:, None]]
    elif model_shape and shape == model_shape[-2:]:
        views = [array[None, None]]
    elif model_shape and array.ndim in (1, 2) and shape[-1] == math.prod(model_shape):
        views = [array.reshape(-1, *(1, *model_shape)[-3:])]
    views = [view for view in views if view.shape[1] in CHANNELS and view.size]
    if model_shape:
        views = [view for view in views if view.shape[2:] == model_shape[-2:]][:1] or views[:1]
    elif len(views) > 1:
        views = [view for view in views if view.shape[2] == view.shape[3]]
    if len(views) > 1:
        raise DeformerError(
            f"{name} has shape {shape}, so its channels may come first or last: save the images as picture "
            "files in a folder, or from Python give a list of Pillow's images"
        )
    if not views:
        raise DeformerError(
            f"{name} has shape {shape}, which is not clearly a set of images: give (images, height, width), "
            "or add an axis of 1, 3 or 4 channels after the first or the last"
        )
    check_size(name, views[0].shape[2:], (model_shape[-2], model_shape[-1]) if model_shape else None)
    return views[0]


def from_array(name: str, array: np.ndarray, model_shape: Shape | None, levels: int = 256) -> ArrayImages:
    _check(name, (array.shape, array.dtype), model_shape)
    planes = as_planes(name, array, model_shape)
    white = white_of(name, planes, levels)
    pixels, unknown = split_alpha(to_bytes(planes, white))
    if array.dtype.kind == "f":
        unknown = unknown | np.isnan(planes[:, : pixels.shape[1]])
    names = [str(index) for index in range(len(pixels))]
    notes = [DEEP_NOTE] * (white == 65535)
    return ArrayImages(
        name, names, pixels, unknown, notes=notes, original=array, model_shape=model_shape, white=white
    )


def read_array(path: Path, key: str | None, model_shape: Shape | None, levels: int = 256) -> ArrayImages:
    """Without a model, arrays that are named as splits are all read."""
    with _opened(path) as (headers, load):
        keys = _choose(path, headers, key, model_shape)
        for each in keys:  # Before any is loaded.
            _check(f"{each!r} in {path}" if each else path, headers[each], model_shape)
        if len({(headers[each][0][1:], headers[each][1]) for each in keys}) > 1:
            raise DeformerError(f"the arrays {_listed(headers, keys)} in {path} differ in image size or type")
        check_total(path, sum(math.prod(headers[each][0]) for each in keys))
        parts = [load(each) for each in keys]
    images = from_array(str(path), np.concatenate(parts) if parts[1:] else parts[0], model_shape, levels)
    if parts[1:]:
        rows = np.split(np.arange(len(images.names)), np.cumsum([len(part) for part in parts])[:-1])
        images.splits = {split: rows[keys.index(each)] for split, each in split_names(keys).items()}
    if len(headers) > 1:
        images.notes.append(f"the images are {_listed(headers, keys)}")
    return images


def _check(name: object, header: Header, model_shape: Shape | None) -> None:
    shape, dtype = header
    check_real(name, dtype)
    check_total(name, math.prod(shape))
    as_planes(name, np.broadcast_to(False, shape), model_shape)


def _choose(path: Path, headers: dict[str, Header], key: str | None, model_shape: Shape | None) -> list[str]:
    if key is not None:
        if key.lstrip("/") not in headers:
            held = "one array, without a name" if "" in headers else _listed(headers, list(headers))
            raise DeformerError(f"{path} has no array {key!r}: it holds {held}")
        return [key.lstrip("/")]
    numeric = [name for name, (_, dtype) in headers.items() if dtype.kind in "biuf"]
    keys = [name for name in numeric if sum(n > 1 for n in headers[name][0][1:]) >= 2]  # Labels have fewer.
    keys = keys or list(headers)
    if len(keys) == 1 or (model_shape is None and split_names(keys)):
        return keys
    if not keys:
        raise DeformerError(f"{path} holds no arrays")
    raise DeformerError(f"{path} holds {_listed(headers, keys)}: name the images with --array")


def _listed(headers: dict[str, Header], keys: list[str]) -> str:
    return ", ".join(f"{key!r} {headers[key][0]}" for key in keys[:12]) + ", ..." * (len(keys) > 12)


@contextmanager
def _opened(path: Path) -> Iterator[tuple[dict[str, Header], Callable[[str], np.ndarray]]]:
    """Each array's shape and type by name, and a function that loads one."""
    suffix = path.suffix.lower()
    with path.open("rb") as file:
        try:
            if suffix == ".npy":
                array = open_npy(path)
                yield {"": (array.shape, array.dtype)}, lambda _: np.array(array)
            elif suffix == ".npz":
                with (
                    np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays,
                    zipfile.ZipFile(file) as archive,
                ):
                    members = [name for name in archive.namelist() if name.endswith(".npy")]
                    yield {name[:-4]: _header(archive.open(name)) for name in members}, arrays.__getitem__
            else:
                import h5py

                headers = {}

                def visit(name: str, item: object) -> None:
                    # The other two kinds would read further files.
                    if isinstance(item, h5py.Dataset) and not item.external and not item.is_virtual:
                        headers[name] = item.shape or (), item.dtype

                with h5py.File(file, "r") as store:
                    store.visititems(visit)
                    yield headers, lambda name: store[name][()]
        except DeformerError:
            raise
        except (
            ValueError,
            OSError,
            EOFError,
            KeyError,
            RuntimeError,
            zipfile.BadZipFile,
            zlib.error,
        ) as error:
            raise DeformerError(f"{path} is not a whole {suffix} file: {error}") from None


def _header(file: IO[bytes]) -> Header:
    npy = np.lib.format
    read = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read(file)
    return shape, dtype
