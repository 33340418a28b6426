"""Read images, and masks for them, from wherever a user has them."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from deformer.errors import DeformerError
from deformer.images.arrays import ArrayImages, Shape, from_array, read_array
from deformer.images.formats import ARRAYS, PICTURES, holds_images
from deformer.images.pictures import PictureImages, decode, from_pictures, read_pictures
from deformer.images.values import Images


def read_images(
    source: Any, key: str | None = None, shape: Shape | None = None, levels: int = 256
) -> ArrayImages | PictureImages:
    """From a path, an array, or one or more of Pillow's images. `shape` and `levels` are a model's."""
    if isinstance(source, ArrayImages | PictureImages):
        return source
    size = (shape[-2], shape[-1]) if shape else None
    path = Path(source).expanduser() if isinstance(source, str | os.PathLike) else None
    if path and not path.exists():
        raise DeformerError(f"there is no file or folder {path}")
    if path and path.is_file() and path.suffix.lower() in ARRAYS:
        return read_array(path, key, shape, levels)
    if key is not None:
        raise DeformerError("--array applies only to a .npz or .h5 file")
    if path and not holds_images(path):
        raise DeformerError(f"{path} is not a folder, nor a file of images: {' '.join([*PICTURES, *ARRAYS])}")
    if path:
        return read_pictures(path, size)
    listed = [source] if isinstance(source, Image.Image) else source
    if isinstance(listed, list | tuple) and listed and all(isinstance(each, Image.Image) for each in listed):
        pictures = [decode(f"image {index}", each) for index, each in enumerate(listed)]
        return from_pictures("those given", [str(index) for index in range(len(listed))], pictures, size)
    if np.ma.is_masked(source):
        raise DeformerError("a masked array's mask would be lost: give its data, and the mask as `mask`")
    try:
        array = np.asarray(source.detach().cpu() if hasattr(source, "detach") else source)
    except (TypeError, ValueError) as error:
        raise DeformerError(f"images must be a path, Pillow's images, or an array: {error}") from None
    return from_array("the array", array, shape, levels)


def add_mask(images: Images, source: Any) -> None:
    """Make unknown whatever is bright in the mask: one for all the images, or one for each."""
    size = images.pixels.shape[2:]
    try:
        mask = read_images(source, shape=size)
    except DeformerError as error:
        raise DeformerError(f"the mask: {error}") from None
    if name := mask.first(mask.unknown):
        raise DeformerError(
            f"the mask, {name}, has transparent pixels, which may or may not be the ones to fill: "
            "save it as white on black, or leave it out and make the image itself transparent"
        )
    if len(mask.names) not in (1, len(images.names)):
        raise DeformerError(f"there are {len(mask.names)} masks for {len(images.names)} image(s)")
    bright = mask.pixels.max(1, keepdims=True)
    if isinstance(mask, PictureImages):  # In their own numbers: of 16 bits, a 1 is lost in a byte.
        bright = np.stack(
            [each.planes[: 3 if len(each.planes) > 2 else 1].max(0)[None] for each in mask.originals]
        )
    rows = {Path(name).with_suffix(""): row for row, name in enumerate(mask.names)}
    stems = [Path(name).with_suffix("") for name in images.names]
    # An array's images are named by their indices, and 10.png sorts before 2.png.
    if not (name := images.first(np.array([stem not in rows for stem in stems]))):
        bright = bright[[rows[stem] for stem in stems]]
    elif len(mask.names) > 1 and not mask.names[0].isdigit() and not images.names[0].isdigit():
        raise DeformerError(f"{mask.source} has no mask with the name of {name}")
    # Against its own brightest value, since masks are saved as 0 and 1, in colours and as JPEG.
    images.unknown = images.unknown | (bright > bright.max((1, 2, 3), keepdims=True) / 2)
