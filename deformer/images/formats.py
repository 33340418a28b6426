"""Which files hold images, and how large they may be. Nothing here is slow to import."""

import re
from collections.abc import Iterable
from pathlib import Path

from deformer.errors import DeformerError

# Pillow tries only these formats, whatever a file's suffix says: its EPS reader would run Ghostscript.
PICTURES = {
    ".png": "PNG",
    ".bmp": "BMP",
    ".webp": "WEBP",
    ".gif": "GIF",
    **dict.fromkeys([".tif", ".tiff"], "TIFF"),
    **dict.fromkeys([".pbm", ".pgm", ".ppm", ".pnm"], "PPM"),
    **dict.fromkeys([".jpg", ".jpeg", ".jfif"], "JPEG"),
}
LOSSLESS = tuple(suffix for suffix, name in PICTURES.items() if name not in ("JPEG", "GIF"))
ARRAYS = (".npy", ".npz", ".h5", ".hdf5")
MAX_SIDE = 64
MAX_VALUES = 2**30
SPLIT_WORDS = {"train": "train(ing)?", "valid": "val(id(ation)?)?|dev", "test": "test(ing)?"}

Size = tuple[int, int]  # Height and width.


def holds_images(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() in (*PICTURES, *ARRAYS)


def describe(size: Size) -> str:
    return f"{size[1]}x{size[0]} pixels"


def check_size(name: object, size: Size, expected: Size | None, whose: str = "the model's images") -> None:
    if expected and size != expected:
        raise DeformerError(f"{name} has {describe(size)}, and {whose} have {describe(expected)}")
    if not expected and max(size) > MAX_SIDE:
        raise DeformerError(
            f"{name} has {describe(size)}, and the limit is {MAX_SIDE}x{MAX_SIDE}: shrink the images"
        )


def check_total(name: object, values: int) -> None:
    if values > MAX_VALUES:
        raise DeformerError(
            f"{name} holds {values:,} values, and the limit is {MAX_VALUES:,}: use fewer images"
        )


def split_of(name: str) -> str | None:
    words = re.findall("[a-z]+", name.lower())
    found = [split for split, word in SPLIT_WORDS.items() if any(re.fullmatch(word, w) for w in words)]
    return found[0] if len(found) == 1 else None


def split_names(names: Iterable[str]) -> dict[str, str]:
    """By split, if each name is that of another one and `train` is among them."""
    splits = {}
    for name in names:
        if (split := split_of(name)) is None or split in splits:
            return {}
        splits[split] = name
    return splits if "train" in splits else {}
